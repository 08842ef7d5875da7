"""A training run: from labelled images, through a recipe, to a model directory."""

import logging
import os
import shutil
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from denseface.errors import ModelError, UsageError
from denseface.models.metadata import METADATA_FILE, WEIGHTS_FILE, ModelMetadata, TrainingRound
from denseface.models.registry import find_model_directory
from denseface.training.checkpoint import load_weights
from denseface.training.config import TrainConfig
from denseface.training.context import ExportedModel, TrainContext
from denseface.training.data.dataset import load_training_data
from denseface.training.data.sources import list_sources
from denseface.training.export.float_weights import write_float_weights
from denseface.training.hyperparameters import flatten_settings
from denseface.training.recipes.averaging import AveragingRecipe
from denseface.training.recipes.cascade import CascadeRecipe
from denseface.training.recipes.distillation import DistillationRecipe
from denseface.training.recipes.registry import resolve_model_recipe, resolve_recipe

logger = logging.getLogger(__name__)

MODEL_DIRECTORY_NAME = "model"


def load_trained(model: str | os.PathLike[str]) -> nn.ModuleDict:
    """Return the PyTorch networks of a bundled model's name or a model's path, with its weights, in eval mode."""
    model_directory = find_model_directory(model)
    networks = resolve_model_recipe(ModelMetadata.read(model_directory)).build_networks()
    load_weights(networks, model_directory / WEIGHTS_FILE)
    return networks.eval()


def _publish_model(model: ExportedModel, provenance: tuple[TrainingRound, ...], model_directory: Path) -> None:
    """Complete an exported model, and move it to `model_directory`."""
    write_float_weights(model.networks, model.export_directory)
    replace(model.metadata, provenance=provenance).write(model.export_directory)
    # A run that was interrupted between two of its models has published this one before.
    shutil.rmtree(model_directory, ignore_errors=True)
    model.export_directory.replace(model_directory)


def train(config: TrainConfig, run_directory: str | os.PathLike[str], resume: bool = False) -> ModelMetadata:
    """Run a recipe, write the model to `run_directory`/model, and return its metadata.

    Args:
        config: The recipe, the data and the budget.
        run_directory: Receives the config, the log, the checkpoints and the model. It must be empty or absent.
        resume: Continue the run in `run_directory`, if there is one.
    """
    run_directory = Path(run_directory)
    model_directory = run_directory / MODEL_DIRECTORY_NAME
    config.validate_run_directory(run_directory, resume)
    if (model_directory / METADATA_FILE).exists():
        logger.info("%s: this run has finished", run_directory)
        return ModelMetadata.read(model_directory)
    if config.device == "cuda" and not torch.cuda.is_available():
        raise UsageError("device 'cuda' needs a GPU and a CUDA build of PyTorch")
    start_directory = find_model_directory(config.start_from) if config.start_from else None
    start_metadata = ModelMetadata.read(start_directory) if start_directory else None
    recipe = resolve_recipe(config.recipe, start_metadata, config.settings)
    sources = list_sources(config)
    is_distillation = isinstance(recipe, DistillationRecipe)
    if isinstance(recipe, AveragingRecipe | CascadeRecipe | DistillationRecipe):
        recipe.validate_inputs(start_metadata)
    if (config.steps or config.minutes) and not recipe.get_stage_budgets():
        raise UsageError(f"the {config.recipe} recipe trains nothing, and takes neither --steps nor --minutes")
    unlabelled_paths = [source.path for source in sources if source.role == "unlabelled"]
    is_self_training = isinstance(recipe, CascadeRecipe) and recipe.self_training
    if unlabelled_paths and not is_distillation and not is_self_training:
        raise UsageError(
            f"{unlabelled_paths[0]}: unlabelled images need the distillation recipe, "
            f"or a cascade's recipe with self_training=true; got {config.recipe}"
        )
    torch.manual_seed(config.seed)
    networks = recipe.build_networks()
    if start_directory:
        try:
            load_weights(networks, start_directory / WEIGHTS_FILE)
        except ModelError as error:
            raise ModelError(f"the {config.recipe} recipe cannot start from {config.start_from}: {error}") from error
    if isinstance(recipe, AveragingRecipe):
        recipe.average_weights(networks)
    data = load_training_data(sources, config)

    image_count = sum(summary["images"] for summary in data.summaries)
    logger.info("decoding %d images; scoring on %s", image_count, data.validation.description)
    recipe_settings = flatten_settings(recipe)
    config.write(run_directory, recipe_settings)
    context = TrainContext(
        run_directory, config, recipe, data, use_full_schedule=is_distillation or not start_directory
    )
    scores_before = context.evaluate(start_directory) if start_directory else {}
    recipe.train(networks, context)

    training_round = TrainingRound(
        recipe=config.recipe,
        recipe_settings=recipe_settings,
        seed=config.seed,
        data=data.summaries,
        stages=context.stage_summaries,
        scored_on=data.validation.description,
    )
    for name, extra_model in context.extra_models.items():
        extra_round = training_round | TrainingRound(scores=context.evaluate(extra_model.export_directory))
        _publish_model(extra_model, (*extra_model.metadata.provenance, extra_round), run_directory / name)
    if start_directory:
        training_round["scores_before"] = scores_before
    training_round["scores"] = context.evaluate(context.export_directory)
    earlier_rounds = start_metadata.provenance if start_metadata else ()
    metadata = replace(recipe.create_metadata(), terms=start_metadata.terms if start_metadata else "")
    model = ExportedModel(metadata, networks, context.export_directory)
    _publish_model(model, (*earlier_rounds, training_round), model_directory)
    if not config.cache:
        shutil.rmtree(run_directory / "cache", ignore_errors=True)
    return ModelMetadata.read(model_directory)
