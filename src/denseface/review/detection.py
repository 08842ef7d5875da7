"""Giving each input of a review its masks: from the mask file if it has them, or else by detection."""

import functools
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from denseface.anonymization.mask_entry import MaskEntry, compute_digest
from denseface.anonymization.plan import FrameCallback
from denseface.anonymization.planning import MaskPlanner
from denseface.batch.inputs import InputFile
from denseface.errors import DensefaceError
from denseface.review.project import InputFailure, ReviewProject
from denseface.utils.threads import map_ordered


def detect_entry(
    planner: MaskPlanner, input_file: InputFile, worker_count: int, on_frame: FrameCallback | None = None
) -> MaskEntry:
    """Detect an input's faces. The digest is taken first, so a file that changes meanwhile fails verification."""
    size_bytes, sha256 = compute_digest(input_file.name, input_file.path)
    return MaskEntry(input_file.name, size_bytes, sha256, planner.plan_masks(input_file.path, worker_count, on_frame))


@contextmanager
def _show_frame_progress(progress: Progress, input_file: InputFile) -> Iterator[FrameCallback]:
    from denseface.media.demuxing import open_video

    with open_video(input_file.path) as video:
        task_id = progress.add_task("frames", total=video.stream.frames or None)
    try:
        yield lambda _frame_index: progress.advance(task_id)
    finally:
        progress.remove_task(task_id)


def _load_entry(
    project: ReviewProject, planner: MaskPlanner, progress: Progress, worker_count: int, index: int
) -> MaskEntry | InputFailure:
    input_file = project.input_files[index]
    if input_file.error:
        return InputFailure(f"{input_file.name}: {input_file.error}")
    entry = None
    try:
        if entry := project.find_saved_entry(index):
            entry.verify_input(input_file.path)
            return entry
        if not input_file.is_video:
            return detect_entry(planner, input_file, 1)
        with _show_frame_progress(progress, input_file) as on_frame:
            return detect_entry(planner, input_file, worker_count, on_frame)
    except DensefaceError as error:
        cause = str(error).removeprefix(f"{input_file.path}: ").removeprefix(f"{input_file.name}: ")
        return InputFailure(f"{input_file.name}: {cause}", is_changed=entry is not None)


def load_masks(
    project: ReviewProject, planner: MaskPlanner, worker_count: int, report_error: Callable[[str], None]
) -> None:
    """Set the entry or failure of every input, with a progress bar if standard error is a terminal.

    Each detected entry is saved at once, so an interrupted run loses only the files in progress.
    """
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task_id = progress.add_task("files", total=len(project.input_files))
        load_entry = functools.partial(_load_entry, project, planner, progress, worker_count)
        # Images run in parallel. Videos run one at a time, each on all workers.
        for is_video, thread_count in ((False, worker_count), (True, 1)):
            indices = [index for index, file in enumerate(project.input_files) if file.is_video == is_video]
            with closing(map_ordered(load_entry, indices, thread_count)) as results:
                for index, result in zip(indices, results, strict=True):
                    if isinstance(result, InputFailure):
                        project.set_failure(index, result)
                        report_error(result.message)
                    else:
                        project.set_entry(index, result)
                    progress.advance(task_id)
