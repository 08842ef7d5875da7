"""The mask plan: which regions of a file are hidden in which frames."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from denseface.utils.arrays import Array

type FrameCallback = Callable[[int], object]


@dataclass(frozen=True, eq=False)
class MaskTrack:
    """One face or region over a range of frames. A face in a still image is a track of one box.

    Attributes:
        track_id: Unique within a file.
        frame_indices: (K,) increasing indices of the keyframes, K >= 1.
        boxes: (K, 4) x1, y1, x2, y2 at the keyframes, in pixels as displayed, before the margin. A box may extend
            beyond the image.
        hide: Whether the track is masked.
        score: The best detection's score, or None for a track that a person added.
        is_suggestion: Whether the detections were too weak for the track to be masked by default.
        gaps: Inclusive frame ranges that are interpolated between two detections.
    """

    track_id: int
    frame_indices: Array
    boxes: Array
    hide: bool = True
    score: float | None = None
    is_suggestion: bool = False
    gaps: tuple[tuple[int, int], ...] = ()

    def interpolate_box(self, frame_index: int) -> Array | None:
        """Return the (4,) box in a frame, linear between keyframes, or None outside the first and last keyframe."""
        if not self.frame_indices[0] <= frame_index <= self.frame_indices[-1]:
            return None
        after = int(self.frame_indices.searchsorted(frame_index))
        if self.frame_indices[after] == frame_index:
            return self.boxes[after]
        start, stop = self.frame_indices[after - 1 : after + 1].tolist()
        return self.boxes[after - 1] + (frame_index - start) / (stop - start) * (
            self.boxes[after] - self.boxes[after - 1]
        )


@dataclass(frozen=True, eq=False)
class MaskPlan:
    """The tracks of one file.

    Attributes:
        tracks: Hidden tracks and suggestions, in order of id.
        width: Of the first frame as displayed, in pixels.
        height: Likewise.
        frame_count: The number of frames or pages.
        shot_starts: Indices of the frames that start a shot, other than frame 0. Each page of a document is a shot.
    """

    tracks: tuple[MaskTrack, ...]
    width: int
    height: int
    frame_count: int
    shot_starts: tuple[int, ...] = ()

    @property
    def hidden_track_count(self) -> int:
        """The number of tracks that are masked."""
        return sum(track.hide for track in self.tracks)


def generate_hidden_boxes(plan: MaskPlan) -> Iterator[Array]:
    """Yield the (N, 4) boxes of the hidden tracks for each frame in order."""
    pending = sorted((track for track in plan.tracks if track.hide), key=lambda track: -int(track.frame_indices[0]))
    active: list[MaskTrack] = []
    for frame_index in range(plan.frame_count):
        while pending and pending[-1].frame_indices[0] <= frame_index:
            active.append(pending.pop())
        active = [track for track in active if track.frame_indices[-1] >= frame_index]
        boxes = (track.interpolate_box(frame_index) for track in active)
        yield np.array([box for box in boxes if box is not None], np.float64).reshape(-1, 4)
