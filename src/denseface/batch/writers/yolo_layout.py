"""Where the images and label files of a YOLO export go.

Normally the export is self-contained: `images` and `labels` under the output directory. If the inputs already lie
where Ultralytics expects the images of that directory's labels, they are labelled in place and not copied.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from denseface.batch.inputs import InputFile
from denseface.batch.outputs import build_output_path, plan_output_paths
from denseface.batch.writers.frames import ImageExport
from denseface.datasets.readers.yolo import IN_PLACE_FRAME_DIRECTORY, get_label_directory
from denseface.errors import MediaError
from denseface.media.images import read_image_geometry

IMAGE_DIRECTORY = "images"
JPEG_SUFFIXES = (".jpg", ".jpeg")
# Every training tool reads these, but not every one applies their EXIF orientation.
OTHER_PORTABLE_SUFFIXES = (".png", ".bmp", ".webp")


class InputPlan(NamedTuple):
    """One input's image file for each frame index, and those of them that have to be written."""

    image_paths: dict[int, Path]
    export: ImageExport


def _is_portable(input_file: InputFile) -> bool:
    suffix = os.path.splitext(input_file.path)[1].lower()
    if suffix in OTHER_PORTABLE_SUFFIXES:
        with suppress(MediaError):
            return read_image_geometry(input_file.path).orientation == 1
    return suffix in JPEG_SUFFIXES


class YoloLayout:
    """The paths of an export of `files` to `directory`."""

    def __init__(self, directory: Path, files: Iterable[InputFile]) -> None:
        self.directory = Path(os.path.abspath(directory))
        roots = sorted(map(Path, {file.base_directory for file in files if not file.error}))
        self.is_in_place = bool(roots) and all(map(self._is_labelled_in_place, roots))
        self._input_roots = roots if self.is_in_place else []
        self.export_directory = self.directory / (IN_PLACE_FRAME_DIRECTORY if self.is_in_place else IMAGE_DIRECTORY)

    def _is_labelled_in_place(self, root: Path) -> bool:
        is_in_image_tree = root.is_relative_to(self.directory / IMAGE_DIRECTORY)
        return is_in_image_tree or self.directory in (root, get_label_directory(root))

    def list_image_directories(self, has_exports: bool) -> list[str]:
        """Return the directories that hold the images, relative to the output directory."""
        directories = list(self._input_roots)
        if not directories or (has_exports and self.directory not in directories):
            directories.append(self.export_directory)
        return [Path(os.path.relpath(directory, self.directory)).as_posix() for directory in directories]

    def get_label_path(self, image_path: Path) -> Path:
        """Return the label file by Ultralytics' rule, or beside the image if that rule leaves the output directory."""
        directory = get_label_directory(image_path.parent)
        return (directory if directory.is_relative_to(self.directory) else image_path.parent) / f"{image_path.stem}.txt"

    def plan_images(self, frame_indices: Mapping[InputFile, Sequence[int]]) -> dict[InputFile, InputPlan]:
        """Name the image of each frame of each input. Extracted frames are `a.mp4.jpg`, `a.mp4.frame1.jpg`, ..."""
        copied_files = set()
        exported_files = []
        for file, indices in frame_indices.items():
            is_single_image = not file.is_video and len(indices) == 1
            if is_single_image and not self.is_in_place and _is_portable(file):
                copied_files.add(file)
            if not (is_single_image and self.is_in_place):
                exported_files.append(file)

        # a.jpg and a.png would share a label file, so names are made unique with one suffix for all.
        def get_name(file: InputFile) -> str:
            return f"{os.path.splitext(file.relative_path)[0] if file in copied_files else file.relative_path}.jpg"

        base_paths = plan_output_paths(exported_files, self.export_directory, get_name)
        base_paths_by_file = dict(zip(exported_files, base_paths, strict=True))
        plans = {}
        for file, indices in frame_indices.items():
            original_paths = {0: Path(file.path)} if self.is_in_place and not file.is_video else {}
            if file in copied_files:
                paths = {0: base_paths_by_file[file].with_suffix(os.path.splitext(file.path)[1])}
            else:
                extracted_indices = [index for index in indices if index not in original_paths]
                paths = {index: build_output_path(base_paths_by_file[file], index) for index in extracted_indices}
            plans[file] = InputPlan(original_paths | paths, ImageExport(file, paths, file in copied_files))
        return plans
