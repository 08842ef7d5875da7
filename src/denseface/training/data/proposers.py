"""The cascade's two stages as sources of proposals for hard example mining."""

import math
from dataclasses import replace

import numpy as np

from denseface.detectors.cascade import ProposalStage, RefinementStage
from denseface.detectors.cascade.proposal import Proposal
from denseface.ops import box_ops
from denseface.ops.pyramid import Pyramid
from denseface.structures import Faces
from denseface.training.data.transforms import sample_log_uniform

MIN_MINED_SCORE = 0.15
MINING_SCALE_RANGE = (0.75, 1.7)
# An image is scaled to at most this area, unless that needs a scale under MIN_MINING_SCALE.
MAX_MINED_PIXELS = 1_200_000
MIN_MINING_SCALE = 0.7
MOVED_IOU_THRESHOLD = 0.5


def propose_at_random_scale(stage: ProposalStage, pyramid: Pyramid, rng: np.random.Generator) -> Faces:
    """Return the proposal stage's proposals at a random scale, in the coordinates of `pyramid`."""
    max_scale = max((MAX_MINED_PIXELS / pyramid.width / pyramid.height) ** 0.5, MIN_MINING_SCALE)
    scale = min(sample_log_uniform(rng, *MINING_SCALE_RANGE, 1)[0], max_scale)
    return stage(Pyramid(pyramid.resize_image(scale)), MIN_MINED_SCORE, scale)


def rescore_proposals(stage: RefinementStage, pyramid: Pyramid, proposals: Faces) -> Faces:
    """Score proposals by the geometric mean of both stages. One that the refinement moves far takes its new box."""
    if not len(proposals):
        return proposals
    assert proposals.angles is not None
    columns = (proposals.boxes.tolist(), proposals.scores.tolist(), proposals.angles.tolist())
    # An unreachable minimum score skips the second pass on uncertain predictions.
    predictions = stage.refine(pyramid, list(map(Proposal, *columns, strict=True)), [math.inf] * len(proposals))
    refined_boxes = np.array([prediction.box for prediction in predictions])
    refined_scores = np.array([prediction.score for prediction in predictions])
    is_moved = box_ops.compute_paired_iou(proposals.boxes, refined_boxes) < MOVED_IOU_THRESHOLD
    boxes = np.where(is_moved[:, None], refined_boxes, proposals.boxes)
    return replace(proposals, boxes=boxes, scores=np.sqrt(proposals.scores * refined_scores))
