"""A cascade fused with itself over flips and scales, which makes it a stronger teacher than its plain output."""

import numpy as np
from torch import Tensor, nn

from denseface.evaluation import DetectFn
from denseface.ops.nms import cluster_by_iou
from denseface.ops.pyramid import Pyramid
from denseface.structures import Faces
from denseface.training.distillation.examples import flip_images

VIEWS = ((1.0, False), (1.0, True), (1.5, False), (0.6, False))  # the scale, and whether the image is flipped
CLUSTER_IOU_THRESHOLD = 0.5
# The sign that a horizontal flip gives each output channel: the x delta and the roll vector's x change.
FLIP_SIGNS = (1, -1, 1, 1, 1, -1, 1, 1)


def _detect_in_view(detect: DetectFn, pyramid: Pyramid, scale: float, is_flipped: bool) -> Faces:
    image = pyramid.resize_image(scale)
    faces = detect(np.ascontiguousarray(image[:, ::-1]) if is_flipped else image)
    assert faces.angles is not None
    if not is_flipped:
        return Faces(faces.boxes / scale, faces.scores, None, faces.angles)
    boxes = faces.boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (image.shape[1], 0, image.shape[1], 0)
    return Faces(boxes / scale, faces.scores, None, -faces.angles)


def detect_fused(detect: DetectFn, pyramid: Pyramid) -> Faces:
    """Return the faces that a cascade's `detect` finds in all `VIEWS`, with angles and by descending score.

    A face's box is the score-weighted mean of its views' boxes, and its angle is the best view's. Its score is halfway
    between the best and the mean over all views, where a view that misses it counts as 0.
    """
    candidates = Faces.concatenate([_detect_in_view(detect, pyramid, *view) for view in VIEWS])
    if not len(candidates):
        return Faces(np.zeros((0, 4)), np.zeros(0), None, np.zeros(0))
    assert candidates.angles is not None
    clusters = cluster_by_iou(candidates.boxes.tolist(), candidates.scores.tolist(), CLUSTER_IOU_THRESHOLD)
    best_indices = [cluster[0] for cluster in clusters]
    boxes = [np.average(candidates.boxes[cluster], 0, candidates.scores[cluster]) for cluster in clusters]
    mean_scores = np.array([candidates.scores[cluster[: len(VIEWS)]].sum() for cluster in clusters]) / len(VIEWS)
    scores = (candidates.scores[best_indices] + mean_scores) / 2
    return Faces(np.array(boxes), scores, None, candidates.angles[best_indices])[np.argsort(-scores, kind="stable")]


class FlipFusedNetwork(nn.Module):
    """A proposal network's mean outputs on images and on their flips. The width must be a multiple of 32."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        pairs = zip(self.network(images), self.network(flip_images(images)), strict=True)
        return tuple((plain + flipped.flip(2) * flipped.new_tensor(FLIP_SIGNS)) / 2 for plain, flipped in pairs)
