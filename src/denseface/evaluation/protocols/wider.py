"""WIDER FACE: average precision on the easy, medium and hard lists."""

from collections.abc import Sequence

from denseface.datasets.readers.benchmarks import DIFFICULTIES, GroundTruth
from denseface.evaluation.matching import build_curve, match_detections
from denseface.evaluation.metrics import Report
from denseface.structures import Faces


def score_wider(detections: Sequence[Faces], ground_truths: Sequence[GroundTruth]) -> Report:
    """Score the `detections` of each image against its ground truth."""
    matches = [
        match_detections(faces.boxes, faces.scores, ground_truth.regions)
        for faces, ground_truth in zip(detections, ground_truths, strict=True)
    ]
    curves = {
        difficulty: build_curve(matches, [ground_truth.valid_masks[difficulty] for ground_truth in ground_truths])
        for difficulty in DIFFICULTIES
    }
    return Report.from_precision_curves(curves)
