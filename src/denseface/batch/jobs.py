"""The unit of work: one input file, processed on a local thread or a Ray worker."""

import errno
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

from denseface.batch.inputs import InputFile
from denseface.batch.outputs import plan_output_paths
from denseface.batch.records import FileError, Record
from denseface.detector import MAX_DEFAULT_THREADS
from denseface.errors import DensefaceError, OutputError
from denseface.utils.threads import map_ordered

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class FileJob(NamedTuple):
    """One input and where its output goes.

    Attributes:
        input_file: The input.
        output_path: Absolute. Further outputs have `.frameN` or `.faceN` before its suffix.
        payload: A picklable argument for the processor. A resumed run repeats the job if its pickle has changed.
    """

    input_file: InputFile
    output_path: Path | None = None
    payload: Any = None


class FileProcessor(Protocol):
    """What a command does to each file. It must be picklable and thread-safe.

    Attributes:
        keeps_orphaned_outputs: Whether a resumed run keeps the outputs of inputs that were deleted or are unreadable.
    """

    keeps_orphaned_outputs: ClassVar[bool]

    def process(self, job: FileJob, worker_count: int) -> Iterator[Record]:
        """Do one job on up to `worker_count` threads. Yield an `OutputFile` after each file that is written."""

    def describe_options(self) -> Mapping[str, object]:
        """Everything besides the job that affects the output, as JSON-serializable values."""


def plan_jobs(
    files: Sequence[InputFile], output_directory: Path, get_name: Callable[[InputFile], str]
) -> list[FileJob]:
    """One job for each input, with its path from `plan_output_paths`."""
    return list(map(FileJob, files, plan_output_paths(files, output_directory, get_name), strict=True))


def count_detector_threads(files: Sequence[InputFile], worker_count: int) -> int:
    """The threads for one detector call: several for a single image, otherwise one per image or frame."""
    is_single_image = len(files) == 1 and not files[0].is_video
    return min(worker_count, MAX_DEFAULT_THREADS) if is_single_image else 1


def run_with_error_capture(processor: FileProcessor, job: FileJob, worker_count: int) -> Iterator[Record]:
    """The job's records, ending in a `FileError` if it fails, so that one bad file does not stop a run."""
    name = job.input_file.name
    if job.input_file.error:
        yield FileError(name, f"{name}: {job.input_file.error}")
        return
    try:
        yield from processor.process(job, worker_count)
    except Exception as error:
        cause = str(error) if isinstance(error, DensefaceError | OSError) else repr(error)
        cause = cause.removeprefix(f"{job.input_file.path}: ").removeprefix(f"{name}: ")
        yield FileError(name, f"{name}: {cause}", isinstance(error, OutputError), _is_disk_full(error))


def _is_disk_full(error: BaseException | None) -> bool:
    """Whether an error, or one of its causes, is a lack of disk space."""
    if error is None:
        return False
    return getattr(error, "errno", None) in DISK_FULL_ERRNOS or _is_disk_full(error.__cause__)


def run_locally(processor: FileProcessor, jobs: Sequence[FileJob], worker_count: int) -> Iterator[Iterable[Record]]:
    """Each job's records, in order.

    Images are spread over `worker_count` threads. A video, or a single image, has all of them, and its records are
    produced as they are consumed.
    """

    def start_job(job: FileJob) -> Iterable[Record]:
        if job.input_file.is_video or len(jobs) == 1:
            return run_with_error_capture(processor, job, worker_count)
        return list(run_with_error_capture(processor, job, 1))

    return map_ordered(start_job, jobs, min(worker_count, max(len(jobs), 1)))
