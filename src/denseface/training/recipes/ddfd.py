"""DDFD's recipe: train the window classifier, continue with its hard negatives, and fit the box regressor."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from denseface.detectors.ddfd import DdfdConfig, DdfdDetector
from denseface.detectors.ddfd_scorer import PATCH_SIZE, STRIDE, WINDOW_SIZE
from denseface.models.config import ValidatedConfig, bounded_field
from denseface.models.metadata import ModelMetadata
from denseface.ops.nms import nms_max
from denseface.ops.packing import pack_pixels
from denseface.ops.pyramid import Pyramid
from denseface.structures import Faces
from denseface.training.context import TrainContext
from denseface.training.data.loader import BatchGenerator, BatchLoader, sample_calibration_inputs
from denseface.training.data.mining import MinedProposals
from denseface.training.data.poses import balance_poses
from denseface.training.data.windows import WindowBatch, WindowSampler, WindowSamplingConfig, extract_patches
from denseface.training.export.ddfd import export_alexnet, fit_ridge_regression
from denseface.training.loop import Stage
from denseface.training.losses import compute_face_classification_loss
from denseface.training.networks.alexnet import AlexNet
from denseface.training.networks.layers import reparameterize_model
from denseface.training.optimizers import MuonConfig
from denseface.training.recipes.base import StageBudget

ALEXNET = "alexnet"
SCORE_THRESHOLD = 0.995
SAMPLING = WindowSamplingConfig(min_size=24, jitter_std=0.09)
POSITIVE_FRACTION = 0.25
OCCLUSION_PROBABILITY = 0.2
MUON = MuonConfig(muon_learning_rate=0.02, weight_decay=0.01, adam_learning_rate=0.002)
STAGE_FRACTIONS = {ALEXNET: 0.12, "mined-once": 0.25, "mined-twice": 0.63}
FULL_MINUTES = 36
FACES_PER_REGRESSION_BATCH = 16
MAX_REGRESSION_BATCHES = 120
CALIBRATION_BATCH_COUNT = 3
MAX_BOUND_TILE_COUNT = 96
BOUND_TILE_SIZE = PATCH_SIZE + 14 * STRIDE  # 15x15 windows
# Small windows are by far the most numerous, so mining starts at a fraction of each image's size.
MINING_WINDOWS_PER_SIDE = 10
MIN_MINING_SIZE = 28
MINING_SIZE_JITTER = (1, 1.5)
MINING_CONFIG = DdfdConfig(scales_per_octave=3, screening=False)
MINING_SCORE_THRESHOLD = 0.15
MINING_IOU_THRESHOLD = 0.4
FIRST_MINING_IMAGE_COUNT = 500  # the count grows with the square of the round


def generate_batch(
    sampler: WindowSampler,
    rng: np.random.Generator,
    *,
    batch_size: int,
    positive_fraction: float = POSITIVE_FRACTION,
    occlusion_probability: float = 0,
) -> WindowBatch:
    """Return about `batch_size` packed (356, 89, 12) patches, with at least one positive and one negative."""
    positive_count = max(round(batch_size * positive_fraction), 1)
    patches, box_deltas = extract_patches(
        rng,
        sampler.face_sampler,
        sampler.sample_windows(rng, positive_count, max(batch_size - positive_count, 1)),
        patch_size=PATCH_SIZE,
        window_size=WINDOW_SIZE,
        occlusion_probability=occlusion_probability,
    )
    return WindowBatch(torch.from_numpy(pack_pixels(patches)), torch.from_numpy(box_deltas))


def compute_losses(outputs: list[Tensor], batch: WindowBatch) -> dict[str, Tensor]:
    """Return the softmax loss, Eq. 1 of the paper."""
    return {"score": compute_face_classification_loss(outputs[0], len(batch.box_deltas))}


@torch.no_grad()
def fit_box_regressor(network: AlexNet, generate_positives: BatchGenerator[WindowBatch], batch_count: int) -> None:
    """Fit `network`'s ridge regression from pool5 to box deltas, in place, on `batch_count` batches."""
    fused = reparameterize_model(network)
    rng = np.random.default_rng(0)
    features = []
    box_deltas = []
    for _ in range(batch_count):
        batch = generate_positives(rng)
        features.append(fused.extract_pool5(batch.inputs[: len(batch.box_deltas)].float()))
        box_deltas.append(batch.box_deltas)
    regressor = fit_ridge_regression(torch.cat(features), torch.cat(box_deltas))
    network.box_weight.copy_(regressor.weight)
    network.box_bias.copy_(regressor.bias)


def export_classifier(
    network: AlexNet, sampler: WindowSampler, generate: BatchGenerator[WindowBatch], directory: Path
) -> None:
    """Export `network`, calibrated on the batches of `generate` and on the surroundings of `sampler`'s windows."""
    patches = np.concatenate([inputs[::2] for inputs in sample_calibration_inputs(generate)])
    # An int8 range is the mean of the batches' ranges, so batches with few faces would clip high logits.
    batches = np.array_split(patches.reshape(-1, PATCH_SIZE, PATCH_SIZE, 3), CALIBRATION_BATCH_COUNT)
    rng = np.random.default_rng(0)
    tile_count = min(len(sampler.face_sampler.sizes) + 3, MAX_BOUND_TILE_COUNT)
    windows = sampler.sample_windows(rng, tile_count // 2, tile_count // 2)
    tiles, _ = extract_patches(rng, sampler.face_sampler, windows, patch_size=BOUND_TILE_SIZE, window_size=WINDOW_SIZE)
    export_alexnet(network, batches, list(tiles), directory)


def _propose_faces(detector: DdfdDetector, pyramid: Pyramid, rng: np.random.Generator) -> Faces:
    min_size = max((pyramid.width * pyramid.height) ** 0.5 / MINING_WINDOWS_PER_SIDE, MIN_MINING_SIZE)
    windows = detector.score_windows(pyramid, min_size * rng.uniform(*MINING_SIZE_JITTER), MINING_SCORE_THRESHOLD)
    return nms_max(windows, MINING_IOU_THRESHOLD)


def _build_sgd(network: nn.Module) -> list[torch.optim.Optimizer]:
    return [torch.optim.SGD(network.parameters(), lr=0.001, momentum=0.9, weight_decay=0.0005)]


@dataclass(frozen=True, kw_only=True)
class DdfdRecipe(ValidatedConfig):
    """DDFD's recipe. Field names are the stored keys and the `--set` keys.

    Attributes:
        width: The network's width relative to AlexNet's.
        batch: The batch size.
        alexnet: The path of a torchvision AlexNet state dict to start from, at width 1.
        mining: Mine hard negatives twice.
        balance_poses: Sample rare poses, estimated from landmarks, more often.
        occlude: Occlude some training windows.
        full_steps: The number of steps of all stages together.
    """

    width: float = bounded_field(0.2, 0, 2, exclude_minimum=True)
    batch: int = bounded_field(48, 2)
    alexnet: str = ""
    mining: bool = True
    balance_poses: bool = True
    occlude: bool = True
    full_steps: int = bounded_field(6_500, 10)

    def create_metadata(self) -> ModelMetadata:
        """Return the finished model's metadata, without its provenance."""
        return ModelMetadata("ddfd", SCORE_THRESHOLD, DdfdConfig().to_settings())

    def get_stage_budgets(self) -> dict[str, StageBudget]:
        """Return each stage's length in the full recipe."""
        fractions = STAGE_FRACTIONS if self.mining else {ALEXNET: 1.0}
        return {
            name: StageBudget(round(fraction * self.full_steps), fraction * FULL_MINUTES)
            for name, fraction in fractions.items()
        }

    def build_networks(self) -> nn.ModuleDict:
        """Return the untrained network, without batch normalization if that would undo pretrained weights."""
        return nn.ModuleDict({ALEXNET: AlexNet(self.width, batch_norm=not self.alexnet)})

    def train(self, networks: nn.ModuleDict, context: TrainContext) -> None:
        """Train and export every stage."""
        network = cast(AlexNet, networks[ALEXNET])
        if self.alexnet and not context.is_fine_tuning:
            network.load_torchvision_weights(Path(self.alexnet))
        face_sampler = balance_poses(context.face_sampler) if self.balance_poses else context.face_sampler
        build_optimizers = _build_sgd if self.alexnet else MUON.build_optimizers
        occlusion_probability = OCCLUSION_PROBABILITY if self.occlude else 0
        stage_names = list(self.get_stage_budgets())
        mined_rounds: list[MinedProposals] = []
        for index, name in enumerate(stage_names):
            if index:
                propose = partial(_propose_faces, DdfdDetector(context.sessions, MINING_CONFIG))
                mined_rounds.append(context.mine(f"before-{name}", propose, FIRST_MINING_IMAGE_COUNT * index**2))
            sampler = WindowSampler(face_sampler, SAMPLING, MinedProposals.concatenate(mined_rounds) if index else None)
            generate = partial(
                generate_batch, sampler, batch_size=self.batch, occlusion_probability=occlusion_probability
            )
            export = partial(export_classifier, network, sampler, generate)
            stage = Stage(name, network, BatchLoader(generate), compute_losses, build_optimizers, export)
            context.fit(stage)
            if name == stage_names[-1]:
                batch_count = min(len(face_sampler.sizes) // FACES_PER_REGRESSION_BATCH + 2, MAX_REGRESSION_BATCHES)
                fit_box_regressor(network, partial(generate, positive_fraction=1), batch_count)
            context.export(stage)


PRESETS = {
    "ddfd": DdfdRecipe(),
    "ddfd-paper": DdfdRecipe(width=1.0, batch=128, mining=False, balance_poses=False, occlude=False, full_steps=50_000),
}
