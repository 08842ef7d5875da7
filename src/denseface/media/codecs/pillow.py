"""The decoder for formats that Pillow reads, and for PIL images."""

from collections.abc import Iterator
from typing import IO

import numpy as np
from PIL import Image, ImageFile

from denseface.errors import MediaError
from denseface.media.codecs.base import Decoder, ImageMetadata
from denseface.media.pil_images import convert_pil_to_rgb, convert_to_editable_mode, get_pil_orientation
from denseface.utils.arrays import Array, RgbImage


def open_with_pillow[T: ImageFile.ImageFile](plugin: type[T], file: IO[bytes]) -> T:
    """Read a header with one plug-in. `Image.open` would import others, and apply Pillow's global size limit."""
    try:
        return plugin(file)
    except Image.DecompressionBombError as error:
        raise MediaError(f"over Pillow's size limit for this format: {error}") from error


def get_pil_xmp(image: Image.Image) -> bytes | None:
    """Return the XMP packet of a PIL image."""
    xmp = image.info.get("xmp")
    return xmp.encode() if isinstance(xmp, str) else xmp or None


def read_pil_metadata(image: Image.Image) -> ImageMetadata:
    """Return the metadata that Pillow exposes for every format."""
    info = image.info
    return ImageMetadata(
        exif=image.getexif(),
        icc_profile=info.get("icc_profile") or None,
        dpi=info.get("dpi"),
        loop_count=info.get("loop"),
    )


class PillowDecoder(Decoder):
    """Decodes through a PIL image, whose mode and size it leaves unchanged."""

    def __init__(self, image: Image.Image) -> None:
        self.image = image

    def iterate_pages(self) -> Iterator[None]:
        primary_index = self.image.tell() if self.image.format == "HEIF" else 0
        other_indices = [index for index in range(getattr(self.image, "n_frames", 1)) if index != primary_index]
        for index in (primary_index, *other_indices):
            self.image.seek(index)
            yield

    def get_size(self) -> tuple[int, int]:
        return self.image.size

    def get_orientation(self) -> int:
        return get_pil_orientation(self.image)

    def is_cmyk(self) -> bool:
        return self.image.mode == "CMYK"

    def has_deep_color(self) -> bool:
        """Return whether the samples have more bits than Pillow keeps, in which case a subclass decodes them."""
        return False

    def decode(self) -> Array:
        return np.array(convert_to_editable_mode(self.image))

    def decode_rgb(self, downscale_factor: int) -> RgbImage:
        if self.has_deep_color():
            return super().decode_rgb(downscale_factor)
        return convert_pil_to_rgb(self.image, downscale_factor)

    def get_duration_seconds(self) -> float:
        if getattr(self.image, "is_animated", False):
            self.image.load()  # WebP and AVIF report a frame's duration only once it is decoded
        return float(self.image.info.get("duration", 0)) / 1000

    def get_xmp(self) -> bytes | None:
        return get_pil_xmp(self.image)

    def read_metadata(self) -> ImageMetadata:
        return read_pil_metadata(self.image)
