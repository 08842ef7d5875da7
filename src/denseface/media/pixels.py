"""Converting arrays of any depth and channel layout to 8-bit RGB."""

import cv2
import numpy as np

from denseface.errors import MediaError
from denseface.media.levels import MAX_UINT16, convert_alpha_to_uint8, convert_to_uint8, estimate_levels
from denseface.utils.arrays import Array, RgbImage

LUMA_WEIGHTS = (0.299, 0.587, 0.114)


def _make_contiguous(image: RgbImage) -> RgbImage:
    if image.strides[1:] == (3, 1) and image.strides[0] > 0:
        return image
    # NumPy copies the usual `bgr[..., ::-1]` view a byte at a time, thirty times slower.
    if image[..., ::-1].flags.c_contiguous:
        return np.asarray(cv2.cvtColor(image[..., ::-1], cv2.COLOR_BGR2RGB))
    return np.ascontiguousarray(image)


def _multiply_inverse(ink: Array, coverage: Array) -> Array:
    """Return (255 - ink) * coverage / 255 for (H, W, 3) `ink` and (H, W) `coverage`."""
    return cv2.multiply(cv2.bitwise_not(ink), cv2.cvtColor(coverage, cv2.COLOR_GRAY2RGB), scale=1 / 255)


def split_alpha(array: Array) -> tuple[Array, Array | None]:
    """Split gray or RGB samples into (H, W) or (H, W, 3) color, and (H, W) alpha if there is any."""
    if array.ndim == 2 or array.shape[2] == 3:
        return array, None
    if array.shape[2] == 4:
        return array[..., :3], array[..., 3]
    return array[..., 0], array[..., 1] if array.shape[2] == 2 else None


def convert_array_to_rgb(array: Array, is_cmyk: bool = False) -> RgbImage:
    """Convert an image array to (H, W, 3) uint8 RGB, with transparent parts shown on white.

    Args:
        array: (H, W), or (H, W, C) holding gray, gray and alpha, RGB or RGBA.
        is_cmyk: Whether four channels are unsigned ink amounts instead.
    """
    if array.ndim not in (2, 3) or not array.size or (array.ndim == 3 and array.shape[2] > 4):
        is_channels_first = array.ndim == 3 and 0 < array.shape[0] <= 4
        hint = "; permute the channels to the last axis" if is_channels_first else ""
        raise MediaError(
            f"an image array must be (height, width) or (height, width, 1 to 4 channels), got {array.shape}{hint}"
        )
    if is_cmyk:
        ink = array if array.dtype == np.uint8 else (array >> 8).astype(np.uint8)
        return _multiply_inverse(ink[..., :3], 255 - ink[..., 3])
    color, alpha = split_alpha(array)
    color = convert_to_uint8(color)
    rgb: Array = np.asarray(cv2.cvtColor(color, cv2.COLOR_GRAY2RGB)) if color.ndim == 2 else _make_contiguous(color)
    if alpha is None:
        return rgb
    return np.asarray(cv2.bitwise_not(_multiply_inverse(rgb, convert_alpha_to_uint8(alpha))))


def downscale_image(image: RgbImage, factor: int) -> RgbImage:
    """Average blocks of `factor` by `factor` pixels."""
    if factor == 1:
        return image
    return np.asarray(cv2.resize(image, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA))


def swap_red_and_blue(array: Array) -> Array:
    """Convert between RGB or RGBA and OpenCV's channel order. Gray is returned as it is."""
    if array.ndim == 2:
        return array
    return cv2.cvtColor(array, cv2.COLOR_BGR2RGB if array.shape[2] == 3 else cv2.COLOR_BGRA2RGBA)


def convert_rgb_color(rgb: tuple[int, int, int], array: Array, is_cmyk: bool = False) -> Array:
    """Convert an 8-bit RGB color to one opaque pixel in the type, levels and channels of `array`, with shape (C,)."""
    fractions = np.array(rgb) / 255
    dtype = array.dtype
    max_value = 1 if dtype.kind == "f" else min(np.iinfo(dtype).max, MAX_UINT16)
    if is_cmyk:
        brightest = fractions.max()
        inks = np.append(1 - fractions / max(brightest, 1e-6), 1 - brightest)
        return np.rint(inks * max_value).astype(dtype)
    color, alpha = split_alpha(array)
    if color.ndim == 2:
        fractions = np.array([fractions @ LUMA_WEIGHTS])
    black, white = estimate_levels(color)
    values = black + fractions * (white - black)
    if alpha is not None:
        values = np.append(values, max_value)
    return (values if dtype.kind == "f" else np.rint(values)).astype(dtype)
