"""COCO's average precision at an IoU of 0.5, with no limit on the detections of an image."""

from collections.abc import Sequence

import numpy as np

from denseface.datasets.readers.benchmarks import GroundTruth
from denseface.evaluation.matching import IOU_THRESHOLD
from denseface.evaluation.metrics import Report, accumulate_curve
from denseface.ops import box_ops
from denseface.structures import Faces
from denseface.utils.arrays import Array

SAMPLED_RECALLS = np.linspace(0, 1, 101)


def _match_greedily(faces: Faces, ground_truth: GroundTruth) -> tuple[Array, Array]:
    """Return (N,) scores and true-positive flags, without the false positives that lie in an ignored region."""
    faces = faces[(-faces.scores).argsort(kind="stable")]
    valid_mask = ground_truth.valid_masks["AP"]
    ious = box_ops.compute_pairwise_iou(faces.boxes, ground_truth.regions[valid_mask])
    is_true_positive = np.zeros(len(faces), bool)
    for index in np.flatnonzero((ious >= IOU_THRESHOLD).any(axis=1)):
        gt_index = ious[index].argmax()
        if ious[index, gt_index] >= IOU_THRESHOLD:
            is_true_positive[index] = True
            ious[:, gt_index] = 0
    ignored_ioas = box_ops.compute_pairwise_ioa(faces.boxes, ground_truth.regions[~valid_mask])
    keep_mask = is_true_positive | ~(ignored_ioas >= IOU_THRESHOLD).any(axis=1)
    return faces.scores[keep_mask], is_true_positive[keep_mask]


def score_coco(detections: Sequence[Faces], ground_truths: Sequence[GroundTruth]) -> Report:
    """Score the `detections` of each image against its ground truth."""
    outcomes = list(map(_match_greedily, detections, ground_truths, strict=True))
    scores = np.concatenate([image_scores for image_scores, _ in outcomes])
    is_true_positive = np.concatenate([flags for _, flags in outcomes])
    gt_count = sum(int(ground_truth.valid_masks["AP"].sum()) for ground_truth in ground_truths)
    curve = accumulate_curve(scores, is_true_positive, ~is_true_positive, gt_count, split_ties=True)
    precisions = np.append(curve.interpolated_precision, 0)[curve.recall.searchsorted(SAMPLED_RECALLS)]
    return Report({"AP": 100 * float(precisions.mean())}, {"AP": curve})
