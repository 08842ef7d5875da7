"""Anonymizing many files, from detections or from a mask file."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from denseface.anonymization import mask_format
from denseface.anonymization.api import anonymize_file
from denseface.anonymization.mask_entry import MaskEntry, compute_digest
from denseface.anonymization.mask_file import MaskFile
from denseface.anonymization.planning import MaskPlanner
from denseface.anonymization.rendering import RenderConfig, render_masks
from denseface.batch.fingerprints import describe_detector
from denseface.batch.inputs import InputFile
from denseface.batch.jobs import FileJob
from denseface.batch.records import FileResult, FileSummary, OutputFile, Record
from denseface.errors import MediaError
from denseface.media.output_formats import get_added_suffix
from denseface.utils.atomic import atomic_output_path, wrap_output_errors


def get_output_name(file: InputFile) -> str:
    """Return the input's relative path, with a suffix added if its own names no format that can hold the copy."""
    return file.relative_path if file.error else file.relative_path + get_added_suffix(file.path)


def build_mask_jobs(files: Sequence[InputFile], output_paths: Sequence[Path], mask_file: MaskFile) -> list[FileJob]:
    """Return jobs for a `BlurProcessor` without a planner. The job of an input that `mask_file` lacks fails."""
    jobs = []
    for file, output_path in zip(files, output_paths, strict=True):
        try:
            jobs.append(FileJob(file, output_path, None if file.error else mask_file.get_entry(file.name)))
        except MediaError as error:
            cause = str(error).removeprefix(f"{file.name}: ")
            jobs.append(FileJob(dataclasses.replace(file, error=cause), output_path))
    return jobs


def _serialize_entry(entry: MaskEntry) -> list[dict[str, Any]]:
    """Return an input's lines of a mask file: its tracks, then the input line."""
    track_lines = [{"path": entry.name} | mask_format.serialize_track(track) for track in entry.plan.tracks]
    return [*track_lines, mask_format.serialize_input(entry)]


@dataclass(frozen=True)
class BlurProcessor:
    """Writes an anonymized copy of each input. A file's face count is its number of hidden tracks.

    Attributes:
        planner: Plans each input's masks. If None, they are in the jobs from `build_mask_jobs`.
        config: How the copies are written.
        reports_masks: Whether each `FileSummary` carries the applied plan, for a `MaskFileWriter`.
        on_frame: Called with the job and each frame's index while masks from a mask file are rendered.
            An exception from it aborts that file.
    """

    # Originals are often deleted once they are anonymized, which leaves the copy as the only version.
    keeps_orphaned_outputs: ClassVar[bool] = True

    planner: MaskPlanner | None
    config: RenderConfig
    reports_masks: bool = False
    on_frame: Callable[[FileJob, int], object] | None = None

    def describe_options(self) -> dict[str, object]:
        options: dict[str, object] = {"render": dataclasses.asdict(self.config), "reports_masks": self.reports_masks}
        if self.planner is not None:
            options |= describe_detector(self.planner.detector)
            options["thresholds"] = dataclasses.asdict(self.planner.thresholds)
        return options

    def process(self, job: FileJob, worker_count: int) -> Iterator[Record]:
        file = job.input_file
        assert job.output_path is not None
        entry: MaskEntry | None
        if self.planner is None:
            job.payload.verify_input(file.path)
            plan = job.payload.plan
            on_frame = self.on_frame and functools.partial(self.on_frame, job)
            render_masks(file.path, job.output_path, plan, self.config, on_frame)
            entry = dataclasses.replace(job.payload, name=file.name)
        else:
            # The digest is taken first, so that it does not match an input that changes while it is processed.
            size_and_digest = compute_digest(file.name, file.path) if self.reports_masks else None
            plan = anonymize_file(file.path, job.output_path, self.planner, self.config, worker_count)
            entry = MaskEntry(file.name, *size_and_digest, plan) if size_and_digest else None
        yield OutputFile(job.output_path)
        yield FileSummary(plan.hidden_track_count, _serialize_entry(entry) if entry and self.reports_masks else None)


@dataclass(frozen=True)
class MaskFileWriter:
    """Writes the plans that a `BlurProcessor` with `reports_masks` has applied, as a mask file."""

    path: Path

    def describe_options(self) -> dict[str, object]:
        return {}

    def write(self, results: Iterable[FileResult]) -> Iterable[Path]:
        with (
            atomic_output_path(self.path) as partial_path,
            wrap_output_errors(self.path),
            partial_path.open("wb") as file,
        ):
            file.write(mask_format.encode_line(mask_format.HEADER))
            for result in results:
                # A resumed run may name the input differently from the run that processed it.
                name = {"path": result.input_file.name}
                for record in result.records:
                    if isinstance(record, FileSummary) and record.payload:
                        file.writelines(mask_format.encode_line(line | name) for line in record.payload)
        return []
