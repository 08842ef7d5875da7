"""The file processor of `crop`."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

from denseface.batch.fingerprints import describe_detector
from denseface.batch.jobs import FileJob
from denseface.batch.outputs import OverwriteGuard, build_output_path
from denseface.batch.processors import write_output_image
from denseface.batch.records import FileSummary, OutputFile, Record
from denseface.batch.writers.manifest import CropInfo
from denseface.detector import Detector
from denseface.render.align import ARCFACE_SIZE, crop, validate_crop_options
from denseface.utils.arrays import Array
from denseface.utils.threads import map_ordered

# Above `Tracker`'s default `max_gap_seconds`, so a track that has been absent for this long has ended.
TRACK_END_SECONDS = 3.0
# Faces are cropped in groups, which bounds the memory of a crowd at a large `size`.
MAX_GROUP_PIXELS = 2**24
WRITER_THREADS_PER_WORKER = 2


class _Crop(NamedTuple):
    image: Array
    path: Path
    info: CropInfo


@dataclass(frozen=True)
class CropProcessor:
    """Writes each face to a file, and reports its `CropInfo`.

    Attributes:
        detector: Finds the faces.
        guard: The run's inputs.
        size: See `denseface.crop`.
        margin: See `denseface.crop`.
        best_per_track: Of a video, write only the best crop of each track; see `_compute_quality`.
    """

    keeps_orphaned_outputs: ClassVar[bool] = False

    detector: Detector
    guard: OverwriteGuard
    size: int | None = None
    margin: float | None = None
    best_per_track: bool = False

    def __post_init__(self) -> None:
        validate_crop_options(self.size, self.margin)

    def describe_options(self) -> dict[str, object]:
        options = {"size": self.size, "margin": self.margin, "best_per_track": self.best_per_track}
        return describe_detector(self.detector) | options

    def process(self, job: FileJob, worker_count: int) -> Iterator[Record]:
        yield FileSummary(0)
        crops = self._extract_crops(job, worker_count)
        if self.best_per_track and job.input_file.is_video:
            crops = self._select_best_crops(crops)
        # A write also waits for the disk, so there are more threads than cores.
        thread_count = 1 if worker_count == 1 else WRITER_THREADS_PER_WORKER * worker_count
        for output_file, info in map_ordered(self._write_crop, crops, thread_count):
            yield output_file
            yield FileSummary(1, info)

    def _write_crop(self, face_crop: _Crop) -> tuple[OutputFile, CropInfo]:
        return write_output_image(face_crop.image, face_crop.path, self.guard), face_crop.info

    def _extract_crops(self, job: FileJob, worker_count: int) -> Iterator[_Crop]:
        assert job.output_path is not None
        group_size = max(MAX_GROUP_PIXELS // (self.size or ARCFACE_SIZE) ** 2, 1)
        for frame, faces in self.detector.frames(job.input_file.path, workers=worker_count):
            time_seconds = None if frame.time is None else round(frame.time, 6)
            images = itertools.chain.from_iterable(
                crop(frame.image, faces[start : start + group_size], self.size, self.margin)
                for start in range(0, len(faces), group_size)
            )
            for face_number, (image, face) in enumerate(zip(images, faces.to_dicts(), strict=True), 1):
                path = build_output_path(job.output_path, frame.index, face_number)
                info = CropInfo(path.name, frame.index, time_seconds, face.get("track"), face["score"], face["box"])
                yield _Crop(image, path, info)

    def _compute_quality(self, info: CropInfo) -> float:
        """The score, reduced in proportion for a face that is smaller than the crop and so would be enlarged."""
        x1, y1, x2, y2 = info.box
        return info.score * min(math.sqrt((x2 - x1) * (y2 - y1)) / (self.size or ARCFACE_SIZE), 1)

    def _select_best_crops(self, crops: Iterable[_Crop]) -> Iterator[_Crop]:
        """The best crop of each track, as soon as the track has ended, so that memory does not grow with length."""
        best_crops: dict[int | None, _Crop] = {}
        last_times: dict[int | None, float] = {}  # in order of time
        for candidate in crops:
            track_id = candidate.info.track_id
            time_seconds = candidate.info.time_seconds or 0.0
            best_crop = best_crops.get(track_id)
            if best_crop is None or self._compute_quality(candidate.info) > self._compute_quality(best_crop.info):
                best_crops[track_id] = candidate._replace(image=candidate.image.copy())  # frees the rest of its group
            last_times.pop(track_id, None)
            last_times[track_id] = time_seconds
            while time_seconds - last_times[oldest_id := next(iter(last_times))] > TRACK_END_SECONDS:
                del last_times[oldest_id]
                yield best_crops.pop(oldest_id)
        yield from best_crops.values()
