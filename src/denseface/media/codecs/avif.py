"""AVIF. Pillow handles 8 bits; imagecodecs decodes, and OpenCV encodes, 10 and 12."""

import io
import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import IO, TYPE_CHECKING

import cv2
import imagecodecs
import numpy as np
from PIL import AvifImagePlugin

from denseface.media.codecs import encoding
from denseface.media.codecs.base import Decoder, ImageMetadata
from denseface.media.codecs.pillow import PillowDecoder, open_with_pillow
from denseface.media.levels import expand_bit_depth
from denseface.media.orientation import unorient_image
from denseface.media.pixels import swap_red_and_blue
from denseface.utils.arrays import Array, RgbImage

if TYPE_CHECKING:
    from denseface.media.editable import ImagePage

COLOR_BOX_TYPE = b"colrnclx"
UNSPECIFIED_CODE = 2
ENCODER_SPEED = 8


class AvifDecoder(PillowDecoder):
    """Decodes every bit depth, and reads the color codes that Pillow skips."""

    def __init__(self, content: bytes) -> None:
        super().__init__(open_with_pillow(AvifImagePlugin.AvifImageFile, io.BytesIO(content)))
        self._content = content
        self._info = imagecodecs.avif_info(content, 0)

    def has_deep_color(self) -> bool:
        return bool(self._info["bitspersample"] > 8)

    def _needs_pillow(self) -> bool:
        # Pillow steps through an animation without decoding it again, but applies its global size limit.
        return getattr(self.image, "is_animated", False) and not self.has_deep_color()

    def decode(self) -> Array:
        if self._needs_pillow():
            return super().decode()
        array = imagecodecs.avif_decode(self._content, self.image.tell(), numthreads=0)
        return expand_bit_depth(array, self._info["bitspersample"])

    def decode_rgb(self, downscale_factor: int) -> RgbImage:
        if self._needs_pillow():
            return super().decode_rgb(downscale_factor)
        return Decoder.decode_rgb(self, downscale_factor)

    def read_metadata(self) -> ImageMetadata:
        codes = (int(self._info["primaries"]), int(self._info["transfer"]))
        color_codes = None if codes == (UNSPECIFIED_CODE, UNSPECIFIED_CODE) else codes
        return replace(super().read_metadata(), color_codes=color_codes, bit_depth=self._info["bitspersample"])


def create_decoder(file: IO[bytes]) -> Decoder:
    """Read the header of an AVIF file."""
    return AvifDecoder(file.read())


def _encode_deep_pages(pages: Sequence[ImagePage]) -> bytes:
    first_page = pages[0]
    bit_depth = 10 if first_page.metadata.bit_depth <= 10 else 12
    parameters = [cv2.IMWRITE_AVIF_DEPTH, bit_depth, cv2.IMWRITE_AVIF_QUALITY, encoding.LOSSY_QUALITY]
    parameters += [cv2.IMWRITE_AVIF_SPEED, ENCODER_SPEED]
    frames = [
        swap_red_and_blue(encoding.expand_gray_with_alpha(encoding.convert_to_unsigned(page, 16) >> (16 - bit_depth)))
        for page in pages
    ]
    options = encoding.build_pillow_options(pages)
    if len(pages) > 1:
        animation = cv2.Animation(options.get("loop", 0))
        animation.frames = frames
        animation.durations = options["duration"]
        is_encoded, content = cv2.imencodeanimation(".avif", animation, parameters)
    else:
        blocks = {
            cv2.IMAGE_METADATA_EXIF: options.get("exif", b"").removeprefix(b"Exif\0\0"),
            cv2.IMAGE_METADATA_XMP: options.get("xmp"),
            cv2.IMAGE_METADATA_ICCP: options.get("icc_profile"),
        }
        buffers = {block_type: np.frombuffer(data, np.uint8) for block_type, data in blocks.items() if data}
        stored_frame = unorient_image(frames[0], first_page.orientation)
        is_encoded, content = cv2.imencodeWithMetadata(
            ".avif", stored_frame, list(buffers), list(buffers.values()), parameters
        )
    if not is_encoded:
        raise ValueError(f"the AVIF encoder rejected the {bit_depth}-bit image")
    return content.tobytes()


def _set_color_codes(content: bytes, color_codes: tuple[int, int]) -> bytes:
    """Overwrite the primaries and transfer in the color boxes, since neither encoder has an option for them."""
    header, separator, payload = content.partition(b"mdat")
    first_part, *box_contents = header.split(COLOR_BOX_TYPE)
    codes = struct.pack(">HH", *color_codes)
    parts = [first_part, *(codes + box_content[len(codes) :] for box_content in box_contents)]
    return COLOR_BOX_TYPE.join(parts) + separator + payload


def encode(pages: Sequence[ImagePage]) -> bytes:
    """Encode lossily, with 8, 10 or 12 bits."""
    if all(page.array.dtype == np.uint8 for page in pages):
        options = {"quality": encoding.LOSSY_QUALITY, "speed": ENCODER_SPEED} | encoding.build_pillow_options(pages)
        content = encoding.save_with_pillow([encoding.convert_to_stored_image(page) for page in pages], "AVIF", options)
    else:
        content = _encode_deep_pages(pages)
    color_codes = pages[0].metadata.color_codes
    return _set_color_codes(content, color_codes) if color_codes else content
