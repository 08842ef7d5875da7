"""Results as lines of text: JSON Lines, CSV, and a table for terminals."""

import csv
import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from denseface.batch.records import FileError, FileResult, FrameResult, ImportedRows, Record
from denseface.batch.serialization import encode_record
from denseface.batch.writers.base import get_utf8_stdout, open_text_output, open_utf8
from denseface.utils.atomic import wrap_output_errors
from denseface.utils.text import escape_unprintable

BOX_COLUMNS = ("x1", "y1", "x2", "y2")
LANDMARK_COLUMNS = tuple(f"{name}_{axis}" for name in ("eye1", "eye2", "nose", "mouth1", "mouth2") for axis in "xy")
FRAME_COLUMNS = ("path", "frame", "time", "width", "height")
FACE_COLUMNS = ("track", "score", *BOX_COLUMNS, "angle", *LANDMARK_COLUMNS)
CSV_HEADER = ",".join((*FRAME_COLUMNS, *FACE_COLUMNS, "error")) + "\n"
TABLE_HEADER = "score     x1     y1     x2     y2  angle  file\n"


def escape_spreadsheet_path(path: str) -> str:
    """The same path, with `./` in front if a spreadsheet could take it for a formula, number or date."""
    has_text_suffix = os.path.splitext(path)[1][1:2].isalpha()
    is_ambiguous = path[:1] in "=+-@'\"" or path[:1].isspace() or not has_text_suffix
    return f"./{path}" if is_ambiguous and not os.path.isabs(path) and not path.startswith("./") else path


def format_csv_rows(rows: Iterable[Sequence[object]]) -> str:
    """All text is quoted, which keeps a name in one cell where a spreadsheet also splits at semicolons or tabs."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return text.getvalue()


def _format_jsonl(record: FrameResult | FileError) -> str:
    return encode_record(record) + "\n"


def _format_csv(record: FrameResult | FileError) -> str:
    """One row for each face, or one row with empty face columns."""
    path = escape_spreadsheet_path(record.path)
    if isinstance(record, FileError):
        empty_cells = [None] * (len(FRAME_COLUMNS) + len(FACE_COLUMNS) - 1)
        return format_csv_rows([[path, *empty_cells, escape_spreadsheet_path(record.message)]])
    time_seconds = None if record.time_seconds is None else round(record.time_seconds, 6)
    frame_cells = [path, record.frame_index, time_seconds, record.width, record.height]
    rows = []
    for face in record.faces.to_dicts():
        landmarks = [value for point in face["landmarks"] or () for value in point] or [None] * len(LANDMARK_COLUMNS)
        rows.append([*frame_cells, face.get("track"), face["score"], *face["box"], face["angle"], *landmarks, None])
    return format_csv_rows(rows or [[*frame_cells, *[None] * len(FACE_COLUMNS), None]])


def _format_table(record: FrameResult | FileError) -> str:
    if isinstance(record, FileError):
        return ""  # reported on standard error
    location = escape_unprintable(record.path)
    if record.time_seconds is not None:
        location += f"  {record.time_seconds:.3f} s"
    elif record.frame_index:
        location += f"  frame {record.frame_index}"
    lines = []
    for face in record.faces.to_dicts():
        box = "".join(f"{value:7.0f}" for value in face["box"])
        angle = "" if face["angle"] is None else round(face["angle"])
        track = f"  track {face['track']}" if "track" in face else ""
        lines.append(f"{face['score']:5.2f}{box}{angle:>7}  {location}{track}\n")
    return "".join(lines) or f"{'no faces':<42}{location}\n"


TEXT_FORMATS = {
    "table": (TABLE_HEADER, _format_table),
    "jsonl": ("", _format_jsonl),
    "csv": (CSV_HEADER, _format_csv),
}


@dataclass(frozen=True)
class TextWriter:
    """A `ResultWriter` that can also write each record as soon as it is known.

    Attributes:
        path: None for standard output.
        text_format: A key of `TEXT_FORMATS`.
    """

    path: Path | None
    text_format: str = "jsonl"

    def describe_options(self) -> dict[str, object]:
        return {"text_format": self.text_format}

    def _format_record(self, record: Record) -> str:
        if isinstance(record, FrameResult | FileError):
            return TEXT_FORMATS[self.text_format][1](record)
        return record.text if isinstance(record, ImportedRows) else ""

    def write(self, results: Iterable[FileResult]) -> Iterable[Path]:
        with open_text_output(self.path) as file:
            file.write(TEXT_FORMATS[self.text_format][0])
            file.writelines(self._format_record(record) for result in results for record in result.records)
        return ()

    @contextmanager
    def open_stream(self) -> Iterator[Callable[[Record], None]]:
        """Yield a function that writes and flushes one record. This is not atomic, so `path` must hold no data."""
        name = self.path or Path("standard output")
        with wrap_output_errors(name):
            if self.path is not None:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            file = get_utf8_stdout() if self.path is None else open_utf8(self.path, "w")
        # On a terminal, the progress bar replaces `sys.stdout` so that it can print above itself.
        destination = None if file is sys.stdout and file.isatty() else file

        def write_text(text: str) -> None:
            with wrap_output_errors(name):
                print(text, end="", file=destination, flush=True)

        try:
            write_text(TEXT_FORMATS[self.text_format][0])
            yield lambda record: write_text(self._format_record(record))
        finally:
            if self.path is not None:
                with wrap_output_errors(name):
                    file.close()
