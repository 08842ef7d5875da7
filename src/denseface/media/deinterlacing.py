"""Detecting and removing the comb pattern of interlaced video, which hides moving faces from the detector."""

import av
import cv2
import numpy as np

from denseface.utils.arrays import Array, RgbImage

PROBE_COLUMN_COUNT = 32
MIN_COMB_CONTRAST = 10
MIN_COMB_ROWS = 12  # fine textures, such as stacked plates, alternate for fewer rows
MIN_COMB_FRACTION = 0.0005


def _has_comb_pattern(luma: Array) -> bool:
    """Return whether rows alternate between bright and dark in a sample of the columns of (H, W) uint8 luma."""
    step = max(luma.shape[1] // PROBE_COLUMN_COUNT, 1)
    columns = np.ascontiguousarray(luma[:, step // 2 :: step])
    differences = cv2.subtract(columns[1:], columns[:-1], dtype=cv2.CV_16S)
    differences[1::2] *= -1  # a comb now keeps one sign from row to row
    is_contrasted = np.hstack([differences > MIN_COMB_CONTRAST, differences < -MIN_COMB_CONTRAST])
    kernel = np.ones((MIN_COMB_ROWS, 1), np.uint8)
    comb_count = cv2.countNonZero(cv2.erode(is_contrasted.view(np.uint8), kernel, borderValue=0))
    return bool(comb_count > MIN_COMB_FRACTION * columns.size)


def is_interlaced(frame: av.VideoFrame) -> bool:
    """Return whether a frame is flagged as interlaced or looks it, as after re-encoding without the flag."""
    if frame.interlaced_frame:
        return True
    if not frame.format.is_planar or frame.format.components[0].bits != 8 or frame.height <= MIN_COMB_ROWS:
        return False
    plane = frame.planes[0]
    luma = np.ndarray((plane.height, plane.width), np.uint8, plane, strides=(plane.line_size, 1))
    return _has_comb_pattern(luma)


def deinterlace(image: RgbImage) -> None:
    """Clamp each bottom-field row of an (H, W, 3) image between its two neighbors, in place.

    This vertical median leaves only the top field where there is motion, and keeps most static detail. It needs no
    other frame, so seeking gives the same pixels as reading in order.
    """
    above = image[:-2:2]
    below = image[2::2]
    if len(below):
        rows = image[1:-1:2]
        rows[:] = cv2.min(cv2.max(rows, cv2.min(above, below)), cv2.max(above, below))
