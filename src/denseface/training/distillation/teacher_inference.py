"""Running a teacher network on batches, and on whole images at several scales."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from denseface.detectors.cascade import ANCHOR_SIZE_IN_STRIDES, STEM_SIZE, STRIDES
from denseface.ops import affine, box_coder, box_ops
from denseface.ops.nms import cluster_by_iou
from denseface.ops.pyramid import Pyramid
from denseface.structures import Faces
from denseface.training.loop import create_autocast
from denseface.training.networks.proposal import ProposalPredictions
from denseface.utils.arrays import Array
from denseface.utils.threads import count_available_cores, map_ordered

CLUSTER_IOU_THRESHOLD = 0.4
CLUSTER_SCORE_EXPONENT = 4  # a cluster's box and roll are means weighted by this power of the score
MIN_BOX_SIDE = 2
MAX_CANVAS_THREADS = 6


class View(NamedTuple):
    """One pass over the images, each scaled into the top-left corner of a square canvas. Sizes are in pixels."""

    canvas_size: int
    batch_size: int
    face_size_range: tuple[float, float]  # on the canvas; other detections are left to the other views
    max_scale: float = 1.5
    min_image_size: int = 0  # the view applies to images whose longer side exceeds this


VIEWS = (
    View(canvas_size=640, batch_size=48, face_size_range=(0, 150)),
    View(canvas_size=224, batch_size=256, face_size_range=(24, 170)),
    View(canvas_size=128, batch_size=512, face_size_range=(55, math.inf)),
    View(canvas_size=1056, batch_size=16, face_size_range=(0, 60), max_scale=1.2, min_image_size=720),  # crowds
)


class _Candidates(NamedTuple):
    boxes: Array  # (K, 4) in image pixels
    scores: Array  # (K,)
    roll_vectors: Array  # (K, 2)


@torch.no_grad()
def predict_anchors(teacher: nn.Module, inputs: Tensor) -> ProposalPredictions:
    """Return a teacher's float32 predictions for (N, H, W/8, 24) uint8 `inputs` on its device."""
    with create_autocast(inputs.device):
        outputs = teacher(inputs)
    return ProposalPredictions.from_outputs([output.float() for output in outputs])


def _build_anchors(canvas_size: int) -> tuple[Array, Array]:
    """Return the (A, 2) centers and the (A, 1) sizes of a canvas's anchors, in the order of `ProposalPredictions`."""
    centers = []
    sizes = []
    for stride in STRIDES:
        y, x = np.indices((canvas_size // stride,) * 2).reshape(2, -1)
        centers.append((np.column_stack([x, y]) + 0.5) * stride)
        sizes.append(np.full((len(x), 1), stride * ANCHOR_SIZE_IN_STRIDES))
    return np.vstack(centers), np.vstack(sizes)


def _detect_in_view(
    teacher: nn.Module, pyramids: Sequence[Pyramid], view: View, score_threshold: float
) -> Iterator[_Candidates]:
    """Yield the anchors over the threshold, for each image."""
    device = next(teacher.parameters()).device
    anchor_centers, anchor_sizes = _build_anchors(view.canvas_size)
    min_face_size, max_face_size = view.face_size_range

    def build_canvases(batch: Sequence[Pyramid]) -> tuple[Tensor, list[float]]:
        canvases = np.zeros((len(batch), view.canvas_size, view.canvas_size, 3), np.uint8)
        scales = [min(view.canvas_size / max(pyramid.width, pyramid.height), view.max_scale) for pyramid in batch]
        for canvas, pyramid, scale in zip(canvases, batch, scales, strict=True):
            image = pyramid.resize_image(scale)[: view.canvas_size, : view.canvas_size]
            canvas[: image.shape[0], : image.shape[1]] = image
        return torch.from_numpy(canvases.reshape(len(batch), view.canvas_size, -1, 3 * STEM_SIZE)), scales

    batches = itertools.batched(pyramids, view.batch_size, strict=False)
    for canvases, scales in map_ordered(build_canvases, batches, min(count_available_cores(), MAX_CANVAS_THREADS)):
        predictions = predict_anchors(teacher, canvases.to(device))
        all_scores = predictions.logits.sigmoid()
        indices = (all_scores > score_threshold).nonzero(as_tuple=True)
        image_indices, anchor_indices = (index.cpu().numpy() for index in indices)
        scores, box_deltas, roll_vectors = (
            values[indices].double().cpu().numpy()
            for values in (all_scores, predictions.box_deltas, predictions.roll_vectors)
        )
        boxes = box_coder.decode_boxes(anchor_centers[anchor_indices], anchor_sizes[anchor_indices], box_deltas)
        sizes = box_ops.compute_sqrt_areas(boxes)
        is_in_range = (sizes > min_face_size) & (sizes < max_face_size)
        for image_index, scale in enumerate(scales):
            keep_mask = is_in_range & (image_indices == image_index)
            yield _Candidates(boxes[keep_mask] / scale, scores[keep_mask], roll_vectors[keep_mask])


def _merge_candidates(parts: list[_Candidates], pyramid: Pyramid) -> Faces:
    boxes, scores, roll_vectors = map(np.concatenate, zip(*parts, strict=True))
    boxes = box_ops.clip_boxes(boxes, pyramid.width, pyramid.height)
    keep_mask = box_ops.get_box_wh(boxes).min(axis=1) > MIN_BOX_SIDE
    boxes, scores, roll_vectors = (values[keep_mask] for values in (boxes, scores, roll_vectors))
    clusters = cluster_by_iou(boxes.tolist(), scores.tolist(), CLUSTER_IOU_THRESHOLD)

    def average_clusters(values: Array) -> Array:
        means = [np.average(values[cluster], 0, scores[cluster] ** CLUSTER_SCORE_EXPONENT) for cluster in clusters]
        return np.reshape(means, (-1, values.shape[1]))

    best_scores = scores[[cluster[0] for cluster in clusters]]
    return Faces(average_clusters(boxes), best_scores, None, affine.compute_roll_angles(average_clusters(roll_vectors)))


def detect_with_teacher(teacher: nn.Module, pyramids: Sequence[Pyramid], score_threshold: float) -> list[Faces]:
    """Return each image's faces, with roll angles and by descending score, merged over all `VIEWS`.

    Args:
        teacher: A network with the proposal network's input and outputs, in eval mode, on any device.
        pyramids: The images.
        score_threshold: The lowest score returned, in (0, 1).
    """
    candidates: list[list[_Candidates]] = [[] for _ in pyramids]
    longer_sides = [max(pyramid.width, pyramid.height) for pyramid in pyramids]
    for view in VIEWS:
        image_indices = [index for index, side in enumerate(longer_sides) if side > view.min_image_size]
        results = _detect_in_view(teacher, [pyramids[index] for index in image_indices], view, score_threshold)
        for image_index, result in zip(image_indices, results, strict=True):
            candidates[image_index].append(result)
    return [_merge_candidates(parts, pyramid) for parts, pyramid in zip(candidates, pyramids, strict=True)]
