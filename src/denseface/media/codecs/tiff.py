"""TIFF, through tifffile, since Pillow keeps only 8 bits of color samples."""

import io
from collections.abc import Iterator, Sequence
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import tifffile
from PIL import Image, TiffImagePlugin
from PIL.ExifTags import IFD, Base
from tifffile import COMPRESSION, PHOTOMETRIC

from denseface.errors import MediaError
from denseface.media.codecs import encoding
from denseface.media.codecs.base import Decoder, ImageMetadata
from denseface.media.codecs.pillow import open_with_pillow
from denseface.media.formats import CAMERA_RAW_MESSAGE
from denseface.media.levels import expand_bit_depth
from denseface.media.orientation import parse_orientation, unorient_image
from denseface.media.pil_images import convert_to_editable_mode
from denseface.utils.arrays import Array

if TYPE_CHECKING:
    from denseface.media.editable import ImagePage

COLOR_CHANNEL_COUNTS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
TEXT_TAGS = (Base.Make, Base.Model, Base.DateTime, Base.Copyright)
# tifffile does not write sub-IFDs, so their pointers are reserved under unassigned neighboring tag numbers.
PLACEHOLDER_TAGS = {IFD.Exif: 34666, IFD.GPSInfo: 34854}


def _invert(array: Array) -> Array:
    return 1 - array if array.dtype.kind == "f" else ~array


class TiffDecoder(Decoder):
    """Decodes the full-resolution pages."""

    page_kind = "document"

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        pages: list[Any] = list(tifffile.TiffFile(file).pages)
        if not pages:
            raise MediaError("the TIFF file has no pages: it is cut off or damaged")
        first_page = pages[0]
        has_sensor_data = any(page.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW) for page in pages)
        if has_sensor_data or first_page.is_dng or (first_page.is_reduced and first_page.subifds):
            raise MediaError(CAMERA_RAW_MESSAGE)
        self._pages = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages[:1]
        self._page = self._pages[0]
        self._validate_page_chain(pages[-1])

    def _validate_page_chain(self, last_page: Any) -> None:
        """tifffile only logs a link to a page beyond the end of the file."""
        tiff = last_page.parent
        self._file.seek(tiff.pages.next_page_offset)
        next_offset = int.from_bytes(
            self._file.read(tiff.tiff.offsetsize), "little" if tiff.byteorder == "<" else "big"
        )
        if next_offset >= tiff.filehandle.size:
            raise MediaError(f"the TIFF file is cut off after page {last_page.index + 1}")

    def iterate_pages(self) -> Iterator[None]:
        for page in self._pages:
            self._page = page
            yield

    def get_size(self) -> tuple[int, int]:
        return self._page.imagewidth, self._page.imagelength

    def get_orientation(self) -> int:
        return parse_orientation(self._page.tags.valueof(Base.Orientation))

    def is_cmyk(self) -> bool:
        return bool(self._page.photometric == PHOTOMETRIC.SEPARATED)

    def _decode_with_pillow(self) -> Array:
        self._file.seek(0)
        image = open_with_pillow(TiffImagePlugin.TiffImageFile, self._file)
        image.seek(self._page.index)
        return unorient_image(np.array(convert_to_editable_mode(image)), self.get_orientation())

    def decode(self) -> Array:
        page = self._page
        # tifffile converts neither palettes, CIELAB, nor YCbCr outside JPEG compression.
        is_raw_ycbcr = page.photometric == PHOTOMETRIC.YCBCR and page.compression != COMPRESSION.JPEG
        if is_raw_ycbcr or page.photometric not in COLOR_CHANNEL_COUNTS:
            return self._decode_with_pillow()
        if page.imagedepth > 1:
            raise MediaError(f"TIFF volumes are not supported, got a depth of {page.imagedepth}")
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (separate samples, H, W, interleaved samples)
        array = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, 2)
        color_count = COLOR_CHANNEL_COUNTS[page.photometric]
        array = array[..., : min(color_count + 1, 4)]
        if array.dtype in (np.bool, np.float16):
            array = array.astype(np.uint8 if array.dtype == np.bool else np.float32)
        array = expand_bit_depth(array, page.bitspersample)
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            array[..., 0] = _invert(array[..., 0])
        return array[..., 0] if array.shape[2] == 1 else array

    def get_xmp(self) -> bytes | None:
        xmp = self._page.tags.valueof(Base.XMLPacket)
        return xmp.encode() if isinstance(xmp, str) else xmp

    def read_metadata(self) -> ImageMetadata:
        page = self._page
        exif = Image.Exif()
        exif.bigtiff = page.parent.is_bigtiff
        exif.endian = page.parent.byteorder
        exif.load_from_fp(self._file, page.offset)
        dpi = None
        if Base.XResolution in exif and page.resolutionunit != tifffile.RESUNIT.NONE:
            dpi = page.get_resolution(tifffile.RESUNIT.INCH)
        is_converted = page.photometric == PHOTOMETRIC.CIELAB
        return ImageMetadata(exif=exif, icc_profile=None if is_converted else page.iccprofile, dpi=dpi)

    def get_encoder_options(self) -> dict[str, Any]:
        page = self._page
        return {
            "is_compressed": page.compression != COMPRESSION.NONE,
            "is_white_zero": page.photometric == PHOTOMETRIC.MINISWHITE,
            "extrasamples": page.extrasamples[:1],
        }


def create_decoder(file: IO[bytes]) -> Decoder:
    """Read the page directories of a TIFF file."""
    return TiffDecoder(file)


def _write_page(writer: tifffile.TiffWriter, page: ImagePage) -> None:
    options = page.encoder_options
    array = unorient_image(page.array, page.orientation)
    photometric = PHOTOMETRIC.RGB if array.shape[2:] >= (3,) else PHOTOMETRIC.MINISBLACK
    if page.is_cmyk:
        photometric = PHOTOMETRIC.SEPARATED
    elif options.get("is_white_zero"):
        photometric = PHOTOMETRIC.MINISWHITE
        array = np.dstack([_invert(array[..., 0]), array[..., 1]]) if page.has_alpha else _invert(array)
    exif = encoding.build_exif(page)
    tags: list[Any] = [(tag, "s", 0, str(exif[tag]).encode("latin-1", "replace")) for tag in TEXT_TAGS if tag in exif]
    tags.append((Base.Orientation, "H", 1, page.orientation))
    tags += [(placeholder, "I", 1, 0) for tag, placeholder in PLACEHOLDER_TAGS.items() if tag in exif]
    if xmp := page.metadata.xmp:
        tags.append((Base.XMLPacket, "B", len(xmp), xmp))
    is_compressed = options.get("is_compressed", True)
    writer.write(
        array,
        photometric=photometric,
        planarconfig="contig" if array.ndim == 3 else None,
        extrasamples=(options.get("extrasamples") or ["unassalpha"]) if page.has_alpha else None,
        compression="adobe_deflate" if is_compressed else None,
        predictor=is_compressed and array.dtype.kind == "u",
        iccprofile=page.metadata.icc_profile,
        resolution=page.metadata.dpi,
        extratags=tags,
        metadata=None,
        software=False,
    )


def _append_sub_ifds(buffer: io.BytesIO, pages: Sequence[ImagePage]) -> None:
    """Append each page's EXIF and GPS directories, serialized by Pillow, and point the placeholder tags at them."""
    buffer.seek(0)
    written_pages: list[Any] = list(tifffile.TiffFile(buffer).pages)
    for page, written_page in zip(pages, written_pages, strict=True):
        exif = encoding.build_exif(page)
        for tag in sorted(exif.keys() & PLACEHOLDER_TAGS.keys()):
            directory = TiffImagePlugin.ImageFileDirectory_v2(prefix=b"II", group=tag)
            directory.update(exif[tag])
            buffer.write(bytes(buffer.seek(0, io.SEEK_END) % 2))  # a directory starts at an even offset
            offset = buffer.tell()
            buffer.write(directory.tobytes(offset))
            placeholder = written_page.tags[PLACEHOLDER_TAGS[IFD(tag)]]
            placeholder.overwrite(offset)
            buffer.seek(placeholder.offset)
            buffer.write(tag.to_bytes(2, "little"))


def encode(pages: Sequence[ImagePage]) -> bytes:
    """Encode losslessly at any depth, compressed unless the source is an uncompressed TIFF."""
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer, byteorder="<") as writer:
        for page in pages:
            _write_page(writer, page)
    _append_sub_ifds(buffer, pages)
    return buffer.getvalue()
