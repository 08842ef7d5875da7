"""What a run did."""

from dataclasses import dataclass, field

from denseface.batch.inputs import InputSet
from denseface.batch.records import FileError

MAX_LISTED_SUFFIXES = 5


def _format_count(count: int, singular: str, plural: str | None = None) -> str:
    return f"{count} {singular if count == 1 else plural or f'{singular}s'}"


@dataclass
class BatchSummary:
    """The counts and failures of a run.

    Attributes:
        inputs: With the counts of what input discovery omitted.
        processed_count: The inputs that were processed without an error.
        face_count: The faces in those inputs; None if the processor counts none.
        up_to_date_count: The inputs that a resumed run skipped.
        removed_input_count: The inputs of earlier runs whose results a resumed run dropped.
        deleted_file_count: The stale output files that were deleted.
        orphaned_file_count: The outputs of deleted inputs that a resumed run kept.
        errors: One for each input that failed.
        faceless_names: The inputs in which no face was found, including those that were up to date.
    """

    inputs: InputSet
    processed_count: int = 0
    face_count: int | None = None
    up_to_date_count: int = 0
    removed_input_count: int = 0
    deleted_file_count: int = 0
    orphaned_file_count: int = 0
    errors: list[FileError] = field(default_factory=list)
    faceless_names: list[str] = field(default_factory=list)

    def format_counts(self) -> str:
        """One line, with every count that is not zero."""
        parts = [f"{_format_count(self.processed_count, 'file')} done"]
        if self.face_count is not None:
            parts.append(_format_count(self.face_count, "face"))
        if self.up_to_date_count:
            parts.append(f"{self.up_to_date_count} up to date")
        if self.errors:
            parts.append(f"{len(self.errors)} failed")
        if self.removed_input_count:
            parts.append(f"{_format_count(self.removed_input_count, 'earlier input')} dropped")
        if self.deleted_file_count:
            parts.append(f"{_format_count(self.deleted_file_count, 'stale output')} deleted")
        if self.orphaned_file_count:
            parts.append(f"{_format_count(self.orphaned_file_count, 'output')} of deleted inputs kept")
        skipped_parts = self._format_skipped_counts()
        return ", ".join(parts) + (f"; skipped {', '.join(skipped_parts)}" if skipped_parts else "")

    def _format_skipped_counts(self) -> list[str]:
        parts = []
        if suffix_counts := self.inputs.other_suffix_counts:
            suffixes = [suffix or "no suffix" for suffix in sorted(suffix_counts, key=lambda s: (-suffix_counts[s], s))]
            if len(suffixes) > MAX_LISTED_SUFFIXES:
                suffixes[MAX_LISTED_SUFFIXES:] = ["..."]
            parts.append(f"{_format_count(suffix_counts.total(), 'other file')} ({', '.join(suffixes)})")
        if hidden_count := len(self.inputs.hidden_directories):
            parts.append(
                _format_count(hidden_count, "hidden or thumbnail directory", "hidden or thumbnail directories")
            )
        if excluded_count := len(self.inputs.excluded_paths):
            parts.append(_format_count(excluded_count, "excluded path"))
        if output_count := len(self.inputs.nested_outputs):
            parts.append(_format_count(output_count, "output directory", "output directories"))
        return parts
