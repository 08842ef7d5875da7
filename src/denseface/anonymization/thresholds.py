"""The scores at which a detection is masked. They rise with its size, as the cost of a needless mask does."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from denseface.ops import box_ops
from denseface.utils.arrays import Array

# One value each for a small, a medium and a large box. Between them, it is linear in the logarithm of the area.
type SizeCurve = tuple[float, ...]

AREA_FRACTIONS: SizeCurve = (0.001, 0.005, 0.08)  # of the frame
# A face of few pixels may never score well, but a well-resolved box that stays weak is rarely a face. So a box also
# goes from small to medium between these sizes in pixels, however large the frame is.
PIXEL_SIZES = (24, 96)
_LOG_AREA_FRACTIONS = np.log(AREA_FRACTIONS)
_LOG_PIXEL_AREAS = 2 * np.log(PIXEL_SIZES)

# Multiples of the model's own threshold.
START_RATIOS: SizeCurve = (0.6, 0.9, 1.1)
REPEATED_START_RATIOS: SizeCurve = (0.45, 0.75, 1.1)
STILL_START_RATIOS: SizeCurve = (0.6, 0.6, 0.75)  # a face in a still image has only one chance to be detected
CONTINUATION_RATIOS: SizeCurve = (0.4, 0.6, 0.7)


@dataclass(frozen=True)
class MaskThresholds:
    """Minimum scores by box size.

    Attributes:
        start: One such detection masks its track in a video or animation.
        repeated_start: Several such detections mask their track.
        still_start: Masks a detection in a still image.
        continuation: Continues a track, or is offered as a suggestion.
    """

    start: SizeCurve
    repeated_start: SizeCurve
    still_start: SizeCurve
    continuation: SizeCurve

    @classmethod
    def from_model_threshold(cls, model_threshold: float) -> Self:
        """Derive the defaults from the threshold that a model's metadata gives."""
        max_score = (1 + model_threshold) / 2
        curves = (START_RATIOS, REPEATED_START_RATIOS, STILL_START_RATIOS, CONTINUATION_RATIOS)
        return cls(*(tuple(min(ratio * model_threshold, max_score) for ratio in curve) for curve in curves))

    def with_start_threshold(self, threshold: float) -> Self:
        """Return thresholds that mask exactly the tracks with a score >= `threshold`, whatever their size."""
        start = (threshold,) * len(AREA_FRACTIONS)
        return type(self)(start, start, start, tuple(min(score, threshold) for score in self.continuation))


def compute_size_levels(boxes: Array, frame_area: float) -> Array:
    """Return the (N,) sizes of (N, 4) boxes on a continuous scale: 0 is small, 1 medium and 2 large."""
    log_areas = np.log(np.maximum(box_ops.compute_areas(boxes), 1e-6))
    cost_levels = np.interp(log_areas - math.log(frame_area), _LOG_AREA_FRACTIONS, (0, 1, 2))
    return np.maximum(cost_levels, np.interp(log_areas, _LOG_PIXEL_AREAS, (0, 1)))


def compute_min_scores(curve: SizeCurve, size_levels: Array) -> Array:
    """Return the (N,) minimum scores at (N,) levels from `compute_size_levels`, for a field of `MaskThresholds`."""
    return np.interp(size_levels, (0, 1, 2), curve)
