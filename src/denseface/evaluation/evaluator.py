"""The evaluation pipeline: load the ground truth, obtain detections, and apply the protocol."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from denseface.datasets.formats import Dataset, load_dataset
from denseface.datasets.image_index import ImageIndex
from denseface.datasets.readers import benchmarks
from denseface.datasets.readers.benchmarks import GroundTruth
from denseface.datasets.sample import Sample
from denseface.errors import LabelError, UsageError
from denseface.evaluation.inference import InputTransform, Model, detect_all
from denseface.evaluation.metrics import Report
from denseface.evaluation.protocols.coco import score_coco
from denseface.evaluation.protocols.fddb import score_fddb
from denseface.evaluation.protocols.mathias import score_mathias
from denseface.evaluation.protocols.wider import score_wider
from denseface.evaluation.stored_detections import read_detections
from denseface.media.images import read_displayed_size

BENCHMARK_READERS: dict[str, Callable[[Path], list[GroundTruth]]] = {
    "wider": benchmarks.read_wider_validation,
    "fddb": benchmarks.read_fddb,
    "afw": partial(benchmarks.read_mathias, dataset_name="afw"),
    "pascal": partial(benchmarks.read_mathias, dataset_name="pascal"),
}
BOX_SCORERS = {"wider": score_wider, "afw": score_mathias, "pascal": score_mathias}
LABEL_FORMATS = ("coco", "yolo", "voc", "xmp")
PROTOCOLS = (*BENCHMARK_READERS, *LABEL_FORMATS)
SUBSETS = ("all", "dev", "present")
SPLITS = ("train", "val", "test")
DEV_SPLIT_STEP = 8


@dataclass(frozen=True)
class _TestSet:
    """Ground truth, and its image files. A benchmark's files are looked up only when they are needed."""

    root: Path
    ground_truths: list[GroundTruth]
    dataset: Dataset | None = None

    @cached_property
    def _image_index(self) -> ImageIndex:
        return ImageIndex(self.root if self.root.is_dir() else self.root.parent)

    def has_image(self, index: int) -> bool:
        return bool(self.dataset or self._image_index.find_path(self.ground_truths[index].name, str(self.root)))

    def get_image_path(self, index: int) -> Path:
        if self.dataset:
            return self.dataset.samples[index].path
        return self._image_index.get_path(self.ground_truths[index].name, str(self.root))

    def select_indices(self, subset: str) -> list[int]:
        indices = list(range(0, len(self.ground_truths), DEV_SPLIT_STEP if subset == "dev" else 1))
        if subset == "present":
            indices = list(filter(self.has_image, indices))
        if not indices:
            raise LabelError(f"{self.root}: none of the set's images is here")
        return indices


def _convert_to_ground_truths(samples: Sequence[Sample]) -> list[GroundTruth]:
    return [GroundTruth(sample.name, sample.boxes, {"AP": ~sample.ignore_mask}) for sample in samples]


def _load_test_set(protocol: str, root: Path, classes: Collection[str], split: str) -> _TestSet:
    if protocol in BENCHMARK_READERS:
        return _TestSet(root, BENCHMARK_READERS[protocol](root))
    dataset = load_dataset(root, classes, protocol, split, require_all_classes=True)
    if all(sample.ignore_mask.all() for sample in dataset.samples):
        raise LabelError(f"{root}: no image has a labelled face, so average precision is undefined")
    return _TestSet(root, _convert_to_ground_truths(dataset.samples), dataset)


def _validate_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(choices)}, got {value!r}")


def evaluate_samples(samples: Sequence[Sample], model: Model) -> Report:
    """Score `model`, as `evaluate` takes it, on `samples` by COCO's AP at an IoU of 0.5."""
    return score_coco(detect_all(model, [sample.path for sample in samples]), _convert_to_ground_truths(samples))


def evaluate(
    protocol: str,
    root: str | os.PathLike[str],
    model: Model = "default",
    detections: str | os.PathLike[str] | None = None,
    *,
    turn: float = 0,
    longest_side: int | None = None,
    subset: str = "all",
    split: str = "val",
    classes: Collection[str] = (),
    workers: int | None = None,
) -> Report:
    """Score a model, or stored detections.

    Args:
        protocol: "wider", "fddb", "afw" or "pascal"; or the format of your own labels, one of `LABEL_FORMATS`.
        root: The data set's directory, a COCO file or a data.yaml.
        model: A name or directory, run at a threshold of 0.02; or any function from an RGB array to `Faces`.
        detections: A file, or a directory of files, to score instead of `model`.
        turn: Rotates each image counter-clockwise by this many degrees. The boxes are mapped back.
        longest_side: Downscales larger images to this many pixels. The boxes are mapped back.
        subset: "dev" takes every eighth image; "present" leaves out a benchmark's images whose file is missing.
        split: The split of a data.yaml: "train", "val" or "test".
        classes: The class names that are faces, in your own labels.
        workers: The number of threads; by default one for each core.

    Raises:
        UsageError: An argument is invalid.
        LabelError: The labels or the stored detections are invalid or ambiguous, or an image is missing.
    """
    _validate_choice("protocol", protocol, PROTOCOLS)
    _validate_choice("subset", subset, SUBSETS)
    _validate_choice("split", split, SPLITS)
    if split != "val" and protocol != "yolo":
        raise UsageError(f"split applies to the yolo protocol only, got split={split!r} with {protocol}")
    transform = InputTransform(turn, longest_side)
    if detections is not None and transform != InputTransform():
        raise UsageError("turn and longest_side cannot be applied to stored detections")

    test_set = _load_test_set(protocol, Path(root), classes, split)
    indices = test_set.select_indices(subset)
    if detections is None:
        predictions = detect_all(model, list(map(test_set.get_image_path, indices)), transform, workers)
    else:
        names = [ground_truth.name for ground_truth in test_set.ground_truths]
        stored_predictions = read_detections(Path(detections), names, test_set.dataset)
        predictions = [stored_predictions[index] for index in indices]

    ground_truths = [test_set.ground_truths[index] for index in indices]
    if protocol == "fddb":
        image_sizes = [read_displayed_size(test_set.get_image_path(index)) for index in indices]
        return score_fddb(predictions, ground_truths, image_sizes)
    return BOX_SCORERS.get(protocol, score_coco)(predictions, ground_truths)
