"""Showing a heat map over its image."""

from typing import TYPE_CHECKING, overload

import cv2

from denseface.errors import UsageError
from denseface.media.images import ImageSource, read_rgb
from denseface.render.canvas import ArraySource, OutputImage, convert_to_source_type
from denseface.utils.arrays import Array

if TYPE_CHECKING:
    from PIL import Image

IMAGE_WEIGHT = 0.45
HEATMAP_WEIGHT = 0.55


@overload
def overlay(image: Image.Image, heat: Array) -> Image.Image: ...
@overload
def overlay(image: ArraySource, heat: Array) -> Array: ...
def overlay(image: ImageSource, heat: Array) -> OutputImage:
    """Blend a color-mapped heat map with a copy of its image.

    Args:
        image: A path, bytes, binary file, PIL image or RGB array.
        heat: (H, W) values in [0, 1], as from `Detector.heat_map`, at the image's displayed size.

    Returns:
        An RGB PIL image for a PIL image, otherwise an (H, W, 3) uint8 array.
    """
    rgb_image = read_rgb(image)
    if heat.shape != rgb_image.shape[:2]:
        raise UsageError(f"heat must have the image's shape {rgb_image.shape[:2]}, got {heat.shape}")
    bgr_colors = cv2.applyColorMap(cv2.convertScaleAbs(heat, alpha=255), cv2.COLORMAP_INFERNO)
    colors = cv2.cvtColor(bgr_colors, cv2.COLOR_BGR2RGB)
    return convert_to_source_type(image, cv2.addWeighted(rgb_image, IMAGE_WEIGHT, colors, HEATMAP_WEIGHT, 0))
