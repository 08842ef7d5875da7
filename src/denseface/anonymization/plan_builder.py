"""Building a mask plan from each frame's detections. Only boxes are held, never pixels."""

import bisect
import dataclasses
from array import array
from typing import NamedTuple

import numpy as np

from denseface.anonymization.plan import MaskPlan, MaskTrack
from denseface.anonymization.thresholds import MaskThresholds, compute_min_scores, compute_size_levels
from denseface.structures import Faces
from denseface.tracking import trajectories
from denseface.tracking.association import Associator
from denseface.tracking.shots import ShotBoundaryDetector
from denseface.utils.arrays import Array

MAX_GAP_SECONDS = 1.4
MAX_WEAK_GAP_SECONDS = 0.4  # a longer gap is bridged only between runs of detections that would each be masked
MIN_REPEATED_DETECTIONS = 3
EXTENSION_SECONDS = 0.2  # before a track's first detection and after its last
KEYFRAME_TOLERANCE = 0.015  # of the box's size; less than the default ellipse's clearance around the box
BOX_DECIMALS = 1
SCORE_DECIMALS = 4
MIN_SUGGESTION_RATIO = 0.8  # of the start threshold
MAX_SUGGESTIONS = 200  # per file; those with the best scores are kept

OBSERVATION_DTYPE = np.dtype(
    [
        ("frame_index", np.int32),
        ("box", np.float32, 4),
        ("score", np.float32),
        # Whether the score reaches each of these thresholds.
        ("reaches_start", np.bool_),
        ("reaches_repeated_start", np.bool_),
        ("reaches_suggestion", np.bool_),
    ]
)


class FrameDetections(NamedTuple):
    """What planning needs from one frame.

    Attributes:
        faces: Detections in pixels as displayed, weak ones included.
        width: As displayed, in pixels.
        height: Likewise.
        time_seconds: The frame's time, or None for a still image or a document's page.
        thumbnail: From `build_thumbnail`, or None where `time_seconds` is None.
        is_interlaced: Whether the frame holds a second field, which the detector did not see.
    """

    faces: Faces
    width: int
    height: int
    time_seconds: float | None = None
    thumbnail: Array | None = None
    is_interlaced: bool = False


def _build_observations(frame: FrameDetections, frame_index: int, thresholds: MaskThresholds) -> Array:
    """Return (N,) `OBSERVATION_DTYPE` records of the detections that are strong enough to continue a track."""
    scores = frame.faces.scores
    size_levels = compute_size_levels(frame.faces.boxes, frame.width * frame.height)
    start_curve = thresholds.still_start if frame.time_seconds is None else thresholds.start
    start_scores = compute_min_scores(start_curve, size_levels)
    observations = np.empty(len(scores), OBSERVATION_DTYPE)
    observations["frame_index"] = frame_index
    observations["box"] = frame.faces.boxes
    observations["score"] = scores
    observations["reaches_start"] = scores >= start_scores
    observations["reaches_repeated_start"] = scores >= compute_min_scores(thresholds.repeated_start, size_levels)
    observations["reaches_suggestion"] = scores >= MIN_SUGGESTION_RATIO * start_scores
    return observations[scores >= compute_min_scores(thresholds.continuation, size_levels)]


def _is_confirmed(observations: Array) -> bool:
    repeated_count = observations["reaches_repeated_start"].sum()
    return bool(observations["reaches_start"].any() or repeated_count >= MIN_REPEATED_DETECTIONS)


class MaskPlanBuilder:
    """Call `add_frame` for each frame in order, then `build_plan`.

    A track is masked if one of its detections is confident. Weak detections extend it in both directions of time.
    """

    def __init__(self, thresholds: MaskThresholds) -> None:
        self._thresholds = thresholds
        self._associator = Associator(MAX_GAP_SECONDS)
        self._shot_detector = ShotBoundaryDetector()
        self._frame_times = array("d")
        self._first_frame_size = (0, 0)
        self._shot_starts = [0]
        self._is_interlaced = False
        self._open_tracks: dict[int, bytearray] = {}  # packed observations by track id
        self._hidden_tracks: list[MaskTrack] = []
        self._suggestions: list[MaskTrack] = []

    def add_frame(self, frame: FrameDetections) -> None:
        """Add the next frame or page."""
        frame_index = len(self._frame_times)
        is_cut = frame.thumbnail is None or self._shot_detector.update(frame.thumbnail)
        if frame_index == 0:
            self._first_frame_size = (frame.width, frame.height)
        elif is_cut:
            self._end_shot()
            self._shot_starts.append(frame_index)
        self._frame_times.append(frame.time_seconds or 0.0)
        self._is_interlaced |= frame.is_interlaced
        observations = _build_observations(frame, frame_index, self._thresholds)
        if frame.time_seconds is None:
            for _, box, score, hide, *_ in observations[observations["reaches_suggestion"]].tolist():
                self._add_track(np.array([frame_index]), np.array([box], np.float64), score, hide)
        else:
            self._continue_tracks(observations, frame.time_seconds)

    def build_plan(self) -> MaskPlan:
        """End the open tracks and return the plan. Hidden tracks get the first ids, in order of their first frame."""
        self._end_shot()
        self._prune_suggestions()
        tracks = sorted(
            self._hidden_tracks + self._suggestions, key=lambda track: (not track.hide, track.frame_indices[0])
        )
        numbered = tuple(dataclasses.replace(track, track_id=track_id) for track_id, track in enumerate(tracks, 1))
        return MaskPlan(numbered, *self._first_frame_size, len(self._frame_times), tuple(self._shot_starts[1:]))

    def _continue_tracks(self, observations: Array, time_seconds: float) -> None:
        # Weak detections start tracks too, since a later confident one may confirm them.
        can_start = np.ones(len(observations), bool)
        track_ids = self._associator.update(
            observations["box"], observations["score"], time_seconds, observations["reaches_start"], can_start
        )
        for track_id, observation in zip(track_ids.tolist(), observations, strict=True):
            self._open_tracks.setdefault(track_id, bytearray()).extend(observation.tobytes())
        for track_id in sorted(self._open_tracks.keys() - set(self._associator.tracks["track_id"].tolist())):
            self._end_track(self._open_tracks.pop(track_id))

    def _end_shot(self) -> None:
        self._associator.end_tracks()
        for packed_observations in self._open_tracks.values():
            self._end_track(packed_observations)
        self._open_tracks.clear()

    def _split_at_gaps(self, observations: Array, max_gap_seconds: float) -> list[Array]:
        frame_indices = observations["frame_index"]
        times = np.frombuffer(self._frame_times)[frame_indices]
        (gap_indices,) = ((np.diff(times) > max_gap_seconds) & (np.diff(frame_indices) > 1)).nonzero()
        return np.split(observations, gap_indices + 1)

    def _end_track(self, packed_observations: bytearray) -> None:
        observations = np.frombuffer(packed_observations, OBSERVATION_DTYPE)
        confirmed_runs = [run for run in self._split_at_gaps(observations, MAX_WEAK_GAP_SECONDS) if _is_confirmed(run)]
        if confirmed_runs:
            for run in self._split_at_gaps(np.concatenate(confirmed_runs), MAX_GAP_SECONDS):
                self._add_moving_track(run, hide=True)
        elif observations["reaches_suggestion"].any():
            self._add_moving_track(observations, hide=False)

    def _extend_range(self, first_index: int, last_index: int) -> tuple[int, int]:
        """Return the start and stop of a frame range extended within its shot, by at least one frame each way."""
        times = self._frame_times
        shot_start = self._shot_starts[-1]
        start = bisect.bisect_left(times, times[first_index] - EXTENSION_SECONDS - 1e-6, shot_start)
        stop = bisect.bisect_right(times, times[last_index] + EXTENSION_SECONDS + 1e-6, shot_start)
        return max(min(start, first_index - 1), shot_start), min(max(stop, last_index + 2), len(times))

    def _add_moving_track(self, observations: Array, hide: bool) -> None:
        frame_indices = observations["frame_index"]
        start, stop = self._extend_range(int(frame_indices[0]), int(frame_indices[-1]))
        frame_times = np.array(self._frame_times[start:stop])
        boxes = trajectories.estimate_trajectory(
            frame_times, frame_indices - start, observations["box"].astype(np.float64)
        )
        if self._is_interlaced:
            boxes = trajectories.cover_half_frame_motion(boxes)
        keyframe_indices = trajectories.select_keyframes(boxes, KEYFRAME_TOLERANCE)
        (gap_indices,) = (np.diff(frame_indices) > 1).nonzero()
        gaps = tuple((int(frame_indices[index]) + 1, int(frame_indices[index + 1]) - 1) for index in gap_indices)
        self._add_track(
            start + keyframe_indices, boxes[keyframe_indices], float(observations["score"].max()), hide, gaps
        )

    def _add_track(
        self, frame_indices: Array, boxes: Array, score: float, hide: bool, gaps: tuple[tuple[int, int], ...] = ()
    ) -> None:
        track = MaskTrack(
            0, frame_indices, boxes.round(BOX_DECIMALS), hide, round(score, SCORE_DECIMALS), not hide, gaps
        )
        (self._hidden_tracks if hide else self._suggestions).append(track)
        if len(self._suggestions) > 2 * MAX_SUGGESTIONS:
            self._prune_suggestions()

    def _prune_suggestions(self) -> None:
        self._suggestions.sort(key=lambda track: -(track.score or 0))
        del self._suggestions[MAX_SUGGESTIONS:]
