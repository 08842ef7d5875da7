"""The cascade's supervised recipe: train the proposal network, then the refinement network on its proposals.

Fine-tuning mines before each stage with the starting weights, so that each network learns from its own errors.
"""

import copy
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from torch import Tensor, nn

from denseface.detectors.cascade import PROPOSAL_NETWORK, REFINEMENT_NETWORK, ProposalStage, RefinementStage
from denseface.errors import UsageError
from denseface.models.architecture import CascadeArchitecture, get_architecture
from denseface.models.config import CascadeConfig
from denseface.models.metadata import ModelMetadata
from denseface.ops.pyramid import Pyramid
from denseface.structures import Faces
from denseface.training.assigner import AssignerConfig, assign_targets
from denseface.training.cascade_losses import ProposalLoss, RefinementLoss
from denseface.training.context import TrainContext
from denseface.training.data.hard_examples import HardExampleConfig, HardExamples
from denseface.training.data.loader import CALIBRATION_BATCH_COUNT, BatchLoader
from denseface.training.data.mining import MinedProposals
from denseface.training.data.mosaic import MosaicBatch, MosaicGenerator
from denseface.training.data.mosaic_layout import MosaicConfig
from denseface.training.data.patches import PatchBatch, PatchConfig, PatchGenerator
from denseface.training.data.proposers import propose_at_random_scale, rescore_proposals
from denseface.training.data.samplers import FaceSampler
from denseface.training.data.transforms import AugmentationConfig
from denseface.training.distillation.labelling import label_samples
from denseface.training.distillation.pseudo_labels import PseudoLabelConfig
from denseface.training.export.cascade import (
    MAX_CALIBRATION_MINED_IMAGES,
    export_proposal_network,
    export_refinement_network,
)
from denseface.training.hyperparameters import Hyperparameters
from denseface.training.loop import Stage
from denseface.training.networks.proposal import ProposalNetwork, ProposalPredictions
from denseface.training.networks.refinement import RefinementNetwork, RefinementPredictions
from denseface.training.optimizers import MuonConfig, ScheduleConfig
from denseface.training.recipes.base import StageBudget, per_run

SCORE_THRESHOLD = 0.58
PROPOSAL_ONLY_SETTINGS = {"first_weight": 1.0}
# These name a run's files, and are hashed into its seeds.
PROPOSAL_MINING_NAME = "proposals"
RESCORED_MINING_NAME = "verdicts"
NETWORK_NAMES = {"proposal": PROPOSAL_NETWORK, "refinement": REFINEMENT_NETWORK}
STAGE_BUDGETS = {
    PROPOSAL_NETWORK: StageBudget(steps=40_000, minutes=60),
    REFINEMENT_NETWORK: StageBudget(steps=33_000, minutes=45),
}


def create_cascade_metadata(architecture: CascadeArchitecture) -> ModelMetadata:
    """Return the metadata of a cascade with the default threshold and inference settings."""
    return ModelMetadata("cascade", SCORE_THRESHOLD, CascadeConfig().to_settings(), architecture)


def build_cascade_networks(architecture: CascadeArchitecture) -> nn.ModuleDict:
    """Return an untrained proposal network and refinement network, by their names."""
    return nn.ModuleDict(
        {PROPOSAL_NETWORK: ProposalNetwork(architecture), REFINEMENT_NETWORK: RefinementNetwork(architecture)}
    )


@dataclass(frozen=True, kw_only=True)
class CascadeSettings(Hyperparameters):
    """The settings that the cascade's recipes share. Fine-tuning inherits only the architecture.

    Attributes:
        architecture: A key of `ARCHITECTURES`.
        calibration_batches: The number of batches from which each network's int8 ranges are measured.
    """

    architecture: str = "default"
    calibration_batches: int = per_run(CALIBRATION_BATCH_COUNT)
    augmentation: AugmentationConfig = field(default=AugmentationConfig())
    mosaic_sampling: MosaicConfig = field(default=MosaicConfig())
    patch_sampling: PatchConfig = field(default=PatchConfig())
    hard_examples: HardExampleConfig = field(default=HardExampleConfig())
    pseudo_labels: PseudoLabelConfig = field(default=PseudoLabelConfig())
    assigner: AssignerConfig = field(default=AssignerConfig())
    proposal_loss: ProposalLoss = field(default=ProposalLoss())
    refinement_loss: RefinementLoss = field(default=RefinementLoss())
    proposal_optimizer: MuonConfig = field(default=MuonConfig(weight_decay=0.004))
    refinement_optimizer: MuonConfig = field(default=MuonConfig(weight_decay=0.008))
    schedule: ScheduleConfig = field(default=ScheduleConfig())

    def __post_init__(self) -> None:
        super().__post_init__()
        get_architecture(self.architecture)

    def create_metadata(self) -> ModelMetadata:
        return create_cascade_metadata(get_architecture(self.architecture))

    def build_networks(self) -> nn.ModuleDict:
        return build_cascade_networks(get_architecture(self.architecture))

    def compute_proposal_losses(self, outputs: list[Tensor], batch: MosaicBatch) -> dict[str, Tensor]:
        """Assign targets by the network's own outputs, and return its losses."""
        predictions = ProposalPredictions.from_outputs(outputs)
        return self.proposal_loss(predictions, assign_targets(predictions, batch, self.assigner))

    def compute_refinement_losses(self, outputs: list[Tensor], batch: PatchBatch) -> dict[str, Tensor]:
        """Return the refinement network's losses."""
        return self.refinement_loss(RefinementPredictions.from_outputs(outputs), batch)


@dataclass(frozen=True, kw_only=True)
class CascadeRecipe(CascadeSettings):
    """Supervised training of a cascade.

    Attributes:
        mosaics: The proposal network's batch size.
        echo: The number of steps that each of its batches serves.
        scans: The number of mining passes over each image, each at another scale.
        max_mined_images: The images of one pass with the recipe's full budget. A shorter run mines fewer in proportion.
        frozen_network: "proposal" or "refinement". That network keeps the starting model's weights and int8 file, and
            the other has the whole budget.
        self_training: The starting model, fused over flips and scales, labels the unlabelled and the partial data sets.
    """

    mosaics: int = per_run(16)
    echo: int = per_run(1)
    scans: int = per_run(1)
    max_mined_images: int = per_run(15_000)
    frozen_network: str = per_run("")
    self_training: bool = per_run(False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.frozen_network and self.frozen_network not in NETWORK_NAMES:
            raise UsageError(f"frozen_network must be {' or '.join(NETWORK_NAMES)}, got {self.frozen_network!r}")

    def validate_inputs(self, start: ModelMetadata | None) -> None:
        """Raise `UsageError` if a setting needs a starting model, and there is none."""
        if self.frozen_network and start is None:
            raise UsageError(f"frozen_network needs --start-from: that model gives the {self.frozen_network} network")
        if self.self_training and start is None:
            raise UsageError("self_training=true needs --start-from: that model labels the images")

    def get_stage_budgets(self) -> dict[str, StageBudget]:
        return {
            name: budget for name, budget in STAGE_BUDGETS.items() if name != NETWORK_NAMES.get(self.frozen_network)
        }

    def train(self, networks: nn.ModuleDict, context: TrainContext) -> None:
        proposal_network = networks[PROPOSAL_NETWORK]
        refinement_network = networks[REFINEMENT_NETWORK]

        if self.self_training:
            assert context.config.start_from is not None
            samples = label_samples(
                context.config.start_from, self.pseudo_labels, context, lambda sample: sample.source.is_incomplete
            )
            context.face_sampler = FaceSampler(samples).with_source_weights()

        hard_examples = None
        if context.is_fine_tuning:
            context.export_starting_network(self._build_proposal_stage(proposal_network, context, None))
            hard_examples = self._mine_hard_examples(context, rescore=False)
        if self.frozen_network != "proposal":
            proposal_stage = self._build_proposal_stage(proposal_network, context, hard_examples)
            context.fit(proposal_stage)
            context.export(proposal_stage)

        hard_examples = hard_examples or self._mine_hard_examples(context, rescore=False)
        landmark_teacher = None
        if context.is_fine_tuning:
            if all(np.isnan(sample.landmarks).all() for sample in context.face_sampler.samples):
                landmark_teacher = copy.deepcopy(refinement_network).eval().requires_grad_(False)
            context.export_starting_network(self._build_refinement_stage(refinement_network, hard_examples, None))
            if self.frozen_network == "refinement":
                return
            hard_examples = self._mine_hard_examples(context, rescore=True)
        refinement_stage = self._build_refinement_stage(refinement_network, hard_examples, landmark_teacher)
        context.fit(refinement_stage)
        context.export(refinement_stage)

    def _mine_hard_examples(self, context: TrainContext, rescore: bool) -> HardExamples:
        """Mine with the exported proposal network and, with `rescore`, the exported refinement network."""
        proposal_stage = ProposalStage(context.sessions.open(PROPOSAL_NETWORK))
        refinement_stage = RefinementStage(context.sessions.open(REFINEMENT_NETWORK)) if rescore else None

        def propose(pyramid: Pyramid, rng: np.random.Generator) -> Faces:
            proposals = propose_at_random_scale(proposal_stage, pyramid, rng)
            return rescore_proposals(refinement_stage, pyramid, proposals) if refinement_stage else proposals

        base_name = RESCORED_MINING_NAME if rescore else PROPOSAL_MINING_NAME
        names = [base_name, *(f"{base_name}-{index}" for index in range(1, self.scans))]
        is_calibration_only = self.frozen_network == "proposal" and not rescore
        max_images = MAX_CALIBRATION_MINED_IMAGES if is_calibration_only else self.max_mined_images
        mined = MinedProposals.concatenate(context.mine(name, propose, max_images) for name in names)
        return HardExamples(context.face_sampler, mined, self.hard_examples)

    def _build_proposal_stage(
        self, network: nn.Module, context: TrainContext, hard_examples: HardExamples | None
    ) -> Stage[MosaicBatch]:
        face_sampler = hard_examples.face_sampler if hard_examples else context.face_sampler
        generator = MosaicGenerator(face_sampler, self.mosaics, hard_examples, self.mosaic_sampling, self.augmentation)
        return Stage(
            name=PROPOSAL_NETWORK,
            network=network,
            loader=BatchLoader(generator, data_echo_factor=self.echo),
            compute_losses=self.compute_proposal_losses,
            build_optimizers=self.proposal_optimizer.build_optimizers,
            export=partial(
                export_proposal_network, network, context.face_sampler, self.mosaics, self.calibration_batches
            ),
            settings=PROPOSAL_ONLY_SETTINGS,
            schedule=self.schedule,
        )

    def _build_refinement_stage(
        self, network: nn.Module, hard_examples: HardExamples, landmark_teacher: nn.Module | None
    ) -> Stage[PatchBatch]:
        generator = PatchGenerator(hard_examples, self.patch_sampling, self.augmentation, landmark_teacher)
        return Stage(
            name=REFINEMENT_NETWORK,
            network=network,
            loader=BatchLoader(generator),
            compute_losses=self.compute_refinement_losses,
            build_optimizers=self.refinement_optimizer.build_optimizers,
            export=partial(export_refinement_network, network, generator, self.calibration_batches),
            schedule=self.schedule,
        )


PRESETS = {"default": CascadeRecipe(), "large": CascadeRecipe(architecture="large")}
