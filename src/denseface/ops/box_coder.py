"""Boxes as deltas from square anchors: the center's shift in anchor sizes, then the log width and height ratios."""

import numpy as np

from denseface.ops.box_ops import convert_cxcywh_to_xyxy, get_box_wh, get_centers
from denseface.utils.arrays import Array


def decode_boxes(anchor_centers: Array, anchor_sizes: Array | float, box_deltas: Array) -> Array:
    """Return (..., 4) boxes from (..., 2) anchor centers, (..., 1) anchor sizes in pixels and (..., 4) deltas."""
    centers = anchor_centers + box_deltas[..., :2] * anchor_sizes
    return convert_cxcywh_to_xyxy(centers, np.exp(box_deltas[..., 2:]) * anchor_sizes)


def encode_boxes(boxes: Array, anchor_centers: Array, anchor_sizes: Array | float) -> Array:
    """Return the (..., 4) deltas from which `decode_boxes` gives (..., 4) `boxes`."""
    shifts = (get_centers(boxes) - anchor_centers) / anchor_sizes
    return np.concatenate([shifts, np.log(get_box_wh(boxes) / anchor_sizes)], axis=-1)
