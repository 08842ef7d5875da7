"""The cascade's first stage: dense inference on an image pyramid."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from denseface.models.sessions import Session
from denseface.ops.activations import logit, sigmoid
from denseface.ops.box_coder import decode_boxes
from denseface.ops.nms import Box, cluster_by_iou
from denseface.ops.pyramid import Pyramid
from denseface.ops.tiling import generate_tiles
from denseface.structures import Faces
from denseface.utils.arrays import Array

PROPOSAL_NETWORK = "first-pass"

STEM_SIZE = 8  # the first convolution reads non-overlapping squares of this many pixels
STRIDES = (8, 16)  # of the network's two outputs
ANCHOR_SIZE_IN_STRIDES = 2
PREDICTION_CHANNELS = 8
PROPOSAL_LOGIT_SCALE = 4  # the logit is stored divided by this, to share one int8 range with the box deltas

LEVEL_STEP = 2  # every second pyramid level is scanned
MAX_FACE_SIZE = 128  # in pixels of a level; larger faces are left to the next coarser level
MIN_COARSE_FACE_SIZE = 12  # in pixels of a coarse level; smaller faces are left to the next finer level
TILE_SIZE = 2048
TILE_MARGIN = 96
TILE_ALIGNMENT = 32  # the largest stride inside the network
PROPOSAL_IOU_THRESHOLD = 0.4


class FeatureMap(NamedTuple):
    """One network output for one tile. `stride` and the first anchor's center are in pixels of level 0."""

    predictions: Array  # (rows, columns, 8): scaled logit, four box deltas, roll vector, one unused channel
    level: int
    stride: int
    first_center_x: float
    first_center_y: float


class AnchorPredictions(NamedTuple):
    """The decoded predictions of some anchors. A roll vector points from brow to chin."""

    boxes: Array  # (N, 4)
    scores: Array  # (N,)
    roll_vectors: Array  # (N, 2)


class Proposal(NamedTuple):
    """A candidate face, with its roll in degrees."""

    box: Box
    score: float
    angle: float


class ProposalStage:
    """Runs the proposal network on the image at full, 1/4, 1/16... size."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def _compute_feature_maps(self, pyramid: Pyramid) -> Iterator[FeatureMap]:
        coarsest_level = 0
        while min(pyramid[coarsest_level].shape[:2]) > MAX_FACE_SIZE:
            coarsest_level += LEVEL_STEP
        # The small levels go first, while they are still in the CPU cache.
        for level in range(coarsest_level, -1, -LEVEL_STEP):
            image = pyramid[level]
            for column, row in generate_tiles(image.shape[1], image.shape[0], TILE_SIZE, TILE_MARGIN, TILE_ALIGNMENT):
                tile = image[row.start : row.stop, column.start : column.stop]
                if right_padding := -tile.shape[1] % STEM_SIZE:
                    tile = np.asarray(cv2.copyMakeBorder(tile, 0, 0, 0, right_padding, cv2.BORDER_CONSTANT))
                outputs = self._session(tile.reshape(1, len(tile), -1, 3 * STEM_SIZE))
                for stride, output in zip(STRIDES, outputs, strict=True):
                    predictions = output[0, row.get_interior_slice(stride), column.get_interior_slice(stride)]
                    center_x = (column.interior_start + stride / 2) * (1 << level)
                    center_y = (row.interior_start + stride / 2) * (1 << level)
                    yield FeatureMap(predictions, level, stride << level, center_x, center_y)

    def predict_dense(self, pyramid: Pyramid, threshold: float) -> AnchorPredictions:
        """Decode every anchor that scores above `threshold`. Boxes are in pixels of level 0."""
        logit_threshold = logit(threshold) / PROPOSAL_LOGIT_SCALE
        selected_predictions = [np.zeros((0, PREDICTION_CHANNELS))]
        anchor_values: list[float] = []  # center x, center y and size of each selected anchor
        for predictions, level, stride, first_center_x, first_center_y in self._compute_feature_maps(pyramid):
            column_count = predictions.shape[1]
            predictions = predictions.reshape(-1, PREDICTION_CHANNELS)  # flat indexing is several times faster
            (indices,) = (predictions[:, 0] > logit_threshold).nonzero()
            if not len(indices):
                continue
            predictions = predictions.take(indices, 0)
            anchor_size = stride * ANCHOR_SIZE_IN_STRIDES
            if level:
                min_log_area = 2 * math.log((MIN_COARSE_FACE_SIZE << level) / anchor_size)
                keep_mask = predictions[:, 3] + predictions[:, 4] > min_log_area
                indices = indices[keep_mask]
                predictions = predictions[keep_mask]
            selected_predictions.append(predictions)
            for index in indices.tolist():
                row, column = divmod(index, column_count)
                anchor_values += first_center_x + column * stride, first_center_y + row * stride, anchor_size
        predictions = np.concatenate(selected_predictions)
        anchors = np.array(anchor_values).reshape(-1, 3)
        return AnchorPredictions(
            boxes=decode_boxes(anchors[:, :2], anchors[:, 2:], predictions[:, 1:5]),
            scores=sigmoid(predictions[:, 0] * PROPOSAL_LOGIT_SCALE),
            roll_vectors=predictions[:, 5:7],
        )

    def propose(self, pyramid: Pyramid, threshold: float, scale: float = 1.0) -> list[Proposal]:
        """Return one proposal per cluster of anchors above `threshold`, by descending score.

        Its score is the cluster's best. Its box and roll are the cluster's means, weighted by squared score.
        Boxes are divided by `scale`, the ratio of the pyramid's size to the original image's.
        """
        boxes, scores, roll_vectors = (values.tolist() for values in self.predict_dense(pyramid, threshold))
        proposals = []
        for cluster in cluster_by_iou(boxes, scores, PROPOSAL_IOU_THRESHOLD):
            total_weight = left = top = right = bottom = 0.0
            roll_vector = 0j
            for index in cluster:
                weight = scores[index] * scores[index]
                x1, y1, x2, y2 = boxes[index]
                total_weight += weight
                left += weight * x1
                top += weight * y1
                right += weight * x2
                bottom += weight * y2
                roll_vector += weight * complex(*roll_vectors[index])
            divisor = total_weight * scale
            box = (left / divisor, top / divisor, right / divisor, bottom / divisor)
            angle = math.degrees(math.atan2(roll_vector.real, roll_vector.imag))
            proposals.append(Proposal(box, scores[cluster[0]], angle))
        return proposals

    def __call__(self, pyramid: Pyramid, threshold: float, scale: float = 1.0) -> Faces:
        """Return the result of `propose` as `Faces`, with angles and without landmarks."""
        proposals = self.propose(pyramid, threshold, scale)
        return Faces(
            boxes=np.array([proposal.box for proposal in proposals]),
            scores=np.array([proposal.score for proposal in proposals]),
            angles=np.array([proposal.angle for proposal in proposals]),
        )
