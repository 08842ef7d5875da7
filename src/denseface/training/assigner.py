"""Label assignment: which anchors of the proposal network predict which face.

The rule is a dynamic top-k, as in SimOTA (YOLOX). Every tensor's shape depends only on the batch's shape, so the
assignment needs no synchronization with a GPU, and its result can be stored in a replay buffer.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from denseface.detectors.cascade import ANCHOR_SIZE_IN_STRIDES, STRIDES
from denseface.training.data.mosaic import MosaicBatch
from denseface.training.data.mosaic_layout import MOSAIC_SIZE
from denseface.training.hyperparameters import Hyperparameters
from denseface.training.losses import compute_iou_and_diou_loss
from denseface.training.networks.proposal import ProposalPredictions


@dataclass(frozen=True, kw_only=True)
class AssignerConfig(Hyperparameters):
    """Sizes are square roots of box areas, in pixels. Distances are between centers, in anchor sizes.

    A face's candidates are the 3x3 anchors around its center, at each stride that suits its size. They are ranked by

        quality = (iou + iou_offset) ** iou_exponent * score ** score_exponent * exp(-center_prior * distance ** 2)

    and the best `clamp(round(dynamic_k_scale * sum(iou)), 1, max_positives)` become positives. Small faces are by far
    the most frequent, so each positive is weighted by

        clamp(size / reference_face_size, min_size_ratio, max_size_ratio) ** size_weight_exponent

    Candidates of an ignored face within `ignore_squared_distance` have no score loss.
    """

    max_stride8_face_size: float = 34.0
    min_stride16_face_size: float = 20.0
    iou_offset: float = 0.02
    iou_exponent: float = 3.0
    score_exponent: float = 0.5
    center_prior: float = 2.0
    dynamic_k_scale: float = 0.6
    max_positives: int = 4
    ignore_squared_distance: float = 0.4
    reference_face_size: float = 24.0
    size_weight_exponent: float = 0.65
    min_size_ratio: float = 0.6
    max_size_ratio: float = 3.0


class ProposalTargets(NamedTuple):
    """Targets for the A anchors of N mosaics. All but `label_weights` are zero at anchors that are not positive."""

    label_weights: Tensor  # (N, A): the size weight at positives, 0 near ignored faces, 1 elsewhere
    positive_mask: Tensor  # (N, A) bool
    box_deltas: Tensor  # (N, A, 4)
    box_weights: Tensor  # (N, A)
    roll_vectors: Tensor  # (N, A, 2)
    roll_weights: Tensor  # (N, A)


class _Candidates(NamedTuple):
    """For each of F faces, the 3x3 anchors around its center at both strides: 18 candidates."""

    anchor_indices: Tensor  # (F, 18), into the flattened (N * A) anchors
    valid_mask: Tensor  # (F, 18): inside the mosaic, and at a stride that suits the face's size
    gt_deltas: Tensor  # (F, 18, 4): the face's box, encoded for that anchor


def _find_candidates(batch: MosaicBatch, sizes: Tensor, anchor_count: int, config: AssignerConfig) -> _Candidates:
    centers = (batch.boxes[:, :2] + batch.boxes[:, 2:]) / 2
    box_wh = batch.boxes[:, 2:] - batch.boxes[:, :2]
    shifts = torch.arange(-1, 2, device=centers.device)
    neighborhood = torch.cartesian_prod(shifts, shifts)
    size_ranges = ((0, config.max_stride8_face_size), (config.min_stride16_face_size, math.inf))
    levels = []
    first_anchor_indices = batch.image_indices[:, None] * anchor_count
    for stride, (min_size, max_size) in zip(STRIDES, size_ranges, strict=True):
        grid_size = MOSAIC_SIZE // stride
        anchor_size = stride * ANCHOR_SIZE_IN_STRIDES
        grid_xy = (centers // stride).long()[:, None] + neighborhood
        is_inside = ((grid_xy >= 0) & (grid_xy < grid_size)).all(2)
        is_in_size_range = (sizes >= min_size) & (sizes <= max_size)
        grid_xy = grid_xy.clamp(0, grid_size - 1)
        center_deltas = (centers[:, None] - (grid_xy + 0.5) * stride) / anchor_size
        size_deltas = (box_wh / anchor_size).log()[:, None].expand_as(center_deltas)
        anchor_indices = first_anchor_indices + grid_xy[..., 1] * grid_size + grid_xy[..., 0]
        gt_deltas = torch.cat([center_deltas, size_deltas], 2)
        levels.append(_Candidates(anchor_indices, is_inside & is_in_size_range[:, None], gt_deltas))
        first_anchor_indices = first_anchor_indices + grid_size**2
    return _Candidates(*(torch.cat(per_level, 1) for per_level in zip(*levels, strict=True)))


def _select_positives(
    predictions: ProposalPredictions, candidates: _Candidates, ignore_mask: Tensor, config: AssignerConfig
) -> Tensor:
    """Return the (F, 18) mask of the candidates that become positives."""
    anchor_indices, valid_mask, gt_deltas = candidates
    logits = predictions.logits.flatten()
    iou, _ = compute_iou_and_diou_loss(predictions.box_deltas.flatten(0, 1)[anchor_indices], gt_deltas)
    iou = iou * valid_mask
    iou_quality = (iou + config.iou_offset) ** config.iou_exponent
    score_quality = logits[anchor_indices].sigmoid() ** config.score_exponent
    center_quality = (-config.center_prior * gt_deltas[..., :2].square().sum(2)).exp()
    match_quality = iou_quality * score_quality * center_quality * valid_mask
    dynamic_k = (config.dynamic_k_scale * iou.sum(1, keepdim=True)).round().clamp(1, config.max_positives)
    ranks = match_quality.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
    selected_mask = (ranks < dynamic_k) & valid_mask & ~ignore_mask[:, None]
    # An anchor that several faces select goes to the face with the highest match quality.
    best_quality = torch.zeros_like(logits)
    best_quality.scatter_reduce_(0, anchor_indices.flatten(), (match_quality * selected_mask).flatten(), "amax")
    return selected_mask & (match_quality >= best_quality[anchor_indices])


@torch.no_grad()
def assign_targets(predictions: ProposalPredictions, batch: MosaicBatch, config: AssignerConfig) -> ProposalTargets:
    """Assign the batch's faces to anchors.

    Args:
        predictions: Of the network in training or of its teacher, for the A anchors of the batch's N mosaics.
        batch: The mosaics' F faces.
        config: The rule's hyperparameters.
    """
    image_count, anchor_count = predictions.logits.shape
    device = predictions.logits.device
    sizes = (batch.boxes[:, 2:] - batch.boxes[:, :2]).prod(1).sqrt()
    candidates = _find_candidates(batch, sizes, anchor_count, config)
    selected_mask = _select_positives(predictions, candidates, batch.ignore_mask, config)

    # Each anchor takes the one-based number of the candidate that it was selected as, or 0.
    flat_anchor_indices = candidates.anchor_indices.flatten()
    candidate_numbers = torch.arange(1, selected_mask.numel() + 1, device=device) * selected_mask.flatten()
    matches = torch.zeros(image_count * anchor_count, dtype=torch.long, device=device)
    matches = matches.scatter_reduce_(0, flat_anchor_indices, candidate_numbers, "amax").view(image_count, -1)

    def gather_candidates(values: Tensor) -> Tensor:
        """(F, 18, ...) -> (N, A, ...), zero where no candidate was selected."""
        return torch.cat([values.new_zeros(1, *values.shape[2:]), values.flatten(0, 1)])[matches]

    def gather_faces(values: Tensor) -> Tensor:
        return gather_candidates(values[:, None].expand(*selected_mask.shape, *values.shape[1:]))

    is_near = candidates.gt_deltas[..., :2].square().sum(2) < config.ignore_squared_distance
    is_ignored = candidates.valid_mask & batch.ignore_mask[:, None] & is_near
    negative_weights = torch.ones(image_count * anchor_count, device=device)
    negative_weights.scatter_reduce_(0, flat_anchor_indices, (~is_ignored).float().flatten(), "amin")
    size_ratios = (sizes / config.reference_face_size).clamp(config.min_size_ratio, config.max_size_ratio)
    size_weights = size_ratios**config.size_weight_exponent
    positive_mask = matches > 0
    return ProposalTargets(
        label_weights=torch.where(positive_mask, gather_faces(size_weights), negative_weights.view_as(matches)),
        positive_mask=positive_mask,
        box_deltas=gather_candidates(candidates.gt_deltas),
        box_weights=gather_faces(batch.box_weights * size_weights),
        roll_vectors=gather_faces(batch.roll_vectors),
        roll_weights=gather_faces(batch.roll_weights),
    )
