"""YOLO data sets: one text file of labels for each image. An image without one has no faces."""

import os
from collections.abc import Iterable
from pathlib import Path

from denseface.datasets.image_index import ImageIndex, list_files
from denseface.datasets.names import FRAME_DIRECTORY_SUFFIX
from denseface.datasets.pairing import LabelPairing
from denseface.datasets.readers.text import is_number, read_lines
from denseface.datasets.readers.yolo_config import YoloConfig, find_class_config, find_yaml_config, read_yolo_config
from denseface.datasets.readers.yolo_lines import UNKNOWN_CLASS, build_annotation, contains_polygons, parse_line
from denseface.datasets.sample import ImageRecord, RawDataset
from denseface.errors import LabelError
from denseface.media.formats import IMAGE_SUFFIXES

# Text files whose names start like this are label files only if they read like one.
AUXILIARY_STEMS = ("classes", "labels", "readme", "license", "notes", "train", "trainval", "val", "valid", "test")
IN_PLACE_FRAME_DIRECTORY = f"extracted{FRAME_DIRECTORY_SUFFIX}"

type ImageLabelPairs = list[tuple[Path, Path | None]]


def get_label_directory(image_directory: Path) -> Path:
    """Return where Ultralytics looks for labels: the last `images` in the path becomes `labels`."""
    parts = list(image_directory.parts)
    for index in reversed(range(len(parts))):
        if parts[index].lower() == "images":
            parts[index] = "labels"
            break
    return Path(*parts)


def _is_label_file(path: Path) -> bool:
    if path.name.lower().split(".")[0] not in AUXILIARY_STEMS:
        return True
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        fields = file.read(4096).replace(",", " ").lstrip().partition("\n")[0].split()
    return len(fields) > 1 and (is_number(fields[0]) or fields[0] == UNKNOWN_CLASS) and is_number(fields[1])


def _pair_directory(directory: Path) -> ImageLabelPairs:
    """Pair the images under `directory` with the label files under it or in its parallel `labels` directory."""
    image_paths = ImageIndex(directory).paths
    text_paths = list_files(directory, {".txt"})
    if (label_directory := get_label_directory(directory)) != directory:
        # An export into the label directory keeps its video frames there, with their own labels.
        frame_directory = label_directory / IN_PLACE_FRAME_DIRECTORY
        text_paths += [path for path in list_files(label_directory, {".txt"}) if frame_directory not in path.parents]
    label_paths = list(filter(_is_label_file, text_paths))
    pairing = LabelPairing(directory, image_paths)
    pairs: ImageLabelPairs = [(pairing.get_image(path), path) for path in label_paths]
    labelled_paths = {image_path for image_path, _ in pairs}

    def is_in_image_tree(path: Path) -> bool:
        return "images" in map(str.lower, path.parts[len(directory.parts) :])

    # Beside a tree named images, other directories hold masks, plots or drawings. They are not backgrounds.
    if pairs and all(map(is_in_image_tree, labelled_paths)):
        image_paths = list(filter(is_in_image_tree, image_paths))
    return pairs + [(path, None) for path in image_paths if path not in labelled_paths]


def _pair_image(image_path: Path) -> tuple[Path, Path | None]:
    directories = (get_label_directory(image_path.parent), image_path.parent)
    candidates = (directory / f"{image_path.stem}.txt" for directory in directories)
    return image_path, next((path for path in candidates if path.is_file() and _is_label_file(path)), None)


def _read_image_list(path: Path) -> Iterable[Path]:
    for line in read_lines(path):
        name = line.text.replace("\\", "/")
        # CVAT starts each line with data/, which stands for the directory of the list.
        candidates = (path.parent / name, Path(name), path.parent / name.removeprefix("data/"))
        image_path = next(filter(os.path.isfile, candidates), None)
        if image_path is None:
            raise LabelError(f"{line.location}: no image {line.text!r}")
        yield Path(os.path.abspath(image_path))


def _pair_split(config: YoloConfig, split: str) -> ImageLabelPairs:
    pairs: ImageLabelPairs = []
    for path in config.resolve_split(split):
        path = Path(os.path.abspath(path))
        if path.is_dir():
            pairs += _pair_directory(path)
        else:
            pairs += map(_pair_image, [path] if path.suffix.lower() in IMAGE_SUFFIXES else _read_image_list(path))
    return list(dict.fromkeys(pairs))


def find_config(path: Path) -> YoloConfig | None:
    """Return the configuration of `path`, which is a YAML file or a directory that may hold one."""
    return find_yaml_config(path) if path.is_dir() else read_yolo_config(path)


def read_yolo(path: Path, split: str = "train") -> RawDataset:
    """Read a YOLO data set.

    Args:
        path: A data.yaml, a directory with images and their labels, or a directory in an `images` tree.
        split: "train", "val" or "test". It applies if the YAML file, named or in the directory, declares splits.
    """
    config = find_config(path)
    root = Path(os.path.abspath(path if path.is_dir() else path.parent))
    if config and config.split_entries:
        pairs = _pair_split(config, split)
    else:
        config = config or find_class_config(root)
        pairs = _pair_directory(root)
    if not any(label_path for _, label_path in pairs):
        raise LabelError(f"{path}: no label files for these images; give images without faces as --backgrounds")
    lines_by_image = [
        [parse_line(line, config) for line in read_lines(label_path)] if label_path else [] for _, label_path in pairs
    ]
    has_polygons = contains_polygons([line for lines in lines_by_image for line in lines], config)
    index = ImageIndex(root)
    records = []
    for (image_path, label_path), lines in zip(pairs, lines_by_image, strict=True):
        annotations = [build_annotation(line, config, has_polygons) for line in lines]
        location = str(label_path or image_path)
        records.append(ImageRecord(location, image_path, index.get_name(image_path), annotations, is_normalized=True))
    return RawDataset(records, config.class_names)
