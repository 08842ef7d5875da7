"""What a resumed run keeps of earlier runs: which inputs are stale, and the rows of an existing results file."""

import csv
import itertools
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from typing import IO

from denseface.batch.inputs import InputSet
from denseface.batch.journal import Journal, JournalEntry
from denseface.batch.records import ImportedRows
from denseface.batch.writers.base import open_utf8
from denseface.batch.writers.text import CSV_HEADER
from denseface.errors import UsageError

JSONL_PREFIX = '{"path"'


def find_stale_sources(journal: Journal, inputs: InputSet) -> set[str]:
    """The inputs of earlier runs that were deleted, excluded or renamed.

    Only the directories that this run looked at count. Other inputs are not stale, nor are those under a directory
    that is unreadable or has no media at all, as an unmounted drive has.
    """
    known_sources = journal.entries.keys() | {output.source for output in journal.outputs.values() if output.source}
    other_sources = known_sources - {file.path for file in inputs.files}
    if not other_sources:
        return set()
    failed_paths = {file.path for file in inputs.files if file.error}
    searched_paths = inputs.directories | inputs.excluded_paths
    names = {file.name for file in inputs.files}
    real_paths = {os.path.realpath(file.path) for file in inputs.files}

    def is_stale(source: str) -> bool:
        ancestors = {source, *map(str, PurePath(source).parents)}
        if ancestors & failed_paths:
            return False
        if ancestors & searched_paths:
            return True
        if os.path.exists(source):
            return os.path.realpath(source) in real_paths
        was_moved = source in journal.entries and journal.entries[source].name in names
        return was_moved or os.path.dirname(source) in inputs.parent_directories

    return set(filter(is_stale, other_sources))


def import_results_file(journal: Journal, path: Path, text_format: str, inputs: InputSet) -> None:
    """Bring a journal in line with a results file that it does not describe: an old, edited or truncated one.

    Rows of inputs that the journal lacks are added to it, so that they are not lost. Entries of other inputs than
    `inputs` are removed if the file has no rows of them.

    Raises:
        UsageError: The file is not in `text_format`, "jsonl" or "csv".
    """
    known_names = {os.path.normpath(entry.name) for entry in journal.entries.values()}
    known_sources = set(journal.entries)
    listed_names = set()
    with open_utf8(path, "r") as file:
        try:
            for name, text in _read_csv_rows(file) if text_format == "csv" else _read_jsonl_rows(file):
                listed_names.add(os.path.normpath(name))
                if os.path.normpath(name) in known_names:
                    continue
                source = _resolve_source(name, path)
                if source not in known_sources:
                    journal.set_entry(source, JournalEntry(name, name))
                    journal.add_record(source, ImportedRows(text))
        except (ValueError, KeyError, TypeError, csv.Error) as error:
            raise UsageError(
                f"{path}: cannot resume: not a {text_format} file that `denseface detect` wrote ({error})"
            ) from error
    for source in journal.entries.keys() - {file.path for file in inputs.files}:
        if os.path.normpath(journal.entries[source].name) not in listed_names:
            journal.remove_entry(source)


def _resolve_source(name: str, results_path: Path) -> str:
    """A relative name is tried in the working directory, then beside the results file."""
    beside_results = results_path.parent / name
    return os.path.abspath(beside_results if not os.path.exists(name) and beside_results.exists() else name)


def _read_lines(file: IO[str], expected_prefix: str) -> Iterator[str]:
    """The lines after any byte order mark, once the start of the first one has been checked."""
    first_line = file.readline().removeprefix("\ufeff")
    start = first_line[: len(expected_prefix)]
    if not expected_prefix.startswith(start):
        raise ValueError(f"expected it to start with {expected_prefix[:20]!r}, got {start[:20]!r}")
    return itertools.chain([first_line], file)


def _read_jsonl_rows(file: IO[str]) -> Iterable[tuple[str, str]]:
    """The input name and the text of each row. A truncated last row is omitted."""
    for line in filter(str.strip, _read_lines(file, JSONL_PREFIX)):
        try:
            name = json.loads(line)["path"]
        except json.JSONDecodeError:
            if line.endswith("\n"):
                raise
            return
        yield os.fspath(name), line.rstrip("\r\n") + "\n"


def _read_csv_rows(file: IO[str]) -> Iterable[tuple[str, str]]:
    """The input name and the text of each row, which can span several lines. A truncated last row is omitted."""
    lines, line_copies = itertools.tee(_read_lines(file, CSV_HEADER.rstrip()))
    reader = csv.reader(lines)
    line_count = 0
    for row_index, cells in enumerate(reader):
        text = "".join(itertools.islice(line_copies, reader.line_num - line_count))
        line_count = reader.line_num
        if row_index > 0 and len(cells) == len(CSV_HEADER.split(",")) and text.count('"') % 2 == 0:
            yield cells[0], text.rstrip("\r\n") + "\n"
