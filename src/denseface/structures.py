"""Detection results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, overload

import numpy as np

from denseface.errors import UsageError
from denseface.utils.arrays import Array

# In the order of `Faces.landmarks`. Left and right are the sides of the person, not of the image.
LANDMARK_NAMES = ("right_eye", "left_eye", "nose", "right_mouth_corner", "left_mouth_corner")


class _ColumnSpec(NamedTuple):
    attribute: str
    row_shape: tuple[int, ...]
    dtype: type
    json_key: str
    json_decimals: int


_COLUMN_SPECS = (
    _ColumnSpec("boxes", (4,), np.float64, "box", 2),
    _ColumnSpec("scores", (), np.float64, "score", 4),
    _ColumnSpec("landmarks", (5, 2), np.float64, "landmarks", 2),
    _ColumnSpec("angles", (), np.float64, "angle", 1),
    _ColumnSpec("track_ids", (), np.int64, "track", 0),
)


class Face(NamedTuple):
    """One row of `Faces`: a (4,) box, its score, (5, 2) landmarks and the roll in degrees."""

    box: Array
    score: float
    landmarks: Array | None
    angle: float | None


@dataclass(frozen=True, eq=False)
class Faces:
    """The detections of one image, stored by column. `Faces()` is empty.

    Attributes:
        boxes: (N, 4) x1, y1, x2, y2, in pixels of the image as displayed.
        scores: (N,) confidences in [0, 1].
        landmarks: (N, 5, 2) x, y in pixels, in the order of `LANDMARK_NAMES`, or None.
        angles: (N,) roll in degrees, counter-clockwise, or None.
        track_ids: (N,) integers that identify each face across video frames, or None if not tracked.
    """

    boxes: Array = field(default_factory=lambda: np.zeros((0, 4)))
    scores: Array = field(default_factory=lambda: np.zeros(0))
    landmarks: Array | None = None
    angles: Array | None = None
    track_ids: Array | None = None

    def __post_init__(self) -> None:
        face_count = len(self.boxes)
        for spec, values in zip(_COLUMN_SPECS, self._get_columns(), strict=True):
            if values is None:
                continue
            column: Array = np.asarray(values, spec.dtype)
            expected_shape = (face_count, *spec.row_shape)
            if column.shape != expected_shape:
                if face_count or column.size:
                    raise UsageError(f"{spec.attribute} must have shape {expected_shape}, got {column.shape}")
                column = column.reshape(expected_shape)
            if column is not values:
                object.__setattr__(self, spec.attribute, column)

    def _get_columns(self) -> list[Any]:
        return [self.boxes, self.scores, self.landmarks, self.angles, self.track_ids]

    def __len__(self) -> int:
        return len(self.boxes)

    @overload
    def __getitem__(self, index: int) -> Face: ...
    @overload
    def __getitem__(self, index: slice | Array | Sequence[int]) -> Faces: ...
    def __getitem__(self, index: Any) -> Face | Faces:
        """Return one `Face` for an integer, and `Faces` for a slice, a mask or a sequence of indices."""
        columns: list[Any] = [None if column is None else column[index] for column in self._get_columns()]
        if isinstance(index, int | np.integer):
            box, score, landmarks, angle, _ = columns
            return Face(box, float(score), landmarks, None if angle is None else float(angle))
        return Faces(*columns)

    def __iter__(self) -> Iterator[Face]:
        return (self[index] for index in range(len(self)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Faces):
            return NotImplemented
        return all(map(np.array_equal, self._get_columns(), other._get_columns(), strict=True))

    @classmethod
    def concatenate(cls, parts: Sequence[Faces]) -> Faces:
        """Return the faces of all `parts`, in order. A column that any part lacks is None."""
        columns: list[Any] = [
            None if any(values is None for values in column_parts) else np.concatenate(column_parts)
            for column_parts in zip(*(part._get_columns() for part in parts), strict=True)
        ]
        return cls(*columns)

    @classmethod
    def from_face(cls, face: Face) -> Faces:
        """Return `Faces` with `face` as its only row."""
        columns: list[Any] = [None if value is None else [value] for value in face]
        return cls(*columns)

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return one JSON-ready dict per face: `box`, `score`, `landmarks`, `angle` and, if tracked, `track`."""
        values_by_key = {
            spec.json_key: [None] * len(self) if column is None else column.round(spec.json_decimals).tolist()
            for spec, column in zip(_COLUMN_SPECS, self._get_columns(), strict=True)
        }
        if self.track_ids is None:
            del values_by_key["track"]
        return [dict(zip(values_by_key, row, strict=True)) for row in zip(*values_by_key.values(), strict=True)]

    @classmethod
    def from_dicts(cls, faces: Sequence[dict[str, Any]]) -> Faces:
        """Invert `to_dicts`. Only `box` and `score` are required."""
        columns: list[Any] = [[face["box"] for face in faces], [face["score"] for face in faces]]
        for key in ("landmarks", "angle", "track"):
            values = [face.get(key) for face in faces]
            is_missing = any(value is None for value in values) or (key == "track" and not faces)
            columns.append(None if is_missing else values)
        return cls(*columns)
