"""Matching detections to ground-truth boxes, as WIDER FACE, AFW and PASCAL Faces do."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from denseface.evaluation.metrics import Curve, accumulate_curve
from denseface.ops import box_ops
from denseface.utils.arrays import Array

IOU_THRESHOLD = 0.5
INCLUSIVE_END_OFFSET = np.array([0, 0, 1, 1])  # these benchmarks count both end pixels of a side


class Matches(NamedTuple):
    """The detections of one image, by descending score.

    Attributes:
        scores: (N,).
        boxes: (N, 4).
        gt_indices: (N,) the matched ground-truth box, or -1.
        is_true_positive: (N,) true for the first detection of each ground-truth box.
    """

    scores: Array
    boxes: Array
    gt_indices: Array
    is_true_positive: Array


def match_detections(pred_boxes: Array, scores: Array, gt_boxes: Array, is_strict: bool = False) -> Matches:
    """Match each detection to the ground-truth box of highest IoU, if that reaches `IOU_THRESHOLD`.

    Args:
        pred_boxes: (N, 4) in pixels.
        scores: (N,).
        gt_boxes: (M, 4) in pixels.
        is_strict: Whether the IoU must exceed the threshold.
    """
    order = (-scores).argsort(kind="stable")
    gt_indices = np.full(len(pred_boxes), -1)
    if len(gt_boxes):
        ious = box_ops.compute_pairwise_iou(pred_boxes[order] + INCLUSIVE_END_OFFSET, gt_boxes + INCLUSIVE_END_OFFSET)
        max_ious = ious.max(axis=1)
        is_matched = max_ious > IOU_THRESHOLD if is_strict else max_ious >= IOU_THRESHOLD
        gt_indices = np.where(is_matched, ious.argmax(axis=1), -1)
    is_first = np.zeros(len(pred_boxes), bool)
    is_first[np.unique(gt_indices, return_index=True)[1]] = True
    return Matches(scores[order], pred_boxes[order], gt_indices, is_first & (gt_indices >= 0))


def build_curve(matches: Sequence[Matches], valid_masks: Sequence[Array], split_ties: bool = False) -> Curve:
    """Pool the matches of all images.

    Args:
        matches: One for each image.
        valid_masks: For each image, (M,) true for the faces that count. A detection on another face is ignored.
        split_ties: See `accumulate_curve`.
    """
    # The index -1 of an unmatched detection selects the appended True.
    keep_mask = np.concatenate(
        [
            np.append(valid_mask, True)[image_matches.gt_indices]
            for image_matches, valid_mask in zip(matches, valid_masks, strict=True)
        ]
    )
    scores = np.concatenate([image_matches.scores for image_matches in matches])[keep_mask]
    is_true_positive = np.concatenate([image_matches.is_true_positive for image_matches in matches])[keep_mask]
    gt_count = sum(int(valid_mask.sum()) for valid_mask in valid_masks)
    return accumulate_curve(scores, is_true_positive, ~is_true_positive, gt_count, split_ties)
