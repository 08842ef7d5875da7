"""Causal detection of shot boundaries (hard cuts) from frame thumbnails."""

from collections import deque

import cv2
import numpy as np

from denseface.utils.arrays import Array

THUMBNAIL_SIZE = (32, 18)
SAMPLES_PER_CELL = 4  # along each axis; subsampling first makes the cost independent of the frame size
MIN_CUT_DISTANCE = 0.3  # 1 - correlation of consecutive thumbnails
MIN_CHANGED_FRACTION = 0.35  # of the thumbnail's cells
CHANGE_STD_FRACTION = 0.3  # a cell has changed if it differs by this fraction of the thumbnails' standard deviation
CHANGE_LEVEL_RANGE = (3.0, 12.0)  # limits of that difference, in 8-bit levels
MIN_MOTION_RATIO = 2.0  # of a cut's distance to the recent distances within the shot
MOTION_HISTORY_FRAMES = 5


def build_thumbnail(image: Array) -> Array:
    """Reduce an (H, W) or (H, W, C) uint8 image to an (18, 32, C) float32 thumbnail."""
    width, height = THUMBNAIL_SIZE
    sample_size = (width * SAMPLES_PER_CELL, height * SAMPLES_PER_CELL)
    samples = cv2.resize(image, sample_size, interpolation=cv2.INTER_NEAREST)
    thumbnail = cv2.resize(samples, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
    return thumbnail.reshape(height, width, -1).astype(np.float32)


class ShotBoundaryDetector:
    """Reports a boundary where most of the frame changes at once, and by much more than in the preceding frames.

    The distance is based on correlation, so a flash or a fade is no boundary. Dissolves are not detected.
    """

    def __init__(self) -> None:
        self._previous_thumbnail: Array | None = None
        self._recent_distances = deque([0.0] * MOTION_HISTORY_FRAMES, MOTION_HISTORY_FRAMES)

    def update(self, thumbnail: Array) -> bool:
        """Return whether the frame with this thumbnail (see `build_thumbnail`) follows a cut."""
        previous = self._previous_thumbnail
        self._previous_thumbnail = thumbnail
        if previous is None or previous.shape != thumbnail.shape:
            return previous is not None
        centered = thumbnail - thumbnail.mean()
        previous_centered = previous - previous.mean()
        norm_product = float(np.linalg.norm(centered) * np.linalg.norm(previous_centered))
        distance = 1 - float(np.vdot(centered, previous_centered)) / max(norm_product, 1e-6)
        # The second largest distance ignores one earlier cut, and the duplicated frames of a converted frame rate.
        motion_distance = sorted(self._recent_distances)[-2]
        self._recent_distances.append(distance)
        if distance < max(MIN_CUT_DISTANCE, MIN_MOTION_RATIO * motion_distance):
            return False
        # On a flat background, one moving or occluded face decorrelates the frames but changes few cells.
        change_level = np.clip(CHANGE_STD_FRACTION * max(thumbnail.std(), previous.std()), *CHANGE_LEVEL_RANGE)
        is_changed = np.abs(thumbnail - previous).max(axis=2) > change_level
        return bool(is_changed.mean() > MIN_CHANGED_FRACTION)
