"""From a finished track's detections to one box for each frame: smoothing, interpolation and extension."""

import numpy as np

from denseface.ops import box_ops
from denseface.utils.arrays import Array

SMOOTHING_RADIUS_SECONDS = 0.1
MAX_SMOOTHING_RADIUS_FRAMES = 8
VELOCITY_WINDOW_SECONDS = 0.2  # the velocity at each end of a track is measured over this time
MIN_VELOCITY_SECONDS = 0.12  # a shorter track's displacement is mostly jitter, and is damped
MAX_EXTRAPOLATION = 1.0  # in face sizes
UNCERTAINTY_MARGIN_PER_SECOND = 0.5  # a box grows with the time to the nearest detection,
MAX_UNCERTAINTY_MARGIN = 0.12  # by at most this fraction of its size on each side
MAX_KEYFRAME_INTERVAL = 256  # bounds the quadratic worst case of `select_keyframes`
OUTWARD = np.array([-1.0, -1.0, 1.0, 1.0])


def interpolate_boxes(positions: Array, known_positions: Array, known_boxes: Array) -> Array:
    """Interpolate (K, 4) boxes at increasing (K,) times or frame indices to (N,) others. Returns (N, 4)."""
    return np.stack([np.interp(positions, known_positions, column) for column in known_boxes.T], axis=1)


def _estimate_end_shifts(times: Array, boxes: Array, target_times: Array) -> Array:
    """Extrapolate beyond the last of the (K, 4) boxes at increasing (K,) `times`. Returns (N, 4) displacements."""
    earlier_index = min(int(times.searchsorted(times[-1] - VELOCITY_WINDOW_SECONDS)), max(len(times) - 2, 0))
    displacement = box_ops.get_centers(boxes[-1] - boxes[earlier_index])
    velocity = displacement / max(times[-1] - times[earlier_index], MIN_VELOCITY_SECONDS)
    max_shift = MAX_EXTRAPOLATION * box_ops.compute_sqrt_areas(boxes[-1])
    shifts = np.clip(np.maximum(target_times - times[-1], 0)[:, None] * velocity, -max_shift, max_shift)
    return np.concatenate([shifts, shifts], axis=1)


def _compute_windows(values: Array, radius: int, is_trend: bool) -> Array:
    """(N, 4) -> (N, 4, 2 * radius + 1). With `is_trend`, the padding continues a linear motion at both ends."""
    padding = ((radius, radius), (0, 0))
    padded = np.pad(values, padding, "reflect", reflect_type="odd") if is_trend else np.pad(values, padding, "edge")
    return np.lib.stride_tricks.sliding_window_view(padded, 2 * radius + 1, axis=0)


def smooth_boxes(boxes: Array, radius: int) -> Array:
    """Remove jitter from (N, 4) boxes of consecutive frames. Each result contains its input box.

    The moving average over `radius` frames on each side is padded by a smooth upper envelope of what it cuts off.
    """
    if radius < 1 or len(boxes) < 3:
        return boxes
    means = _compute_windows(boxes, radius, is_trend=True).mean(axis=2)
    deficits = np.maximum((boxes - means) * OUTWARD, 0)
    peak_deficits = _compute_windows(deficits, radius, is_trend=False).max(axis=2)
    return means + OUTWARD * _compute_windows(peak_deficits, radius, is_trend=False).mean(axis=2)


def estimate_trajectory(frame_times: Array, observed_indices: Array, observed_boxes: Array) -> Array:
    """Estimate a face's box in every frame of a range.

    Args:
        frame_times: (N,) increasing times in seconds of consecutive frames.
        observed_indices: (K,) increasing indices into `frame_times` of the frames with a detection.
        observed_boxes: (K, 4) detected boxes in pixels.

    Returns:
        (N, 4) boxes: interpolated between detections, and extrapolated at constant size before and after them.
    """
    times = frame_times[observed_indices]
    boxes = interpolate_boxes(frame_times, times, observed_boxes)
    boxes += _estimate_end_shifts(times, observed_boxes, frame_times)
    boxes += _estimate_end_shifts(-times[::-1], observed_boxes[::-1], -frame_times)
    next_indices = times.searchsorted(frame_times).clip(max=len(times) - 1)
    previous_indices = (next_indices - 1).clip(min=0)
    ages = np.minimum(np.abs(times[next_indices] - frame_times), np.abs(frame_times - times[previous_indices]))
    margins = np.minimum(UNCERTAINTY_MARGIN_PER_SECOND * ages, MAX_UNCERTAINTY_MARGIN)
    frame_rate = (len(frame_times) - 1) / max(frame_times[-1] - frame_times[0], 1e-3)
    radius = min(round(SMOOTHING_RADIUS_SECONDS * frame_rate), MAX_SMOOTHING_RADIUS_FRAMES)
    return smooth_boxes(box_ops.expand_boxes(boxes, margins[:, None]), radius)


def cover_half_frame_motion(boxes: Array) -> Array:
    """Extend (N, 4) boxes of consecutive frames over half a frame's motion each way, to cover both fields."""
    neighbors = _compute_windows(boxes, 1, is_trend=True)
    outward_motion = ((neighbors - boxes[:, :, None]) * OUTWARD[:, None]).max(axis=2)
    return boxes + OUTWARD * outward_motion / 2


def select_keyframes(boxes: Array, tolerance: float) -> Array:
    """Choose the frames from which linear interpolation restores the others (Ramer-Douglas-Peucker).

    Args:
        boxes: (N, 4) boxes of consecutive frames.
        tolerance: Maximum error of a box's edge, as a fraction of its shorter side.

    Returns:
        (K,) increasing indices, including the first and the last.
    """
    max_errors = np.maximum(tolerance * box_ops.get_box_wh(boxes).min(axis=1), 1e-6)
    frame_indices = np.arange(len(boxes))
    is_keyframe = frame_indices % MAX_KEYFRAME_INTERVAL == 0
    is_keyframe[-1] = True
    while True:  # each iteration splits every segment that is not yet within the tolerance
        (keyframe_indices,) = is_keyframe.nonzero()
        restored = interpolate_boxes(frame_indices, keyframe_indices, boxes[keyframe_indices])
        errors = np.abs(restored - boxes).max(axis=1) / max_errors
        segment_errors = np.maximum.reduceat(errors, keyframe_indices)[is_keyframe.cumsum() - 1]
        is_split = (errors > 1) & (errors == segment_errors)
        if not is_split.any():
            return keyframe_indices
        is_keyframe |= is_split
