"""Losses toward a teacher's predictions."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from denseface.training.assigner import ProposalTargets
from denseface.training.cascade_losses import average_over_faces, compute_upright_mask
from denseface.training.data.patches import PatchBatch
from denseface.training.hyperparameters import Hyperparameters
from denseface.training.losses import compute_iou_and_diou_loss, compute_l1_distance, compute_quality_focal_loss
from denseface.training.networks.proposal import ProposalPredictions
from denseface.training.networks.refinement import RefinementPredictions


@dataclass(frozen=True, kw_only=True)
class ProposalDistillationLoss(Hyperparameters):
    """Quality focal loss toward the teacher's score at every anchor, and box and roll losses where that is high.

    Attributes:
        soft_fraction: The weight of these losses; the supervised losses have the rest.
        min_teacher_score: An anchor's box and roll losses are weighted by the teacher's score in excess of this.
        upright_roll_weight: Scales the roll loss where the teacher's roll is within 45 degrees of upright.
        rotated_roll_weight: Scales it elsewhere.
    """

    soft_fraction: float = 0.5
    score_weight: float = 1.5
    box_weight: float = 2.0
    roll_weight: float = 0.5
    focal_exponent: float = 1.0
    min_teacher_score: float = 0.15
    upright_roll_weight: float = 0.7
    rotated_roll_weight: float = 1.75

    def __call__(
        self, student: ProposalPredictions, teacher: ProposalPredictions, targets: ProposalTargets
    ) -> dict[str, Tensor]:
        """Return the weighted terms, before `soft_fraction`. `targets` gives the positives and their size weights."""
        teacher_scores = teacher.logits.sigmoid()
        score_losses = compute_quality_focal_loss(student.logits, teacher_scores, self.focal_exponent)
        score_losses = score_losses * torch.where(targets.positive_mask, targets.label_weights, 1)
        anchor_weights = (teacher_scores - self.min_teacher_score).clamp(min=0)
        anchor_weights = anchor_weights / anchor_weights.sum().clamp(min=1)
        _, box_losses = compute_iou_and_diou_loss(student.box_deltas, teacher.box_deltas)
        is_rotated = teacher.roll_vectors[..., 1] < teacher.roll_vectors[..., 0].abs()
        roll_losses = compute_l1_distance(student.roll_vectors, teacher.roll_vectors)
        roll_losses = roll_losses * torch.where(is_rotated, self.rotated_roll_weight, self.upright_roll_weight)
        return {
            "score": self.score_weight * score_losses.sum() / targets.positive_mask.sum().clamp(min=1),
            "box": self.box_weight * (box_losses * anchor_weights).sum(),
            "roll": self.roll_weight * (roll_losses * anchor_weights).sum(),
        }


@dataclass(frozen=True, kw_only=True)
class RefinementDistillationLoss(Hyperparameters):
    """The terms of `RefinementLoss`, toward the predictions of a larger refinement network.

    Attributes:
        soft_fraction: The final weight of these losses; the supervised losses have the rest.
        ramp_fraction: The weight rises from 0 over this part of the budget, since the larger network starts untrained.
    """

    soft_fraction: float = 0.5
    ramp_fraction: float = 0.25
    score_weight: float = 2.5
    box_weight: float = 3.0
    landmark_weight: float = 0.8
    roll_weight: float = 0.6

    def compute_soft_fraction(self, progress: float) -> float:
        """Return the weight of these losses when `progress`, in [0, 1], of the budget is spent."""
        return self.soft_fraction * (progress / self.ramp_fraction if progress < self.ramp_fraction else 1)

    def __call__(
        self, student: RefinementPredictions, teacher: RefinementPredictions, batch: PatchBatch
    ) -> dict[str, Tensor]:
        """Return the weighted terms, before `soft_fraction`. `batch` says which patches show an upright face."""
        score_loss = functional.binary_cross_entropy_with_logits(student.logits, teacher.logits.sigmoid())
        _, box_losses = compute_iou_and_diou_loss(student.box_deltas, teacher.box_deltas)
        landmark_losses = compute_l1_distance(student.landmarks, teacher.landmarks).sum(1) * compute_upright_mask(batch)
        roll_losses = compute_l1_distance(student.roll_vectors, teacher.roll_vectors)
        return {
            "score": self.score_weight * score_loss,
            "box": self.box_weight * average_over_faces(box_losses, batch),
            "points": self.landmark_weight * average_over_faces(landmark_losses, batch),
            "roll": self.roll_weight * average_over_faces(roll_losses, batch),
        }
