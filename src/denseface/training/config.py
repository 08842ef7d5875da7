"""The arguments of a training run, and their record in `run.json`."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from denseface.errors import ModelError, UsageError
from denseface.models.migration import migrate_run_config
from denseface.models.sessions import validate_device
from denseface.utils.atomic import write_atomically

FORMAT_VERSION = 2
RUN_CONFIG_FILE = "run.json"
CHANGEABLE_ON_RESUME = ("minutes", "steps", "device", "workers", "cache", "dev")


@dataclass(frozen=True)
class TrainConfig:
    """The arguments of `denseface train`. Field names are the command's flags and the keys of `run.json`.

    Attributes:
        recipe: The name of a recipe preset.
        data: Labelled data sets, or TOML data manifests.
        backgrounds: Directories of images without faces.
        unlabelled: Directories of images for a teacher to label.
        exclude: A text file that lists images to leave out.
        classes: The class names that are faces.
        holdout: The fraction of each data set that is kept for validation, in [0, 1).
        dev: A data set to validate on instead.
        start_from: The model to fine-tune.
        minutes: The time budget of all stages together.
        steps: The step budget of all stages together.
        rate: The multiplier of every learning rate; by default 1, or 0.1 when fine-tuning.
        seed: The seed of the initial weights and the batches.
        settings: Overrides of the recipe's settings, by dotted name.
        device: "cpu" or "cuda".
        workers: The number of processes that generate batches; 0 generates them in the training process.
        cache: A directory that keeps the decoded images for other runs.
    """

    recipe: str
    data: Sequence[str]
    backgrounds: Sequence[str] = ()
    unlabelled: Sequence[str] = ()
    exclude: str | None = None
    classes: Sequence[str] = ()
    holdout: float = 0.1
    dev: str | None = None
    start_from: str | None = None
    minutes: float | None = None
    steps: int | None = None
    rate: float | None = None
    seed: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)
    device: str = "cpu"
    workers: int = 0
    cache: str | None = None

    def __post_init__(self) -> None:
        for name in ("minutes", "steps", "rate"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise UsageError(f"{name} must be finite and > 0, got {value}")
        for name in ("seed", "workers"):
            if (value := getattr(self, name)) < 0:
                raise UsageError(f"{name} must be >= 0, got {value}")
        if not 0 <= self.holdout < 1:
            raise UsageError(f"holdout must be in [0, 1), got {self.holdout}")
        validate_device(self.device)

    def _to_json(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))

    def write(self, run_directory: Path, recipe_settings: Mapping[str, Any]) -> None:
        """Write `run.json`, with every setting and hyperparameter of the recipe as resolved for this run."""
        content = {"format": FORMAT_VERSION, **self._to_json(), "recipe_settings": recipe_settings}
        write_atomically(run_directory / RUN_CONFIG_FILE, json.dumps(content, indent=1).encode())

    def validate_run_directory(self, run_directory: Path, resume: bool) -> None:
        """Raise unless the directory is absent or empty or, with `resume`, holds a run with these arguments."""
        path = run_directory / RUN_CONFIG_FILE
        if not path.exists():
            if run_directory.exists() and (run_directory.is_file() or any(run_directory.iterdir())):
                raise UsageError(f"{run_directory}: is not empty, and holds no training run")
            return
        if not resume:
            raise UsageError(
                f"{run_directory}: holds a training run; add --resume to continue it, or name another directory"
            )
        stored = _read_run_config(path)
        for name, value in self._to_json().items():
            if name not in CHANGEABLE_ON_RESUME and stored.get(name) != value:
                raise UsageError(
                    f"{run_directory}: this run was started with {name} {stored.get(name)!r}, not {value!r}"
                )


def _read_run_config(path: Path) -> dict[str, Any]:
    try:
        stored = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ModelError(f"{path}: not readable: {error}") from error
    version = stored.get("format")
    if version not in (1, FORMAT_VERSION):
        raise ModelError(f"{path}: run format {version}; this denseface reads formats 1 to {FORMAT_VERSION}")
    return migrate_run_config(stored) if version == 1 else stored
