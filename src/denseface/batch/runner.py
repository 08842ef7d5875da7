"""The batch runner, which the commands and library code share."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from denseface.batch.inputs import InputFile, InputSet
from denseface.batch.jobs import FileJob, FileProcessor, run_locally
from denseface.batch.outputs import validate_results_path
from denseface.batch.records import FileError, Record, add_face_count
from denseface.batch.summary import BatchSummary
from denseface.batch.writers.base import ResultWriter
from denseface.batch.writers.text import TextWriter
from denseface.errors import OutputError, UsageError
from denseface.utils.atomic import is_special_file
from denseface.utils.progress import track_progress
from denseface.utils.threads import count_available_cores

if TYPE_CHECKING:
    from denseface.batch.run_state import RunState


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """How a batch is run. Nothing here changes the content of an output.

    Attributes:
        worker_count: Threads, or the CPUs of a local Ray instance.
        resume: Bring the output up to date: skip the inputs whose output is current, and remove stale outputs.
        ray_address: "local" or a cluster's address; None runs on threads.
        device: With "cuda", each Ray worker asks for a GPU.
        report_message: Receives each file's error message, and any other notice for the user.
    """

    worker_count: int = field(default_factory=count_available_cores)
    resume: bool = False
    ray_address: str | None = None
    device: str = "cpu"
    report_message: Callable[[str], None] = lambda _message: None

    def __post_init__(self) -> None:
        if self.worker_count < 1:
            raise UsageError(f"worker_count must be >= 1, got {self.worker_count}")


def run_batch(
    processor: FileProcessor,
    jobs: Sequence[FileJob],
    inputs: InputSet,
    *,
    output_path: Path | None = None,
    writer: ResultWriter | None = None,
    config: RunConfig | None = None,
    on_record: Callable[[InputFile, Record], None] | None = None,
) -> BatchSummary:
    """Process each job. An input that fails is reported, and does not stop the run.

    Runs on the same output take turns. What each output was made from is recorded outside it; see `batch.state`.

    Args:
        processor: What is done to each file.
        jobs: One for each of `inputs.files`, in the same order.
        inputs: From `find_inputs`.
        output_path: The directory that holds the jobs' outputs, or the only job's output file.
        writer: Stores the records.
        config: By default all cores, without resuming.
        on_record: Receives each record in input order, on the calling thread.

    Raises:
        UsageError: An output would replace an input or an original.
        OutputError: The results or the journal cannot be written.
    """
    config = config or RunConfig()
    results_path = None if writer is None else writer.path
    if results_path is not None:
        validate_results_path(results_path, inputs.files)
    summary = BatchSummary(inputs)
    with ExitStack() as stack:
        state = None
        is_stream_only = isinstance(writer, TextWriter) and (results_path is None or is_special_file(results_path))
        if output_path is not None or not (writer is None or is_stream_only):
            from denseface.batch.run_state import open_run_state

            state = stack.enter_context(
                open_run_state(processor, inputs, output_path, writer, config.resume, config.report_message)
            )
        selected_jobs = jobs if state is None else state.select_jobs(jobs)
        summary.up_to_date_count = len(jobs) - len(selected_jobs)

        # An existing results file is replaced at the end, so that it survives a run that fails.
        is_new_file = results_path is not None and not _has_content(results_path)
        write_record = None
        with ExitStack() as stream_stack:
            if isinstance(writer, TextWriter) and (is_stream_only or is_new_file) and not summary.up_to_date_count:
                write_record = stream_stack.enter_context(writer.open_stream())
            results = stream_stack.enter_context(closing(_execute_jobs(processor, selected_jobs, config)))
            groups = (
                _observe_records(job, records, state, summary)
                for job, records in zip(selected_jobs, results, strict=True)
            )
            for input_file, record in track_progress(groups, len(selected_jobs), "files"):
                if isinstance(record, FileError):
                    config.report_message(record.message)
                if write_record is not None:
                    write_record(record)
                if on_record is not None:
                    on_record(input_file, record)

        if state is not None:
            has_earlier_results = results_path is not None and not is_new_file and not is_stream_only
            if has_earlier_results and any(error.is_disk_full for error in summary.errors):
                raise OutputError(f"{results_path}: is left as it was, because the disk is full")
            if config.ray_address is not None:
                state.delete_partial_files()  # of the workers that died
            state.remove_stale_outputs()
            for error in state.write_results(is_streamed=write_record is not None):
                config.report_message(error.message)
                summary.errors.append(error)
            summary.removed_input_count = state.removed_input_count
            summary.deleted_file_count = state.deleted_file_count
            summary.orphaned_file_count = state.orphaned_file_count
            summary.faceless_names = [file.name for file in inputs.files if state.get_face_count(file) == 0]
    return summary


def _has_content(path: Path) -> bool:
    return path.is_dir() or (path.exists() and path.stat().st_size > 0)


def _execute_jobs(processor: FileProcessor, jobs: Sequence[FileJob], config: RunConfig) -> Generator[Iterable[Record]]:
    if config.ray_address is None:
        yield from run_locally(processor, jobs, config.worker_count)
    else:
        from denseface.batch.ray_executor import run_on_ray

        yield from run_on_ray(processor, jobs, config.worker_count, config.ray_address, config.device)


def _observe_records(
    job: FileJob, records: Iterable[Record], state: RunState | None, summary: BatchSummary
) -> Iterable[tuple[InputFile, Record]]:
    """Pass one job's records through the journal, and add them to `summary`."""
    face_count = None
    has_failed = False
    for record in records if state is None else state.store_records(job, records):
        face_count = add_face_count(face_count, record)
        if isinstance(record, FileError):
            summary.errors.append(record)
            has_failed = True
        yield job.input_file, record
    if has_failed:
        return
    summary.processed_count += 1
    if face_count is not None:
        summary.face_count = (summary.face_count or 0) + face_count
    if face_count == 0:
        summary.faceless_names.append(job.input_file.name)
