"""Rasterizing scored boxes into a heatmap."""

import cv2
import numpy as np

from denseface.ops import box_ops
from denseface.utils.arrays import Array

MAX_HEATMAP_SIZE = 1024  # a larger heatmap is rasterized with this longer side, and upscaled


def rasterize_heatmap(boxes: Array, scores: Array, width: int, height: int) -> Array:
    """Return a (height, width) array: the maximum of (N,) `scores` over the central halves of (N, 4) `boxes`."""
    scale = min(MAX_HEATMAP_SIZE / max(width, height), 1)
    heatmap = np.zeros((max(round(height * scale), 1), max(round(width * scale), 1)), np.float32)
    order = scores.argsort()
    central_boxes = np.maximum(box_ops.expand_boxes(boxes[order], -0.25) * scale, 0).astype(int)
    for (left, top, right, bottom), score in zip(central_boxes.tolist(), scores[order].tolist(), strict=True):
        heatmap[top : bottom + 1, left : right + 1] = score
    return cv2.resize(heatmap, (width, height))
