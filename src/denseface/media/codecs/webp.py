"""WebP, through Pillow."""

import io
from collections.abc import Sequence
from typing import IO, TYPE_CHECKING, Any

from PIL import WebPImagePlugin

from denseface.media.codecs import encoding
from denseface.media.codecs.base import Decoder
from denseface.media.codecs.pillow import PillowDecoder, open_with_pillow

if TYPE_CHECKING:
    from denseface.media.editable import ImagePage

RIFF_HEADER_BYTES = 12
FRAME_HEADER_BYTES = 16


def _is_lossless(file: IO[bytes]) -> bool:
    """Return whether the first frame is lossless, which Pillow does not report."""
    file.seek(RIFF_HEADER_BYTES)
    while len(header := file.read(8)) == 8 and not header.startswith((b"VP8L", b"VP8 ")):
        size = int.from_bytes(header[4:], "little")
        file.seek(FRAME_HEADER_BYTES if header.startswith(b"ANMF") else size + size % 2, io.SEEK_CUR)
    return header.startswith(b"VP8L")


class WebpDecoder(PillowDecoder):
    """Records whether the source is lossless."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(open_with_pillow(WebPImagePlugin.WebPImageFile, file))
        self._is_lossless = _is_lossless(file)

    def get_encoder_options(self) -> dict[str, Any]:
        return {"lossless": self._is_lossless}


def create_decoder(file: IO[bytes]) -> Decoder:
    """Read the header of a WebP file."""
    return WebpDecoder(file)


def encode(pages: Sequence[ImagePage]) -> bytes:
    """Encode with 8 bits, losslessly if the source is a lossless WebP."""
    options = {"quality": encoding.LOSSY_QUALITY} | encoding.build_pillow_options(pages) | pages[0].encoder_options
    return encoding.save_with_pillow([encoding.convert_to_stored_image(page) for page in pages], "WEBP", options)
