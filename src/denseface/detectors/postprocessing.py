"""From any method's candidates to the detections that a caller gets."""

import numpy as np

from denseface.models.config import InferenceConfig
from denseface.ops.nms import Box, average_cluster, cluster_by_iou, suppress_nested_boxes
from denseface.structures import Faces

MIN_BOX_SIDE = 1  # in pixels, after clipping


def postprocess_candidates(
    candidates: Faces,
    config: InferenceConfig,
    *,
    scale: float,
    image_size: tuple[int, int],
    threshold: float,
    min_size: float,
) -> Faces:
    """Rescale and clip `candidates`, apply NMS, and return the remaining faces by descending score.

    Args:
        candidates: Faces in any order, in pixels of the decoded image.
        config: The NMS settings.
        scale: Pixels of the displayed image per pixel of the decoded image.
        image_size: The width and height of the displayed image.
        threshold: The minimum score.
        min_size: The minimum length of a box's longer side, in pixels of the displayed image.
    """
    width, height = image_size
    all_scores = candidates.scores.tolist()
    min_score = config.get_min_candidate_score(threshold)
    indices, scores = [], []
    boxes: list[Box] = []
    for index, (x1, y1, x2, y2) in enumerate(candidates.boxes.tolist()):
        x1, y1, x2, y2 = max(x1 * scale, 0.0), max(y1 * scale, 0.0), min(x2 * scale, width), min(y2 * scale, height)
        if all_scores[index] >= min_score and min(x2 - x1, y2 - y1) >= MIN_BOX_SIDE:
            indices.append(index)
            boxes.append((x1, y1, x2, y2))
            scores.append(all_scores[index])

    clusters = cluster_by_iou(boxes, scores, config.overlap)
    if config.merge == "avg":
        merged_boxes = [average_cluster(boxes, scores, cluster, config.within) for cluster in clusters]
    else:
        merged_boxes = [boxes[cluster[0]] for cluster in clusters]

    keep_indices, keep_boxes = [], []
    for cluster_index in suppress_nested_boxes(merged_boxes, config.inside):
        x1, y1, x2, y2 = merged_boxes[cluster_index]
        best_index = clusters[cluster_index][0]
        if scores[best_index] >= threshold and max(x2 - x1, y2 - y1) >= min_size:
            keep_indices.append(indices[best_index])
            keep_boxes.append(merged_boxes[cluster_index])

    selection = np.array(keep_indices, np.intp)
    landmarks = None if candidates.landmarks is None else candidates.landmarks.take(selection, 0)
    if landmarks is not None and scale != 1:
        landmarks *= scale
    angles = None if candidates.angles is None else candidates.angles.take(selection)
    return Faces(np.array(keep_boxes, np.float64), candidates.scores.take(selection), landmarks, angles)
