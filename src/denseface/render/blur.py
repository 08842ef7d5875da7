"""Masking faces in an array."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args, overload

import cv2
import numpy as np
from PIL import Image

from denseface.errors import UsageError
from denseface.media.images import ImageSource
from denseface.media.pixels import convert_rgb_color
from denseface.ops import box_ops
from denseface.render.canvas import ArraySource, as_faces, convert_to_source_type, read_native_image
from denseface.structures import Face, Faces
from denseface.utils.arrays import Array

type MaskStyle = Literal["blur", "mosaic", "solid"]
type MaskShape = Literal["ellipse", "rectangle"]
type Color = tuple[int, int, int]

MASK_STYLES: tuple[MaskStyle, ...] = get_args(MaskStyle.__value__)
MASK_SHAPES: tuple[MaskShape, ...] = get_args(MaskShape.__value__)
DEFAULT_MARGIN = 0.25
MAX_MARGIN = 10
DEFAULT_COLOR = (0, 0, 0)
MIN_ELLIPSE_SCALE = math.sqrt(2)  # the ellipse through the corners of the box
FEATHER_FRACTION = 0.15  # the width of the soft edge outside the ellipse, relative to its semi-axes
# A fill is computed from this many mean colors along each axis, whatever the face's size, so no filter can invert it.
CELLS_PER_AXIS = {"blur": 3, "mosaic": 4}
SAMPLES_PER_AXIS = 64
BLUR_FILL_SIZE = 24
BLUR_FILL_SIGMA = 3


@dataclass(frozen=True)
class MaskConfig:
    """The appearance of masks. See `blur` for the fields."""

    style: MaskStyle = "blur"
    shape: MaskShape = "ellipse"
    margin: float = DEFAULT_MARGIN
    color: Color = DEFAULT_COLOR

    def __post_init__(self) -> None:
        if self.style not in MASK_STYLES:
            raise UsageError(f"style must be one of {', '.join(MASK_STYLES)}, got {self.style!r}")
        if self.shape not in MASK_SHAPES:
            raise UsageError(f"shape must be one of {', '.join(MASK_SHAPES)}, got {self.shape!r}")
        if not 0 <= self.margin <= MAX_MARGIN:
            raise UsageError(f"margin must be in [0, {MAX_MARGIN}], got {self.margin}")
        if np.shape(self.color) != (3,) or not all(value in range(256) for value in self.color):
            raise UsageError(f"color must be three integers in [0, 255], got {self.color!r}")

    @property
    def scale(self) -> float:
        """The ratio of the opaque mask's width and height to the box's."""
        return max(1 + 2 * self.margin, MIN_ELLIPSE_SCALE if self.shape == "ellipse" else 1)


def _compute_fill(region: Array, style: MaskStyle) -> Array:
    """Reduce an (H, W) or (H, W, C) region to the small array, of the same dtype, that is enlarged to fill its mask."""
    height, width = region.shape[:2]
    samples = region[:: max(height // SAMPLES_PER_AXIS, 1), :: max(width // SAMPLES_PER_AXIS, 1)].astype(np.float32)
    fill = cv2.resize(samples, (CELLS_PER_AXIS[style],) * 2, interpolation=cv2.INTER_AREA)
    if style == "blur":
        fill = cv2.GaussianBlur(cv2.resize(fill, (BLUR_FILL_SIZE, BLUR_FILL_SIZE)), (0, 0), BLUR_FILL_SIGMA)
    return np.rint(fill).astype(region.dtype) if region.dtype in (np.uint8, np.uint16) else fill


def _compute_source_weights(bounds: Sequence[int], center: Array, semi_axes: Array) -> Array:
    """Return the (H, W) float32 weights of the source within `bounds`: 0 in the ellipse, 1 beyond the feather."""
    left, top, right, bottom = bounds
    x = ((np.arange(left + 0.5, right) - center[0]) / semi_axes[0]).astype(np.float32)
    y = ((np.arange(top + 0.5, bottom) - center[1]) / semi_axes[1]).astype(np.float32)
    weights = x * x + (y * y)[:, None]
    weights -= 1
    weights *= 1 / ((1 + FEATHER_FRACTION) ** 2 - 1)
    return weights.clip(0, 1, out=weights)


def _blend_fill(region: Array, fill: Array, source_weights: Array) -> Array:
    if region.dtype == np.uint8:
        return cv2.blendLinear(region, fill, source_weights, 1 - source_weights).reshape(region.shape)
    blended = fill + (region - fill.astype(np.float32)) * source_weights.reshape(
        *region.shape[:2], *[1] * (region.ndim - 2)
    )
    return blended if region.dtype.kind == "f" else np.rint(blended)


def apply_masks(array: Array, boxes: Array, config: MaskConfig, solid_value: Array | float = 0) -> None:
    """Mask boxes in place.

    Args:
        array: (H, W) or (H, W, C), of any numeric dtype. All channels are masked, alpha too.
        boxes: (N, 4) x1, y1, x2, y2 in the array's pixels, before the margin.
        config: The masks' appearance.
        solid_value: `config.color` in the array's channels and range.
    """
    # Large masks are painted last: a small one on top would show a finer sample of the large face.
    boxes = boxes[box_ops.compute_areas(boxes).argsort(kind="stable")]
    centers = box_ops.get_centers(boxes)
    box_semi_axes = box_ops.get_box_wh(boxes) / 2
    semi_axes = box_semi_axes * config.scale
    extents = semi_axes
    if config.shape == "ellipse":
        # The added pixel takes in every pixel that the box's corners touch.
        semi_axes = np.maximum(semi_axes, box_semi_axes * MIN_ELLIPSE_SCALE + 1)
        extents = semi_axes * (1 + FEATHER_FRACTION)
    outer_boxes = np.concatenate([np.floor(centers - extents), np.ceil(centers + extents)], axis=1)
    bounds = box_ops.clip_boxes(outer_boxes, array.shape[1], array.shape[0]).astype(int).tolist()
    regions = [array[top:bottom, left:right] for left, top, right, bottom in bounds]
    indices = [index for index, region in enumerate(regions) if region.size]
    # Every fill is computed before any is painted, so overlapping masks all sample the source pixels.
    fills = {index: _compute_fill(regions[index], config.style) for index in indices if config.style != "solid"}
    interpolation = cv2.INTER_LINEAR if config.style == "blur" else cv2.INTER_NEAREST
    for index in indices:
        region = regions[index]
        if config.style == "solid":
            fill = np.full(region.shape, solid_value, region.dtype)
        else:
            fill = cv2.resize(fills[index], region.shape[1::-1], interpolation=interpolation).reshape(region.shape)
        if config.shape == "ellipse":
            fill = _blend_fill(region, fill, _compute_source_weights(bounds[index], centers[index], semi_axes[index]))
        region[:] = fill


@overload
def blur(
    image: Image.Image,
    faces: Faces | Face,
    style: MaskStyle = ...,
    margin: float = ...,
    *,
    shape: MaskShape = ...,
    color: Color = ...,
) -> Image.Image: ...
@overload
def blur(
    image: ArraySource,
    faces: Faces | Face,
    style: MaskStyle = ...,
    margin: float = ...,
    *,
    shape: MaskShape = ...,
    color: Color = ...,
) -> Array: ...
def blur(
    image: ImageSource,
    faces: Faces | Face,
    style: MaskStyle = "blur",
    margin: float = DEFAULT_MARGIN,
    *,
    shape: MaskShape = "ellipse",
    color: Color = DEFAULT_COLOR,
) -> Array | Image.Image:
    """Return a copy of an image with the given faces masked.

    Args:
        image: An array or PIL image keeps its channels and depth. A file is read as 8-bit RGB.
        faces: One face or several, in pixels as displayed.
        style: "blur" and "mosaic" reduce a face to 3x3 and 4x4 mean colors; "solid" paints `color`.
        margin: The fraction of a box's width and height that is added on each side, in [0, 10].
        shape: "rectangle" is the box with its margin. "ellipse" is inscribed in that rectangle, but always contains
            the whole box, and has a soft edge on the outside.
        color: Of "solid": red, green and blue in [0, 255].

    Returns:
        A PIL image for a PIL image, otherwise an array.
    """
    config = MaskConfig(style, shape, margin, color)
    array, mode = read_native_image(image)
    solid_value = convert_rgb_color(color, array, mode == "CMYK") if style == "solid" else 0
    apply_masks(array, as_faces(faces).boxes, config, solid_value)
    return convert_to_source_type(image, array, mode)
