"""Causal association of detections with tracks, in two score tiers as in ByteTrack (Zhang et al. 2022).

Matching uses center distance and size ratio, not IoU: a face of a few pixels can move by its own size in one frame.
Distances are in face sizes (the square root of the box area).
"""

import math

import numpy as np

from denseface.ops import box_ops
from denseface.utils.arrays import Array

MAX_DISTANCE = 0.55  # from the predicted center, when no time has elapsed
MAX_FIRST_DISTANCE = 1.0  # the same for a confident detection and a track whose velocity is not yet known
DISTANCE_PER_SECOND = 1.5  # added to both, for motion that the prediction misses
MAX_DRIFT_SECONDS = 0.5  # after this time, neither the prediction nor the search radius advances
MAX_LOG_SIZE_RATIO = 0.55
# The largest distance that the limits above allow, in the detection's own size.
MAX_SEARCH_RADIUS = (MAX_FIRST_DISTANCE + DISTANCE_PER_SECOND * MAX_DRIFT_SECONDS) * math.exp(MAX_LOG_SIZE_RATIO)
VELOCITY_TIME_CONSTANT_SECONDS = 0.12
AGE_COST_PER_SECOND = 0.5  # prefers a track that was observed more recently
UNCONFIRMED_COST = 0.3  # prefers a track that has had a confident detection

TRACK_DTYPE = np.dtype(
    [
        ("track_id", np.int64),
        ("box", np.float64, 4),
        ("score", np.float64),
        ("time", np.float64),
        ("velocity", np.float64, 2),  # of the center, in pixels per second
        ("has_velocity", np.bool_),
        ("is_confirmed", np.bool_),
    ]
)


def predict_boxes(tracks: Array, time_seconds: float) -> Array:
    """Move the last boxes of (T,) `TRACK_DTYPE` records to `time_seconds` at constant velocity. Returns (T, 4)."""
    shifts = tracks["velocity"] * np.minimum(time_seconds - tracks["time"], MAX_DRIFT_SECONDS)[:, None]
    return tracks["box"] + np.concatenate([shifts, shifts], axis=1)


def _compute_sizes(boxes: Array) -> Array:
    return np.maximum(box_ops.compute_sqrt_areas(boxes), 1e-6)


def _find_nearby_pairs(positions: Array, radii: Array, other_positions: Array) -> tuple[Array, Array]:
    """Return the indices of each (N,) position and each (M,) other one within its radius, without an N x M matrix."""
    order = other_positions.argsort(kind="stable")
    starts, stops = other_positions[order].searchsorted([positions - radii, positions + radii])
    counts = stops - starts
    indices = np.arange(len(positions)).repeat(counts)
    return indices, order[np.arange(len(indices)) + (stops - counts.cumsum()).repeat(counts)]


class Associator:
    """The state of the active tracks.

    Attributes:
        tracks: (T,) `TRACK_DTYPE` records, each holding a track's last observation.
    """

    def __init__(self, max_gap_seconds: float) -> None:
        self.tracks = np.zeros(0, TRACK_DTYPE)
        self._max_gap_seconds = max_gap_seconds
        self._next_track_id = 1
        self._previous_time = -np.inf

    def end_tracks(self) -> None:
        """End all tracks. Their ids are not used again."""
        self.tracks = self.tracks[:0]

    def update(self, boxes: Array, scores: Array, time_seconds: float, is_confident: Array, can_start: Array) -> Array:
        """Assign one frame's detections to tracks.

        Args:
            boxes: (N, 4) x1, y1, x2, y2 in pixels.
            scores: (N,) detection scores.
            time_seconds: The frame's time. It must not decrease between calls.
            is_confident: (N,) bool. These detections are matched first.
            can_start: (N,) bool. These detections start a track if they match none.

        Returns:
            (N,) int64 track ids from 1, or 0 for a detection that neither continues nor starts a track.
        """
        # A track of the previous frame has no gap, however long that frame lasted.
        oldest_time = min(time_seconds - self._max_gap_seconds, self._previous_time)
        self.tracks = self.tracks[self.tracks["time"] >= oldest_time]
        self._previous_time = time_seconds
        track_ids = np.zeros(len(boxes), np.int64)
        if not len(boxes):
            return track_ids
        observations = np.zeros(len(boxes), TRACK_DTYPE)
        observations["box"] = boxes
        observations["score"] = scores
        observations["time"] = time_seconds
        observations["is_confirmed"] = is_confident
        detection_indices, track_indices = self._match(boxes, time_seconds, is_confident)
        track_ids[detection_indices] = self.tracks["track_id"][track_indices]
        self.tracks[track_indices] = _continue_tracks(self.tracks[track_indices], observations[detection_indices])
        (start_indices,) = (can_start & (track_ids == 0)).nonzero()
        if len(start_indices):
            track_ids[start_indices] = self._next_track_id + np.arange(len(start_indices))
            self._next_track_id += len(start_indices)
            observations["track_id"] = track_ids
            self.tracks = np.concatenate([self.tracks, observations[start_indices]])
        return track_ids

    def _match(self, boxes: Array, time_seconds: float, is_confident: Array) -> tuple[list[int], list[int]]:
        """Match greedily by cost, confident detections first. Returns paired detection and track indices."""
        tracks = self.tracks
        ages = time_seconds - tracks["time"]
        sizes = _compute_sizes(boxes)
        track_sizes = _compute_sizes(tracks["box"])
        centers = box_ops.get_centers(boxes)
        track_centers = box_ops.get_centers(predict_boxes(tracks, time_seconds))
        rows, columns = _find_nearby_pairs(centers[:, 0], MAX_SEARCH_RADIUS * sizes, track_centers[:, 0])
        pair_sizes = np.maximum(sizes[rows], track_sizes[columns])
        distances = np.hypot(*(centers[rows] - track_centers[columns]).T) / pair_sizes
        is_first_match = is_confident[rows] & ~tracks["has_velocity"][columns]
        max_distances = np.where(is_first_match, MAX_FIRST_DISTANCE, MAX_DISTANCE)
        max_distances += DISTANCE_PER_SECOND * np.minimum(ages[columns], MAX_DRIFT_SECONDS)
        size_changes = np.abs(np.log(sizes[rows] / track_sizes[columns]))
        track_costs = AGE_COST_PER_SECOND * ages + UNCONFIRMED_COST * ~tracks["is_confirmed"]
        costs = distances + size_changes + track_costs[columns]
        (valid_pairs,) = ((distances < max_distances) & (size_changes < MAX_LOG_SIZE_RATIO)).nonzero()
        order = valid_pairs[np.lexsort((costs[valid_pairs], ~is_confident[rows[valid_pairs]]))]
        matches: dict[int, int] = {}
        matched_tracks = set()
        for detection_index, track_index in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
            if detection_index not in matches and track_index not in matched_tracks:
                matches[detection_index] = track_index
                matched_tracks.add(track_index)
        return list(matches), list(matches.values())


def _continue_tracks(tracks: Array, observations: Array) -> Array:
    """Fill in and return `observations` as the next states of `tracks`; both are (M,) `TRACK_DTYPE` records."""
    elapsed = (observations["time"] - tracks["time"])[:, None]
    displacements = box_ops.get_centers(observations["box"] - tracks["box"])
    # An exponential moving average in time, so that the smoothing is the same at any frame rate.
    time_constants = VELOCITY_TIME_CONSTANT_SECONDS * np.where(tracks["has_velocity"], 1.0, 0.25)[:, None]
    observations["velocity"] = (tracks["velocity"] * time_constants + displacements) / (time_constants + elapsed)
    observations["has_velocity"] = True
    observations["track_id"] = tracks["track_id"]
    observations["is_confirmed"] |= tracks["is_confirmed"]
    return observations
