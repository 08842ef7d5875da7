"""Reading a labelled data set in any supported format, which is detected from its files."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from denseface.datasets.classes import normalize_class_name, select_face_classes
from denseface.datasets.image_index import list_files
from denseface.datasets.readers import yolo
from denseface.datasets.readers.coco import read_coco
from denseface.datasets.readers.landmarks import read_caltech, read_landmark_csv, read_pts
from denseface.datasets.readers.text import read_lines
from denseface.datasets.readers.voc import read_voc
from denseface.datasets.readers.wider import read_wider
from denseface.datasets.readers.xmp import read_xmp
from denseface.datasets.readers.yolo_config import YAML_SUFFIXES
from denseface.datasets.sample import RawDataset, Sample
from denseface.datasets.validation import build_samples
from denseface.errors import LabelError

FILE_READERS: dict[str, Callable[[Path], RawDataset]] = {
    "coco": read_coco,
    "wider": read_wider,
    "caltech": read_caltech,
    "landmark-csv": read_landmark_csv,
}
# Formats with one label file for each image.
DIRECTORY_READERS: dict[str, Callable[[Path], RawDataset]] = {"voc": read_voc, "pts": read_pts, "xmp": read_xmp}
FILE_FORMATS_BY_SUFFIX = {".json": "coco", ".csv": "landmark-csv"} | dict.fromkeys(YAML_SUFFIXES, "yolo")
PUBLISHED_FILE_NAMES = ("retinaface/train/label.txt", "wider_face_train_bbx_gt.txt", "webfaces_groundthruth.txt")
_CALTECH_LINE = re.compile(r"[^#]\S*(\s+[-+\d.e]+){8}")


@dataclass(frozen=True)
class Dataset:
    """Validated samples, and for each category id of a COCO file whether it is a face class."""

    samples: list[Sample]
    is_face_category: Mapping[str, bool]


def _detect_file_format(path: Path) -> str:
    if label_format := FILE_FORMATS_BY_SUFFIX.get(path.suffix.lower()):
        return label_format
    if path.suffix.lower() in (".xml", ".pts", ".xmp"):
        raise LabelError(f"{path}: holds the labels of one image; name the data set's directory")
    lines = read_lines(path)
    return "caltech" if lines and _CALTECH_LINE.fullmatch(lines[0].text) else "wider"


def _list_coco_files(paths: list[Path]) -> list[Path]:
    # Label Studio adds notes.json to its YOLO exports.
    return [path for path in paths if path.suffix.lower() == ".json" and path.name != "notes.json"]


def _get_only_coco_file(root: Path, paths: list[Path]) -> Path:
    json_paths = _list_coco_files(paths)
    if len(json_paths) != 1:
        raise LabelError(f"{root}: holds {len(json_paths)} JSON files; name the one with the labels")
    return json_paths[0]


def _detect_directory_format(root: Path) -> tuple[str, Path]:
    """Return the format of the labels under `root`, and the file or directory to give its reader."""
    config = yolo.find_config(root)
    if config and config.split_entries:
        return "yolo", root
    paths = list_files(root, {".xml", ".json", ".txt", ".pts", ".xmp"})
    for name in PUBLISHED_FILE_NAMES:
        for path in paths:
            if path.as_posix().lower().endswith(name):
                return _detect_file_format(path), path
    suffixes = {path.suffix.lower() for path in paths}
    if ".xml" in suffixes:
        return "voc", root
    if _list_coco_files(paths):
        return "coco", _get_only_coco_file(root, paths)
    if ".pts" in suffixes:
        return "pts", root
    if ".xmp" in suffixes and ".txt" not in suffixes:
        return "xmp", root
    return "yolo", root


def _resolve_format(path: Path, label_format: str | None) -> tuple[str, Path]:
    if not path.exists():
        raise LabelError(f"{path}: no such file or directory")
    if path.is_dir():
        if label_format == "coco":
            return label_format, _get_only_coco_file(path, list_files(path, {".json"}))
        return (label_format, path) if label_format else _detect_directory_format(path)
    if label_format in DIRECTORY_READERS or (label_format == "yolo" and path.suffix.lower() not in YAML_SUFFIXES):
        raise LabelError(f"{path}: is a file; for {label_format} labels, name the data set's directory")
    return label_format or _detect_file_format(path), path


def load_dataset(
    path: str | os.PathLike[str],
    classes: Collection[str] = (),
    label_format: str | None = None,
    split: str = "train",
    *,
    require_all_classes: bool = False,
) -> Dataset:
    """Like `read_dataset`, with the categories. With `require_all_classes`, each of `classes` must exist."""
    label_format, path = _resolve_format(Path(path), label_format)
    if label_format == "yolo":
        raw_dataset = yolo.read_yolo(path, split)
    else:
        raw_dataset = (FILE_READERS | DIRECTORY_READERS)[label_format](path)
    if not raw_dataset.records:
        raise LabelError(f"{path}: no labelled images")
    face_classes = select_face_classes(raw_dataset, classes, require_all_classes)
    category_names = raw_dataset.class_names if label_format == "coco" else {}
    is_face_category = {key: normalize_class_name(name) in face_classes for key, name in category_names.items()}
    return Dataset(build_samples(raw_dataset.records, face_classes), is_face_category)


def read_dataset(
    path: str | os.PathLike[str], classes: Collection[str] = (), label_format: str | None = None, split: str = "train"
) -> list[Sample]:
    """Read and validate the images and faces of a label file or a directory.

    Args:
        path: A label file, a data.yaml or a directory.
        classes: The class names that are faces; inferred if empty.
        label_format: "yolo", or a key of `FILE_READERS` or `DIRECTORY_READERS`; detected if None.
        split: "train", "val" or "test". Only a YOLO data.yaml declares splits; other sets are read whole.

    Raises:
        LabelError: A label is invalid or ambiguous, or an image is missing.
    """
    return load_dataset(path, classes, label_format, split).samples


def read_validation_split(path: str | os.PathLike[str], classes: Collection[str] = ()) -> list[Sample] | None:
    """Return the `val` images of a data.yaml that are not also in `train`, or None if there are none."""
    path = Path(path)
    config = yolo.find_config(path) if path.is_dir() or path.suffix.lower() in YAML_SUFFIXES else None
    if config is None or not config.split_entries.keys() >= {"train", "val"}:
        return None
    train_paths = {record.path.resolve() for record in yolo.read_yolo(path, "train").records}
    samples = read_dataset(path, classes, "yolo", "val")
    return [sample for sample in samples if sample.path.resolve() not in train_paths] or None
