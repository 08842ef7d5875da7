"""Output names, and the check that no output replaces an input."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from denseface.batch.inputs import InputFile
from denseface.errors import UsageError
from denseface.media.formats import detect_media_type

HEATMAP_SUFFIX = ".heat.jpg"
_INDEX_MARKS = re.compile(r"(?:\.frame\d+(?:\.face\d+)?|\.face\d+)(?=\.\w+$)")
_CROP_OR_HEATMAP_NAME = re.compile(r"\.(face\d+\.(png|jpg)|heat(~\d+)?(\.frame\d+)?\.jpg)$")


def build_output_path(base_path: Path, frame_index: int, face_number: int | None = None) -> Path:
    """Insert the indices before the suffix: `a.png.jpg` becomes `a.png.frame7.face2.jpg`. Frame 0 is not marked."""
    frame_mark = f".frame{frame_index}" if frame_index else ""
    face_mark = "" if face_number is None else f".face{face_number}"
    return base_path.with_name(f"{base_path.stem}{frame_mark}{face_mark}{base_path.suffix}")


def strip_index_marks(path: str) -> str:
    """The inverse of `build_output_path`."""
    return _INDEX_MARKS.sub("", path)


def is_crop_or_heatmap_name(path: str) -> bool:
    """Whether the name is one that only `crop` or `heatmap` gives, so that the file is not an original."""
    return _CROP_OR_HEATMAP_NAME.search(path) is not None


class OverwriteGuard:
    """The files that a run reads, and so must not write, under any name."""

    def __init__(self, files: Iterable[InputFile]) -> None:
        self._identities = {self._read_identity(file.path) for file in files if not file.error} - {None}

    @staticmethod
    def _read_identity(path: str | os.PathLike[str]) -> tuple[int, int] | None:
        try:
            status = os.stat(path)
        except OSError:
            return None
        return status.st_dev, status.st_ino

    def is_input(self, path: str | os.PathLike[str]) -> bool:
        return self._read_identity(path) in self._identities

    def check(self, path: str | os.PathLike[str]) -> None:
        """Raise `UsageError` if `path` is an input."""
        if self.is_input(path):
            raise UsageError(f"{os.fspath(path)}: is an input, and would be overwritten; choose another output")


def validate_output_directory(directory: Path) -> None:
    """Raise `UsageError` if `directory`, or its nearest existing ancestor, is not a directory."""
    existing = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise UsageError(f"{existing}: is a file, but the output needs a directory there")


def validate_results_path(path: Path, files: Iterable[InputFile]) -> None:
    """Raise `UsageError` if writing results to `path` would replace an input, or any image or video."""
    if path.is_file():
        OverwriteGuard(files).check(path)
        if detect_media_type(str(path)) is not None:
            raise UsageError(f"{path}: is an image or video, and would be overwritten; choose another output")


def plan_output_paths(
    files: Sequence[InputFile], output_directory: Path, get_name: Callable[[InputFile], str]
) -> list[Path]:
    """Mirror the inputs under a directory. Of two names that differ at most in case, one gets `~2`.

    Args:
        files: The inputs.
        output_directory: Need not exist.
        get_name: Gives an input's output path relative to `output_directory`.

    Returns:
        One absolute path for each input.

    Raises:
        UsageError: An output would replace an input.
    """
    validate_output_directory(output_directory)
    names = [get_name(file) for file in files]
    requested_names = {name.casefold() for name in names}
    # These are also the bases of `.frameN` names, which another input's name must not equal.
    changed_names = {name.casefold() for name, file in zip(names, files, strict=True) if name != file.relative_path}
    assigned_names: set[str] = set()

    def is_assigned(name: str) -> bool:
        base_name = strip_index_marks(name)
        return name in assigned_names or (base_name != name and base_name in changed_names)

    # An input whose name does not change keeps it, whatever the order.
    for index in sorted(range(len(files)), key=lambda index: names[index] != files[index].relative_path):
        stem, suffix = os.path.splitext(names[index])
        copy_number = 1
        while is_assigned(key := names[index].casefold()) or (copy_number > 1 and key in requested_names):
            copy_number += 1
            names[index] = f"{stem}~{copy_number}{suffix}"
        assigned_names.add(key)

    output_directory = Path(os.path.abspath(output_directory))
    output_paths = [output_directory / name for name in names]
    if output_directory.exists():
        guard = OverwriteGuard(files)
        for output_path in output_paths:
            guard.check(output_path)
    return output_paths
