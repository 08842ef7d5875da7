"""Completing annotations with a teacher's detections."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from denseface.ops import box_ops
from denseface.structures import Faces
from denseface.training.data.image_cache import CachedSample
from denseface.training.hyperparameters import Hyperparameters
from denseface.utils.arrays import Array


@dataclass(frozen=True, kw_only=True)
class PseudoLabelConfig(Hyperparameters):
    """Which of a teacher's detections become annotations.

    Attributes:
        positive_score: A detection from this score becomes a face.
        ignore_score: One from this score becomes an ignored region.
        background_ignore_score: In a set without faces, only one over this score does, and none becomes a face.
        duplicate_iou: A detection with this IoU with an annotation is dropped.
        nested_ioa: So is one with more than this fraction inside an annotation or a better detection.
        replacement_iou: A box estimated from landmarks is replaced by a detection that it overlaps by more than this.
        replacement_score: That detection must score more than this.
    """

    positive_score: float = 0.55
    ignore_score: float = 0.3
    background_ignore_score: float = 0.65
    duplicate_iou: float = 0.25
    nested_ioa: float = 0.75
    replacement_iou: float = 0.45
    replacement_score: float = 0.45


def needs_pseudo_labels(sample: CachedSample) -> bool:
    """Return whether the sample may show faces that lack annotations."""
    return sample.source.role != "labelled" or not sample.is_fully_annotated


def pack_detections(detections: Sequence[Faces]) -> list[Array]:
    """Return several images' faces, which need angles, as arrays for `unpack_detections`."""
    return [
        np.array([len(faces) for faces in detections], int),
        np.vstack([np.zeros((0, 4)), *(faces.boxes for faces in detections)]),
        np.concatenate([[], *(faces.scores for faces in detections)]),
        np.concatenate([[], *(faces.angles for faces in detections if faces.angles is not None)]),
    ]


def unpack_detections(arrays: Sequence[Array]) -> list[Faces]:
    """Invert `pack_detections`."""
    counts, boxes, scores, angles = arrays
    spans = (slice(end - count, end) for count, end in zip(counts, counts.cumsum(), strict=True))
    return [Faces(boxes[span], scores[span], None, angles[span]) for span in spans]


def add_pseudo_labels(sample: CachedSample, detections: Faces, config: PseudoLabelConfig) -> CachedSample:
    """Return the sample with its annotations, and with the detections that match none of them.

    Args:
        sample: An image with some, or none, of its faces annotated.
        detections: The teacher's faces from `config.ignore_score`, with angles, by descending score.
        config: The thresholds.
    """
    assert detections.angles is not None
    boxes = sample.boxes.copy()
    iou = box_ops.compute_pairwise_iou(boxes, detections.boxes)
    if sample.has_pseudo_boxes and len(detections):
        best_indices = iou.argmax(axis=1)
        is_replaced = iou.max(axis=1) > config.replacement_iou
        is_replaced &= detections.scores[best_indices] > config.replacement_score
        boxes[is_replaced] = detections.boxes[best_indices[is_replaced]]

    (new_indices,) = (iou < config.duplicate_iou).all(axis=0).nonzero()
    new_boxes = detections.boxes[new_indices]
    is_inside_annotation = box_ops.compute_pairwise_ioa(new_boxes, boxes) > config.nested_ioa
    is_inside_better = np.tril(box_ops.compute_pairwise_ioa(new_boxes, new_boxes) > config.nested_ioa, -1)
    new_indices = new_indices[~is_inside_annotation.any(axis=1) & ~is_inside_better.any(axis=1)]
    is_background = sample.source.role == "background"
    if is_background:
        new_indices = new_indices[detections.scores[new_indices] > config.background_ignore_score]

    is_ignored = (detections.scores[new_indices] < config.positive_score) | is_background
    radians = np.radians(detections.angles[new_indices])
    remains_partial = sample.source.remains_partial
    return replace(
        sample,
        boxes=np.vstack([boxes, detections.boxes[new_indices]]),
        landmarks=np.concatenate([sample.landmarks, np.full((len(new_indices), 5, 2), np.nan)]),
        roll_vectors=np.vstack([sample.roll_vectors, np.column_stack([np.sin(radians), np.cos(radians)])]),
        has_roll=np.append(sample.has_roll, np.zeros(len(new_indices), bool)),
        ignore_mask=np.append(sample.ignore_mask, is_ignored),
        has_pseudo_boxes=sample.has_pseudo_boxes and remains_partial,
        is_fully_annotated=not remains_partial,
    )
