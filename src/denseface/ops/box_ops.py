"""Pure functions on boxes: (..., 4) arrays of x1, y1, x2, y2."""

import numpy as np

from denseface.utils.arrays import Array

_MIN_AREA = 1e-12


def get_centers(boxes: Array) -> Array:
    """Return the (..., 2) centers of (..., 4) boxes."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def get_box_wh(boxes: Array) -> Array:
    """Return the (..., 2) widths and heights of (..., 4) boxes."""
    return boxes[..., 2:] - boxes[..., :2]


def compute_areas(boxes: Array) -> Array:
    """Return the (...) areas of (..., 4) boxes; zero for an inverted box."""
    box_wh = np.maximum(get_box_wh(boxes), 0)
    return box_wh[..., 0] * box_wh[..., 1]


def compute_sqrt_areas(boxes: Array) -> Array:
    """Return the (...) side lengths of squares with the areas of (..., 4) boxes."""
    return np.sqrt(compute_areas(boxes))


def convert_cxcywh_to_xyxy(centers: Array, box_wh: Array) -> Array:
    """Return (..., 4) boxes from (..., 2) centers and (..., 2) widths and heights."""
    half_wh = box_wh / 2
    return np.concatenate([centers - half_wh, centers + half_wh], axis=-1)


def convert_xywh_to_xyxy(xywh: Array) -> Array:
    """Return (..., 4) boxes from (..., 4) left, top, width, height."""
    return np.concatenate([xywh[..., :2], xywh[..., :2] + xywh[..., 2:]], axis=-1)


def clip_boxes(boxes: Array, width: float, height: float) -> Array:
    """Return the part of each of (..., 4) boxes that is inside an image of this size."""
    return np.minimum(np.maximum(boxes, 0), np.array([width, height, width, height], boxes.dtype))


def expand_boxes(boxes: Array, margin: Array | float) -> Array:
    """Return (..., 4) boxes with the fraction `margin` of their width and height added on each side."""
    return convert_cxcywh_to_xyxy(get_centers(boxes), get_box_wh(boxes) * (1 + 2 * margin))


def intersect_boxes(first: Array, second: Array) -> Array:
    """Return the intersections of two broadcastable (..., 4) arrays; inverted where boxes are disjoint."""
    top_left = np.maximum(first[..., :2], second[..., :2])
    bottom_right = np.minimum(first[..., 2:], second[..., 2:])
    return np.concatenate([top_left, bottom_right], axis=-1)


def compute_paired_iou(first: Array, second: Array) -> Array:
    """Return the (...) intersection over union of two broadcastable (..., 4) arrays; zero where both are empty."""
    intersection = compute_areas(intersect_boxes(first, second))
    return intersection / np.maximum(compute_areas(first) + compute_areas(second) - intersection, _MIN_AREA)


def compute_pairwise_iou(first: Array, second: Array) -> Array:
    """Return the (N, M) intersection over union of (N, 4) and (M, 4) boxes."""
    return compute_paired_iou(first[:, None], second[None])


def compute_paired_ioa(boxes: Array, regions: Array) -> Array:
    """Return the (...) fraction of each box's area inside its region, for broadcastable (..., 4) arrays."""
    return compute_areas(intersect_boxes(boxes, regions)) / np.maximum(compute_areas(boxes), _MIN_AREA)


def compute_pairwise_ioa(boxes: Array, regions: Array) -> Array:
    """Return the (N, M) fraction of the area of each of (N, 4) boxes inside each of (M, 4) regions."""
    return compute_paired_ioa(boxes[:, None], regions[None])


def compute_group_means(values: Array, weights: Array, group_indices: Array, group_count: int) -> Array:
    """Return the (group_count, K) weighted means of (N, K) `values`, given (N,) weights and group indices."""
    column_count = values.shape[1]
    flat_indices = (group_indices[:, None] * column_count + np.arange(column_count)).ravel()
    sums = np.bincount(flat_indices, (values * weights[:, None]).ravel(), group_count * column_count)
    return sums.reshape(group_count, column_count) / np.bincount(group_indices, weights, group_count)[:, None]
