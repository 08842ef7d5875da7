"""The cascade: a dense proposal stage, then a refinement stage on upright patches.

Between the network calls, boxes are Python numbers and not arrays. A typical image has a few faces, the networks
evict NumPy's code from the CPU cache, and each NumPy call then costs more than a loop over those faces.
"""

from denseface.detectors.cascade.proposal import (
    ANCHOR_SIZE_IN_STRIDES,
    PROPOSAL_LOGIT_SCALE,
    PROPOSAL_NETWORK,
    STEM_SIZE,
    STRIDES,
    ProposalStage,
)
from denseface.detectors.cascade.refinement import (
    PATCH_CENTER,
    PATCH_FACE_SIZE,
    PATCH_SIZE,
    REFINEMENT_NETWORK,
    ROTATION_STEP_DEGREES,
    RefinementStage,
    build_faces,
    build_refinement_transforms,
    quantize_angles,
)
from denseface.models.config import CascadeConfig
from denseface.models.sessions import SessionFactory
from denseface.ops.pyramid import Pyramid
from denseface.structures import Faces

__all__ = [
    "ANCHOR_SIZE_IN_STRIDES",
    "PATCH_CENTER",
    "PATCH_FACE_SIZE",
    "PATCH_SIZE",
    "PROPOSAL_LOGIT_SCALE",
    "PROPOSAL_NETWORK",
    "REFINEMENT_NETWORK",
    "ROTATION_STEP_DEGREES",
    "STEM_SIZE",
    "STRIDES",
    "CascadeDetector",
    "ProposalStage",
    "RefinementStage",
    "build_refinement_transforms",
    "quantize_angles",
]


class CascadeDetector:
    """The `DetectionPipeline` whose score is the weighted geometric mean of both stages' scores."""

    config_type = CascadeConfig
    min_face_size = 16.0  # many smaller faces are found too, with lower scores

    def __init__(self, sessions: SessionFactory, config: CascadeConfig) -> None:
        self._config = config
        self._proposal_stage = ProposalStage(sessions.open(PROPOSAL_NETWORK))
        self._refinement_stage = RefinementStage(sessions.open(REFINEMENT_NETWORK)) if config.first_weight < 1 else None

    def _resize_for_min_size(self, pyramid: Pyramid, min_size: float) -> tuple[Pyramid, float]:
        scale = self.min_face_size / min_size
        return (pyramid if scale == 1 else Pyramid(pyramid.resize_image(scale))), scale

    def score_windows(self, pyramid: Pyramid, min_size: float, threshold: float) -> Faces:
        resized_pyramid, scale = self._resize_for_min_size(pyramid, min_size)
        anchors = self._proposal_stage.predict_dense(resized_pyramid, threshold)
        return Faces(anchors.boxes / scale, anchors.scores)

    def __call__(self, pyramid: Pyramid, min_size: float, threshold: float) -> Faces:
        resized_pyramid, scale = self._resize_for_min_size(pyramid, min_size)
        proposal_weight = self._config.first_weight
        refinement_weight = 1 - proposal_weight
        # Below this proposal score, even a refinement score of 1 cannot reach the threshold.
        min_useful_score = threshold ** (1 / max(proposal_weight, 1e-3))
        proposal_threshold = max(min_useful_score, self._config.lowest_score)
        if self._refinement_stage is None:
            return self._proposal_stage(resized_pyramid, proposal_threshold, scale)
        proposals = self._proposal_stage.propose(resized_pyramid, proposal_threshold, scale)
        proposal_factors = [proposal.score**proposal_weight for proposal in proposals]
        min_scores = [min(threshold / factor, 1) ** (1 / refinement_weight) for factor in proposal_factors]
        predictions = self._refinement_stage.refine(pyramid, proposals, min_scores)
        scores = [
            factor * prediction.score**refinement_weight
            for factor, prediction in zip(proposal_factors, predictions, strict=True)
        ]
        return build_faces(predictions, scores)
