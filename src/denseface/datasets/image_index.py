"""Finding the image file that a label file names."""

import os
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

from denseface.datasets.names import NameIndex, find_split_name, split_image_name
from denseface.datasets.sample import ImageRecord, Sample
from denseface.datasets.validation import build_samples
from denseface.errors import LabelError
from denseface.media.formats import IMAGE_SUFFIXES
from denseface.utils.walk import walk_files

# Thumbnails and resource forks that Synology's and Apple's systems put beside the real files.
SYSTEM_DIRECTORIES = ("@eaDir", "__MACOSX")


def _is_hidden(entry: os.DirEntry[str]) -> bool:
    return entry.name.startswith(".") or entry.name in SYSTEM_DIRECTORIES


def list_files(root: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the sorted files under `root` that have one of the lower-case `suffixes`, without hidden ones."""
    if not root.is_dir():
        return []
    paths = [path for path in walk_files(os.fspath(root), _is_hidden) if os.path.splitext(path)[1].lower() in suffixes]
    return list(map(Path, sorted(paths, key=lambda path: path.split(os.sep))))


class ImageIndex:
    """The images under the directory `root`, which is listed on first use.

    Attributes:
        search_subdirectories: Whether the name `a.jpg` may find `sub/a.jpg`.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.search_subdirectories = True

    @cached_property
    def paths(self) -> list[Path]:
        """All image files, sorted."""
        return list_files(self.root, IMAGE_SUFFIXES)

    @cached_property
    def _name_index(self) -> NameIndex:
        return NameIndex([self.get_name(path) for path in self.paths])

    @cached_property
    def _split_name(self) -> str | None:
        return find_split_name(split_image_name(os.path.abspath(self.root))[-2:])

    def get_name(self, path: Path) -> str:
        """Return `path` relative to the root, with forward slashes."""
        root_length = len(self.root.parts)
        if path.parts[:root_length] != self.root.parts:
            return path.name
        return "/".join(path.parts[root_length:])

    def find_exact_path(self, name: str) -> Path | None:
        """Return the file whose path relative to the root is `name`, without listing any directory."""
        path = self.root / name
        return path if os.path.isfile(path) and path.suffix.lower() in IMAGE_SUFFIXES else None

    def find_path(self, name: str, location: str) -> Path | None:
        """Return the image that `name` refers to, or None. `location` is the file and line that give `name`."""
        if path := self.find_exact_path(name):
            return path
        index = self._name_index.find_index(name, location, self.search_subdirectories)
        if index is None:
            return None
        path = self.paths[index]
        # The root itself may be another split's directory: val/a.jpg is not a.jpg in the root train/.
        expected_split = find_split_name(split_image_name(name)[-3:-1])
        actual_split = find_split_name(split_image_name(self.get_name(path))[:-1]) or self._split_name
        if expected_split and actual_split and expected_split != actual_split:
            return None
        return path

    def get_path(self, name: str, location: str) -> Path:
        """Like `find_path`, but a missing image raises `LabelError`."""
        path = self.find_path(name, location)
        if path is None:
            raise LabelError(f"{location}: no image {name!r} under {self.root}")
        return path


def find_image_index(
    label_path: Path, names: Sequence[str], location: str, image_directories: Sequence[str]
) -> ImageIndex:
    """Return the index of the directory that the image `names` of a label file are relative to.

    Args:
        label_path: The label file.
        names: All image names that it gives.
        location: The file and line of the first name, for the error message.
        image_directories: The format's usual image directories. They are tried first, beside the label file and
            one and two levels above it.
    """
    parents = Path(os.path.abspath(label_path)).parents[:3]
    own_index = ImageIndex(parents[0])
    if all(map(own_index.find_exact_path, names)):
        return own_index
    usual_indices = [
        [ImageIndex(parent / directory) for directory in image_directories if os.path.isdir(parent / directory)]
        for parent in parents
    ]
    parent_indices = [ImageIndex(parent) for parent in parents[1:2]]
    for indices in ([*usual_indices[0], own_index], *usual_indices[1:], parent_indices):
        for index in indices:
            if any(map(index.find_exact_path, names)):
                # The names are relative to this root, so a missing image must not be taken from a subdirectory.
                index.search_subdirectories = False
                return index
        # A label file with images beside it belongs to those, not to the directories around it.
        if indices is parent_indices and own_index.paths:
            break
        for index in indices:
            if any(index.find_path(name, location) for name in names):
                return index
    raise LabelError(f"{location}: no image {names[0]!r} in or beside {parents[0]}")


def find_sibling_image_index(root: Path) -> ImageIndex:
    """Return the index of `root`, or of its parent if `root` holds label files only."""
    index = ImageIndex(root)
    return index if index.paths else ImageIndex(Path(os.path.abspath(root)).parent)


def read_background_images(root: Path) -> list[Sample]:
    """Return every image under `root` as a sample without faces."""
    index = ImageIndex(root)
    if not index.paths:
        raise LabelError(f"{root}: no images in this directory")
    return build_samples([ImageRecord(str(path), path, index.get_name(path), []) for path in index.paths])
