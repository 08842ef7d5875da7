"""AFW and PASCAL Faces, by the protocol of Mathias et al. (2014)."""

from collections.abc import Sequence

import numpy as np

from denseface.datasets.readers.benchmarks import GroundTruth
from denseface.evaluation.matching import Matches, build_curve, match_detections
from denseface.evaluation.metrics import Report
from denseface.ops import box_ops
from denseface.structures import Faces
from denseface.utils.arrays import Array

MAX_DROPPED_BOX_SIZE = 21
REFIT_ITERATIONS = 4


def _refit_boxes(matches: Sequence[Matches], ground_truths: Sequence[GroundTruth]) -> list[Array]:
    """Shift and scale all boxes by the mean offset and size ratio from the true positives to their faces."""
    pred_parts = []
    gt_parts = []
    for image_matches, ground_truth in zip(matches, ground_truths, strict=True):
        is_valid = np.append(ground_truth.valid_masks["AP"], False)[image_matches.gt_indices]
        positive_mask = image_matches.is_true_positive & is_valid
        pred_parts.append(image_matches.boxes[positive_mask])
        gt_parts.append(ground_truth.regions[image_matches.gt_indices[positive_mask]])
    pred_boxes = np.concatenate(pred_parts)
    gt_boxes = np.concatenate(gt_parts)
    if not len(pred_boxes):
        return [image_matches.boxes for image_matches in matches]
    pred_wh = box_ops.get_box_wh(pred_boxes)
    relative_shift = ((box_ops.get_centers(gt_boxes) - box_ops.get_centers(pred_boxes)) / pred_wh).mean(axis=0)
    size_ratio = (box_ops.get_box_wh(gt_boxes) / pred_wh).mean(axis=0)
    refitted_boxes = []
    for image_matches in matches:
        box_wh = box_ops.get_box_wh(image_matches.boxes)
        centers = box_ops.get_centers(image_matches.boxes) + relative_shift * box_wh
        refitted_boxes.append(box_ops.convert_cxcywh_to_xyxy(centers, size_ratio * box_wh))
    return refitted_boxes


def score_mathias(detections: Sequence[Faces], ground_truths: Sequence[GroundTruth]) -> Report:
    """Score the `detections` of each image. "AP refitted" first fits the boxes to the labels, as papers do."""
    matches = []
    for faces, ground_truth in zip(detections, ground_truths, strict=True):
        faces = faces[box_ops.get_box_wh(faces.boxes).max(axis=1) > MAX_DROPPED_BOX_SIZE]
        matches.append(match_detections(faces.boxes, faces.scores, ground_truth.regions, is_strict=True))
    valid_masks = [ground_truth.valid_masks["AP"] for ground_truth in ground_truths]
    curves = {"AP": build_curve(matches, valid_masks, split_ties=True)}
    for _ in range(REFIT_ITERATIONS):
        refitted_boxes = _refit_boxes(matches, ground_truths)
        matches = [
            match_detections(boxes, image_matches.scores, ground_truth.regions, is_strict=True)
            for boxes, image_matches, ground_truth in zip(refitted_boxes, matches, ground_truths, strict=True)
        ]
    curves["AP refitted"] = build_curve(matches, valid_masks, split_ties=True)
    return Report.from_precision_curves(curves)
