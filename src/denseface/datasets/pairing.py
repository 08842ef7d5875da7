"""Pairing label files with images, for the formats that have one label file for each image."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from denseface.datasets.names import GENERIC_DIRECTORIES, NameIndex, NameParts, find_split_name, split_image_name
from denseface.errors import LabelError

LABEL_DIRECTORIES = frozenset({"labels", "annotations"})


def _split_absolute_path(path: Path) -> NameParts:
    return split_image_name(os.path.abspath(path))


class LabelPairing:
    """Finds the image of each label file among `image_paths`.

    The image has the label file's stem. It is beside the label file, or at the same position in a parallel tree:
    `labels/val/a.txt` belongs to `images/val/a.jpg`, and `Annotations/a.xml` to `JPEGImages/a.jpg`.
    """

    def __init__(self, root: Path, image_paths: Sequence[Path]) -> None:
        self._root_depth = len(_split_absolute_path(root))
        self._image_paths = image_paths
        self._by_parts: dict[NameParts, list[Path]] = defaultdict(list)
        for path in image_paths:
            self._by_parts[_split_absolute_path(path)].append(path)
        self._directories = {parts[:depth] for parts in self._by_parts for depth in range(len(parts))}

    @cached_property
    def _name_index(self) -> NameIndex:
        return NameIndex([path.as_posix() for path in self._image_paths])

    def _list_parallel_directories(self, directory: NameParts) -> list[NameParts]:
        """Return the image directories that mirror `directory`, where the top of their tree exists."""
        return [
            (*directory[:depth], name, *directory[depth + 1 :])
            for depth in reversed(range(len(directory)))
            if directory[depth] in LABEL_DIRECTORIES
            for name in sorted(GENERIC_DIRECTORIES, key=lambda name: (name not in ("images", "jpegimages"), name))
            if (*directory[:depth], name) in self._directories
        ]

    def find_image(self, label_path: Path, file_name: str = "") -> Path | None:
        """Return the image of `label_path`, or None.

        Args:
            label_path: The label file.
            file_name: The image's name according to the label file. It is often wrong, so it only decides
                between images of one stem, or serves when no image has the label file's stem.

        Raises:
            LabelError: Two images match equally well.
        """
        directory = split_image_name(os.path.abspath(label_path.parent) + "/")
        file_name = file_name.replace("\\", "/").rpartition("/")[2]
        own_stem = split_image_name(f"{label_path.stem}.jpg")[-1]
        # Some tools keep the image's suffix: a.jpg.xml.
        stems = [own_stem, *split_image_name(label_path.stem)[-1:], *split_image_name(file_name)]
        parallel_directories = self._list_parallel_directories(directory)
        for stem in stems:
            for image_directory in [*parallel_directories, directory]:
                if candidates := self._by_parts.get((*image_directory, stem)):
                    return self._select_candidate(candidates, label_path, file_name or label_path.stem)
        if parallel_directories or (directory in self._directories and len(directory) > self._root_depth):
            return None
        # The image tree has an unusual name. All but the label tree's own directory name must still agree.
        subdirectories = directory[self._root_depth :]
        if subdirectories and not find_split_name(subdirectories[:1]):
            subdirectories = subdirectories[1:]
        for stem in stems:
            index = self._name_index.find_index("/".join([*subdirectories, f"{stem}.jpg"]), str(label_path))
            if index is not None:
                return self._image_paths[index]
        return None

    def get_image(self, label_path: Path, file_name: str = "") -> Path:
        """Like `find_image`, but a missing image raises `LabelError`."""
        path = self.find_image(label_path, file_name)
        if path is None:
            raise LabelError(f"{label_path}: no image named {label_path.stem!r} belongs to this label file")
        return path

    @staticmethod
    def _select_candidate(candidates: list[Path], label_path: Path, file_name: str) -> Path:
        if len(candidates) == 1:
            return candidates[0]
        for is_match in (lambda path: path.name == file_name, lambda path: path.stem == label_path.stem):
            if len(matches := list(filter(is_match, candidates))) == 1:
                return matches[0]
        raise LabelError(f"{label_path}: its image could be {candidates[0]} or {candidates[1]}")
