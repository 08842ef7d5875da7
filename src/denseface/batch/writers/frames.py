"""The image files of an exported data set: copies of the inputs, and frames extracted from them."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from denseface.batch.inputs import InputFile
from denseface.batch.records import FileError
from denseface.errors import DensefaceError, OutputError
from denseface.media.images import read_frames
from denseface.utils.arrays import RgbImage
from denseface.utils.atomic import atomic_output_path, wrap_output_errors
from denseface.utils.threads import map_ordered
from denseface.utils.walk import walk_files


class ImageExport(NamedTuple):
    """The files to make from one input.

    Attributes:
        paths: The output path of each frame index.
        is_copy: Whether the only path receives the input's bytes, instead of a decoded frame.
    """

    input_file: InputFile
    paths: Mapping[int, Path]
    is_copy: bool = False


type _Task = Callable[[], None]


def _is_current(path: Path, source_status: os.stat_result, is_copy: bool) -> bool:
    """Return whether `path` was made from this version of its source, whose modification time it was given."""
    if not path.is_file():
        return False
    status = path.stat()
    return status.st_mtime_ns == source_status.st_mtime_ns and (not is_copy or status.st_size == source_status.st_size)


def list_foreign_files(directory: Path, files: Iterable[InputFile]) -> list[Path]:
    """Return the files under `directory` that were not exported from `files`, judging by their modification time."""
    paths = walk_files(directory) if directory.is_dir() else []
    source_times = {os.stat(file.path).st_mtime_ns for file in files if paths and os.path.exists(file.path)}
    return [Path(path) for path in paths if os.lstat(path).st_mtime_ns not in source_times]


def _stamp_file(path: Path, source_status: os.stat_result) -> None:
    os.utime(path, ns=(source_status.st_atime_ns, source_status.st_mtime_ns))


def _copy_file(source: str, path: Path, source_status: os.stat_result) -> None:
    # Not a link: a tool that edits or repairs the data set's images must not reach the originals.
    with wrap_output_errors(path), atomic_output_path(path) as temporary_path:
        shutil.copyfile(source, temporary_path)
        _stamp_file(temporary_path, source_status)


def _write_frame(image: RgbImage, path: Path, source_status: os.stat_result) -> None:
    from denseface.media.image_writing import write_rgb

    write_rgb(image, path)
    _stamp_file(path, source_status)


def _generate_frame_tasks(input_file: InputFile, paths: dict[int, Path], status: os.stat_result) -> Iterator[_Task]:
    """Decode up to the last frame in `paths`, and yield a task that encodes each of them."""
    if input_file.is_video:
        from denseface.media.video import read_video_frames

        frames = iter(read_video_frames(input_file.path))
    else:
        frames = iter(read_frames(input_file.path))
    # The range ends first, so the damaged end of a video, which has no results, is not decoded.
    for index, frame in zip(range(max(paths) + 1), frames, strict=False):
        if index in paths:
            yield partial(_write_frame, frame.image, paths[index], status)


def _export_input(export: ImageExport, worker_count: int = 1) -> FileError | None:
    input_file = export.input_file
    try:
        status = os.stat(input_file.path)
        paths = {index: path for index, path in export.paths.items() if not _is_current(path, status, export.is_copy)}
        if paths and export.is_copy:
            _copy_file(input_file.path, paths[0], status)
        elif paths:
            tasks = _generate_frame_tasks(input_file, paths, status)
            list(map_ordered(lambda task: task(), tasks, worker_count, 2))
    except (DensefaceError, OSError) as error:
        message = f"{input_file.name}: its images were not exported: {error}"
        return FileError(input_file.name, message, isinstance(error, OutputError))
    return None


def export_images(exports: Iterable[ImageExport], worker_count: int) -> dict[str, FileError]:
    """Write the files that are not up to date, on `worker_count` threads. Returns errors by absolute input path."""
    exports = list(exports)
    image_exports = [export for export in exports if not export.input_file.is_video]
    video_exports = [export for export in exports if export.input_file.is_video]
    # Images are spread over the threads file by file, and each video frame by frame.
    errors = list(map_ordered(_export_input, image_exports, worker_count))
    errors += [_export_input(export, worker_count) for export in video_exports]
    outcomes = zip(image_exports + video_exports, errors, strict=True)
    return {export.input_file.path: error for export, error in outcomes if error}
