"""The journal of one output: which inputs it was made from, their records, and the files that were written."""

import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from denseface.batch.inputs import InputFile
from denseface.batch.serialization import StoredRecord, decode_record, encode_record


class JournalEntry(NamedTuple):
    """The last run of one input.

    Attributes:
        name: `InputFile.name`.
        relative_path: `InputFile.relative_path`.
        is_video: `InputFile.is_video`.
        input_signature: From `read_input_signature`, before the input was read.
        job_digest: From `compute_job_digest`; None if the job failed, or how it was run is unknown.
        output_count: The number of files written.
        face_count: None if the command counts no faces.
        sidecar: The path and signature of the sidecar that holds these results, once it has been written.
    """

    name: str
    relative_path: str
    is_video: bool = False
    input_signature: str | None = None
    job_digest: str | None = None
    output_count: int = 0
    face_count: int | None = None
    sidecar: list[str] | None = None

    def build_input_file(self, source: str) -> InputFile:
        return InputFile(self.name, source, self.relative_path, self.is_video)


class TrackedOutput(NamedTuple):
    """A file that a run wrote, and so may replace or delete.

    Attributes:
        source: The absolute path of its input.
        signature: From `read_output_signature`. A file that no longer matches belongs to the user.
        is_current: False once its input has been processed again without writing it.
    """

    source: str
    signature: str
    is_current: bool


class Journal:
    """Typed access to a database from `open_database`. Changes are stored by `commit`.

    A source is the absolute path of an input. Paths are stored as bytes, since they need not be valid Unicode.

    Attributes:
        entries: By source.
        outputs: By absolute path.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.entries = {
            os.fsdecode(source): JournalEntry(*json.loads(fields))
            for source, fields in connection.execute("SELECT * FROM entries")
        }
        self.outputs: dict[str, TrackedOutput] = {}
        self._output_paths_by_source: defaultdict[str, set[str]] = defaultdict(set)
        for path, source, signature, is_current in connection.execute("SELECT * FROM outputs"):
            self._index_output(os.fsdecode(path), TrackedOutput(os.fsdecode(source), signature, bool(is_current)))

    def commit(self) -> None:
        self._connection.commit()

    def get_property(self, name: str) -> str | None:
        row = self._connection.execute("SELECT value FROM properties WHERE name = ?", (name,)).fetchone()
        return None if row is None else row[0]

    def set_property(self, name: str, value: str | None) -> None:
        self._connection.execute("REPLACE INTO properties VALUES (?, ?)", (name, value))

    def set_entry(self, source: str, entry: JournalEntry) -> None:
        self.entries[source] = entry
        self._connection.execute("REPLACE INTO entries VALUES (?, ?)", (os.fsencode(source), json.dumps(entry)))

    def remove_entry(self, source: str) -> None:
        """Remove an input's entry and records. Its outputs stay tracked."""
        if self.entries.pop(source, None) is not None:
            self._connection.execute("DELETE FROM entries WHERE source = ?", (os.fsencode(source),))
            self._connection.execute("DELETE FROM records WHERE source = ?", (os.fsencode(source),))

    def add_record(self, source: str, record: StoredRecord) -> None:
        self._connection.execute("INSERT INTO records VALUES (?, ?)", (os.fsencode(source), encode_record(record)))

    def read_records(self, input_file: InputFile) -> Iterator[StoredRecord]:
        query = "SELECT line FROM records WHERE source = ? ORDER BY rowid"
        for (line,) in self._connection.execute(query, (os.fsencode(input_file.path),)):
            yield decode_record(line, input_file.name)

    def get_outputs(self, source: str) -> dict[str, TrackedOutput]:
        return {path: self.outputs[path] for path in self._output_paths_by_source.get(source, ())}

    def set_output(self, path: str, output: TrackedOutput) -> None:
        self._index_output(path, output)
        row = (os.fsencode(path), os.fsencode(output.source), output.signature, output.is_current)
        self._connection.execute("REPLACE INTO outputs VALUES (?, ?, ?, ?)", row)

    def remove_output(self, path: str) -> None:
        self._output_paths_by_source[self.outputs.pop(path).source].remove(path)
        self._connection.execute("DELETE FROM outputs WHERE path = ?", (os.fsencode(path),))

    def _index_output(self, path: str, output: TrackedOutput) -> None:
        if path in self.outputs:
            self._output_paths_by_source[self.outputs[path].source].remove(path)
        self.outputs[path] = output
        self._output_paths_by_source[output.source].add(path)

    def read_pending_outputs(self) -> dict[str, str]:
        """The source of each output path that an interrupted run was about to write."""
        rows = self._connection.execute("SELECT * FROM pending_outputs")
        return {os.fsdecode(path): os.fsdecode(source) for path, source in rows}

    def set_pending_outputs(self, sources_by_path: Mapping[str, str]) -> None:
        self._connection.execute("DELETE FROM pending_outputs")
        rows = ((os.fsencode(path), os.fsencode(source)) for path, source in sources_by_path.items())
        self._connection.executemany("INSERT INTO pending_outputs VALUES (?, ?)", rows)


@dataclass(frozen=True)
class JournalRecords(Iterable[StoredRecord]):
    """An input's records, read from the journal at each iteration."""

    journal: Journal
    input_file: InputFile

    def __iter__(self) -> Iterator[StoredRecord]:
        return self.journal.read_records(self.input_file)
