"""Lines, tables and numbers of label files, with errors that give the file and line."""

import csv
import io
import json
import math
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from denseface.errors import LabelError

CSV_DELIMITERS = ",;\t"
_DECIMAL_COMMA_NUMBER = re.compile(r"[-+]?\d+,\d+(e[-+]?\d+)?", re.IGNORECASE)


class Line(NamedTuple):
    """A stripped line, and its file and line number."""

    location: str
    text: str


class Block(NamedTuple):
    """The line that names an image, and one line for each of its faces."""

    name: Line
    face_lines: list[Line]


class TableRow(NamedTuple):
    """The cells of a CSV row, and its file and line number."""

    location: str
    cells: list[str]


def read_text(path: Path) -> str:
    """Read UTF-8 text, with or without a byte-order mark, with any line ends."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise LabelError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise LabelError(f"{path}: not UTF-8 text; save it as UTF-8") from error


def read_lines(path: Path) -> list[Line]:
    """Return the lines that are not blank."""
    stripped_lines = map(str.strip, read_text(path).split("\n"))
    return [Line(f"{path}, line {number}", text) for number, text in enumerate(stripped_lines, 1) if text]


def read_json(path: Path) -> Any:
    """Parse a JSON file."""
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise LabelError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from error


def read_table(path: Path) -> list[TableRow]:
    """Return the rows of a CSV file that are not empty, with stripped cells and without empty ones at the end.

    The delimiter is the most frequent of `CSV_DELIMITERS`. Unless it is a comma, decimal commas become points.
    """
    text = read_text(path)
    # Decimal commas never outnumber the semicolons between them, so a tie goes to the later delimiter.
    delimiter = max(reversed(CSV_DELIMITERS), key=text.count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = []
    try:
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells]
            if delimiter != ",":
                cells = [cell.replace(",", ".") if _DECIMAL_COMMA_NUMBER.fullmatch(cell) else cell for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(TableRow(f"{path}, line {reader.line_num}", cells))
    except csv.Error as error:
        raise LabelError(f"{path}, line {reader.line_num}: not valid CSV: {error}") from error
    return rows


def parse_counted_blocks(lines: Sequence[Line]) -> list[Block]:
    """Parse the layout of WIDER FACE and FDDB: an image's name, its face count, and a line for each face."""
    blocks = []
    index = 0
    while index < len(lines):
        name_line = lines[index]
        count_line = lines[min(index + 1, len(lines) - 1)]
        if not count_line.text.isdecimal():
            raise LabelError(f"{count_line.location}: expected the number of faces in {name_line.text!r}")
        face_count = int(count_line.text)
        face_lines = list(lines[index + 2 : index + 2 + face_count])
        if len(face_lines) < face_count:
            raise LabelError(
                f"{count_line.location}: expected {face_count} faces, but the file ends after {len(face_lines)}"
            )
        blocks.append(Block(name_line, face_lines))
        index += 2 + face_count
        # WIDER FACE follows a count of zero with one row of zeros.
        if face_count == 0 and index < len(lines) and set(lines[index].text.split()) == {"0"}:
            index += 1
    return blocks


def read_counted_blocks(path: Path) -> list[Block]:
    """Read a file in the layout of `parse_counted_blocks`."""
    return parse_counted_blocks(read_lines(path))


def _convert_to_float(field: Any) -> float:
    try:
        return float(field)
    except TypeError, ValueError, OverflowError:
        return math.nan


def is_number(field: object) -> bool:
    """Return whether `field` is a finite number, or the text of one."""
    return math.isfinite(_convert_to_float(field))


def parse_floats(location: str, fields: Iterable[object], allowed_counts: Collection[int] = ()) -> list[float]:
    """Convert `fields` to finite numbers.

    Args:
        location: The file and line, for error messages.
        fields: Numbers, or their text.
        allowed_counts: If given, the number of fields must be one of these.
    """
    values = []
    for field in fields:
        value = _convert_to_float(field)
        if not math.isfinite(value):
            raise LabelError(f"{location}: expected a number, found {field!r}")
        values.append(value)
    if allowed_counts and len(values) not in allowed_counts:
        raise LabelError(f"{location}: expected {' or '.join(map(str, allowed_counts))} numbers, found {len(values)}")
    return values
