"""A YOLO data set's configuration: Ultralytics' data.yaml, or a plain list of class names."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

from denseface.datasets.image_index import list_files
from denseface.datasets.readers.text import read_lines, read_text
from denseface.errors import LabelError

YAML_SUFFIXES = (".yaml", ".yml")
CLASS_LIST_NAMES = ("classes.txt", "obj.names")
PREFERRED_YAML_STEMS = ("data", "dataset")
SPLIT_KEYS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


@dataclass(frozen=True)
class YoloConfig:
    """What a data set declares about itself.

    Attributes:
        path: The file that declares it, if any.
        class_names: The name of each class index, with the index as text.
        keypoint_shape: The keypoint count and the values of each, 2 or 3.
        split_entries: For "train", "val" and "test": directories, images and text files that list images.
        base_directory: The `path` key, which the entries are relative to.
    """

    path: Path | None = None
    class_names: Mapping[str, str] = field(default_factory=dict)
    keypoint_shape: tuple[int, int] | None = None
    split_entries: Mapping[str, list[str]] = field(default_factory=dict)
    base_directory: str = ""

    def resolve_split(self, split: str) -> list[Path]:
        """Return the existing path of each entry of `split`."""
        assert self.path is not None
        if split not in self.split_entries:
            raise LabelError(f"{self.path}: no {split!r} split; it has {', '.join(self.split_entries)}")
        # `path` often names the directory on another machine, or is relative to Ultralytics' own directory.
        bases = [
            self.path.parent / self.base_directory,
            Path(self.base_directory or self.path.parent),
            self.path.parent,
        ]
        paths = []
        for entry in self.split_entries[split]:
            # Roboflow writes ../train/images for a directory beside the file.
            candidates = [base / name for base in bases for name in (entry, entry.removeprefix("../"))]
            if PureWindowsPath(entry).root:  # absolute, perhaps on another machine
                parts = entry.split("/")
                candidates += [self.path.parent.joinpath(*parts[start:]) for start in range(1, len(parts) - 1)]
            path = next(filter(os.path.exists, candidates), None)
            if path is None:
                raise LabelError(f"{self.path}: the {split!r} split is {entry!r}, but {candidates[0]} does not exist")
            paths.append(Path(os.path.normpath(path)))
        return paths


def _load_yaml(path: Path) -> dict[str, Any]:
    import yaml

    try:
        # Every scalar stays text, so that the class "no" and the directory "007" keep their names.
        document = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise LabelError(f"{path}: not valid YAML: {error}") from error
    if not isinstance(document, dict):
        return {}
    return {key: value for key, value in document.items() if value and value not in ("null", "~")}


def _parse_config(path: Path, document: dict[str, Any]) -> YoloConfig:
    names = document.get("names", [])
    try:
        if isinstance(names, str):
            names = [names]
        indexed_names = names.items() if isinstance(names, dict) else enumerate(names)
        class_names = {str(int(index)): str(name) for index, name in indexed_names}
        keypoint_shape = None
        if "kpt_shape" in document:
            keypoint_count, value_count = map(int, document["kpt_shape"])
            keypoint_shape = (keypoint_count, value_count)
    except (TypeError, ValueError) as error:
        raise LabelError(f"{path}: cannot read 'names' or 'kpt_shape': {error}") from error
    split_entries = {}
    for key, split in SPLIT_KEYS.items():
        if entries := document.get(key):
            entries = entries if isinstance(entries, list) else [entries]
            split_entries[split] = [str(entry).replace("\\", "/") for entry in entries]
    base_directory = str(document.get("path", "")).replace("\\", "/")
    return YoloConfig(path, class_names, keypoint_shape, split_entries, base_directory)


def read_yolo_config(path: Path) -> YoloConfig:
    """Read a data.yaml. Its `download` script is never run."""
    document = _load_yaml(path)
    if not document.keys() & {"names", *SPLIT_KEYS}:
        raise LabelError(f"{path}: expected a YOLO data set's 'names', 'train' or 'val'")
    return _parse_config(path, document)


def find_yaml_config(directory: Path, pattern: str = "*") -> YoloConfig | None:
    """Return the configuration of the YAML file directly in `directory` whose name matches `pattern`, or None."""
    paths = sorted(path for path in directory.glob(pattern) if path.suffix.lower() in YAML_SUFFIXES)
    paths = [path for path in paths if path.stem.lower() in PREFERRED_YAML_STEMS][:1] or paths
    documents = {path: _load_yaml(path) for path in paths if not path.name.startswith(".")}
    configs = [
        _parse_config(path, document) for path, document in documents.items() if document.keys() & {"names", "nc"}
    ]
    if len(configs) > 1:
        raise LabelError(f"{directory}: both {configs[0].path} and {configs[1].path} describe a data set; name one")
    return configs[0] if configs else None


def find_class_config(root: Path) -> YoloConfig:
    """Return the class names and keypoint shape for the labels under `root`, from the nearest file that gives them."""
    paths = sorted(list_files(root, {*YAML_SUFFIXES, ".txt", ".names"}), key=lambda path: len(path.parts))
    parents = Path(os.path.abspath(root)).parents[:2]
    for directory in dict.fromkeys(path.parent for path in paths if path.suffix.lower() in YAML_SUFFIXES):
        if config := find_yaml_config(directory):
            return config
    class_lists = [path for path in paths if path.name.lower() in CLASS_LIST_NAMES]
    for path in class_lists:
        names = [line.text for line in read_lines(path)]
        # The labels of an image named classes.jpg are no class list.
        if names and not any(name[0].isdigit() and len(name.split()) >= 5 for name in names):
            return YoloConfig(path, {str(index): name for index, name in enumerate(names)})
    return next(filter(None, (find_yaml_config(parent, "data*") for parent in parents)), YoloConfig())
