"""The bookkeeping of one run, which `--resume` relies on to bring an output up to date."""

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from denseface.batch.fingerprints import (
    compute_job_digest,
    compute_options_digest,
    read_input_signature,
)
from denseface.batch.inputs import InputFile, InputSet
from denseface.batch.jobs import FileJob, FileProcessor
from denseface.batch.journal import Journal, JournalEntry
from denseface.batch.output_tracking import OutputTracker
from denseface.batch.outputs import strip_index_marks
from denseface.batch.records import FileError, OutputFile, Record, add_face_count
from denseface.batch.result_tracking import ResultTracker
from denseface.batch.resume import find_stale_sources
from denseface.batch.state import get_state_directory, open_database
from denseface.batch.writers.base import ResultWriter, SidecarWriter
from denseface.batch.writers.manifest import ManifestWriter
from denseface.errors import OutputError
from denseface.utils.atomic import is_special_file


@contextmanager
def open_run_state(
    processor: FileProcessor,
    inputs: InputSet,
    output_path: Path | None,
    writer: ResultWriter | None,
    resume: bool,
    report_message: Callable[[str], None],
) -> Iterator[RunState]:
    """Lock and open the journals of a run's output and results; see `run_batch` for the arguments.

    A crop manifest describes its directory, and so shares its journal.
    """
    results_path = None if writer is None else writer.path
    if results_path is not None and is_special_file(results_path):
        results_path = None
    elif results_path is None and isinstance(writer, SidecarWriter) and inputs.files:
        results_path = Path(inputs.files[0].base_directory)
    with ExitStack() as stack:

        def open_journal(path: Path | None, producer: object) -> Journal:
            connection = open_database(path, type(producer).__name__, report_message)
            return Journal(stack.enter_context(closing(connection)))

        try:
            tracker = None
            if output_path is not None:
                tracker = OutputTracker(open_journal(output_path, processor), output_path, inputs)
            if tracker is not None and (writer is None or isinstance(writer, ManifestWriter)):
                result_journal = tracker.journal
            else:
                result_journal = open_journal(results_path, writer)
            yield RunState(processor, inputs, tracker, result_journal, writer, resume)
        except sqlite3.Error as error:
            raise OutputError(f"{get_state_directory()}: cannot update the journal: {error}") from error


class RunState:
    """Call `select_jobs`, then `store_records` for each job, `remove_stale_outputs` and `write_results`.

    Attributes:
        removed_input_count: The inputs of earlier runs that were dropped as stale.
        deleted_file_count: The stale output files that were deleted.
        orphaned_file_count: The outputs of deleted inputs that were kept.
    """

    def __init__(
        self,
        processor: FileProcessor,
        inputs: InputSet,
        tracker: OutputTracker | None,
        result_journal: Journal,
        writer: ResultWriter | None,
        resume: bool,
    ) -> None:
        self._options_digest = compute_options_digest(processor.describe_options())
        self._inputs = inputs
        self._tracker = tracker
        self._result_journal = result_journal
        self._result_tracker = None if writer is None else ResultTracker(result_journal, writer, inputs, resume)
        self._resume = resume
        self._journals = [result_journal]
        if tracker is not None and tracker.journal is not result_journal:
            self._journals.append(tracker.journal)
        self._input_signatures = {file.path: read_input_signature(file.path) for file in inputs.files}
        self._rewritten_paths: set[str] = set()
        self._keeps_orphaned_outputs = processor.keeps_orphaned_outputs
        self._failed_sources: set[str] = set()
        self.orphaned_file_count = 0
        self.removed_input_count = 0
        self.deleted_file_count = 0

    def select_jobs(self, jobs: Sequence[FileJob]) -> list[FileJob]:
        """Check the output, and return the jobs that are not up to date: all of them, unless the run resumes."""
        if self._tracker is not None:
            self._tracker.refuse_originals(jobs)
            if self._resume:
                self._tracker.refuse_collisions(jobs, find_stale_sources(self._tracker.journal, self._inputs))
        if self._result_tracker is not None:
            self._result_tracker.load_earlier_results()
        selected_jobs = [job for job in jobs if not (self._resume and self._keep_if_up_to_date(job))]
        if selected_jobs:
            self._invalidate_results()
        if self._tracker is not None:
            self._tracker.begin_jobs(
                {str(job.output_path): job.input_file.path for job in selected_jobs if job.output_path}
            )
        self._commit()
        return selected_jobs

    def _invalidate_results(self) -> None:
        if self._result_tracker is not None:
            self._result_tracker.invalidate()

    def _keep_if_up_to_date(self, job: FileJob) -> bool:
        file = job.input_file
        expected = (self._input_signatures[file.path], compute_job_digest(job, self._options_digest))
        for journal in self._journals:
            entry = journal.entries.get(file.path)
            if entry is None or entry.input_signature is None or (entry.input_signature, entry.job_digest) != expected:
                return False
        if self._tracker is not None and not self._tracker.has_intact_outputs(file.path):
            return False
        entry = self._result_journal.entries[file.path]
        if (entry.name, entry.relative_path) != (file.name, file.relative_path):
            renamed_entry = entry._replace(name=file.name, relative_path=file.relative_path, sidecar=None)
            self._result_journal.set_entry(file.path, renamed_entry)
        return True

    def get_face_count(self, file: InputFile) -> int | None:
        """The faces of an input that has been processed without an error, in this run or an earlier one."""
        entry = self._result_journal.entries[file.path]
        return None if entry.job_digest is None else entry.face_count

    def store_records(self, job: FileJob, records: Iterable[Record]) -> Iterator[Record]:
        """Pass a job's records through, and commit them with its entry after the last one."""
        file = job.input_file
        previous_entry = None if self._tracker is None else self._tracker.journal.entries.get(file.path)
        self._result_journal.remove_entry(file.path)
        output_paths, face_count, error = [], None, None
        for record in records:
            if isinstance(record, OutputFile):
                output_paths.append(record.path)
            else:
                self._result_journal.add_record(file.path, record)
            if isinstance(record, FileError):
                error = record
            face_count = add_face_count(face_count, record)
            yield record

        input_signature = self._input_signatures[file.path]
        if error is not None:
            self._failed_sources.add(file.path)
        if self._tracker is not None:
            # A failure keeps the earlier outputs, unless the input has been replaced by one that cannot be read.
            is_same_input = previous_entry is not None and previous_entry.input_signature == input_signature
            if error is None or not (is_same_input or error.is_output_error or input_signature is None):
                self._tracker.mark_stale(file.path)
            for output_path in output_paths:
                self._tracker.add_output(output_path, file.path)
            if error is None:
                self._rewritten_paths.add(str(job.output_path))
        job_digest = None if error else compute_job_digest(job, self._options_digest)
        entry = JournalEntry(
            file.name, file.relative_path, file.is_video, input_signature, job_digest, len(output_paths), face_count
        )
        for journal in self._journals:
            journal.set_entry(file.path, entry)
        self._commit()

    def delete_partial_files(self) -> None:
        if self._tracker is not None:
            self._tracker.delete_partial_files()

    def remove_stale_outputs(self) -> None:
        """Delete the frames and crops that a processed input no longer has and, if resuming, all other stale data."""
        removed_sources: set[str] = set()
        for journal in self._journals if self._resume else ():
            stale_sources = find_stale_sources(journal, self._inputs)
            removed_sources |= stale_sources
            for source in stale_sources:
                journal.remove_entry(source)
                if self._tracker is not None and journal is self._tracker.journal:
                    self._tracker.mark_stale(source)
        if removed_sources:
            self._invalidate_results()
        self.removed_input_count = len(removed_sources)
        if self._tracker is not None:
            sources = removed_sources | self._input_signatures.keys()
            if self._keeps_orphaned_outputs:
                deleted_sources = {source for source in removed_sources if not os.path.exists(source)}
                orphaned_paths = self._tracker.get_stale_paths(deleted_sources)
                self.orphaned_file_count = sum(map(os.path.exists, orphaned_paths))
                sources -= deleted_sources | self._failed_sources
            paths = self._tracker.get_stale_paths(sources)
            if not self._resume:
                paths = [path for path in paths if strip_index_marks(path) in self._rewritten_paths]
            self.deleted_file_count += self._tracker.delete_outputs(paths)
            self._tracker.journal.set_pending_outputs({})
        self._commit()

    def write_results(self, is_streamed: bool) -> list[FileError]:
        """Give the results to the writer, unless it already has them. Returns the errors that it reports."""
        errors: list[FileError] = []
        if self._result_tracker is not None:
            if is_streamed:
                self._result_tracker.mark_written()
            else:
                errors = self._result_tracker.write_results()
            self.deleted_file_count += self._result_tracker.deleted_file_count
        self._commit()
        return errors

    def _commit(self) -> None:
        for journal in self._journals:
            journal.commit()
