"""A model's `card.json`: what inference needs besides the networks, and how the model was trained."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from denseface.errors import ModelError
from denseface.models.architecture import CascadeArchitecture
from denseface.models.migration import migrate_metadata
from denseface.utils.atomic import write_atomically

FORMAT_VERSION = 2
METADATA_FILE = "card.json"
WEIGHTS_FILE = "weights.safetensors"


class DatasetSummary(TypedDict):
    """The images and annotated faces that one data set gave to training, and the images held out of it."""

    name: str
    images: int
    faces: int
    held_out: int


class StageSummary(TypedDict):
    """The length of one training stage."""

    steps: int
    minutes: float


class TrainingRound(TypedDict, total=False):
    """The record of one training run. `scores_before` are those of the model that it started from."""

    recipe: str
    recipe_settings: dict[str, Any]
    seed: int
    data: list[DatasetSummary]
    stages: dict[str, StageSummary]
    scored_on: str
    scores_before: dict[str, float]
    scores: dict[str, float]


@dataclass(frozen=True)
class ModelMetadata:
    """The content of `card.json`.

    Attributes:
        method: The detection pipeline that runs the networks: "cascade", "dcf" or "ddfd".
        threshold: The default score threshold, in [0, 1].
        settings: The pipeline's inference settings.
        architecture: The cascade's widths and depths; None for other methods.
        provenance: The training runs that produced the weights, oldest first.
        terms: The conditions on the use of the weights. A fine-tuned model keeps those of its starting model.
    """

    method: str
    threshold: float
    settings: dict[str, Any] = field(default_factory=dict)
    architecture: CascadeArchitecture | None = None
    provenance: tuple[TrainingRound, ...] = ()
    terms: str = ""

    def write(self, model_directory: Path) -> None:
        """Write `card.json` atomically, in the current format."""
        text = json.dumps({"format": FORMAT_VERSION} | asdict(self), indent=1)
        write_atomically(model_directory / METADATA_FILE, f"{text}\n".encode())

    @classmethod
    def read(cls, model_directory: Path) -> ModelMetadata:
        """Read `card.json` of the current format or of format 1. Raises `ModelError` for anything else."""
        path = model_directory / METADATA_FILE
        try:
            stored = json.loads(path.read_bytes())
            version = stored["format"]
            if version == 1:
                return cls._parse(migrate_metadata(stored))
            if version == FORMAT_VERSION:
                return cls._parse(stored)
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise ModelError(f"{path}: not a readable model card: {error!r}") from error
        raise ModelError(f"{path}: model format {version}; this denseface reads formats 1 to {FORMAT_VERSION}")

    @classmethod
    def _parse(cls, stored: dict[str, Any]) -> ModelMetadata:
        architecture = None
        if stored["method"] == "cascade":
            items = dict(stored["architecture"]).items()
            values: dict[str, Any] = {name: tuple(value) if isinstance(value, list) else value for name, value in items}
            architecture = CascadeArchitecture(**values)
        threshold = float(stored["threshold"])
        if not 0 <= threshold <= 1:
            raise ValueError(f"threshold must be in [0, 1], got {threshold}")
        if not all(isinstance(training_round, dict) for training_round in stored["provenance"]):
            raise ValueError("provenance must be a list of objects")
        return cls(
            method=str(stored["method"]),
            threshold=threshold,
            settings=dict(stored["settings"]),
            architecture=architecture,
            provenance=tuple(stored["provenance"]),
            terms=str(stored.get("terms", "")),
        )
