"""Scoring a model, or stored detections, on a benchmark or on labelled images."""

from denseface.evaluation.evaluator import DEV_SPLIT_STEP, evaluate, evaluate_samples
from denseface.evaluation.inference import SCORE_THRESHOLD, DetectFn, InputTransform, detect_all
from denseface.evaluation.metrics import Report
from denseface.evaluation.plots import plot_curves

__all__ = [
    "DEV_SPLIT_STEP",
    "SCORE_THRESHOLD",
    "DetectFn",
    "InputTransform",
    "Report",
    "detect_all",
    "evaluate",
    "evaluate_samples",
    "plot_curves",
]
