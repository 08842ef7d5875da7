"""The checks that the labels of every format pass, against their images."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from denseface.datasets.classes import normalize_class_name
from denseface.datasets.sample import IGNORE_CLASS, Annotation, ImageRecord, Sample
from denseface.errors import LabelError
from denseface.media.images import read_displayed_size
from denseface.ops import box_ops
from denseface.utils.arrays import Array

MAX_NORMALIZED_COORDINATE = 1.5  # above 1, because a box may overhang its image
UNKNOWN_LANDMARKS = np.full((5, 2), np.nan)


def _validate_stated_size(record: ImageRecord, size: tuple[int, int]) -> None:
    if all(record.stated_size) and tuple(record.stated_size) != size:
        stated_width, stated_height = record.stated_size
        raise LabelError(
            f"{record.location}: the labels are for an image of {stated_width:g}x{stated_height:g}, "
            f"but {record.path.name} displays as {size[0]}x{size[1]}"
        )


def _reject_annotations(annotations: Sequence[Annotation], invalid_mask: Array, cause: str) -> None:
    if invalid_mask.any():
        raise LabelError(f"{annotations[int(invalid_mask.argmax())].location}: {cause}")


def _build_sample(record: ImageRecord, annotations: Sequence[Annotation]) -> Sample:
    width, height = size = read_displayed_size(record.path)
    if annotations:
        _validate_stated_size(record, size)
    boxes = np.array([annotation.box for annotation in annotations], float).reshape(-1, 4)
    landmarks = np.array(
        [UNKNOWN_LANDMARKS if annotation.landmarks is None else annotation.landmarks for annotation in annotations]
    ).reshape(-1, 5, 2)
    ignore_mask = np.array(
        [
            annotation.is_ignored or normalize_class_name(annotation.class_name) == IGNORE_CLASS
            for annotation in annotations
        ],
        bool,
    )
    keep_mask = box_ops.compute_areas(boxes) > 0
    if record.is_normalized:
        boxes *= (width, height, width, height)
        landmarks *= size
    else:
        is_normalized = keep_mask & (np.abs(boxes) <= MAX_NORMALIZED_COORDINATE).all(axis=1)
        _reject_annotations(annotations, is_normalized, "expected a box in pixels, found fractions of the image's size")
    boxes = box_ops.clip_boxes(boxes, width, height)
    is_outside = keep_mask & (box_ops.compute_areas(boxes) == 0)
    _reject_annotations(annotations, is_outside, f"the box lies outside {record.path.name}, which is {width}x{height}")
    return Sample(
        record.path,
        record.name,
        size,
        boxes[keep_mask],
        landmarks[keep_mask],
        ignore_mask[keep_mask],
        record.has_pseudo_boxes,
        record.is_fully_annotated,
        record.image_id,
    )


def build_samples(records: Sequence[ImageRecord], face_classes: Collection[str] = ()) -> list[Sample]:
    """Validate `records` against the headers of their images. Empty boxes are dropped, and the others clipped.

    Args:
        records: A reader's records.
        face_classes: Normalized names of the classes to keep, besides `ignore`.

    Raises:
        LabelError: An image is labelled twice, has another size than stated, or has a box wholly outside it.
    """
    first_records: dict[Path, ImageRecord] = {}
    for record in records:
        first_record = first_records.setdefault(record.path, record)
        if first_record is not record:
            raise LabelError(f"{record.location}: {record.path} is already labelled in {first_record.location}")
    kept_classes = {*face_classes, IGNORE_CLASS}
    samples = []
    for record in records:
        annotations = [
            annotation
            for annotation in record.annotations
            if normalize_class_name(annotation.class_name) in kept_classes
        ]
        samples.append(_build_sample(record, annotations))
    return samples
