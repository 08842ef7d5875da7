"""Finding bundled models and model directories."""

import functools
import os
from pathlib import Path

from denseface.errors import ModelError
from denseface.models.metadata import METADATA_FILE

BUNDLED_DIRECTORY = Path(__file__).with_name("bundled")


@functools.cache
def list_bundled_models() -> tuple[str, ...]:
    """Return the sorted names of the bundled models."""
    names = sorted(os.listdir(BUNDLED_DIRECTORY))
    return tuple(name for name in names if (BUNDLED_DIRECTORY / name / METADATA_FILE).is_file())


def is_bundled_model(model: str | os.PathLike[str]) -> bool:
    """Return whether `model` is the name of a bundled model. A `Path` never is."""
    return isinstance(model, str) and model in list_bundled_models()


def find_model_directory(model: str | os.PathLike[str]) -> Path:
    """Return the absolute directory of a bundled model, a model directory or a finished training run's model."""
    if is_bundled_model(model):
        return BUNDLED_DIRECTORY / model
    for directory in (Path(model), Path(model, "model")):
        if (directory / METADATA_FILE).is_file():
            return directory.absolute()
    names = ", ".join(list_bundled_models())
    raise ModelError(f"unknown model {os.fspath(model)!r}: expected one of {names}, or a model directory")


def get_most_accurate_model() -> str:
    """Return the name of the bundled model with the highest recall."""
    return "large" if "large" in list_bundled_models() else "default"
