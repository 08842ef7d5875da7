"""Mapping samples of any numeric type to 8 bits."""

import math

import cv2
import numpy as np

from denseface.errors import MediaError
from denseface.utils.arrays import Array

MAX_UINT16 = 65535
MAX_LEVEL_SAMPLES = 1 << 20
# Data that spans less than this fraction of its bit depth is taken to sit on an offset.
MIN_SPAN_FRACTION = 1 / 3


def _get_float_white_level(array: Array) -> float:
    low = float(array.min())
    high = float(array.max())
    for white in (1, 255):
        # Resampling overshoots a little.
        if low >= -0.2 * white and high <= 1.5 * white and low >= -0.25 * high:
            return white
    raise MediaError(f"{array.dtype} samples must be in [0, 1] or [0, 255], got [{low:g}, {high:g}]")


def _measure_signal_range(array: Array) -> tuple[int, int] | None:
    """Return the lowest and highest value, ignoring isolated pixels, 0 and 65535; None if nothing remains."""
    step = math.ceil(math.sqrt(array.shape[0] * array.shape[1] / MAX_LEVEL_SAMPLES))
    samples = np.ascontiguousarray(array[::step, ::step], np.uint16)
    # The median removes hot and dead pixels. Borders and burnt-in captions take the type's extreme values.
    filtered = cv2.medianBlur(samples, 3)
    signal = filtered[(filtered > 0) & (filtered < MAX_UINT16)]
    return (int(signal.min()), int(signal.max())) if signal.size else None


def _round_up_to_bit_depth(value: int) -> int:
    return (1 << max(value.bit_length(), 8)) - 1


def estimate_levels(array: Array) -> tuple[float, float]:
    """Return the sample values that stand for black and white in an (H, W) or (H, W, 3) array.

    Sensors store 10 to 14 bits in 16, some with an offset, so the levels of integers come from the data.

    Raises:
        MediaError: The type or range of the samples could be misread.
    """
    if array.dtype == np.uint8:
        return 0, 255
    if array.dtype.kind == "f":
        return 0, _get_float_white_level(array)
    if array.dtype.kind not in "ui":
        raise MediaError(f"an image array must hold numbers, got {array.dtype}")
    low = int(array.min())
    high = int(array.max())
    if low < 0 or high > MAX_UINT16:
        raise MediaError(f"{array.dtype} samples must be in [0, 255] or [0, {MAX_UINT16}], got [{low}, {high}]")
    if high <= 255:
        return 0, 255
    low, high = _measure_signal_range(array) or (0, high)
    white = _round_up_to_bit_depth(high)
    if white > 255 and 0 < high - low < MIN_SPAN_FRACTION * white:
        span = _round_up_to_bit_depth(high - low)
        black = min(low, white - span)
        return black, black + span
    return 0, white


def convert_to_uint8(array: Array) -> Array:
    """Scale an (H, W) or (H, W, 3) array from its `estimate_levels` to [0, 255]."""
    if array.dtype == np.uint8:
        return array
    black, white = estimate_levels(array)
    scale = 255 / (white - black)
    if array.dtype == np.uint16:
        # One pass with saturation, and no floating-point copy of the image.
        return cv2.addWeighted(array, scale, array, 0, -black * scale, dtype=cv2.CV_8U)
    return np.clip(array * np.float32(scale) + np.float32(0.5 - black * scale), 0, 255).astype(np.uint8)


def convert_alpha_to_uint8(alpha: Array) -> Array:
    """Scale an (H, W) alpha channel to [0, 255]. Unlike color, it never sits on an offset."""
    if alpha.dtype.kind in "ui" and alpha.dtype != np.uint8:
        return np.rint(alpha.clip(0) * np.float32(255 / _round_up_to_bit_depth(int(alpha.max())))).astype(np.uint8)
    return convert_to_uint8(alpha)


def expand_bit_depth(array: Array, bit_depth: int) -> Array:
    """Scale unsigned samples of `bit_depth` bits to the full range of their type. A right shift inverts it."""
    type_depth = 8 * array.dtype.itemsize
    if array.dtype.kind != "u" or bit_depth >= type_depth:
        return array
    return np.rint(array * np.float32((2**type_depth - 1) / (2**bit_depth - 1))).astype(array.dtype)
