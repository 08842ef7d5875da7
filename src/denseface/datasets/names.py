"""Matching the image names that one file gives to those of another, or of a directory."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from denseface.errors import LabelError
from denseface.media.formats import IMAGE_SUFFIXES

# Directory names that say nothing about which images they hold, unlike "val" or "camera2".
GENERIC_DIRECTORIES = frozenset({"images", "image", "imgs", "img", "jpegimages", "photos", "data"})
FRAME_DIRECTORY_SUFFIX = ".frames"  # of the directory beside a COCO export that holds its video frames
_SPLIT_DIRECTORY = re.compile(r"(?:.*[_-])?(train|val|test)(?:ing|id|idation|set)?[_-]?\d*")

type NameParts = tuple[str, ...]


def split_image_name(name: str) -> NameParts:
    """Split a path into the parts that are compared: at either slash, without case or an image suffix."""
    name = unicodedata.normalize("NFKC", name).strip().casefold().replace("\\", "/")
    stem, suffix = os.path.splitext(name)
    if suffix in IMAGE_SUFFIXES:
        name = stem
    return tuple(part for part in name.split("/") if part not in ("", "."))


def find_split_name(directories: Iterable[str]) -> str | None:
    """Return "train", "val" or "test" for the last of the lower-case `directories` that names such a split."""
    split_names = [match[1] for match in map(_SPLIT_DIRECTORY.fullmatch, directories) if match]
    return split_names[-1] if split_names else None


def _is_generic(directory: str) -> bool:
    return directory in GENERIC_DIRECTORIES or directory.endswith(FRAME_DIRECTORY_SUFFIX)


class NameIndex:
    """Relative image paths, looked up by a name that may have more or fewer leading directories.

    Leading directories that differ never match, unless the indexed path's are generic:
    `C:\\set\\a.jpg` finds `images/a.jpg`, but `val/a.jpg` does not find `train/a.jpg`.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._by_tail: dict[NameParts, list[int]] = defaultdict(list)
        self._by_full_name: dict[NameParts, list[int]] = defaultdict(list)
        for index, name in enumerate(names):
            parts = split_image_name(name)
            for start in range(len(parts)):
                self._by_tail[parts[start:]].append(index)
                if all(map(_is_generic, parts[:start])):
                    self._by_full_name[parts[start:]].append(index)

    def find_index(self, name: str, location: str, search_subdirectories: bool = True) -> int | None:
        """Return the index of the path that `name` refers to, or None.

        Args:
            name: The name to look up.
            location: The file and line that give `name`, for the error message.
            search_subdirectories: Whether `a.jpg` may find `sub/a.jpg`.

        Raises:
            LabelError: Two paths match equally well.
        """
        parts = split_image_name(name)
        candidates = self._by_full_name.get(parts)
        if not candidates and search_subdirectories:
            candidates = self._by_tail.get(parts)
        for start in range(1, len(parts)):
            candidates = candidates or self._by_full_name.get(parts[start:])
        return self._select_candidate(candidates, name, location) if candidates else None

    def _select_candidate(self, candidates: list[int], name: str, location: str) -> int:
        """Prefer the path that equals `name`, then the one whose file name has the same case and suffix."""
        if len(candidates) == 1:
            return candidates[0]
        posix_name = name.replace("\\", "/").removeprefix("./")
        file_name = posix_name.rpartition("/")[2]
        same_path = [index for index in candidates if f"/{posix_name}".endswith(f"/{self._names[index]}")]
        same_file_name = [index for index in candidates if self._names[index].rpartition("/")[2] == file_name]
        if same_path:
            return max(same_path, key=lambda index: len(self._names[index]))
        if len(same_file_name) == 1:
            return same_file_name[0]
        raise LabelError(f"{location}: {name!r} could be {self._names[candidates[0]]} or {self._names[candidates[1]]}")
