"""Distillation: a teacher labels images and gives soft targets to two cascades, which train side by side.

The primary student starts from the run's starting model. The large one starts untrained, or from a widened model, and
its refinement network teaches the primary's.
"""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from denseface.detectors.cascade import PROPOSAL_NETWORK, REFINEMENT_NETWORK
from denseface.errors import UsageError
from denseface.models.architecture import CascadeArchitecture, get_architecture
from denseface.models.metadata import WEIGHTS_FILE, ModelMetadata
from denseface.models.registry import find_model_directory
from denseface.models.sessions import SessionFactory
from denseface.training.cascade_losses import RefinementLoss
from denseface.training.checkpoint import load_weights
from denseface.training.context import ExportedModel, TrainContext
from denseface.training.data.hard_examples import HardExamples
from denseface.training.data.loader import BatchLoader, map_tensors
from denseface.training.data.mosaic import MosaicGenerator
from denseface.training.data.patches import PatchBatch, PatchGenerator
from denseface.training.data.samplers import FaceSampler
from denseface.training.data.transforms import AugmentationConfig
from denseface.training.distillation import examples
from denseface.training.distillation.fusion import FlipFusedNetwork
from denseface.training.distillation.labelling import label_samples, log_teacher_scores, mine_with_model
from denseface.training.distillation.losses import ProposalDistillationLoss, RefinementDistillationLoss
from denseface.training.distillation.replay_buffer import ReplayBatch, ReplayConfig, ReplayLoader
from denseface.training.distillation.students import StudentPair, blend_losses, build_pair_optimizers, split_outputs
from denseface.training.export.cascade import export_cascade_networks
from denseface.training.loop import Stage
from denseface.training.networks.proposal import ProposalPredictions
from denseface.training.networks.refinement import RefinementPredictions
from denseface.training.networks.teacher import TeacherConfig, TeacherNetwork
from denseface.training.networks.widening import widen_network
from denseface.training.optimizers import MuonConfig, ScheduleConfig
from denseface.training.recipes.base import StageBudget, per_run
from denseface.training.recipes.cascade import CascadeSettings, build_cascade_networks, create_cascade_metadata

TEACHER_STAGE = "teacher"
LARGE_MODEL_NAME = "large"
WIDENING_MOSAIC_COUNT = 32


def _read_architecture(setting_name: str, model: str) -> CascadeArchitecture:
    metadata = ModelMetadata.read(find_model_directory(model))
    if metadata.architecture is None:
        raise UsageError(f"{setting_name} must be a cascade, got a {metadata.method} model")
    return metadata.architecture


def _load_networks(model: str) -> nn.ModuleDict:
    networks = build_cascade_networks(_read_architecture("model", model))
    load_weights(networks, find_model_directory(model) / WEIGHTS_FILE)
    return networks


@dataclass(frozen=True, kw_only=True)
class DistillationRecipe(CascadeSettings):
    """The defaults are sized for one GPU. Those of `CascadeSettings` apply to the primary student, or to both.

    Attributes:
        large_start_from: A cascade that is widened to `large_architecture`, as the large student's starting point.
    """

    augmentation: AugmentationConfig = field(
        default=AugmentationConfig(low_exposure_probability=0.08, low_exposure_gain=0.3)
    )
    refinement_loss: RefinementLoss = field(default=RefinementLoss(landmark_weight=1.6))
    refinement_optimizer: MuonConfig = field(default=MuonConfig(muon_learning_rate=0.02, weight_decay=0.008))
    schedule: ScheduleConfig = field(default=ScheduleConfig(warmup_steps=200, decay_fraction=0.75))
    large_architecture: str = per_run("large")
    large_start_from: str = per_run("")
    large_proposal_optimizer: MuonConfig = field(default=MuonConfig(weight_decay=0.008))
    large_refinement_optimizer: MuonConfig = field(default=MuonConfig(weight_decay=0.012))
    teacher: TeacherConfig = field(default=TeacherConfig())
    teacher_schedule: ScheduleConfig = field(
        default=ScheduleConfig(warmup_steps=200, decay_fraction=0.8, max_gradient_norm=5)
    )
    proposal_distillation: ProposalDistillationLoss = field(default=ProposalDistillationLoss())
    refinement_distillation: RefinementDistillationLoss = field(default=RefinementDistillationLoss())
    proposal_replay: ReplayConfig = field(default=ReplayConfig())
    refinement_replay: ReplayConfig = field(
        default=ReplayConfig(batch_size=768, chunk_size=8, capacity_chunks=400, steps_per_chunk=2)
    )

    def validate_inputs(self, start: ModelMetadata | None) -> None:
        """Raise `UsageError` unless there is a starting model, and a teacher can be built."""
        large_architecture = get_architecture(self.large_architecture)
        if self.large_start_from:
            architecture = _read_architecture("large_start_from", self.large_start_from)
            if not architecture.can_widen_to(large_architecture):
                raise UsageError(f"large_start_from must be no larger than the {self.large_architecture} architecture")
        if start is None:
            raise UsageError("the distillation recipe needs --start-from: that model mines the hard examples")
        if self.teacher.model:
            _read_architecture("teacher.model", self.teacher.model)
        else:
            self.teacher.validate_backbone()

    def get_stage_budgets(self) -> dict[str, StageBudget]:
        """The minutes are for one GPU."""
        budgets = {} if self.teacher.model else {TEACHER_STAGE: StageBudget(steps=6_000, minutes=320 / 60)}
        budgets[PROPOSAL_NETWORK] = StageBudget(steps=30_000, minutes=13)
        budgets[REFINEMENT_NETWORK] = StageBudget(steps=20_000, minutes=4)
        return budgets

    def train(self, networks: nn.ModuleDict, context: TrainContext) -> None:
        assert context.config.start_from is not None
        large_architecture = get_architecture(self.large_architecture)
        large_networks = build_cascade_networks(large_architecture)

        teacher: nn.Module
        if self.teacher.model:
            teacher = FlipFusedNetwork(_load_networks(self.teacher.model)[PROPOSAL_NETWORK])
        else:
            teacher = self._train_teacher(context)
        teacher.eval().requires_grad_(False)
        teacher.to(context.config.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        log_teacher_scores(self.teacher.model or teacher, context)
        samples = label_samples(self.teacher.model or teacher, self.pseudo_labels, context)
        face_sampler = FaceSampler(samples).with_source_weights()
        starting_model = SessionFactory(find_model_directory(context.config.start_from))
        proposals, rescored_proposals = mine_with_model(starting_model, samples, context)
        proposal_examples = HardExamples(face_sampler, proposals, self.hard_examples)
        rescored_examples = HardExamples(face_sampler, rescored_proposals, self.hard_examples)
        large_metadata = create_cascade_metadata(large_architecture)
        if self.large_start_from:
            self._widen_networks(large_networks, proposal_examples)
            source = ModelMetadata.read(find_model_directory(self.large_start_from))
            large_metadata = replace(large_metadata, provenance=source.provenance, terms=source.terms)

        students = StudentPair(networks[PROPOSAL_NETWORK], large_networks[PROPOSAL_NETWORK])
        self._train_proposal_networks(students, teacher, proposal_examples, context)
        students = StudentPair(networks[REFINEMENT_NETWORK], large_networks[REFINEMENT_NETWORK])
        self._train_refinement_networks(students, [proposal_examples, rescored_examples], context)

        large_directory = context.export_directory.with_name(f"{context.export_directory.name}-{LARGE_MODEL_NAME}")
        large_model = ExportedModel(large_metadata, large_networks, large_directory)
        context.extra_models[LARGE_MODEL_NAME] = large_model
        for model in (ExportedModel(self.create_metadata(), networks, context.export_directory), large_model):
            directory = model.export_directory
            export_cascade_networks(
                model.networks,
                context.face_sampler,
                directory,
                self.calibration_batches,
                self.proposal_replay.chunk_size,
            )
            model.metadata.write(directory)

    def _widen_networks(self, large_networks: nn.ModuleDict, hard_examples: HardExamples) -> None:
        """Make `large_networks` compute what the networks of `large_start_from` do."""
        rng = np.random.default_rng(0)
        inputs = {
            PROPOSAL_NETWORK: MosaicGenerator(hard_examples.face_sampler, WIDENING_MOSAIC_COUNT)(rng).inputs,
            REFINEMENT_NETWORK: PatchGenerator(hard_examples)(rng).inputs,
        }
        for name, network in _load_networks(self.large_start_from).items():
            widen_network(network, large_networks[name], inputs[name])

    def _train_teacher(self, context: TrainContext) -> nn.Module:
        """Fine-tune the timm backbone on the annotated images and the backgrounds, with every data set at weight 1."""
        teacher = TeacherNetwork(self.teacher)
        face_sampler = FaceSampler(context.face_sampler.samples)
        generator = MosaicGenerator(face_sampler, self.teacher.mosaics, None, self.mosaic_sampling, self.augmentation)
        stage = Stage(
            name=TEACHER_STAGE,
            network=teacher,
            loader=BatchLoader(generator),
            compute_losses=self.compute_proposal_losses,
            build_optimizers=self.teacher.build_optimizers,
            schedule=self.teacher_schedule,
        )
        context.fit(stage)
        return teacher

    def _train_proposal_networks(
        self, students: StudentPair, teacher: nn.Module, hard_examples: HardExamples, context: TrainContext
    ) -> None:
        def compute_losses(outputs: list[Tensor], batch: ReplayBatch[examples.MosaicExamples]) -> dict[str, Tensor]:
            _, targets, teacher_predictions = batch.examples
            losses: dict[str, Tensor] = {}
            for name, student_outputs in zip(students, split_outputs(outputs), strict=True):
                predictions = ProposalPredictions.from_outputs(student_outputs)
                supervised = self.proposal_loss(predictions, targets)
                soft = self.proposal_distillation(predictions, teacher_predictions, targets)
                losses |= blend_losses(name, supervised, soft, self.proposal_distillation.soft_fraction)
            return losses

        mosaic_count = self.proposal_replay.chunk_size
        generator = MosaicGenerator(
            hard_examples.face_sampler, mosaic_count, hard_examples, self.mosaic_sampling, self.augmentation
        )
        prepare_examples = partial(examples.prepare_mosaic_examples, teacher, self.assigner)
        loader = ReplayLoader(generator, prepare_examples, examples.flip_mosaic_examples, self.proposal_replay)
        build_optimizers = partial(build_pair_optimizers, self.proposal_optimizer, self.large_proposal_optimizer)
        context.fit(Stage(PROPOSAL_NETWORK, students, loader, compute_losses, build_optimizers, schedule=self.schedule))

    def _train_refinement_networks(
        self, students: StudentPair, hard_examples: list[HardExamples], context: TrainContext
    ) -> None:
        def compute_losses(outputs: list[Tensor], batch: ReplayBatch[PatchBatch]) -> dict[str, Tensor]:
            primary, large = map(RefinementPredictions.from_outputs, split_outputs(outputs))
            soft = self.refinement_distillation(primary, map_tensors(Tensor.detach, large), batch.examples)
            soft_fraction = self.refinement_distillation.compute_soft_fraction(batch.progress)
            losses = blend_losses("primary", self.refinement_loss(primary, batch.examples), soft, soft_fraction)
            return losses | blend_losses("large", self.refinement_loss(large, batch.examples), {}, soft_fraction=0)

        generators = [PatchGenerator(source, self.patch_sampling, self.augmentation) for source in hard_examples]
        generate_chunk = partial(examples.generate_patch_chunk, generators, self.refinement_replay.chunk_size)
        loader = ReplayLoader(generate_chunk, lambda chunk: chunk, examples.flip_patches, self.refinement_replay)
        build_optimizers = partial(build_pair_optimizers, self.refinement_optimizer, self.large_refinement_optimizer)
        context.fit(
            Stage(REFINEMENT_NETWORK, students, loader, compute_losses, build_optimizers, schedule=self.schedule)
        )


PRESETS = {"distillation": DistillationRecipe()}
