"""The assigner, the losses, the optimizer and the schedule, against values worked out without them."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from denseface.ops import box_coder, box_ops
from denseface.training.assigner import AssignerConfig, ProposalTargets, assign_targets
from denseface.training.cascade_losses import ProposalLoss, RefinementLoss
from denseface.training.data.mosaic import MosaicBatch
from denseface.training.data.patches import PatchBatch
from denseface.training.distillation.losses import ProposalDistillationLoss, RefinementDistillationLoss
from denseface.training.losses import (
    compute_face_classification_loss,
    compute_iou_and_diou_loss,
    compute_quality_focal_loss,
)
from denseface.training.networks.layers import PredictionConv, make_block
from denseface.training.networks.proposal import ProposalPredictions
from denseface.training.networks.refinement import RefinementPredictions
from denseface.training.optimizers import Muon, MuonConfig, ScheduleConfig

LOG_2 = math.log(2)
LOGIT_OF_THREE_QUARTERS = math.log(3)
ANCHOR_COUNT = 32 * 32 + 16 * 16
# Unit squares half a side apart: intersection 1/2, union 3/2, squared distance 1/4, enclosing box 3/2 x 1.
HALF_SHIFT = [0.5, 0, 0, 0]
HALF_SHIFT_DIOU_LOSS = 1 - 1 / 3 + 0.25 / 3.25


def make_floats(values):
    return torch.tensor(values, dtype=torch.float32)


def assert_losses(losses, **expected):
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(expected, rel=1e-5)


def assign_boxes(boxes, ignore_mask=None, logits=None, **settings):
    """Assign faces of the second of two mosaics, for a network that predicts each anchor's own square."""
    count = len(boxes)
    logits = torch.zeros(2, ANCHOR_COUNT) if logits is None else logits
    predictions = ProposalPredictions(logits, torch.zeros(2, ANCHOR_COUNT, 4), torch.zeros(2, ANCHOR_COUNT, 2))
    batch = MosaicBatch(
        inputs=None,
        image_indices=torch.ones(count, dtype=torch.long),
        boxes=make_floats(boxes).reshape(-1, 4),
        roll_vectors=make_floats([0.6, 0.8]).expand(count, 2),
        box_weights=torch.full((count,), 0.4),
        roll_weights=torch.arange(1.0, count + 1),
        ignore_mask=torch.tensor(ignore_mask or [False] * count, dtype=torch.bool),
    )
    targets = assign_targets(predictions, batch, AssignerConfig(**settings))
    assert not targets.positive_mask[0].any()
    return ProposalTargets(*(values[1] for values in targets))


def get_positives(targets):
    return targets.positive_mask.nonzero()[:, 0].tolist()


def test_assigner_selects_the_best_dynamic_k_anchors():
    # A 16 px face, 2 px right of the stride-8 anchor in row 12 and column 12, whose center is (100, 100).
    # Its overlaps with the 3 x 3 anchors are (6, 14, 10) px wide and (8, 16, 8) px high, so the IoUs sum to
    # 96/416 + 224/288 + 160/352 + 2 * (48/464 + 112/400 + 80/432) = 2.60, and k = round(0.6 * 2.60) = 2.
    targets = assign_boxes([[94, 92, 110, 108]])
    center = 12 * 32 + 12
    assert get_positives(targets) == [center, center + 1]
    np.testing.assert_allclose(targets.box_deltas[[center, center + 1]], [[2 / 16, 0, 0, 0], [-6 / 16, 0, 0, 0]])
    size_weight = (16 / 24) ** 0.65
    assert targets.label_weights[center] == pytest.approx(size_weight)
    assert targets.label_weights.sum() == pytest.approx(ANCHOR_COUNT - 2 + 2 * size_weight)
    assert targets.box_weights.sum() == pytest.approx(2 * 0.4 * size_weight)
    np.testing.assert_allclose(targets.roll_vectors[center], [0.6, 0.8])


def test_assigner_prefers_the_anchor_with_the_higher_score():
    # The face lies midway between columns 12 and 13.
    logits = torch.zeros(2, ANCHOR_COUNT)
    logits[1, 12 * 32 + 13] = -1
    assert get_positives(assign_boxes([[96, 92, 112, 108]], logits=logits, max_positives=1)) == [12 * 32 + 12]
    assert get_positives(assign_boxes([[96, 92, 112, 108]], logits=-logits, max_positives=1)) == [12 * 32 + 13]


def test_assigner_gives_a_large_face_to_stride_16():
    # A 128 px face on the anchor in row 8 and column 5. Nine IoUs of 1/16 give k = 1.
    targets = assign_boxes([[24, 72, 152, 200]])
    anchor = 32 * 32 + 8 * 16 + 5
    assert get_positives(targets) == [anchor]
    np.testing.assert_allclose(targets.box_deltas[anchor], [0, 0, math.log(4), math.log(4)])
    assert targets.label_weights[anchor] == pytest.approx(3**0.65)


@pytest.mark.parametrize("exact_index", [0, 1])
def test_assigner_gives_a_contested_anchor_to_the_better_match(exact_index):
    boxes = [[95, 95, 105, 105]]
    boxes.insert(exact_index, [92, 92, 108, 108])
    targets = assign_boxes(boxes, max_positives=1)
    assert get_positives(targets) == [12 * 32 + 12]
    assert targets.roll_weights.sum() == exact_index + 1


def test_assigner_drops_the_score_loss_near_an_ignored_face():
    # The four nearest anchors are at a squared distance of 0.25, and the diagonal ones at 0.5.
    targets = assign_boxes([[92, 92, 108, 108]], ignore_mask=[True])
    center = 12 * 32 + 12
    assert get_positives(targets) == []
    assert (targets.label_weights == 0).nonzero()[:, 0].tolist() == [center + shift for shift in (-32, -1, 0, 1, 32)]


def test_assigner_accepts_a_batch_without_faces():
    assert (assign_boxes([]).label_weights == 1).all()


def test_diou_loss_matches_its_definition_on_decoded_boxes():
    deltas = np.random.default_rng(0).normal(0, 0.7, (2, 200, 4))
    first, second = box_coder.decode_boxes(np.array([50, 70]), 32, deltas)
    expected_iou = box_ops.compute_paired_iou(first, second)
    distances = np.linalg.norm(box_ops.get_centers(first) - box_ops.get_centers(second), axis=1)
    diagonals = np.linalg.norm(np.maximum(first, second)[:, 2:] - np.minimum(first, second)[:, :2], axis=1)
    iou, loss = compute_iou_and_diou_loss(*torch.from_numpy(deltas))
    np.testing.assert_allclose(iou, expected_iou, atol=1e-9)
    np.testing.assert_allclose(loss, 1 - expected_iou + (distances / diagonals) ** 2)


def test_quality_focal_loss():
    losses = compute_quality_focal_loss(make_floats([LOGIT_OF_THREE_QUARTERS] * 3), make_floats([0, 0.5, 0.75]), 2)
    expected = [-math.log(0.25) * 0.75**2, -(math.log(0.75) + math.log(0.25)) / 2 * 0.25**2, 0]
    np.testing.assert_allclose(losses, expected, atol=1e-6)


def test_face_classification_loss():
    loss = compute_face_classification_loss(make_floats([[LOGIT_OF_THREE_QUARTERS]] * 3), face_count=1)
    assert loss == pytest.approx(-(math.log(0.75) + 2 * math.log(0.25)) / 3)


# Two positives, a negative and an ignored anchor.
PROPOSAL_TARGETS = ProposalTargets(
    label_weights=make_floats([[2, 1, 1, 0]]),
    positive_mask=torch.tensor([[True, True, False, False]]),
    box_deltas=make_floats([[HALF_SHIFT, [0] * 4, [0] * 4, [0] * 4]]),
    box_weights=make_floats([[0.8, 1, 0, 0]]),
    roll_vectors=make_floats([[[0.6, 0.8], [0, 1], [0, 0], [0, 0]]]),
    roll_weights=make_floats([[2.5, 0.4, 0, 0]]),
)
ZERO_PROPOSALS = ProposalPredictions(torch.zeros(1, 4), torch.zeros(1, 4, 4), torch.zeros(1, 4, 2))


def test_proposal_loss():
    # Every score is 1/2, so its cross-entropy is log 2 for any target. The targets are the IoUs 1/3 and 1, and 0.
    assert_losses(
        ProposalLoss()(ZERO_PROPOSALS, PROPOSAL_TARGETS),
        score=2 * LOG_2 * (2 * (1 / 6) ** 2 + 0.5**2 + 0.5**2) / 2,
        box=2 * 0.8 * HALF_SHIFT_DIOU_LOSS / 2,
        roll=0.5 * (2.5 * 1.4 + 0.4 * 1) / 2,
    )


def test_proposal_distillation_loss():
    teacher = ProposalPredictions(
        logits=make_floats([[0.95, 0.55, 0.1, 0.1]]).logit(),
        box_deltas=make_floats([[HALF_SHIFT, [0] * 4, HALF_SHIFT, HALF_SHIFT]]),
        roll_vectors=make_floats([[[0, 1], [1, 0], [0, 1], [0, 1]]]),
    )
    # The scores exceed 0.15 by 0.8 and 0.4, so the first two anchors have the weights 2/3 and 1/3.
    assert_losses(
        ProposalDistillationLoss()(ZERO_PROPOSALS, teacher, PROPOSAL_TARGETS),
        score=1.5 * LOG_2 * (2 * 0.45 + 0.05 + 0.4 + 0.4) / 2,
        box=2 * HALF_SHIFT_DIOU_LOSS * 2 / 3,
        roll=0.5 * (0.7 * 2 / 3 + 1.75 / 3),
    )


# An upright face with three landmarks and an assumed roll, a rotated face, and a negative.
PATCHES = PatchBatch(
    inputs=None,
    face_mask=torch.tensor([True, True, False]),
    box_deltas=make_floats([HALF_SHIFT, HALF_SHIFT, [0] * 4]),
    box_weights=make_floats([0.25, 1, 0]),
    roll_vectors=make_floats([[0, 1], [1, 0], [0, 0]]),
    has_roll=torch.tensor([False, True, False]),
    landmarks=torch.full((3, 5, 2), 0.1),
    landmark_mask=torch.tensor([[True] * 3 + [False] * 2, [True] * 5, [False] * 5]),
)
CONFIDENT_REFINEMENTS = RefinementPredictions(
    torch.full((3,), LOGIT_OF_THREE_QUARTERS), torch.zeros(3, 4), torch.zeros(3, 2), torch.zeros(3, 5, 2)
)


def compute_cross_entropy(score, target):
    return -target * math.log(score) - (1 - target) * math.log(1 - score)


def test_refinement_loss():
    face_target = (1 / 3 - 0.3) / 0.35
    assert_losses(
        RefinementLoss()(CONFIDENT_REFINEMENTS, PATCHES),
        score=2.5 * (2 * compute_cross_entropy(0.75, face_target) + compute_cross_entropy(0.75, 0)) / 3,
        box=4 * HALF_SHIFT_DIOU_LOSS * (0.25 + 0.3) / 2,
        points=1.2 * 6 * 0.1 / 2,
        roll=0.8 * (0.3 + 1) / 2,
    )


def test_refinement_distillation_loss():
    teacher = RefinementPredictions(
        torch.zeros(3), make_floats([HALF_SHIFT] * 3), make_floats([[0.6, 0.8]] * 3), torch.full((3, 5, 2), 0.1)
    )
    loss = RefinementDistillationLoss()
    assert_losses(
        loss(CONFIDENT_REFINEMENTS, teacher, PATCHES),
        score=2.5 * compute_cross_entropy(0.75, 0.5),
        box=3 * HALF_SHIFT_DIOU_LOSS,
        points=0.8 * 10 * 0.1 / 2,
        roll=0.6 * 1.4,
    )
    assert [loss.compute_soft_fraction(progress) for progress in (0, 0.125, 0.25, 0.9)] == [0, 0.25, 0.5, 0.5]


def orthogonalize_by_svd(matrix):
    """Apply the Newton-Schulz polynomial to the singular values themselves."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    values = values / np.linalg.norm(values)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left * values @ right


def test_muon_matches_a_reference_built_on_the_svd():
    rng = np.random.default_rng(0)
    expected = [rng.normal(size=shape) for shape in [(4, 2, 3, 3), (16, 4, 1, 1), (3, 5)]]
    aspect_gains = [1, 2, 1]
    weights = [nn.Parameter(make_floats(values)) for values in expected]
    velocities = [np.zeros_like(values) for values in expected]
    optimizer = Muon(weights, learning_rate=0.1, weight_decay=0.5, momentum=0.9)
    for _ in range(3):
        for index, weight in enumerate(weights):
            gradient = rng.normal(size=weight.shape)
            weight.grad = make_floats(gradient)
            velocities[index] = 0.9 * velocities[index] + 0.1 * gradient
            update = orthogonalize_by_svd((0.9 * velocities[index] + 0.1 * gradient).reshape(len(weight), -1))
            expected[index] = 0.95 * expected[index] - 0.1 * aspect_gains[index] * update.reshape(weight.shape)
        optimizer.step()
    for weight, expected_weight in zip(weights, expected, strict=True):
        np.testing.assert_allclose(weight.detach(), expected_weight, atol=1e-4)


def test_muon_trains_only_hidden_convolutions():
    network = nn.Sequential(make_block(4, 8), PredictionConv(8, 1))
    names = {parameter: name for name, parameter in network.named_parameters()}
    muon_names, adam_names = (
        [names[parameter] for parameter in optimizer.param_groups[0]["params"]]
        for optimizer in MuonConfig().build_optimizers(network)
    )
    assert muon_names == ["0.conv.weight"]
    assert adam_names == ["0.norm.weight", "0.norm.bias", "1.weight", "1.bias"]


@pytest.mark.parametrize(
    ("step", "expected_factor"), [(0, 1 / 60), (29, 0.5), (59, 1), (300, 1), (650, 0.5), (999, 1 / 700)]
)
def test_schedule_warms_up_holds_and_decays(step, expected_factor):
    assert ScheduleConfig().compute_lr_factor(step, progress=step / 1000) == pytest.approx(expected_factor)
