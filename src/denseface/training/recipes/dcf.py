"""DCF's recipe: train the scanner, train it again with its hard negatives, then each verifier on its proposals."""

import math
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from denseface.detectors.dcf import VERIFIER_PREFIX, DcfScanner, convert_to_gray
from denseface.detectors.dcf_config import DcfConfig
from denseface.models.config import ValidatedConfig, bounded_field
from denseface.models.metadata import ModelMetadata
from denseface.ops.pyramid import Pyramid
from denseface.structures import Faces
from denseface.training.context import TrainContext
from denseface.training.data.dcf_patches import generate_batch
from denseface.training.data.loader import BatchLoader, sample_calibration_inputs
from denseface.training.data.mining import MinedProposals
from denseface.training.data.windows import WindowBatch, WindowSampler, WindowSamplingConfig
from denseface.training.export.dcf import export_patch_network, export_scanner
from denseface.training.loop import Stage
from denseface.training.losses import compute_face_classification_loss
from denseface.training.networks.dcf import DcfNetwork
from denseface.training.optimizers import MuonConfig, OptimizerFactory
from denseface.training.recipes.base import StageBudget

SCANNER = "scanner"
SCORE_THRESHOLD = 0.98
TARGET_ERROR = 0.0008  # H in Eq. 10
BOX_LOSS_WEIGHT = 10
MAX_RESIZED_SCALE = 1.8  # with `resized_features`, faces are up to this many times 32 px
VERIFIER_OCCLUSION_PROBABILITY = 0.1
SCANNER_SAMPLING = WindowSamplingConfig(min_size=20, jitter_std=0.05, hard_negative_fraction=0.5)
VERIFIER_SAMPLING = WindowSamplingConfig(min_size=18, jitter_std=0.07, hard_negative_fraction=0.85)
MUON = MuonConfig(muon_learning_rate=0.02, weight_decay=0.01, adam_learning_rate=0.002)
# Small windows are by far the most numerous, so mining starts at a fraction of each image's size.
MINING_WINDOWS_PER_SIDE = 14
MINING_SIZE_JITTER = (1, 1.5)


def compute_ensemble_size(target_error: float, error_bound: float) -> int:
    """Return Eq. 10's number of models, for H = `target_error` and R = `error_bound`."""
    return math.ceil(math.log(target_error) / math.log(error_bound))


def build_table_2_optimizers(network: nn.Module) -> list[torch.optim.Optimizer]:
    """Return SGD with the paper's settings for each layer, and Adam for the regressor, for which it gives none."""
    assert isinstance(network, DcfNetwork)
    table_2 = (
        (network.conv1, 3e-3, 4e-3, 0.0),
        (network.conv2, 1e-4, 2e-4, 0.0),
        (network.classifier, 2e-4, 3e-4, 0.01),
    )
    groups = [
        {"params": [parameter], "lr": bias_learning_rate, "weight_decay": 0}
        if name.endswith("bias")
        else {"params": [parameter], "lr": weight_learning_rate, "weight_decay": weight_decay}
        for layer, weight_learning_rate, bias_learning_rate, weight_decay in table_2
        for name, parameter in layer.named_parameters()
    ]
    return [torch.optim.SGD(groups, momentum=0.9), torch.optim.Adam(network.regressor.parameters(), lr=1e-3)]


def compute_losses(outputs: list[Tensor], batch: WindowBatch) -> dict[str, Tensor]:
    """Return the softmax loss of all windows, and the mean squared error of the positives' box deltas."""
    logits, box_deltas = outputs
    positive_count = len(batch.box_deltas)
    return {
        "score": compute_face_classification_loss(logits, positive_count),
        "box": BOX_LOSS_WEIGHT * functional.mse_loss(box_deltas[:positive_count], batch.box_deltas),
    }


def _propose_faces(scanner: DcfScanner, threshold: float, pyramid: Pyramid, rng: np.random.Generator) -> Faces:
    min_size = max((pyramid.width * pyramid.height) ** 0.5 / MINING_WINDOWS_PER_SIDE, SCANNER_SAMPLING.min_size)
    return scanner.propose_faces(convert_to_gray(pyramid), min_size * rng.uniform(*MINING_SIZE_JITTER), threshold)


def _mine_proposals(context: TrainContext, name: str, threshold: float, max_images: int) -> MinedProposals:
    return context.mine(name, partial(_propose_faces, DcfScanner(context.sessions, DcfConfig()), threshold), max_images)


@dataclass(frozen=True, kw_only=True)
class DcfRecipe(ValidatedConfig):
    """DCF's recipe. Field names are the stored keys and the `--set` keys.

    Attributes:
        table_2: Use the paper's optimizer settings, without batch normalization.
        resized_features: Also train the scanner on the resized features of larger faces.
        error_bound: R in Eq. 10, which determines the number of models.
        verifier_width: The channel count of each verifier.
        verifier_hidden: The size of a hidden layer before each verifier's classifier. The paper has none.
    """

    table_2: bool = False
    resized_features: bool = True
    error_bound: float = bounded_field(0.01, 0, 0.5, exclude_minimum=True)
    verifier_width: int = bounded_field(16, 1)
    verifier_hidden: int = bounded_field(0, 0)

    def _get_verifier_names(self) -> list[str]:
        model_count = compute_ensemble_size(TARGET_ERROR, self.error_bound)
        return [f"{VERIFIER_PREFIX}{index}" for index in range(1, model_count)]

    def create_metadata(self) -> ModelMetadata:
        """Return the finished model's metadata, without its provenance."""
        config = DcfConfig(models=1 + len(self._get_verifier_names()))
        return ModelMetadata("dcf", SCORE_THRESHOLD, config.to_settings())

    def get_stage_budgets(self) -> dict[str, StageBudget]:
        """Return each stage's length in the full recipe."""
        budgets = {SCANNER: StageBudget(2_000, 3), f"{SCANNER}-mined": StageBudget(7_000, 10)}
        return budgets | dict.fromkeys(self._get_verifier_names(), StageBudget(12_000, 12))

    def build_networks(self) -> nn.ModuleDict:
        """Return the untrained scanner and verifiers."""
        batch_norm = not self.table_2
        verifiers = {
            name: DcfNetwork(self.verifier_width, self.verifier_hidden, batch_norm)
            for name in self._get_verifier_names()
        }
        return nn.ModuleDict({SCANNER: DcfNetwork(batch_norm=batch_norm)} | verifiers)

    def _get_optimizer_factory(self) -> OptimizerFactory:
        return build_table_2_optimizers if self.table_2 else MUON.build_optimizers

    def _create_scanner_stage(self, name: str, networks: nn.ModuleDict, sampler: WindowSampler) -> Stage[WindowBatch]:
        scanner = cast(DcfNetwork, networks[SCANNER])
        loader = BatchLoader(
            partial(generate_batch, sampler, max_scale=MAX_RESIZED_SCALE if self.resized_features else 1)
        )
        export = partial(export_scanner, scanner, sample_calibration_inputs(partial(generate_batch, sampler)))
        return Stage(name, scanner, loader, compute_losses, self._get_optimizer_factory(), export, {"models": 1})

    def _create_verifier_stages(self, networks: nn.ModuleDict, sampler: WindowSampler) -> list[Stage[WindowBatch]]:
        loader = BatchLoader(partial(generate_batch, sampler, occlusion_probability=VERIFIER_OCCLUSION_PROBABILITY))
        calibration_inputs = sample_calibration_inputs(loader.generate_batch)
        stages = []
        for model_count, name in enumerate(self._get_verifier_names(), 2):
            verifier = cast(DcfNetwork, networks[name])
            export = partial(export_patch_network, verifier, name, calibration_inputs)
            settings = {"models": model_count}
            stages.append(
                Stage(name, verifier, loader, compute_losses, self._get_optimizer_factory(), export, settings)
            )
        return stages

    def train(self, networks: nn.ModuleDict, context: TrainContext) -> None:
        """Train and export every stage."""

        def run_stage(stage: Stage[WindowBatch]) -> None:
            context.fit(stage)
            context.export(stage)

        sampler = WindowSampler(context.face_sampler, SCANNER_SAMPLING)
        run_stage(self._create_scanner_stage(SCANNER, networks, sampler))

        hard_negatives = _mine_proposals(context, "hard-negatives", threshold=0.7, max_images=1_000)
        sampler = WindowSampler(context.face_sampler, SCANNER_SAMPLING, hard_negatives)
        run_stage(self._create_scanner_stage(f"{SCANNER}-mined", networks, sampler))

        proposals = _mine_proposals(context, "candidates", threshold=0.5, max_images=3_000)
        sampler = WindowSampler(context.face_sampler, VERIFIER_SAMPLING, proposals)
        for stage in self._create_verifier_stages(networks, sampler):
            run_stage(stage)


PRESETS = {"dcf": DcfRecipe(), "dcf-paper": DcfRecipe(table_2=True, resized_features=False)}
