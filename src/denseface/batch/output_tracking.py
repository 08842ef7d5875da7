"""Which files in an output belong to denseface: refusing to replace originals, and deleting stale outputs."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from denseface.batch.fingerprints import read_output_signature
from denseface.batch.inputs import InputSet
from denseface.batch.jobs import FileJob
from denseface.batch.journal import Journal, TrackedOutput
from denseface.batch.outputs import OverwriteGuard, is_crop_or_heatmap_name, strip_index_marks
from denseface.errors import UsageError
from denseface.media.formats import detect_media_type
from denseface.utils.atomic import PARTIAL_SUFFIX, get_partial_prefix
from denseface.utils.walk import walk_files

IS_EXPORTING = "is_exporting"


def list_directories(directories: Iterable[str]) -> Iterator[str]:
    """The paths of the entries of those directories that exist."""
    for directory in directories:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            yield from (os.path.join(directory, name) for name in os.listdir(directory))


class OutputTracker:
    """Keeps a journal's list of output files in step with the disk.

    Args:
        journal: Of `root`.
        root: The output directory, or the only output file.
        inputs: The run's inputs, which are never deleted.
    """

    def __init__(self, journal: Journal, root: Path, inputs: InputSet) -> None:
        self.journal = journal
        self._root = os.path.abspath(root)
        self._inputs = inputs
        self._recover_interrupted_run()

    def _recover_interrupted_run(self) -> None:
        """Track the files that an interrupted run wrote but did not record, and delete its temporary files."""
        pending_sources = self.journal.read_pending_outputs()
        if pending_sources or self.journal.get_property(IS_EXPORTING):
            self.delete_partial_files()
        for path in list_directories({os.path.dirname(path) for path in pending_sources}):
            if source := pending_sources.get(path) or pending_sources.get(strip_index_marks(path)):
                self._track_as_stale(path, source)
        self._remove_empty_parents(pending_sources)

    def delete_partial_files(self) -> None:
        """Delete the temporary files that a killed process left in the output."""
        if os.path.isdir(self._root):
            paths = walk_files(self._root, lambda entry: entry.is_symlink(), lambda _path, _error: None)
        else:  # the other temporary files in its directory may belong to runs in progress
            prefix = get_partial_prefix(Path(self._root))
            siblings = list_directories([os.path.dirname(self._root)])
            paths = [path for path in siblings if os.path.basename(path).startswith(prefix)]
        for path in paths:
            if path.endswith(PARTIAL_SUFFIX):
                Path(path).unlink(missing_ok=True)

    def _track_as_stale(self, path: str, source: str) -> None:
        if not self.is_tracked(path) and (signature := read_output_signature(path)):
            self.journal.set_output(path, TrackedOutput(source, signature, is_current=False))

    def is_tracked(self, path: str) -> bool:
        """Whether a run wrote this file, and nothing has changed it since."""
        output = self.journal.outputs.get(path)
        return output is not None and output.signature == read_output_signature(path)

    def has_intact_outputs(self, source: str) -> bool:
        """Whether every file of the input's last run is as that run left it."""
        outputs = self.journal.get_outputs(source)
        intact_count = sum(output.is_current and self.is_tracked(path) for path, output in outputs.items())
        return intact_count == self.journal.entries[source].output_count

    def refuse_originals(self, jobs: Sequence[FileJob]) -> None:
        """Raise `UsageError` if the output directory overlaps the inputs and holds images that no run wrote.

        They would be overwritten, or omitted from the search. In a separate directory, any file may be replaced.
        """
        if not os.path.isdir(self._root):
            return
        real_root = Path(os.path.realpath(self._root))
        directories = [Path(os.path.realpath(directory)) for directory in self._inputs.directories]
        parents = [Path(os.path.realpath(directory)) for directory in self._inputs.parent_directories]
        is_inside_input = any(real_root.is_relative_to(directory) for directory in directories)
        contains_input = any(directory.is_relative_to(real_root) for directory in directories + parents)
        if str(real_root) in self._inputs.nested_outputs:
            paths = walk_files(self._root, lambda entry: entry.name.startswith((".", "@")))
        elif is_inside_input or contains_input:
            paths = [str(job.output_path) for job in jobs]
        else:
            return
        for path in paths:
            if self.is_tracked(path) or is_crop_or_heatmap_name(path) or not os.path.isfile(path):
                continue
            if detect_media_type(path) is not None:
                raise UsageError(
                    f"{path}: is not a recorded output of this command, so it may be an original, and the output "
                    "directory overlaps the inputs; choose another output directory, or move the file"
                )

    def refuse_collisions(self, jobs: Sequence[FileJob], stale_sources: Collection[str]) -> None:
        """Raise `UsageError` if a job would replace the output of another input, which a resumed run has to keep."""
        names_by_path = {str(job.output_path): job.input_file.name for job in jobs}
        sources = {job.input_file.path for job in jobs}
        for path, output in self.journal.outputs.items():
            if output.source in sources or output.source in stale_sources or not output.is_current:
                continue
            name = names_by_path.get(strip_index_marks(path) if is_crop_or_heatmap_name(path) else path)
            # An input that no longer exists may have been moved to where this job reads it.
            if name is not None and path != self._root and os.path.exists(output.source) and self.is_tracked(path):
                raise UsageError(
                    f"{path}: is the output of {output.source}, and {name} would replace it; "
                    "name both inputs, choose another output directory, or omit --resume"
                )

    def begin_jobs(self, sources_by_path: Mapping[str, str]) -> None:
        """Record the output paths that are about to be written, and track earlier crops and heat maps of them."""
        for path in list_directories({os.path.dirname(path) for path in sources_by_path}):
            if is_crop_or_heatmap_name(path) and (source := sources_by_path.get(strip_index_marks(path))):
                self._track_as_stale(path, source)
        self.journal.set_pending_outputs(sources_by_path)
        self.journal.commit()

    def begin_export(self) -> None:
        """Record that a result writer is about to write to the root."""
        self.journal.set_property(IS_EXPORTING, "yes")
        self.journal.commit()

    def end_export(self) -> None:
        self.journal.set_property(IS_EXPORTING, None)

    def mark_stale(self, source: str) -> None:
        for path, output in self.journal.get_outputs(source).items():
            self.journal.set_output(path, output._replace(is_current=False))

    def add_output(self, path: Path, source: str) -> None:
        if signature := read_output_signature(path):
            self.journal.set_output(os.path.abspath(path), TrackedOutput(source, signature, is_current=True))

    def get_stale_paths(self, sources: Collection[str]) -> list[str]:
        outputs = self.journal.outputs
        return [path for path, output in outputs.items() if not output.is_current and output.source in sources]

    def delete_outputs(self, paths: Sequence[str]) -> int:
        """Delete tracked files, and the directories that this empties. Returns the number of files deleted.

        A file that was modified, or is now an input, stays.
        """
        guard = OverwriteGuard(self._inputs.files if paths else ())
        deleted_count = 0
        for path in paths:
            if self.is_tracked(path) and not guard.is_input(path):
                os.unlink(path)
                deleted_count += 1
            self.journal.remove_output(path)
        self._remove_empty_parents(paths)
        return deleted_count

    def _remove_empty_parents(self, paths: Iterable[str]) -> None:
        """Remove the empty directories between the root and each of `paths`."""
        top_directory = Path(self._root if os.path.isdir(self._root) else os.path.dirname(self._root))
        for directory in {Path(path).parent for path in paths}:
            with suppress(OSError):  # raised at the first directory that is not empty
                while top_directory in directory.parents:
                    with suppress(FileNotFoundError):
                        directory.rmdir()
                    directory = directory.parent
