"""Non-maximum suppression (NMS).

The loops run on Python numbers: for the few boxes of a typical image that is faster than NumPy, and for a crowd
a grid keeps time and memory linear.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from denseface.structures import Faces

type Box = Sequence[float]  # x1, y1, x2, y2

BOXES_PER_GRID_CELL = 32


def _assign_grid_cells(boxes: Sequence[Box]) -> Iterator[list[list[int]]]:
    """Yield, per box, one list for each grid cell that it covers. Overlapping boxes share at least one list."""
    grid_size = math.isqrt(len(boxes) // BOXES_PER_GRID_CELL)
    if grid_size < 2:
        return itertools.repeat([[]], len(boxes))
    corners = np.reshape(boxes, (-1, 2, 2))
    # Grid lines at quantiles give evenly filled rows and columns, wherever in the image the crowd is.
    step = len(boxes) // grid_size
    x_ranges, y_ranges = (
        np.sort(corners[:, 0, axis])[step::step][: grid_size - 1].searchsorted(corners[:, :, axis]).tolist()
        for axis in (0, 1)
    )
    grid: list[list[list[int]]] = [[[] for _ in range(grid_size)] for _ in range(grid_size)]
    return (
        [cell for row in grid[top : bottom + 1] for cell in row[left : right + 1]]
        for (left, right), (top, bottom) in zip(x_ranges, y_ranges, strict=True)
    )


def _find_suppressors(boxes: Sequence[Box], threshold: float, is_nesting_test: bool) -> list[int]:
    """Return, per box, the index of the first earlier box that suppresses it, or its own index if none does.

    By default, a box that is not itself suppressed suppresses those whose IoU with it exceeds `threshold`.
    With `is_nesting_test`, any box suppresses those with more than the fraction `threshold` of their area in it.
    """
    suppressors = []
    for index, cells in enumerate(_assign_grid_cells(boxes)):
        x1, y1, x2, y2 = boxes[index]
        suppressor = index
        for cell in cells:
            for other_index in cell:
                other_x1, other_y1, other_x2, other_y2 = boxes[other_index]
                if other_x1 < x2 and x1 < other_x2 and other_y1 < y2 and y1 < other_y2 and other_index < suppressor:
                    width = (x2 if x2 < other_x2 else other_x2) - (x1 if x1 > other_x1 else other_x1)
                    height = (y2 if y2 < other_y2 else other_y2) - (y1 if y1 > other_y1 else other_y1)
                    reference_area = (x2 - x1) * (y2 - y1)
                    if not is_nesting_test:
                        reference_area += (other_x2 - other_x1) * (other_y2 - other_y1) - width * height
                    if width > 0 and height > 0 and width * height > threshold * reference_area:
                        suppressor = other_index
                        break
        if suppressor == index or is_nesting_test:
            for cell in cells:
                cell.append(index)
        suppressors.append(suppressor)
    return suppressors


def cluster_by_iou(boxes: Sequence[Box], scores: Sequence[float], iou_threshold: float) -> list[list[int]]:
    """Cluster greedily: the best remaining box takes all others whose IoU with it exceeds `iou_threshold`.

    Returns:
        The indices in each cluster. Clusters, and the indices within one, are in order of descending score.
    """
    order = sorted(range(len(scores)), key=scores.__getitem__, reverse=True)
    suppressors = _find_suppressors([boxes[index] for index in order], iou_threshold, is_nesting_test=False)
    clusters: dict[int, list[int]] = {}
    for index, suppressor in zip(order, suppressors, strict=True):
        clusters.setdefault(suppressor, []).append(index)
    return list(clusters.values())


def average_cluster(boxes: Sequence[Box], scores: Sequence[float], cluster: list[int], min_score_ratio: float) -> Box:
    """Return the mean of the boxes in `cluster` that score at least `min_score_ratio` times its first."""
    min_score = min_score_ratio * scores[cluster[0]]
    members = [boxes[cluster[0]], *(boxes[index] for index in cluster[1:] if scores[index] >= min_score)]
    return [sum(coordinates) / len(members) for coordinates in zip(*members, strict=True)]


def suppress_nested_boxes(boxes: Sequence[Box], ioa_threshold: float) -> list[int]:
    """Return the indices of the boxes that do not lie mostly inside a higher-scoring box.

    An eye or an ear of a large face can be detected as a small face, and its IoU is too low for NMS.

    Args:
        boxes: Sorted by descending score.
        ioa_threshold: The maximum intersection over the lower-scoring box's area, in [0, 1].
    """
    suppressors = _find_suppressors(boxes, ioa_threshold, is_nesting_test=True)
    return [index for index, suppressor in enumerate(suppressors) if suppressor == index]


def nms_max(faces: Faces, overlap: float = 0.3) -> Faces:
    """Return the best face of each cluster, by descending score. `overlap` is the IoU threshold."""
    clusters = cluster_by_iou(faces.boxes.tolist(), faces.scores.tolist(), overlap)
    return faces[[cluster[0] for cluster in clusters]]


def nms_avg(faces: Faces, overlap: float = 0.2, within: float = 0.9) -> Faces:
    """Like `nms_max`, but each box is the mean of its cluster's boxes that score at least `within` times the best."""
    boxes, scores = faces.boxes.tolist(), faces.scores.tolist()
    clusters = cluster_by_iou(boxes, scores, overlap)
    mean_boxes = np.array([average_cluster(boxes, scores, cluster, within) for cluster in clusters])
    return replace(faces[[cluster[0] for cluster in clusters]], boxes=mean_boxes)
