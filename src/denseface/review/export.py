"""Writing a review's outputs on a background thread, through the batch job of `denseface blur --masks`."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from denseface.anonymization.plan import MaskPlan
from denseface.anonymization.rendering import RenderConfig
from denseface.batch.blur_job import BlurProcessor
from denseface.batch.inputs import InputFile, InputSet
from denseface.batch.jobs import FileJob
from denseface.batch.records import FileError, OutputFile, Record
from denseface.batch.runner import RunConfig, run_batch
from denseface.errors import DensefaceError
from denseface.review.project import ReviewProject

logger = logging.getLogger(__name__)


class CancelledError(DensefaceError):
    """A frame callback stops an export or a detection."""


@dataclass(frozen=True)
class ExportConfig:
    """Where and how a review's outputs are written.

    Attributes:
        inputs: From `find_inputs`.
        output: The output directory, or the only input's output file.
        output_paths: One absolute path for each of `inputs.files`.
        render: The masks' appearance and what the copies keep.
        worker_count: The number of threads.
    """

    inputs: InputSet
    output: Path
    output_paths: Sequence[Path]
    render: RenderConfig
    worker_count: int


@dataclass
class _ExportStatus:
    state: Literal["idle", "running", "finished", "cancelled"] = "idle"
    total_frame_count: int = 0
    frame_counts: dict[str, int] = field(default_factory=dict)  # rendered so far, by input path
    written_count: int = 0
    current_name: str = ""
    failures: list[str] = field(default_factory=list)


class Exporter:
    """Runs one export at a time. A repeated export skips the outputs that are still current."""

    def __init__(self, project: ReviewProject, config: ExportConfig) -> None:
        self.config = config
        self._project = project
        self._status = _ExportStatus()
        self._cancel_event = threading.Event()
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()
        self._written_outputs: dict[Path, tuple[MaskPlan, int]] = {}  # the plan applied, and the modification time

    def describe_status(self) -> dict[str, Any]:
        """Return the state, progress in [0, 1] and failures of the latest export."""
        status = self._status
        fraction = sum(status.frame_counts.copy().values()) / max(status.total_frame_count, 1)
        return {
            "state": status.state,
            "progress": 1 if status.state == "finished" else fraction,
            "file_count": len(self.config.output_paths),
            "written_count": status.written_count,
            "current_name": status.current_name,
            "failures": list(status.failures),
        }

    def start_export(self) -> None:
        """Start exporting the current masks, unless an export is running."""
        with self._lock:
            if self._status.state == "running":
                return
            self._status = _ExportStatus("running")
            self._cancel_event.clear()
            self._thread = threading.Thread(target=self._run_export, name="export")
            self._thread.start()

    def cancel_export(self) -> None:
        """Stop a running export at its next frame, and wait for that. Finished outputs stay."""
        self._cancel_event.set()
        if self._thread is not None:
            self._thread.join()

    def _is_output_current(self, job: FileJob) -> bool:
        if job.payload is None or job.output_path is None or not job.output_path.exists():
            return False
        return self._written_outputs.get(job.output_path) == (job.payload.plan, job.output_path.stat().st_mtime_ns)

    def _run_export(self) -> None:
        status = self._status
        try:
            jobs = self._project.build_jobs(self.config.output_paths)
            pending_jobs = [job for job in jobs if not self._is_output_current(job)]
            status.written_count = len(jobs) - len(pending_jobs)
            status.total_frame_count = sum(job.payload.plan.frame_count for job in pending_jobs if job.payload)
            self._run_jobs(pending_jobs, status)
        except CancelledError:
            status.state = "cancelled"
            return
        except Exception as error:  # the page must learn of any failure, or it would poll without end
            if not isinstance(error, DensefaceError | OSError):
                logger.exception("the export failed")
            status.failures.append(str(error) or repr(error))
        status.state = "finished"

    def _run_jobs(self, jobs: Sequence[FileJob], status: _ExportStatus) -> None:
        jobs_by_path = {job.input_file.path: job for job in jobs}

        def record_frame(job: FileJob, frame_index: int) -> None:
            if self._cancel_event.is_set():
                raise CancelledError
            status.frame_counts[job.input_file.path] = frame_index
            status.current_name = job.input_file.name

        def record_result(input_file: InputFile, record: Record) -> None:
            if isinstance(record, OutputFile):
                plan = jobs_by_path[input_file.path].payload.plan
                self._written_outputs[record.path] = (plan, record.path.stat().st_mtime_ns)
                status.frame_counts[input_file.path] = plan.frame_count
                status.written_count += 1
            elif isinstance(record, FileError):
                # The runner turns the exception of `record_frame` into an error of that one file.
                if self._cancel_event.is_set():
                    raise CancelledError
                status.failures.append(record.message)

        run_batch(
            BlurProcessor(None, self.config.render, on_frame=record_frame),
            jobs,
            replace(self.config.inputs, files=[job.input_file for job in jobs]),
            output_path=self.config.output,
            config=RunConfig(worker_count=self.config.worker_count),
            on_record=record_result,
        )
