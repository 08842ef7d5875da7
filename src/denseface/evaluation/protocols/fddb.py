"""FDDB: IoU of boxes and ellipses counted in pixels, and the optimal matching at every score threshold."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from denseface.datasets.readers.benchmarks import GroundTruth
from denseface.evaluation.matching import IOU_THRESHOLD
from denseface.evaluation.metrics import Report, accumulate_curve
from denseface.structures import Faces
from denseface.utils.arrays import Array

REPORTED_FALSE_POSITIVES = 1000


def _compute_ellipse_ious(boxes: Array, ellipses: Array, width: int, height: int) -> Array:
    """Return the (N, M) IoU of (N, 4) boxes and (M, 5) ellipses, over the pixels inside the image."""
    starts = np.rint(boxes[:, :2]).astype(int).clip(0, (width, height))
    stops = (np.rint(boxes[:, 2:]).astype(int) + 1).clip(starts, (width, height))
    left, top = starts.T
    right, bottom = stops.T
    box_areas = (right - left) * (bottom - top)
    ious = np.zeros((len(boxes), len(ellipses)))
    for gt_index, (major_radius, minor_radius, angle, x, y) in enumerate(ellipses.tolist()):
        mask = np.zeros((height, width), np.uint8)
        radii = (int(major_radius), int(minor_radius))
        cv2.ellipse(mask, (round(x), round(y)), radii, math.degrees(angle), 0, 360, 1, cv2.FILLED)
        integral = cv2.integral(mask)
        intersections = integral[bottom, right] - integral[top, right] - integral[bottom, left] + integral[top, left]
        ious[:, gt_index] = intersections / np.maximum(box_areas + integral[-1, -1] - intersections, 1)
    return ious


def _compute_increments(ious: Array) -> Array:
    """Return (N, 2): what each detection, by descending score, adds to the true positives and to the summed IoU."""
    from scipy.optimize import linear_sum_assignment

    totals = np.zeros((len(ious) + 1, 2))
    overlapping_indices = np.flatnonzero(ious.any(axis=1))
    for count, index in enumerate(overlapping_indices, 1):
        candidate_ious = ious[overlapping_indices[:count]]
        matched_ious = candidate_ious[linear_sum_assignment(candidate_ious, maximize=True)]
        totals[index + 1 :] = (matched_ious > IOU_THRESHOLD).sum(), matched_ious.sum()
    return np.diff(totals, axis=0)


def score_fddb(
    detections: Sequence[Faces], ground_truths: Sequence[GroundTruth], image_sizes: Sequence[tuple[int, int]]
) -> Report:
    """Report the discrete and continuous recall at 1,000 false positives. `image_sizes` are width and height."""
    detections = [faces[(-faces.scores).argsort(kind="stable")] for faces in detections]
    increments = [
        _compute_increments(_compute_ellipse_ious(faces.boxes, ground_truth.regions, *size))
        for faces, ground_truth, size in zip(detections, ground_truths, image_sizes, strict=True)
    ]
    true_positives, iou_sums = np.concatenate(increments).T
    scores = np.concatenate([faces.scores for faces in detections])
    gt_count = sum(len(ground_truth.regions) for ground_truth in ground_truths)
    curves = {
        "discrete": accumulate_curve(scores, true_positives, 1 - true_positives, gt_count),
        "continuous": accumulate_curve(scores, iou_sums, 1 - true_positives, gt_count),
    }
    recalls = {name: curve.compute_recall_at(REPORTED_FALSE_POSITIVES) for name, curve in curves.items()}
    return Report(recalls, curves, is_roc=True)
