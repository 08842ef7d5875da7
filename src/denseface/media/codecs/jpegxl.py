"""JPEG XL, through libjxl in imagecodecs, which exposes neither EXIF, XMP nor frame durations."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import IO, TYPE_CHECKING, Any

import imagecodecs
import numpy as np

from denseface.errors import MediaError
from denseface.media.codecs import encoding
from denseface.media.codecs.base import Decoder, ImageMetadata
from denseface.media.frame import validate_size
from denseface.media.levels import expand_bit_depth
from denseface.utils.arrays import Array

if TYPE_CHECKING:
    from denseface.media.editable import ImagePage

# The H.273 codes that JPEG XL can state without an ICC profile.
PRIMARIES_CODES = (1, 9, 11)
TRANSFER_CODES = (1, 8, 13, 16, 17, 18)
DCI_P3_CODE = 11
DISPLAY_P3_CODE = 12


class JpegXlDecoder(Decoder):
    """Decodes every frame. libjxl applies the orientation."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._info: dict[str, Any] = dict(imagecodecs.jpegxl_info(content))
        self._frame_count = self._info["frames"]
        self._frame_index = 0
        frame_shape = self._info["shape"][1:] if self._frame_count > 1 else self._info["shape"]
        if self._info["planar"] or frame_shape[2:] > (4,):
            raise MediaError(f"JPEG XL images must be gray or RGB with at most one extra channel, got {frame_shape}")
        self._size = (frame_shape[1], frame_shape[0])

    @cached_property
    def _frames(self) -> Array:
        validate_size(self._size[0], self._size[1] * self._frame_count)
        array = expand_bit_depth(imagecodecs.jpegxl_decode(self._content, numthreads=0), self._info["bitspersample"])
        if array.dtype == np.float16:
            array = array.astype(np.float32)
        return array if self._frame_count > 1 else array[None]

    def iterate_pages(self) -> Iterator[None]:
        for index in range(self._frame_count):
            self._frame_index = index
            yield

    def get_size(self) -> tuple[int, int]:
        return self._size

    def get_stored_orientation(self) -> int:
        return int(self._info["orientation"])

    def decode(self) -> Array:
        return self._frames[self._frame_index]

    def read_metadata(self) -> ImageMetadata:
        primaries = self._info["primaries"]
        transfer = self._info["transfer"]
        color_codes = None
        if primaries in PRIMARIES_CODES and transfer in TRANSFER_CODES:
            color_codes = (DISPLAY_P3_CODE if primaries == DCI_P3_CODE else int(primaries), int(transfer))
        icc_profile = self._info["iccprofile"]
        return ImageMetadata(icc_profile=icc_profile, color_codes=color_codes, bit_depth=self._info["bitspersample"])

    def get_encoder_options(self) -> dict[str, Any]:
        # A recompressed JPEG is not in the XYB color space either, but its source was lossy.
        return {"lossless": not self._info["xyb"] and b"jbrd" not in self._content[:4096]}


def create_decoder(file: IO[bytes]) -> Decoder:
    """Read the header of a JPEG XL file."""
    return JpegXlDecoder(file.read())


def encode(pages: Sequence[ImagePage]) -> bytes:
    """Encode one page as displayed, losslessly if the source is a lossless JPEG XL."""
    page = encoding.get_only_page(pages, "JPEG XL")
    array = page.array if page.array.dtype == np.float32 else encoding.convert_to_unsigned(page, 16)
    options: dict[str, Any] = {} if page.encoder_options.get("lossless") else {"level": encoding.LOSSY_QUALITY}
    primaries, transfer = page.metadata.color_codes or (None, None)
    primaries = DCI_P3_CODE if primaries == DISPLAY_P3_CODE else primaries
    if primaries in PRIMARIES_CODES and transfer in TRANSFER_CODES:
        options |= {"primaries": primaries, "transfer": transfer}
    else:
        options["iccprofile"] = encoding.get_rgb_icc_profile(page)
    return bytes(imagecodecs.jpegxl_encode(array, numthreads=0, **options))
