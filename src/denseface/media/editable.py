"""An image file taken apart for editing, with all its channels, its depth and its allowed metadata."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np

from denseface.errors import MediaError
from denseface.media import panorama
from denseface.media.codecs.base import Decoder, ImageMetadata
from denseface.media.formats import FileFormat
from denseface.media.frame import MAX_PIXELS, validate_size
from denseface.media.images import open_decoder
from denseface.media.levels import convert_alpha_to_uint8
from denseface.media.metadata import filter_exif
from denseface.media.orientation import orient_image
from denseface.media.pixels import convert_array_to_rgb, convert_rgb_color, split_alpha
from denseface.utils.arrays import Array, RgbImage

MAX_TOTAL_PIXELS = 4 * MAX_PIXELS


@dataclass(eq=False)
class ImagePage:
    """One page or animation frame.

    Attributes:
        array: Writable (H, W) or (H, W, C) samples as displayed: gray, gray and alpha, RGB, RGBA or CMYK.
        is_cmyk: Whether four channels are ink amounts.
        orientation: The EXIF orientation that was applied to the stored samples.
        duration_seconds: How long an animation shows the page; 0 if the file does not say.
        metadata: What is written with the page.
        encoder_options: Settings of the source file, for the encoder of the same format.
    """

    array: Array
    is_cmyk: bool = False
    orientation: int = 1
    duration_seconds: float = 0
    metadata: ImageMetadata = field(default_factory=ImageMetadata)
    encoder_options: dict[str, Any] = field(default_factory=dict)

    @property
    def has_alpha(self) -> bool:
        """Whether the last channel is alpha."""
        return not self.is_cmyk and self.array.shape[2:] in ((2,), (4,))

    @property
    def is_equirectangular(self) -> bool:
        """Whether the page is tagged as a 360-degree projection."""
        return panorama.is_equirectangular(self.metadata.xmp)

    def build_detection_views(self) -> list[RgbImage]:
        """Return every (H, W, 3) uint8 rendering in which a face could show.

        A face may lie under full transparency, appear only in the composite, or be drawn in the alpha channel alone.
        """
        if not self.has_alpha:
            return [convert_array_to_rgb(self.array, self.is_cmyk)]
        color, alpha = split_alpha(self.array)
        assert alpha is not None
        views = [convert_array_to_rgb(color)]
        if alpha.min() < alpha.max():
            views.append(convert_array_to_rgb(self.array))
            views.append(np.asarray(cv2.cvtColor(convert_alpha_to_uint8(alpha), cv2.COLOR_GRAY2RGB)))
        return views

    def convert_color(self, rgb: tuple[int, int, int]) -> Array:
        """Convert an 8-bit RGB color to one opaque pixel of `array`, with shape (C,); (1,) for gray."""
        return convert_rgb_color(rgb, self.array, self.is_cmyk)


@dataclass(frozen=True, eq=False)
class EditableImage:
    """The pages of an image file.

    Attributes:
        pages: In order. Of a JPEG or HEIC, only the primary image.
        file_format: The format of the source file.
        is_animated: Whether the pages are frames in time, unlike those of a TIFF.
    """

    pages: list[ImagePage]
    file_format: FileFormat | None
    is_animated: bool = False


def _read_page(decoder: Decoder, keep_location: bool) -> ImagePage:
    orientation = decoder.get_orientation()
    array = np.require(orient_image(decoder.decode(), orientation), requirements=["C", "W"])
    metadata = decoder.read_metadata()
    exif = None if metadata.exif is None else filter_exif(metadata.exif, keep_location)
    metadata = replace(metadata, exif=exif, xmp=panorama.filter_xmp(decoder.get_xmp()))
    duration_seconds = decoder.get_duration_seconds()
    return ImagePage(array, decoder.is_cmyk(), orientation, duration_seconds, metadata, decoder.get_encoder_options())


def read_editable_image(path: str | os.PathLike[str], keep_location: bool = False) -> EditableImage:
    """Decode an image file for editing. GPS tags are dropped unless `keep_location`."""
    pages = []
    pixel_count = 0
    with open_decoder(path) as decoder:
        for _ in decoder.iterate_pages():
            width, height = decoder.get_size()
            validate_size(width, height)
            pixel_count += width * height
            if pixel_count > MAX_TOTAL_PIXELS:
                raise MediaError(f"its pages are over the limit of {MAX_TOTAL_PIXELS // 10**6} megapixels in total")
            pages.append(_read_page(decoder, keep_location))
            if decoder.page_kind == "alternative":
                break
        return EditableImage(pages, decoder.file_format, decoder.page_kind == "animation" and len(pages) > 1)
