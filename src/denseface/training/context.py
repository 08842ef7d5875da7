"""What a run offers its recipe: the data, and the resumable steps `mine`, `fit` and `export`."""

import io
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from denseface.evaluation import DetectFn
from denseface.models.metadata import ModelMetadata, StageSummary
from denseface.models.registry import find_model_directory
from denseface.models.sessions import SessionFactory, get_network_path
from denseface.training.config import TrainConfig
from denseface.training.data.dataset import TrainingData
from denseface.training.data.image_cache import load_cached_samples
from denseface.training.data.loader import LoaderConfig
from denseface.training.data.mining import MinedProposals, Proposer, mine_proposals
from denseface.training.data.samplers import FaceSampler
from denseface.training.loop import Budget, Stage, StageConfig, fit
from denseface.training.recipes.base import Recipe
from denseface.utils.arrays import Array
from denseface.utils.atomic import write_atomically

FINE_TUNING_LR_SCALE = 0.1
FINE_TUNING_STEP_FRACTION = 0.03
MIN_MINED_IMAGES = 300


class ExportedModel(NamedTuple):
    """Trained networks whose ONNX files are in `export_directory`."""

    metadata: ModelMetadata
    networks: nn.ModuleDict
    export_directory: Path


class TrainContext:
    """One training run.

    Attributes:
        samples: Every cached training image, unlabelled ones included.
        face_sampler: The faces of the images that are not unlabelled. Self-training adds the others.
        is_fine_tuning: Whether the networks start from trained weights.
        export_directory: The model as exported so far. It becomes the run's `model` directory.
        sessions: Opens the int8 networks in `export_directory`.
        stage_summaries: The length of each finished stage.
        extra_models: Models to save beside `model`, by directory name.
    """

    def __init__(
        self, run_directory: Path, config: TrainConfig, recipe: Recipe, data: TrainingData, use_full_schedule: bool
    ) -> None:
        """With `use_full_schedule`, the default steps and learning rates are not reduced for fine-tuning."""
        self.run_directory = run_directory
        self.config = config
        self.is_fine_tuning = config.start_from is not None
        self.export_directory = run_directory / "draft"
        self.sessions = SessionFactory(self.export_directory)
        self.stage_summaries: dict[str, StageSummary] = {}
        self.extra_models: dict[str, ExportedModel] = {}
        cache_directory = Path(config.cache or run_directory / "cache")
        self.samples = [
            sample for source, samples in data.sets for sample in load_cached_samples(samples, cache_directory, source)
        ]
        labelled_samples = [sample for sample in self.samples if sample.source.role != "unlabelled"]
        self.face_sampler = FaceSampler(labelled_samples).with_source_weights()
        self._recipe = recipe
        self._validation = data.validation
        self._lr_scale = config.rate or (1 if use_full_schedule else FINE_TUNING_LR_SCALE)
        budgets = recipe.get_stage_budgets().values()
        self._step_fraction = config.steps / sum(budget.steps for budget in budgets) if config.steps else None
        self._time_fraction = config.minutes / sum(budget.minutes for budget in budgets) if config.minutes else None
        if not config.steps and not config.minutes:
            self._step_fraction = 1 if use_full_schedule else FINE_TUNING_STEP_FRACTION

    def cache_arrays(self, file_name: str, compute_arrays: Callable[[], Sequence[Array]]) -> list[Array]:
        """Return the arrays in the run's `.npz` file of this name, which is computed and written if it is absent."""
        path = self.run_directory / file_name
        if not path.exists():
            buffer = io.BytesIO()
            np.savez(buffer, *compute_arrays())
            write_atomically(path, buffer.getvalue())
        with np.load(path, allow_pickle=False) as stored:
            return list(stored.values())

    def mine(self, name: str, propose: Proposer, max_images: int) -> MinedProposals:
        """Run `propose` on up to `max_images` images, fewer in a short run. `name` is hashed into the seed."""
        budget_fraction = min(fraction for fraction in (self._step_fraction, self._time_fraction) if fraction)
        image_count = max(round(max_images * budget_fraction), MIN_MINED_IMAGES)
        rng = np.random.default_rng([self.config.seed, zlib.crc32(name.encode())])
        samples = self.face_sampler.samples
        arrays = self.cache_arrays(f"{name}.mined.npz", lambda: mine_proposals(propose, samples, rng, image_count))
        return MinedProposals(*arrays)

    def fit(self, stage: Stage[Any]) -> None:
        """Train a stage for its part of the run's budget, from its checkpoint if it has one."""
        full_budget = self._recipe.get_stage_budgets()[stage.name]
        budget = Budget(
            steps=max(round(full_budget.steps * self._step_fraction), 1) if self._step_fraction else None,
            minutes=full_budget.minutes * self._time_fraction if self._time_fraction else None,
        )
        seed = zlib.crc32(f"{self.config.seed} {stage.name}".encode())
        loader_config = LoaderConfig(seed, self.config.device, self.config.workers)

        def validate() -> dict[str, float]:
            self.export(stage)
            return self.evaluate(self.export_directory)

        stage_config = StageConfig(self.run_directory, budget, self._lr_scale, loader_config)
        state = fit(stage, stage_config, validate if self._validation.evaluate and stage.export else None)
        self.stage_summaries[stage.name] = StageSummary(steps=state.step, minutes=round(state.seconds / 60, 1))

    def export(self, stage: Stage[Any]) -> None:
        """Export a stage's network, so that `export_directory` is a model that runs."""
        assert stage.export is not None
        stage.export(self.export_directory)
        metadata = self._recipe.create_metadata()
        replace(metadata, settings=metadata.settings | stage.settings).write(self.export_directory)

    def export_starting_network(self, stage: Stage[Any]) -> None:
        """Export a network before its training. It keeps the starting model's int8 file, and so its calibration."""
        assert self.config.start_from is not None
        self.export(stage)
        source_path = get_network_path(find_model_directory(self.config.start_from), stage.name, "int8")
        write_atomically(get_network_path(self.export_directory, stage.name, "int8"), source_path.read_bytes())

    def evaluate(self, model: Path | DetectFn) -> dict[str, float]:
        """Return the validation metrics of a model directory or a detection function; none without validation data."""
        metrics = self._validation.evaluate(model).scores if self._validation.evaluate else {}
        return {name: round(value, 2) for name, value in metrics.items()}
