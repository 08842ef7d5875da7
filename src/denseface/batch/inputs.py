"""Input discovery: from the paths that a user names to the files to process."""

import os
import stat
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from denseface.media.formats import detect_media_type
from denseface.utils.atomic import PARTIAL_SUFFIX
from denseface.utils.walk import is_directory, split_components, walk_files

STDIN_PATH = "-"
# Thumbnail caches, snapshots and recycle bins whose names do not start with a dot: Synology, QNAP, Windows, macOS.
SYSTEM_DIRECTORY_NAMES = frozenset(
    {"@eadir", "#recycle", "#snapshot", "@__thumb", "@recycle", "@recently-snapshot"}
    | {"$recycle.bin", "system volume information", "__macosx"}
)


@dataclass(frozen=True)
class InputFile:
    """One file to process.

    Attributes:
        name: The path as the user would write it.
        path: Absolute, so that a worker in another directory finds it.
        relative_path: Where it goes under an output directory.
        is_video: False for an image, and for a file of unknown type.
        error: Why it cannot be processed, if discovery already knows.
    """

    name: str
    path: str
    relative_path: str
    is_video: bool = False
    error: str = ""

    @property
    def base_directory(self) -> str:
        """The absolute directory that `relative_path` starts from."""
        return os.path.dirname(self.path.removesuffix(self.relative_path))


@dataclass
class InputSet:
    """The result of input discovery. All paths are absolute.

    Attributes:
        files: In the order of the arguments, and of name within a directory.
        directories: The directories that were named, and so searched.
        parent_directories: The directories of the files that were named.
        nested_outputs: The output directories that the search met and did not enter.
        other_suffix_counts: The number of files that are neither image nor video, by lower-case suffix.
        hidden_directories: The hidden and thumbnail directories that were not entered.
        excluded_paths: The files and directories that matched an `exclude` pattern.
    """

    files: list[InputFile] = field(default_factory=list)
    directories: set[str] = field(default_factory=set)
    parent_directories: set[str] = field(default_factory=set)
    nested_outputs: set[str] = field(default_factory=set)
    other_suffix_counts: Counter[str] = field(default_factory=Counter)
    hidden_directories: set[str] = field(default_factory=set)
    excluded_paths: set[str] = field(default_factory=set)


def find_inputs(
    paths: Sequence[str | os.PathLike[str]],
    output_paths: Iterable[str | os.PathLike[str]] = (),
    *,
    exclude: Sequence[str] = (),
    include_hidden: bool = False,
) -> InputSet:
    """Find the images and videos to process.

    Args:
        paths: Files, directories to search at any depth, or "-" for a list on standard input.
        output_paths: The run's outputs. A directory is not searched, and a results file is not counted.
        exclude: Glob patterns of files and directories to omit; see `matches_pattern`.
        include_hidden: Also search hidden and thumbnail directories.
    """
    search = _InputSearch(output_paths, exclude, include_hidden)
    for path in paths:
        for name in _read_stdin_paths() if path == STDIN_PATH else [os.fspath(path)]:
            if os.path.isdir(name):
                search.add_directory(name)
            else:
                search.add_file(name)
    return search.build_input_set()


def matches_pattern(path: str, pattern: str) -> bool:
    """Whether a glob matches the last components of a path, in any case. `**` matches any number of components."""
    pure_path = PurePath(os.path.abspath(path) if os.path.isabs(pattern) else path)
    # A name such as "trip [2019]" also matches itself.
    variants = {pattern, pattern.replace("[", "[[]")}
    return any(pure_path.full_match(os.path.join("**", variant), case_sensitive=False) for variant in variants)


def build_relative_paths(paths: Sequence[str], roots: Iterable[str]) -> list[str]:
    """Make absolute `paths` relative to the common ancestor of the directories `roots`.

    Directories on several Windows drives have no common ancestor, so the drive becomes the first component. A path
    outside the ancestor, which names no existing file, keeps only its last component.
    """
    roots = list(roots)
    if len({os.path.splitdrive(root)[0].casefold() for root in roots}) > 1:
        return [path.replace(":", "", 1).lstrip(os.sep) for path in paths]
    prefix = os.path.join(os.path.commonpath(roots or [os.sep]), "")
    return [
        path[len(prefix) :] if os.path.normcase(path).startswith(os.path.normcase(prefix)) else os.path.basename(path)
        for path in paths
    ]


def _read_stdin_paths() -> list[str]:
    listing = sys.stdin.buffer.read().removeprefix(b"\xef\xbb\xbf")
    names = listing.split(b"\0") if b"\0" in listing else listing.splitlines()
    return [os.fsdecode(name) for name in names if name]


def _is_hidden(entry: os.DirEntry[str]) -> bool:
    if entry.name.startswith(".") or entry.name.casefold() in SYSTEM_DIRECTORY_NAMES:
        return True
    return sys.platform == "win32" and bool(entry.stat().st_file_attributes & stat.FILE_ATTRIBUTE_HIDDEN)


class _InputSearch:
    def __init__(
        self, output_paths: Iterable[str | os.PathLike[str]], exclude: Sequence[str], include_hidden: bool
    ) -> None:
        self._real_output_paths = {os.path.realpath(path) for path in output_paths}
        self._exclude = exclude
        self._include_hidden = include_hidden
        self._inputs = InputSet()
        self._candidates: dict[str, tuple[str, bool, str]] = {}  # absolute path -> name, is_video, error
        self._other_paths: set[str] = set()

    def add_file(self, name: str) -> None:
        if self._exclude_if_matched(name, *map(str, PurePath(name).parents[:-1])):
            return
        path = os.path.abspath(name)
        if os.path.exists(path):
            self._inputs.parent_directories.add(os.path.dirname(path))
        self._candidates.setdefault(path, (name, detect_media_type(path) == "video", ""))

    def add_directory(self, directory: str) -> None:
        self._inputs.directories.add(os.path.abspath(directory))
        candidates: list[tuple[str, bool, str]] = []

        def add_error(name: str, error: OSError) -> None:
            candidates.append((name, False, error.strerror or str(error)))

        for name in walk_files(directory, self._should_skip, add_error):
            # Opening a pipe or device could block. A broken link is reported if it has a media suffix.
            is_special = not os.path.isfile(name) and os.path.exists(name)
            media_type = None if is_special else detect_media_type(name)
            if media_type is None:
                self._other_paths.add(os.path.abspath(name))
            else:
                candidates.append((name, media_type == "video", ""))
        candidates.sort(key=lambda candidate: split_components(candidate[0]))
        for candidate in candidates or [(directory, False, "no images or videos in this directory")]:
            self._candidates.setdefault(os.path.abspath(candidate[0]), candidate)

    def _exclude_if_matched(self, name: str, *parents: str) -> bool:
        is_excluded = any(matches_pattern(path, pattern) for pattern in self._exclude for path in (name, *parents))
        if is_excluded:
            self._inputs.excluded_paths.add(os.path.abspath(name))
        return is_excluded

    def _should_skip(self, entry: os.DirEntry[str]) -> bool:
        if not is_directory(entry):
            return entry.name.endswith(PARTIAL_SUFFIX) or self._exclude_if_matched(entry.path)
        if self._exclude_if_matched(entry.path):
            return True
        if (real_path := os.path.realpath(entry.path)) in self._real_output_paths:
            self._inputs.nested_outputs.add(real_path)
            return True
        if not self._include_hidden and _is_hidden(entry):
            self._inputs.hidden_directories.add(os.path.abspath(entry.path))
            return True
        return False

    def build_input_set(self) -> InputSet:
        inputs = self._inputs
        relative_paths = build_relative_paths(list(self._candidates), inputs.directories | inputs.parent_directories)
        for (path, (name, is_video, error)), relative_path in zip(
            self._candidates.items(), relative_paths, strict=True
        ):
            inputs.files.append(InputFile(name, path, relative_path, is_video, error))
        other_paths = self._other_paths - self._candidates.keys() - self._real_output_paths
        inputs.other_suffix_counts.update(os.path.splitext(path)[1].lower() for path in other_paths)
        return inputs
