"""JPEG 2000, through OpenJPEG in imagecodecs, since Pillow keeps only 8 bits of color samples."""

from collections.abc import Sequence
from typing import IO, TYPE_CHECKING, Any

import imagecodecs

from denseface.errors import MediaError
from denseface.media.codecs import encoding
from denseface.media.codecs.base import Decoder, ImageMetadata
from denseface.media.levels import expand_bit_depth
from denseface.utils.arrays import Array

if TYPE_CHECKING:
    from denseface.media.editable import ImagePage


class Jpeg2000Decoder(Decoder):
    """Decodes a JP2 file or a bare codestream."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._info: dict[str, Any] = dict(imagecodecs.jpeg2k_info(content, planar=False))
        if self._info["shape"][2:] > (4,):
            raise MediaError(f"JPEG 2000 images must have 1 to 4 channels, got {self._info['shape'][2]}")

    def get_size(self) -> tuple[int, int]:
        return self._info["shape"][1], self._info["shape"][0]

    def is_cmyk(self) -> bool:
        return bool(self._info["colorspace"] == imagecodecs.JPEG2K.CLRSPC.CMYK)

    def decode(self) -> Array:
        array = imagecodecs.jpeg2k_decode(self._content, planar=False, numthreads=0)
        return expand_bit_depth(array, self._info["bitspersample"])

    def read_metadata(self) -> ImageMetadata:
        return ImageMetadata(icc_profile=self._info["iccprofile"], bit_depth=self._info["bitspersample"])


def create_decoder(file: IO[bytes]) -> Decoder:
    """Read the header of a JPEG 2000 file."""
    return Jpeg2000Decoder(file.read())


def encode(pages: Sequence[ImagePage]) -> bytes:
    """Encode one page as displayed, losslessly."""
    page = encoding.get_only_page(pages, "JPEG 2000")
    array = encoding.convert_to_unsigned(page, 16)
    bit_depth = page.metadata.bit_depth if array.itemsize == 2 and page.metadata.bit_depth > 8 else 8 * array.itemsize
    samples = array >> (8 * array.itemsize - bit_depth)
    icc_profile = encoding.get_rgb_icc_profile(page)
    return bytes(imagecodecs.jpeg2k_encode(samples, bitspersample=bit_depth, iccprofile=icc_profile, numthreads=0))
