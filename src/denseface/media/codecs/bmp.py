"""BMP, through Pillow."""

from collections.abc import Sequence
from typing import IO, TYPE_CHECKING

from PIL import BmpImagePlugin, Image

from denseface.media.codecs import encoding
from denseface.media.codecs.base import Decoder
from denseface.media.codecs.pillow import PillowDecoder, open_with_pillow

if TYPE_CHECKING:
    from denseface.media.editable import ImagePage


def create_decoder(file: IO[bytes]) -> Decoder:
    """Read the header of a BMP file."""
    return PillowDecoder(open_with_pillow(BmpImagePlugin.BmpImageFile, file))


def encode(pages: Sequence[ImagePage]) -> bytes:
    """Encode one page as displayed, since BMP has no orientation tag."""
    array = encoding.convert_to_unsigned(encoding.get_only_page(pages, "BMP"), 8)
    image = Image.fromarray(encoding.expand_gray_with_alpha(array))
    return encoding.save_with_pillow([image], "BMP", encoding.build_pillow_options(pages))
