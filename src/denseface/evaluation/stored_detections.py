"""Assigning stored detections to the images of a test set."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from denseface.datasets.formats import Dataset
from denseface.datasets.image_index import list_files
from denseface.datasets.names import NameIndex, NameParts, split_image_name
from denseface.datasets.sample import Sample
from denseface.datasets.validation import MAX_NORMALIZED_COORDINATE
from denseface.errors import LabelError
from denseface.evaluation.detection_files import StoredImage, parse_detection_file
from denseface.structures import Faces

DETECTION_SUFFIXES = (".txt", ".jsonl", ".json", ".csv")


class _ImageMatcher:
    """Finds the index of the test image that a stored entry refers to."""

    def __init__(self, names: Sequence[str], samples: Sequence[Sample]) -> None:
        self._name_index = NameIndex(names)
        self._indices_by_id = {sample.image_id: index for index, sample in enumerate(samples) if sample.image_id}
        self._cache: dict[tuple[str, int], int | None] = {}

    def find_index(self, entry: StoredImage) -> int | None:
        if entry.is_image_id and self._indices_by_id:
            if entry.name not in self._indices_by_id:
                raise LabelError(f"{entry.location}: no image of the labels has the id {entry.name}")
            return self._indices_by_id[entry.name]
        # Labels without ids are matched by name, because tools then use the file's stem as its id.
        key = (entry.name, entry.frame_index)
        if key not in self._cache:
            self._cache[key] = self._find_by_name(entry)
        return self._cache[key]

    def _find_by_name(self, entry: StoredImage) -> int | None:
        # Exports extract the frames of clip.mp4 as clip.mp4.jpg, clip.mp4.frame1.jpg and so on.
        if entry.frame_index:
            return self._name_index.find_index(f"{entry.name}.frame{entry.frame_index}.jpg", entry.location)
        index = self._name_index.find_index(entry.name, entry.location)
        return self._name_index.find_index(f"{entry.name}.jpg", entry.location) if index is None else index


def _count_common_tail(first: NameParts, second: NameParts) -> int:
    length = 0
    while length < min(len(first), len(second)) and first[-1 - length] == second[-1 - length]:
        length += 1
    return length


def _select_entries(entries: list[StoredImage], image_path: str) -> list[StoredImage]:
    """Return the entries of the one stored image that `image_path` is: `val/a.jpg`, and not also `train/a.jpg`."""
    names = {entry.name for entry in entries}
    if len(names) < 2:
        return entries
    image_parts = split_image_name(image_path)
    parts_by_name = {name: split_image_name(name) for name in names}
    suffix = os.path.splitext(image_path)[1].lower()
    ranks = {
        name: (_count_common_tail(parts, image_parts), name.lower().endswith(suffix))
        for name, parts in parts_by_name.items()
    }
    best_names = sorted(name for name in names if ranks[name] == max(ranks.values()))
    if len({parts_by_name[name] for name in best_names}) > 1:
        raise LabelError(f"{entries[-1].location}: both {best_names[0]} and {best_names[-1]} could be {image_path}")
    return [entry for entry in entries if entry.name in best_names]


def _build_faces(entries: list[StoredImage], sample: Sample | None) -> Faces:
    for entry in entries:
        if entry.error:
            raise LabelError(f"{entry.location}: detection failed for this image: {entry.error}")
        if sample and all(entry.size) and tuple(entry.size) != sample.size:
            raise LabelError(
                f"{entry.location}: the detections are for an image of {entry.size[0]:g}x{entry.size[1]:g}, "
                f"but {sample.name} displays as {sample.size[0]}x{sample.size[1]}"
            )
    table = np.reshape([detection for entry in entries for detection in entry.detections], (-1, 5))
    return Faces(table[:, :4], table[:, 4])


def read_detections(path: Path, names: Sequence[str], dataset: Dataset | None = None) -> list[Faces]:
    """Return the stored faces of each test image. Those of other images are left out.

    Args:
        path: A file of detections, or a directory of such files.
        names: The test images' names.
        dataset: The labelled set that `names` come from; None for a benchmark.
    """
    samples = dataset.samples if dataset else []
    is_face_category = dataset.is_face_category if dataset else {}
    matcher = _ImageMatcher(names, samples)
    entries_by_index: dict[int, list[StoredImage]] = defaultdict(list)
    for file_path in list_files(path, DETECTION_SUFFIXES) if path.is_dir() else [path]:
        for entry in parse_detection_file(file_path, is_face_category):
            if (index := matcher.find_index(entry)) is not None:
                entries_by_index[index].append(entry)
    if not entries_by_index:
        raise LabelError(f"{path}: names none of the set's images, such as {names[0]}")
    detections = []
    for index, name in enumerate(names):
        sample = samples[index] if samples else None
        entries = _select_entries(entries_by_index[index], os.path.abspath(sample.path) if sample else name)
        detections.append(_build_faces(entries, sample))
    if 0 < max(faces.boxes.max(initial=0) for faces in detections) <= MAX_NORMALIZED_COORDINATE:
        raise LabelError(f"{path}: expected boxes in pixels, found only fractions of the image's size")
    return detections
