"""The public tracker, for live input."""

import dataclasses
import math

import numpy as np

from denseface.errors import UsageError
from denseface.structures import Faces
from denseface.tracking.association import Associator, predict_boxes
from denseface.tracking.shots import ShotBoundaryDetector, build_thumbnail
from denseface.utils.arrays import Array


class Tracker:
    """Assigns track ids to the faces of consecutive frames, with no look-ahead. Use one tracker for each stream.

    Args:
        start_threshold: Minimum score that starts a track, in [0, 1]. A face with a lower score only continues one.
        max_gap_seconds: A face keeps its id if it is missed for no longer than this.
    """

    def __init__(self, *, start_threshold: float = 0.0, max_gap_seconds: float = 1.4) -> None:
        if not 0 <= start_threshold <= 1:
            raise UsageError(f"start_threshold must be in [0, 1], got {start_threshold}")
        if not 0 <= max_gap_seconds < math.inf:
            raise UsageError(f"max_gap_seconds must be finite and >= 0, got {max_gap_seconds}")
        self._start_threshold = start_threshold
        self._associator = Associator(max_gap_seconds)
        self._shot_detector = ShotBoundaryDetector()
        self._time_seconds = -math.inf

    def update(self, faces: Faces, time_seconds: float, image: Array | None = None) -> Faces:
        """Advance by one frame. Call this for frames without faces too.

        Args:
            faces: The frame's detections.
            time_seconds: The frame's time. It must not decrease between calls.
            image: The frame as an (H, W) or (H, W, C) uint8 array, at any scale and in either channel order.
                If it is given, no track continues across a shot boundary.

        Returns:
            `faces` in the same order with `track_ids` (from 1), less those below `start_threshold` that
            continue no track.
        """
        if not math.isfinite(time_seconds):
            raise UsageError(f"time_seconds must be finite, got {time_seconds}")
        if time_seconds < self._time_seconds:
            raise UsageError(f"time_seconds must be >= the previous frame's {self._time_seconds}, got {time_seconds}")
        if image is not None:
            image = np.asarray(image)
            if image.dtype != np.uint8 or image.ndim not in (2, 3) or not image.size:
                raise UsageError(f"image must be an (H, W) or (H, W, C) uint8 array, got {image.dtype} {image.shape}")
            if self._shot_detector.update(build_thumbnail(image)):
                self._associator.end_tracks()
        self._time_seconds = time_seconds
        is_confident = faces.scores >= self._start_threshold
        track_ids = self._associator.update(faces.boxes, faces.scores, time_seconds, is_confident, is_confident)
        tracked_faces = dataclasses.replace(faces, track_ids=track_ids)
        return tracked_faces if track_ids.all() else tracked_faces[track_ids > 0]

    def predict_faces(self, max_age_seconds: float = 0.3) -> Faces:
        """Return the faces to mask in the latest frame: its tracked faces, and recently missed ones.

        Args:
            max_age_seconds: A missed face is included, at its predicted position and with its last score, for this
                long after its last detection, and for no longer than `max_gap_seconds`.

        Returns:
            Boxes, scores and track ids, in order of id.
        """
        if not max_age_seconds >= 0:
            raise UsageError(f"max_age_seconds must be >= 0, got {max_age_seconds}")
        tracks = self._associator.tracks
        tracks = tracks[self._time_seconds - tracks["time"] <= max_age_seconds]
        return Faces(predict_boxes(tracks, self._time_seconds), tracks["score"], track_ids=tracks["track_id"])
