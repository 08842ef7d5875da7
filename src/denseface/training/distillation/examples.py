"""The fixed-shape examples that the replay buffers hold, and their horizontal flips."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from denseface.detectors.cascade import STRIDES
from denseface.ops.affine import LANDMARK_FLIP_INDICES
from denseface.training.assigner import AssignerConfig, ProposalTargets, assign_targets
from denseface.training.data.loader import map_tensors
from denseface.training.data.mosaic import MosaicBatch
from denseface.training.data.mosaic_layout import MOSAIC_SIZE
from denseface.training.data.patches import PatchBatch, PatchGenerator
from denseface.training.distillation.teacher_inference import predict_anchors
from denseface.training.networks.proposal import ProposalPredictions


class MosaicExamples(NamedTuple):
    """N mosaics, the targets that the teacher's predictions assign, and those predictions as soft targets."""

    inputs: Tensor
    targets: ProposalTargets
    teacher_predictions: ProposalPredictions


def prepare_mosaic_examples(teacher: nn.Module, assigner: AssignerConfig, batch: MosaicBatch) -> MosaicExamples:
    """Run the teacher on a batch, and assign targets by its predictions."""
    predictions = predict_anchors(teacher, batch.inputs)
    return MosaicExamples(batch.inputs, assign_targets(predictions, batch, assigner), predictions)


def generate_patch_chunk(
    generators: Sequence[PatchGenerator], batch_count: int, rng: np.random.Generator
) -> PatchBatch:
    """Concatenate `batch_count` batches, taken from `generators` in rotation."""
    batches = [generators[index % len(generators)](rng) for index in range(batch_count)]
    return map_tensors(lambda *parts: torch.cat(parts), *batches)


def flip_images(inputs: Tensor) -> Tensor:
    """Flip packed (N, H, W / k, 3 * k) images horizontally."""
    return inputs.reshape(*inputs.shape[:2], -1, 3).flip(2).reshape(inputs.shape)


def _negate_x(values: Tensor) -> Tensor:
    """Flip box deltas, roll vectors or landmarks: in each, the first value of the last axis is along x."""
    return torch.cat([-values[..., :1], values[..., 1:]], -1)


def _flip_anchors(values: Tensor) -> Tensor:
    """Move each row of (N, A, ...) `values` to the anchor opposite its own."""
    grid_sizes = [MOSAIC_SIZE // stride for stride in STRIDES]
    levels = torch.split(values, [size**2 for size in grid_sizes], 1)
    grids = [torch.unflatten(level, 1, (size, size)) for level, size in zip(levels, grid_sizes, strict=True)]
    return torch.cat([grid.flip(2).flatten(1, 2) for grid in grids], 1)


def _flip_anchor_fields[Fields: (ProposalTargets, ProposalPredictions)](fields: Fields) -> Fields:
    moved = map_tensors(_flip_anchors, fields)
    return moved._replace(box_deltas=_negate_x(moved.box_deltas), roll_vectors=_negate_x(moved.roll_vectors))


def flip_mosaic_examples(examples: MosaicExamples) -> MosaicExamples:
    """Flip mosaics and their targets horizontally."""
    return MosaicExamples(
        flip_images(examples.inputs),
        _flip_anchor_fields(examples.targets),
        _flip_anchor_fields(examples.teacher_predictions),
    )


def flip_patches(batch: PatchBatch) -> PatchBatch:
    """Flip patches and their targets horizontally, which exchanges the left and right landmarks."""
    return batch._replace(
        inputs=flip_images(batch.inputs),
        box_deltas=_negate_x(batch.box_deltas),
        roll_vectors=_negate_x(batch.roll_vectors),
        landmarks=_negate_x(batch.landmarks[:, LANDMARK_FLIP_INDICES]),
        landmark_mask=batch.landmark_mask[:, LANDMARK_FLIP_INDICES],
    )
