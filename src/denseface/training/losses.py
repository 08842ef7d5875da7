"""Elementary losses on scores and boxes."""

import torch
from torch import Tensor
from torch.nn import functional

MAX_LOG_SIZE_DELTA = 4  # keeps exp() and its gradient finite


def _decode_unit_boxes(box_deltas: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the top-left corners, bottom-right corners and areas, in units of the anchor's size."""
    box_wh = box_deltas[..., 2:].clamp(-MAX_LOG_SIZE_DELTA, MAX_LOG_SIZE_DELTA).exp()
    centers = box_deltas[..., :2]
    return centers - box_wh / 2, centers + box_wh / 2, box_wh[..., 0] * box_wh[..., 1]


def compute_iou_and_diou_loss(pred_deltas: Tensor, gt_deltas: Tensor) -> tuple[Tensor, Tensor]:
    """Return the IoU of paired boxes and their distance-IoU loss, each of shape (...).

    Args:
        pred_deltas: (..., 4) boxes as deltas from an anchor: center shift in anchor sizes, log width, log height.
        gt_deltas: (..., 4) boxes as deltas from the same anchors.
    """
    pred_start, pred_end, pred_area = _decode_unit_boxes(pred_deltas)
    gt_start, gt_end, gt_area = _decode_unit_boxes(gt_deltas)
    intersection_wh = (torch.minimum(pred_end, gt_end) - torch.maximum(pred_start, gt_start)).clamp(min=0)
    intersection = intersection_wh[..., 0] * intersection_wh[..., 1]
    iou = intersection / (pred_area + gt_area - intersection)
    squared_center_distance = (pred_deltas[..., :2] - gt_deltas[..., :2]).square().sum(-1)
    squared_enclosing_diagonal = (
        (torch.maximum(pred_end, gt_end) - torch.minimum(pred_start, gt_start)).square().sum(-1)
    )
    return iou, 1 - iou + squared_center_distance / squared_enclosing_diagonal


def compute_quality_focal_loss(logits: Tensor, targets: Tensor, exponent: float) -> Tensor:
    """Return the elementwise cross-entropy against soft `targets` in [0, 1], times `|score - target| ** exponent`."""
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return cross_entropy * (logits.sigmoid() - targets).abs() ** exponent


def compute_face_classification_loss(logits: Tensor, face_count: int) -> Tensor:
    """Return the mean two-class softmax loss of (N, 1) logits whose first `face_count` rows are faces."""
    targets = torch.arange(len(logits), device=logits.device) < face_count
    return functional.binary_cross_entropy_with_logits(logits[:, 0], targets.float())


def compute_l1_distance(predictions: Tensor, targets: Tensor) -> Tensor:
    """(..., K), (..., K) -> (...) sums of absolute differences."""
    return (predictions - targets).abs().sum(-1)
