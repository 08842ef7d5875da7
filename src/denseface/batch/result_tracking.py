"""Keeping the files of a result writer in step with the journal."""

import json
import os
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace

from denseface.batch.fingerprints import read_output_signature
from denseface.batch.inputs import InputFile, InputSet, build_relative_paths
from denseface.batch.journal import Journal, JournalRecords
from denseface.batch.output_tracking import OutputTracker
from denseface.batch.records import FileError, FileResult, Sidecar
from denseface.batch.resume import import_results_file
from denseface.batch.writers.base import ResultWriter, SidecarWriter
from denseface.batch.writers.manifest import ManifestWriter
from denseface.batch.writers.text import TextWriter
from denseface.utils.walk import split_components

WRITER_SOURCE = ""  # the source of the files that a writer makes from all inputs
RESULTS_SIGNATURE = "results_signature"


class ResultTracker:
    """Decides which results a writer is given, and whether it has to run at all.

    Args:
        journal: Holds the records.
        writer: Stores them.
        inputs: Of this run.
        resume: Keep the results of other inputs, and write nothing that is current.

    Attributes:
        deleted_file_count: The writer's stale files that were deleted.
    """

    def __init__(self, journal: Journal, writer: ResultWriter, inputs: InputSet, resume: bool) -> None:
        self._journal = journal
        self._writer = writer
        self._inputs = inputs
        self._resume = resume
        self._sources = {file.path for file in inputs.files}
        self._options = json.dumps(writer.describe_options(), sort_keys=True)
        self._output_tracker = None if writer.path is None else OutputTracker(journal, writer.path, inputs)
        self._is_current = False
        self.deleted_file_count = 0

    def load_earlier_results(self) -> None:
        """Forget other inputs' results, except those that a resumed run finds in its output."""
        journal, writer = self._journal, self._writer
        is_resumed = self._resume and writer.path is not None and writer.path.exists()
        if not is_resumed and not isinstance(writer, ManifestWriter | SidecarWriter):
            for source in journal.entries.keys() - self._sources:
                journal.remove_entry(source)
        # A manifest also depends on whether other inputs' crops still exist, so it is always written.
        if not is_resumed or writer.path is None or isinstance(writer, ManifestWriter | SidecarWriter):
            return
        self._is_current = journal.get_property(RESULTS_SIGNATURE) == self._read_signature()
        if not self._is_current and isinstance(writer, TextWriter) and writer.path.is_file():
            import_results_file(journal, writer.path, writer.text_format, self._inputs)

    def _read_signature(self) -> str | None:
        """Identifies the state of the writer's file or directory, its options, and the inputs' names and order."""
        if self._writer.path is None or not self._writer.path.exists():
            return None
        status = self._writer.path.stat()
        names = "\0".join(f"{file.name}\0{file.relative_path}" for file in self._inputs.files)
        return f"{status.st_size} {status.st_mtime_ns} {self._options} {zlib.crc32(os.fsencode(names))}"

    def invalidate(self) -> None:
        """Record that the journal is about to differ from what was last written."""
        self._is_current = False
        self._journal.set_property(RESULTS_SIGNATURE, None)

    def write_results(self) -> list[FileError]:
        """Run the writer, unless all its files are current. Returns the errors that it reports."""
        tracker = self._output_tracker
        if self._is_current and tracker and all(map(tracker.is_tracked, self._journal.get_outputs(WRITER_SOURCE))):
            return []
        self.invalidate()
        if tracker is not None:
            tracker.begin_export()
            tracker.mark_stale(WRITER_SOURCE)
        errors = []
        results = [FileResult(file, JournalRecords(self._journal, file)) for file in self._select_files()]
        for outcome in self._writer.write(results):
            if isinstance(outcome, FileError):
                errors.append(outcome)
            elif isinstance(outcome, Sidecar):
                entry = self._journal.entries[outcome.source]
                sidecar = [str(outcome.path), self._read_sidecar_signature(outcome.path)]
                self._journal.set_entry(outcome.source, entry._replace(sidecar=sidecar))
            elif tracker is not None:
                tracker.add_output(outcome, WRITER_SOURCE)
        if tracker is not None:
            tracker.end_export()
        if errors:
            return errors  # the earlier files of an input that failed must not count as stale
        if tracker is not None and self._resume:
            self.deleted_file_count = tracker.delete_outputs(tracker.get_stale_paths([WRITER_SOURCE]))
        if tracker is None or not tracker.get_stale_paths([WRITER_SOURCE]):
            self.mark_written()
        return errors

    def mark_written(self) -> None:
        """Record that the writer's files hold the journal's results."""
        self._journal.set_property(RESULTS_SIGNATURE, self._read_signature())

    def _read_sidecar_signature(self, path: str | os.PathLike[str]) -> str:
        return f"{read_output_signature(path)} {self._options}"

    def _has_current_sidecar(self, file: InputFile) -> bool:
        sidecar = self._journal.entries[file.path].sidecar
        return sidecar is not None and self._read_sidecar_signature(sidecar[0]) == sidecar[1]

    def _select_files(self) -> Iterable[InputFile]:
        """This run's inputs, after the inputs of earlier runs whose results stay."""
        writer, entries = self._writer, self._journal.entries
        if isinstance(writer, SidecarWriter):
            return [file for file in self._inputs.files if not self._has_current_sidecar(file)]
        kept_sources = sorted(entries.keys() - self._sources, key=split_components)
        if isinstance(writer, ManifestWriter) and self._output_tracker is not None:
            kept_sources = list(filter(self._output_tracker.has_intact_outputs, kept_sources))
        files = [entries[source].build_input_file(source) for source in kept_sources] + self._inputs.files
        if kept_sources and not isinstance(writer, ManifestWriter) and writer.path and writer.path.is_file():
            return _share_base_directory(files)
        return files


def _share_base_directory(files: Sequence[InputFile]) -> list[InputFile]:
    """Give the inputs of several runs the relative paths that one run over all their directories would."""
    relative_paths = build_relative_paths([file.path for file in files], {file.base_directory for file in files})
    return [replace(file, relative_path=path) for file, path in zip(files, relative_paths, strict=True)]
