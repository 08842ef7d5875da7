"""The lines of YOLO label files: a class index, then a box, a box with keypoints, or a polygon, all normalized."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from denseface.datasets.readers.text import Line, parse_floats
from denseface.datasets.readers.yolo_config import YoloConfig
from denseface.datasets.sample import IGNORE_CLASS, Annotation
from denseface.datasets.validation import MAX_NORMALIZED_COORDINATE
from denseface.errors import LabelError
from denseface.utils.arrays import Array

UNKNOWN_CLASS = "None"  # what converters write for an object whose class they could not map
BOX_VALUE_COUNTS = (4, 5)  # the fifth is a confidence
AMBIGUOUS_VALUE_COUNT = 4 + 5 * 2  # a box with five x, y pairs, or a polygon of seven vertices


class LabelLine(NamedTuple):
    """A parsed line, before the meaning of its `values` is known."""

    location: str
    class_name: str
    values: list[float]


def parse_line(line: Line, config: YoloConfig) -> LabelLine:
    """Split `line` into its class name and its numbers."""
    class_field, *fields = line.text.split()
    if class_field == UNKNOWN_CLASS:
        return LabelLine(line.location, IGNORE_CLASS, parse_floats(line.location, fields))
    class_index, *values = parse_floats(line.location, [class_field, *fields])
    if class_index < 0 or class_index % 1:
        raise LabelError(f"{line.location}: the class must be an integer >= 0, got {class_index:g}")
    class_id = str(int(class_index))
    if config.class_names and class_id not in config.class_names:
        raise LabelError(
            f"{line.location}: the class must be one of {', '.join(config.class_names)} as {config.path} declares, "
            f"got {class_id}"
        )
    return LabelLine(line.location, config.class_names.get(class_id, class_id), values)


def _is_outline(values: Sequence[float]) -> bool:
    """Return whether the points go once around their centroid, as a face's outline does and landmarks do not."""
    points = np.reshape(values, (-1, 2)) @ (1, 1j)
    points -= points.mean()
    turns = np.angle(np.roll(points, -1) * points.conj())
    return bool(((turns >= 0).all() or (turns <= 0).all()) and abs(turns.sum()) < 3 * np.pi)


def _has_visibility_flags(values: Sequence[float]) -> bool:
    return len(values) % 3 == 1 and set(values[6::3]) <= {0, 1, 2} and len(values) > 4


def contains_polygons(lines: Sequence[LabelLine], config: YoloConfig) -> bool:
    """Return whether a data set's lines of 14 numbers are polygons instead of boxes with five landmarks."""
    if config.keypoint_shape:
        return False
    long_lines = [line.values for line in lines if len(line.values) > 5 and not _has_visibility_flags(line.values)]
    if any(len(values) != AMBIGUOUS_VALUE_COUNT and len(values) % 2 == 0 for values in long_lines):
        return True
    ambiguous_lines = [values for values in long_lines if len(values) == AMBIGUOUS_VALUE_COUNT][:1000]
    return 2 * sum(map(_is_outline, ambiguous_lines)) > len(ambiguous_lines)


def _validate_normalized(location: str, coordinates: Sequence[float]) -> None:
    if (largest := max(coordinates)) > MAX_NORMALIZED_COORDINATE:
        raise LabelError(f"{location}: expected fractions of the image's size from 0 to 1, found {largest:g}")


def _parse_landmarks(values: Sequence[float]) -> Array:
    """Return (5, 2) landmarks from pairs or triples; NaN where the visibility is 0 or no coordinate is positive."""
    keypoints = np.reshape(values, (5, -1))
    is_known = (keypoints[:, 2:].min(axis=1, initial=1) > 0) & (keypoints[:, :2].max(axis=1) > 0)
    return np.where(is_known[:, None], keypoints[:, :2], np.nan)


def _count_keypoints(line: LabelLine, config: YoloConfig, has_polygons: bool) -> int | None:
    """Return the number of keypoints after the box, or None if the line is a polygon."""
    value_count = len(line.values)
    if value_count in BOX_VALUE_COUNTS:
        return 0
    if config.keypoint_shape:
        keypoint_count, dimension_count = config.keypoint_shape
        expected_count = 4 + keypoint_count * dimension_count
        if value_count != expected_count:
            raise LabelError(
                f"{line.location}: expected {expected_count} numbers after the class, as 'kpt_shape' in {config.path} "
                f"declares, found {value_count}"
            )
        return keypoint_count
    if value_count == 4 + 5 * 3 or (_has_visibility_flags(line.values) and not has_polygons):
        return (value_count - 4) // 3
    if value_count == AMBIGUOUS_VALUE_COUNT and not has_polygons:
        return 5
    if value_count < 6 or value_count % 2:
        raise LabelError(
            f"{line.location}: expected a box, a box with keypoints or a polygon after the class, "
            f"found {value_count} numbers"
        )
    return None


def build_annotation(line: LabelLine, config: YoloConfig, has_polygons: bool) -> Annotation:
    """Return the line's annotation in normalized coordinates. A polygon gives its bounding box."""
    keypoint_count = _count_keypoints(line, config, has_polygons)
    if keypoint_count is None:
        _validate_normalized(line.location, line.values)
        xs, ys = line.values[::2], line.values[1::2]
        return Annotation(line.location, (min(xs), min(ys), max(xs), max(ys)), class_name=line.class_name)
    _validate_normalized(line.location, line.values[:4])
    center_x, center_y, width, height = line.values[:4]
    half_width = abs(width) / 2
    half_height = abs(height) / 2
    box = (center_x - half_width, center_y - half_height, center_x + half_width, center_y + half_height)
    landmarks = None
    if keypoint_count == 5:
        landmarks = _parse_landmarks(line.values[4:])
        _validate_normalized(line.location, np.nan_to_num(landmarks).ravel().tolist())
    return Annotation(line.location, box, landmarks, class_name=line.class_name)
