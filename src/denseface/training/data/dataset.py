"""A run's samples: read, validated and split before any training starts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from denseface.datasets.formats import read_dataset, read_validation_split
from denseface.datasets.image_index import list_files, read_background_images
from denseface.datasets.sample import Sample
from denseface.datasets.splits import build_exclusion_filter, split_train_val
from denseface.errors import LabelError
from denseface.evaluation import DetectFn, Report, evaluate, evaluate_samples
from denseface.models.metadata import DatasetSummary
from denseface.training.config import TrainConfig
from denseface.training.data.sources import DataSource

MAX_VALIDATION_IMAGES = 600


class TrainingSet(NamedTuple):
    source: DataSource
    samples: list[Sample]


class Validation(NamedTuple):
    """What a run is scored on, and the function that scores a model directory or a detection function on it."""

    description: str
    evaluate: Callable[[Path | DetectFn], Report] | None


@dataclass(frozen=True)
class TrainingData:
    sets: list[TrainingSet]
    summaries: list[DatasetSummary]
    validation: Validation


def _choose_validation(config: TrainConfig, val_samples: list[Sample]) -> Validation:
    if config.dev:
        if any(path.name == "wider_easy_val.mat" for path in list_files(Path(config.dev), {".mat"})):
            return Validation("WIDER FACE dev split", partial(evaluate, "wider", config.dev, subset="dev"))
        samples = read_dataset(config.dev, config.classes, split="val")
    else:
        samples = [sample for sample in val_samples if sample.is_fully_annotated]
    samples = samples[:: len(samples) // MAX_VALIDATION_IMAGES + 1]
    if all(sample.ignore_mask.all() for sample in samples):
        return Validation("nothing", None)
    description = f"{len(samples)} {'dev' if config.dev else 'held-out'} images"
    return Validation(description, partial(evaluate_samples, samples))


def _read_source(source: DataSource, config: TrainConfig) -> tuple[list[Sample], list[Sample]]:
    """Return a source's training and validation samples. A validation split that the set declares is used as it is."""
    declared_val_samples = None
    if source.has_annotations:
        classes = source.classes.split(",") if source.classes else config.classes
        samples = read_dataset(source.path, classes)
        declared_val_samples = read_validation_split(source.path, classes)
    else:
        samples = read_background_images(Path(source.path))
    is_excluded = build_exclusion_filter(config.exclude)
    may_show_faces = build_exclusion_filter(source.unlabelled_list or None)

    def prepare_samples(samples: list[Sample]) -> list[Sample]:
        return [
            replace(sample, is_fully_annotated=False) if source.is_incomplete or may_show_faces(sample) else sample
            for sample in samples[:: source.image_step]
            if not is_excluded(sample)
        ]

    if declared_val_samples is None:
        return split_train_val(prepare_samples(samples), config.holdout)
    return prepare_samples(samples), prepare_samples(declared_val_samples)


def load_training_data(sources: list[DataSource], config: TrainConfig) -> TrainingData:
    """Read and split every source. Raises `LabelError` for a wrong label, or if no face is left to train on."""
    training_sets = []
    summaries = []
    all_val_samples = []
    for source in sources:
        train_samples, val_samples = _read_source(source, config)
        all_val_samples += val_samples
        face_count = sum(int((~sample.ignore_mask).sum()) for sample in train_samples)
        name = Path(source.path).absolute().name
        summaries.append(
            DatasetSummary(name=name, images=len(train_samples), faces=face_count, held_out=len(val_samples))
        )
        if source.role == "background":
            samples_with_faces = [sample for sample in train_samples if not sample.is_fully_annotated]
            training_sets.append(TrainingSet(replace(source, role="unlabelled"), samples_with_faces))
            train_samples = [sample for sample in train_samples if sample.is_fully_annotated]
        training_sets.append(TrainingSet(source, train_samples))
    if not any(summary["faces"] for summary in summaries):
        raise LabelError(
            f"{', '.join(config.data)}: no labelled faces to train on, once {len(all_val_samples)} images are held out"
        )
    training_sets = [training_set for training_set in training_sets if training_set.samples]
    return TrainingData(training_sets, summaries, _choose_validation(config, all_val_samples))
