"""Single-page formats that Pillow reads and that are not written."""

from collections.abc import Iterator
from typing import IO

from PIL import Image

from denseface.media.codecs.base import Decoder
from denseface.media.codecs.pillow import PillowDecoder


class CompositeDecoder(PillowDecoder):
    """Decodes the composite image only: Pillow presents a Photoshop file's layers as frames."""

    def iterate_pages(self) -> Iterator[None]:
        yield


def create_decoder(file: IO[bytes]) -> Decoder:
    """Read the header of a Photoshop, QOI, PCX or TGA file."""
    return CompositeDecoder(Image.open(file, formats=["PSD", "QOI", "PCX", "TGA"]))
