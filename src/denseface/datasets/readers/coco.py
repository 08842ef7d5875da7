"""COCO JSON. Five keypoints are the landmarks; `iscrowd` and `ignore` mark ignored regions."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from denseface.datasets.image_index import ImageIndex, find_image_index
from denseface.datasets.readers.text import parse_floats, read_json
from denseface.datasets.sample import FACE_CLASS, Annotation, ImageRecord, RawDataset
from denseface.errors import LabelError
from denseface.utils.arrays import Array

IMAGE_ROOT_KEY = "image_root"  # in `info`: the directory of the images, relative to the JSON file
KEYPOINT_VALUE_COUNT = 5 * 3


def get_field(entry: Any, key: str, expected_type: Any, location: str) -> Any:
    """Return `entry[key]`; raise `LabelError` if it is missing or not an instance of `expected_type`."""
    if not isinstance(entry, dict) or key not in entry:
        raise LabelError(f"{location}: no {key!r}")
    if not isinstance(entry[key], expected_type):
        raise LabelError(f"{location}: {key!r} cannot be {json.dumps(entry[key])[:40]}")
    return entry[key]


def get_id(entry: Any, key: str, location: str) -> str:
    """Return an id as text, because tools write the same id as 7, 7.0 or "7"."""
    return str(get_field(entry, key, int | float | str, location)).strip().removesuffix(".0")


def iterate_entries(document: Any, key: str, path: Path) -> Iterator[tuple[str, Any]]:
    """Yield the location and the value of each entry of the list `document[key]`."""
    for index, entry in enumerate(get_field(document, key, list, str(path))):
        yield f"{path}, {key}[{index}]", entry


def parse_bbox(entry: Any, location: str) -> tuple[float, float, float, float]:
    """Return `entry`'s box as x1, y1, x2, y2. Some tools store a box drawn backwards with a negative size."""
    x, y, width, height = parse_floats(location, get_field(entry, "bbox", list, location), (4,))
    return min(x, x + width), min(y, y + height), max(x, x + width), max(y, y + height)


def read_category_names(document: Any, path: Path) -> dict[str, str]:
    """Return the name of each category id that a COCO document declares."""
    if not isinstance(document, dict) or "categories" not in document:
        return {}
    return {
        get_id(category, "id", location): get_field(category, "name", str, location)
        for location, category in iterate_entries(document, "categories", path)
    }


def _parse_landmarks(entry: dict[str, Any], location: str) -> Array | None:
    """Return (5, 2) landmarks, or None for another skeleton, such as a person's 17 keypoints."""
    if not entry.get("keypoints"):
        return None
    values = get_field(entry, "keypoints", list, location)
    if len(values) % 3:
        raise LabelError(f"{location}: 'keypoints' must hold x, y, visibility triples, found {len(values)} values")
    if len(values) != KEYPOINT_VALUE_COUNT:
        return None
    keypoints = np.reshape(parse_floats(location, values), (5, 3))
    return np.where(keypoints[:, 2:] > 0, keypoints[:, :2], np.nan)


def _parse_annotation(entry: dict[str, Any], category_names: Mapping[str, str], location: str) -> Annotation:
    class_name = FACE_CLASS
    if "category_id" in entry:
        category_id = get_id(entry, "category_id", location)
        if category_names and category_id not in category_names:
            raise LabelError(
                f"{location}: category_id must be one of {', '.join(category_names)} as 'categories' declares, "
                f"got {category_id}"
            )
        class_name = category_names.get(category_id, category_id)
    is_ignored = any(str(entry.get(flag)).lower() in ("1", "1.0", "true") for flag in ("iscrowd", "ignore"))
    return Annotation(location, parse_bbox(entry, location), _parse_landmarks(entry, location), is_ignored, class_name)


def _find_image_indices(document: dict[str, Any], path: Path, names: list[str]) -> list[ImageIndex]:
    """Return the directories to look in, in order. An export's extracted frames lie beside the JSON file."""
    info = document.get("info")
    image_root = info.get(IMAGE_ROOT_KEY) if isinstance(info, dict) else None
    if isinstance(image_root, str):
        indices = [ImageIndex(path.parent / image_root), ImageIndex(path.parent)]
        if all(any(index.find_exact_path(name) for index in indices) for name in names):
            return indices
    # The images of instances_val2017.json are in val2017 or images/val2017.
    split_name = path.stem.split("_")[-1]
    return [find_image_index(path, names, f"{path}, images[0]", [split_name, f"images/{split_name}"])]


def read_coco(path: Path) -> RawDataset:
    """Read a COCO detection or keypoint file."""
    document = read_json(path)
    if isinstance(document, list):
        raise LabelError(f"{path}: expected COCO labels, found a JSON list; give a results list as --detections")
    images = list(iterate_entries(document, "images", path))
    if not images:
        raise LabelError(f"{path}: no images are listed")
    names = [get_field(image, "file_name", str, location) for location, image in images]
    indices = _find_image_indices(document, path, names)
    records: dict[str, ImageRecord] = {}
    for (location, image), name in zip(images, names, strict=True):
        image_id = get_id(image, "id", location)
        if image_id in records:
            raise LabelError(f"{location}: the id {image_id} is used twice")
        index = next((index for index in indices[:-1] if index.find_exact_path(name)), indices[-1])
        image_path = index.get_path(name, location)
        stated_size = parse_floats(location, (image.get("width") or 0, image.get("height") or 0))
        records[image_id] = ImageRecord(
            location, image_path, index.get_name(image_path), [], stated_size, image_id=image_id
        )
    category_names = read_category_names(document, path)
    for location, entry in iterate_entries(document, "annotations", path):
        image_id = get_id(entry, "image_id", location)
        if image_id not in records:
            raise LabelError(f"{location}: no image has the id {image_id}")
        records[image_id].annotations.append(_parse_annotation(entry, category_names, location))
    return RawDataset(list(records.values()), category_names)
