"""Netpbm. Pillow keeps only 8 bits of color samples, so OpenCV handles 16."""

import io
from collections.abc import Sequence
from typing import IO, TYPE_CHECKING

import cv2
import numpy as np
from PIL import PpmImagePlugin

from denseface.errors import MediaError
from denseface.media.codecs import encoding
from denseface.media.codecs.base import Decoder
from denseface.media.codecs.pillow import PillowDecoder, open_with_pillow
from denseface.media.pixels import convert_array_to_rgb, swap_red_and_blue
from denseface.utils.arrays import Array

if TYPE_CHECKING:
    from denseface.media.editable import ImagePage


class PpmDecoder(PillowDecoder):
    """Decodes PBM, PGM and PPM of any depth."""

    def __init__(self, content: bytes) -> None:
        image = open_with_pillow(PpmImagePlugin.PpmImageFile, io.BytesIO(content))
        super().__init__(image)
        self._content = content
        # Pillow passes an unusual maximum value to its decoder as the last argument.
        decoder_arguments = image.tile[0].args
        self._max_value = decoder_arguments[-1] if isinstance(decoder_arguments, tuple) else 255

    def has_deep_color(self) -> bool:
        return self.image.mode == "RGB" and self._max_value > 255

    def decode(self) -> Array:
        if not self.has_deep_color():
            array = super().decode()
            return array.astype(np.uint16) if self.image.mode == "I" else array
        bgr = cv2.imdecode(np.frombuffer(self._content, np.uint8), cv2.IMREAD_UNCHANGED)
        if bgr is None:
            raise MediaError("the PPM data is cut off or damaged")
        return np.rint(swap_red_and_blue(bgr) * (65535 / self._max_value)).astype(np.uint16)


def create_decoder(file: IO[bytes]) -> Decoder:
    """Read the header of a Netpbm file."""
    return PpmDecoder(file.read())


def encode(pages: Sequence[ImagePage]) -> bytes:
    """Encode one page as displayed, with 8 or 16 bits. Alpha is shown on white."""
    page = encoding.get_only_page(pages, "PPM")
    array = convert_array_to_rgb(page.array) if page.has_alpha else encoding.convert_to_unsigned(page, 16)
    _, content = cv2.imencode(".pnm", swap_red_and_blue(array))
    return content.tobytes()
