"""The supervised losses of the cascade's two networks."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from denseface.training.assigner import ProposalTargets
from denseface.training.data.patches import PatchBatch
from denseface.training.hyperparameters import Hyperparameters
from denseface.training.losses import compute_iou_and_diou_loss, compute_l1_distance, compute_quality_focal_loss
from denseface.training.networks.proposal import ProposalPredictions
from denseface.training.networks.refinement import RefinementPredictions

MIN_UPRIGHT_COSINE = 0.6  # a face is upright in its patch within 53 degrees
SCORE_TARGET_IOU_RANGE = (0.3, 0.65)  # the refinement score's target rises from 0 to 1 over this range


@dataclass(frozen=True, kw_only=True)
class ProposalLoss(Hyperparameters):
    """Quality focal loss toward each positive's IoU, DIoU loss on boxes, and L1 loss on roll vectors."""

    score_weight: float = 2.0
    box_weight: float = 2.0
    roll_weight: float = 0.5
    focal_exponent: float = 2.0

    def __call__(self, predictions: ProposalPredictions, targets: ProposalTargets) -> dict[str, Tensor]:
        """Return the weighted terms, each summed over the anchors and divided by the number of positives."""
        positive_count = targets.positive_mask.sum().clamp(min=1)
        iou, box_losses = compute_iou_and_diou_loss(predictions.box_deltas, targets.box_deltas)
        score_targets = iou.detach() * targets.positive_mask
        score_losses = compute_quality_focal_loss(predictions.logits, score_targets, self.focal_exponent)
        roll_losses = compute_l1_distance(predictions.roll_vectors, targets.roll_vectors)
        return {
            "score": self.score_weight * (score_losses * targets.label_weights).sum() / positive_count,
            "box": self.box_weight * (box_losses * targets.box_weights).sum() / positive_count,
            "roll": self.roll_weight * (roll_losses * targets.roll_weights).sum() / positive_count,
        }


def compute_upright_mask(batch: PatchBatch) -> Tensor:
    """Return the (N,) mask of the patches that show a face about upright."""
    return batch.roll_vectors[:, 1] > MIN_UPRIGHT_COSINE


def average_over_faces(losses: Tensor, batch: PatchBatch) -> Tensor:
    """Return the mean of (N,) losses over the patches that show a face."""
    return (losses * batch.face_mask).sum() / batch.face_mask.sum().clamp(min=1)


@dataclass(frozen=True, kw_only=True)
class RefinementLoss(Hyperparameters):
    """Cross-entropy on the score, DIoU loss on the box, and L1 losses on the landmarks and the roll vector.

    Attributes:
        rotated_box_weight: Scales the box loss of a face that is not upright in its patch, which has no landmark loss
            either. Inference rotates such a face and refines it again, so mainly its roll matters.
        assumed_roll_weight: Scales the roll loss of an upright face whose roll is assumed and not annotated.
    """

    score_weight: float = 2.5
    box_weight: float = 4.0
    landmark_weight: float = 1.2
    roll_weight: float = 0.8
    rotated_box_weight: float = 0.3
    assumed_roll_weight: float = 0.3

    def __call__(self, predictions: RefinementPredictions, batch: PatchBatch) -> dict[str, Tensor]:
        """Return the weighted terms: the score's is a mean over all patches, the others over those with a face."""
        is_upright = compute_upright_mask(batch)
        iou, box_losses = compute_iou_and_diou_loss(predictions.box_deltas, batch.box_deltas)
        # The score predicts whether the refined box would count as a true positive.
        min_iou, max_iou = SCORE_TARGET_IOU_RANGE
        score_targets = ((iou.detach() - min_iou) / (max_iou - min_iou)).clamp(0, 1) * batch.face_mask
        box_losses = box_losses * batch.box_weights * torch.where(is_upright, 1, self.rotated_box_weight)
        landmark_distances = compute_l1_distance(predictions.landmarks, batch.landmarks)
        landmark_losses = (landmark_distances * batch.landmark_mask).sum(1) * is_upright
        roll_weights = torch.where(is_upright & ~batch.has_roll, self.assumed_roll_weight, 1)
        roll_losses = compute_l1_distance(predictions.roll_vectors, batch.roll_vectors) * roll_weights
        return {
            "score": self.score_weight * functional.binary_cross_entropy_with_logits(predictions.logits, score_targets),
            "box": self.box_weight * average_over_faces(box_losses, batch),
            "points": self.landmark_weight * average_over_faces(landmark_losses, batch),
            "roll": self.roll_weight * average_over_faces(roll_losses, batch),
        }
