"""JPEG and MPO. libjpeg-turbo decodes straight into an array, and reports damage; Pillow reads the metadata."""

import io
import re
import struct
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import IO, TYPE_CHECKING, Any

import cv2
import numpy as np
import simplejpeg

from denseface.errors import MediaError
from denseface.media.codecs.base import Decoder, ImageMetadata
from denseface.media.orientation import EXIF_ORIENTATION_TAG, orient_image, parse_orientation, unorient_image
from denseface.media.pixels import convert_array_to_rgb
from denseface.utils.arrays import Array, RgbImage

if TYPE_CHECKING:
    from PIL import JpegImagePlugin

    from denseface.media.editable import ImagePage

END_OF_IMAGE = b"\xff\xd9"
MP_ENTRY_TAG = 0xB002
# A marker other than a restart, or than a table or scan header between progressive scans.
_SCAN_END_PATTERN = rb"\xff(?![\x00\xd0-\xd7\xff]|[\xc4\xda\xdb\xdd][\x00\x01])"
# The warnings of libjpeg that mean lost pixels. The others are about padding and header fields.
_DATA_LOSS_PATTERN = r"[Pp]remature end|bad Huffman|bad arithmetic|instead of RST"
_ZEROED_SECTOR = bytes(512)
_GAIN_MAP_MARKERS = (b"hdrgm:", b"HDRGainMap", b"urn:iso:std:iso:ts:21496")
_START_OF_SCAN = b"\xff\xda"
_EXIF_SEGMENT_PATTERN = rb"(?s)\xff\xe1(..)Exif\0\0"
# Metadata precedes the scans, so only this much of a file is searched for it.
_METADATA_SEARCH_BYTES = 1 << 20


def _probe_orientation(exif_segment: bytes) -> int:
    """Return the orientation in an APP1 segment, by seeing how OpenCV turns a small image that carries it."""
    probe = np.arange(0, 240, 40, dtype=np.uint8).reshape(2, 3)
    content = cv2.imencode(".jpg", probe, [cv2.IMWRITE_JPEG_QUALITY, 100])[1].tobytes()
    displayed = cv2.imdecode(np.frombuffer(content[:2] + exif_segment + content[2:], np.uint8), cv2.IMREAD_GRAYSCALE)
    for orientation in range(1, 9):
        expected = orient_image(probe, orientation)
        if displayed is not None and displayed.shape == expected.shape and displayed.argmax() == expected.argmax():
            return orientation
    return 1


class JpegDecoder(Decoder):
    """Decodes a JPEG, and the further views of a stereo MPO."""

    page_kind = "alternative"

    def __init__(self, content: bytes) -> None:
        self._select_image(content)

    def _select_image(self, content: bytes) -> None:
        self._content = content
        height, width, self._colorspace, _ = simplejpeg.decode_jpeg_header(content, strict=False)
        self._size = (width, height)
        self.__dict__.pop("_header", None)

    def _find_metadata(self, marker: bytes) -> int:
        """Return the offset of `marker`, or -1. Importing Pillow takes longer than detection, so it is put off."""
        return self._content.find(marker, 0, _METADATA_SEARCH_BYTES)

    @cached_property
    def _header(self) -> JpegImagePlugin.JpegImageFile:
        from PIL import Image, JpegImagePlugin

        content = self._content
        width, height = self._size
        if width * height > (Image.MAX_IMAGE_PIXELS or np.inf):
            # Pillow's size limit is global, and it reads only the metadata here, so it is shown a size of 1x1.
            content = content.replace(struct.pack(">BHH", 8, height, width), struct.pack(">BHH", 8, 1, 1))
        file = io.BytesIO(content)
        header = JpegImagePlugin.JpegImageFile(file)
        self._scan_offset = file.tell()
        return header

    def _list_further_views(self) -> list[bytes]:
        """Return the MPF images that are photographs in their own right."""
        from PIL import Image

        if self._size != self._header.size:
            return []
        views = []
        image: Any = Image.open(io.BytesIO(self._content), formats=["JPEG"])
        for index in range(1, getattr(image, "n_frames", 1)):
            entry = image.mpinfo[MP_ENTRY_TAG][index]
            start = self._header.info["mpoffset"] + entry["DataOffset"]
            content = self._content[start : start + entry["Size"]]
            image_type = entry["Attribute"]["MPType"]
            # Gain and depth maps are of undefined type too. An editor may leave an entry without its image.
            if image_type.startswith("Multi-Frame") or (image_type == "Undefined" and self._is_like_primary(content)):
                views.append(content)
        return views

    def _is_like_primary(self, content: bytes) -> bool:
        if not simplejpeg.is_jpeg(content) or any(marker in content for marker in _GAIN_MAP_MARKERS):
            return False
        height, width, colorspace, _ = simplejpeg.decode_jpeg_header(content, strict=False)
        return (width, height) == self._size and colorspace == self._colorspace

    def iterate_pages(self) -> Iterator[None]:
        yield
        if self._find_metadata(b"MPF\0") >= 0 and "mp" in self._header.info:
            for content in self._list_further_views():
                self._select_image(content)
                yield

    def get_size(self) -> tuple[int, int]:
        return self._size

    def get_orientation(self) -> int:
        match = re.compile(_EXIF_SEGMENT_PATTERN).search(self._content, 0, _METADATA_SEARCH_BYTES)
        scan_offset = self._find_metadata(_START_OF_SCAN)
        # EXIF after a scan may belong to another image, and Pillow also honors an orientation in XMP.
        if scan_offset >= 0 and self._find_metadata(b"tiff:Orientation") < 0:
            if match is None:
                return 1
            if match.start() < scan_offset:
                return _probe_orientation(self._content[match.start() : match.start(1) + int.from_bytes(match[1])])
        return parse_orientation(self._header.getexif().get(EXIF_ORIENTATION_TAG))

    def is_cmyk(self) -> bool:
        return self._colorspace in ("CMYK", "YCCK")

    def _decode_scans(self, colorspace: str, downscale_factor: int) -> Array:
        options: dict[str, Any] = {"colorspace": colorspace}
        if downscale_factor > 1:
            options["min_width"], options["min_height"] = (-(-length // downscale_factor) for length in self._size)
        try:
            return simplejpeg.decode_jpeg(self._content, strict=True, **options)
        except ValueError:
            return self._decode_irregular_scans(options)

    def _decode_irregular_scans(self, options: dict[str, Any]) -> Array:
        """Decode a file that libjpeg warns about, unless pixels are lost.

        Some phones omit the end marker and append a video, so the scans are ended where the next marker stands.
        """
        _ = self._header  # sets the scan offset
        end = re.compile(_SCAN_END_PATTERN).search(self._content, self._scan_offset)
        scans = self._content[: end.start()] if end else self._content
        try:
            return simplejpeg.decode_jpeg(scans + END_OF_IMAGE, strict=True, **options)
        except ValueError as warning:
            has_end_marker = self._content.startswith(END_OF_IMAGE, len(scans))
            has_hole = has_end_marker and _ZEROED_SECTOR in scans[self._scan_offset :].rstrip(b"\0")
            # libjpeg reports only its first warning, so a harmless one may hide that the file is cut off.
            if end is None or has_hole or re.search(_DATA_LOSS_PATTERN, str(warning)):
                raise MediaError(f"the JPEG data is cut off or damaged ({warning})") from warning
        return simplejpeg.decode_jpeg(scans + END_OF_IMAGE, strict=False, **options)

    def decode(self) -> Array:
        if self.is_cmyk():
            return ~self._decode_scans("CMYK", 1)  # Adobe's convention stores inverted ink amounts
        return self._decode_scans("GRAY", 1)[..., 0] if self._colorspace == "Gray" else self._decode_scans("RGB", 1)

    def decode_rgb(self, downscale_factor: int) -> RgbImage:
        if self.is_cmyk():
            return convert_array_to_rgb(~self._decode_scans("CMYK", downscale_factor), is_cmyk=True)
        return self._decode_scans("RGB", downscale_factor)

    def get_xmp(self) -> bytes | None:
        return self._header.info.get("xmp")

    def is_equirectangular(self) -> bool:
        return self._find_metadata(b"GPano:") >= 0 and super().is_equirectangular()

    def read_metadata(self) -> ImageMetadata:
        from denseface.media.codecs.pillow import read_pil_metadata

        return read_pil_metadata(self._header)

    def get_encoder_options(self) -> dict[str, Any]:
        from denseface.media.codecs.jpeg_pillow import get_quality_options

        return get_quality_options(self._header)


def create_decoder(file: IO[bytes]) -> Decoder:
    """Read the header of a JPEG file."""
    content = file.read()
    try:
        simplejpeg.decode_jpeg_header(content, strict=True)
        return JpegDecoder(content)
    except ValueError:
        # The TurboJPEG interface takes only the common chroma subsamplings, and fails on any warning about the header.
        from denseface.media.codecs.jpeg_pillow import PillowJpegDecoder

        return PillowJpegDecoder(content)


def encode(pages: Sequence[ImagePage]) -> bytes:
    """Encode one page, with the quantization tables and subsampling of a JPEG source. Alpha is shown on white."""
    from denseface.media.codecs import encoding
    from denseface.media.pil_images import convert_array_to_pil

    page = encoding.get_only_page(pages, "JPEG")
    options = {"quality": encoding.LOSSY_QUALITY} | encoding.build_pillow_options(pages) | page.encoder_options
    if page.is_cmyk and page.array.dtype == np.uint8:
        image = convert_array_to_pil(unorient_image(page.array, page.orientation), is_cmyk=True)
        options["icc_profile"] = page.metadata.icc_profile
    elif page.has_alpha:
        image = convert_array_to_pil(unorient_image(convert_array_to_rgb(page.array), page.orientation))
    else:
        image = encoding.convert_to_stored_image(page)
    return encoding.save_with_pillow([image], "JPEG", options)
