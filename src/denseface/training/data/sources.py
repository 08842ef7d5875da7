"""The data sets of a run: those named on the command line, and those listed in a TOML data manifest."""

import os
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path

from denseface.errors import LabelError, UsageError
from denseface.models.config import validate_number
from denseface.training.config import TrainConfig
from denseface.training.hyperparameters import Hyperparameters, replace_settings

ROLES = ("labelled", "partial", "background", "unlabelled")
PSEUDO_LABELLED_WEIGHT = 0.6


@dataclass(frozen=True, kw_only=True)
class DataSource(Hyperparameters):
    """One data set, and how training uses it. The fields are the keys of a manifest's `[[dataset]]` table.

    Attributes:
        path: A labelled data set or, for the last two roles, a directory of images.
        role: "labelled"; "partial" if some faces lack labels; "background" if it shows no faces; or "unlabelled".
        classes: The class names that are faces, separated by commas.
        max_image_size: Images are cached with their longer side at most this many pixels.
        image_step: Use every nth image.
        weight: Multiplies the sampling weight of the set's faces.
        unlabelled_list: A text file that lists the images of a background set that do show faces.
        mining_passes: How often distillation runs the starting model on each image.
        remains_partial: Distillation does not treat the set as fully labelled after the teacher has labelled it.
    """

    path: str = ""
    role: str = "labelled"
    classes: str = ""
    max_image_size: int = 1 << 16
    image_step: int = 1
    weight: float = 1.0
    unlabelled_list: str = ""
    mining_passes: int = 2
    remains_partial: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_number("weight", self.weight, minimum=0, exclude_minimum=True)
        if self.role not in ROLES:
            raise UsageError(f"role must be one of {', '.join(ROLES)}, got {self.role!r}")

    @property
    def has_annotations(self) -> bool:
        return self.role in ("labelled", "partial")

    @property
    def is_incomplete(self) -> bool:
        return self.role in ("partial", "unlabelled")


def _create_source(role: str, path: str = "") -> DataSource:
    """Return a source with the defaults of its role."""
    source = DataSource(path=path, role=role)
    if role == "background":
        return replace(source, weight=PSEUDO_LABELLED_WEIGHT, max_image_size=512)
    if role == "unlabelled":
        return replace(source, weight=PSEUDO_LABELLED_WEIGHT, max_image_size=1024)
    return source


def read_manifest(path: Path) -> list[DataSource]:
    """Read a data manifest. Its paths may hold environment variables, and are relative to its directory."""

    def resolve_path(text: str) -> str:
        return os.fspath(path.parent / os.path.expandvars(text)) if text else ""

    try:
        manifest = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise LabelError(f"{path}: not a readable data manifest: {error}") from error
    tables = manifest.get("dataset")
    if manifest.keys() != {"dataset"} or not isinstance(tables, list):
        raise LabelError(f"{path}: a data manifest must hold [[dataset]] tables and nothing else")
    sources = []
    for number, table in enumerate(tables, 1):
        if not isinstance(table, dict) or not table.get("path"):
            raise LabelError(f"{path}: dataset {number}: path is missing")
        try:
            source = replace_settings(_create_source(table.get("role", "labelled")), table)
        except UsageError as error:
            raise LabelError(f"{path}: dataset {number}: {error}") from error
        sources.append(
            replace(source, path=resolve_path(source.path), unlabelled_list=resolve_path(source.unlabelled_list))
        )
    return sources


def list_sources(config: TrainConfig) -> list[DataSource]:
    """Return the sources of `config.data`, `config.backgrounds` and `config.unlabelled`, in that order."""
    sources = []
    for path in config.data:
        if Path(path).suffix.lower() == ".toml":
            sources += read_manifest(Path(path))
        else:
            sources.append(_create_source("labelled", path))
    sources += [_create_source("background", path) for path in config.backgrounds]
    sources += [_create_source("unlabelled", path) for path in config.unlabelled]
    return sources
