"""The file processors of `detect` and `heatmap`. Rendering is imported on use, because plain `detect` needs none."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from denseface.batch.inputs import InputFile
from denseface.batch.jobs import FileJob
from denseface.batch.outputs import HEATMAP_SUFFIX, OverwriteGuard, build_output_path
from denseface.batch.records import FrameResult, OutputFile, Record
from denseface.detector import Detector
from denseface.errors import MediaError
from denseface.media.images import read_frames
from denseface.utils.arrays import Array

DRAWING_SUFFIXES = (".jpg", ".jpeg", ".png")


def write_output_image(image: Array, path: Path, guard: OverwriteGuard) -> OutputFile:
    """Write an (H, W, 3) uint8 RGB image atomically, in the format of the suffix, unless `path` is an input."""
    from denseface.media.image_writing import write_rgb

    guard.check(path)
    write_rgb(image, path)
    return OutputFile(path)


def get_drawing_name(input_file: InputFile) -> str:
    has_drawing_suffix = os.path.splitext(input_file.relative_path)[1].lower() in DRAWING_SUFFIXES
    return input_file.relative_path if has_drawing_suffix else f"{input_file.relative_path}.jpg"


def get_heatmap_name(input_file: InputFile) -> str:
    return input_file.relative_path + HEATMAP_SUFFIX


@dataclass(frozen=True)
class DetectProcessor:
    """Reports a `FrameResult` for each frame. If the job has an output path, each frame is also drawn there."""

    keeps_orphaned_outputs: ClassVar[bool] = False

    detector: Detector
    guard: OverwriteGuard = OverwriteGuard(())  # noqa: RUF009  # it is immutable

    def describe_options(self) -> dict[str, object]:
        from denseface.batch.fingerprints import describe_detector

        return describe_detector(self.detector)

    def process(self, job: FileJob, worker_count: int) -> Iterator[Record]:
        is_drawn = job.output_path is not None
        for frame, faces in self.detector.frames(job.input_file.path, full_size=is_drawn, workers=worker_count):
            if job.output_path is not None:
                from denseface.render.draw import draw

                path = build_output_path(job.output_path, frame.index)
                yield write_output_image(draw(frame.image, faces), path, self.guard)
            yield FrameResult(job.input_file.name, frame.index, frame.width, frame.height, faces, frame.time)


@dataclass(frozen=True)
class HeatmapProcessor:
    """Writes each page of an image under the detector's heat map."""

    keeps_orphaned_outputs: ClassVar[bool] = False

    detector: Detector
    guard: OverwriteGuard

    def describe_options(self) -> dict[str, object]:
        from denseface.batch.fingerprints import describe_detector

        return describe_detector(self.detector)

    def process(self, job: FileJob, worker_count: int) -> Iterator[Record]:
        from denseface.render.heatmap import overlay

        assert job.output_path is not None
        if job.input_file.is_video:
            raise MediaError("heatmap takes images, and this is a video")
        for frame in read_frames(job.input_file.path):
            image = overlay(frame.image, self.detector.heat_map(frame.image))
            yield write_output_image(image, build_output_path(job.output_path, frame.index), self.guard)
