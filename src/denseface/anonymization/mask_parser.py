"""Parsing the text of a mask file, with errors that name the line."""

import json
import os
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from denseface.anonymization import mask_format
from denseface.anonymization.mask_entry import MaskEntry
from denseface.anonymization.plan import MaskTrack
from denseface.errors import MaskFileError


def normalize_name(name: str) -> str:
    """Return a key that is equal for all spellings of one path, such as `a.jpg` and `./a.jpg`."""
    return unicodedata.normalize("NFC", os.path.normcase(os.path.abspath(name)))


@contextmanager
def _wrap_line_errors(path: Path, line_number: int) -> Iterator[None]:
    try:
        yield
    except json.JSONDecodeError as error:
        cause = f"invalid JSON at column {error.colno}: {error.msg}; expected one JSON object per line"
        raise MaskFileError(f"{path}, line {line_number}: {cause}") from error
    except (ValueError, RecursionError) as error:
        raise MaskFileError(f"{path}, line {line_number}: {error}") from error


def parse_mask_lines(path: Path, lines: list[str]) -> dict[str, MaskEntry]:
    """Return the entries by normalized name. Lines may be in any order, and blank lines are skipped.

    Raises:
        MaskFileError: A line is invalid. The message names `path` and the line number.
    """
    entries: dict[str, MaskEntry] = {}
    track_lines: list[tuple[int, str]] = []
    for line_number, text in enumerate(lines, 1):
        if not text.strip():
            continue
        with _wrap_line_errors(path, line_number):
            line = json.loads(text)
            keys = line.keys() if isinstance(line, dict) else set()
            if "format" in keys:
                mask_format.validate_header(line)
            elif keys & {"track", "hide", "boxes"}:
                # Decoded again below: the objects of all lines would take 10 times the memory of their text.
                track_lines.append((line_number, text))
            elif keys & {"size", "sha256"}:
                entry = mask_format.parse_input(line)
                if entries.setdefault(normalize_name(entry.name), entry) is not entry:
                    raise ValueError(f'the input "{entry.name}" is listed twice')
            else:
                raise ValueError('not a line of a mask file; expected an object with "track", "sha256" or "format"')

    tracks_by_input: dict[str, dict[int, MaskTrack]] = {key: {} for key in entries}
    for line_number, text in track_lines:
        with _wrap_line_errors(path, line_number):
            line = json.loads(text)
            name = mask_format.parse_path(line)
            key = normalize_name(name)
            if key not in entries:
                raise ValueError(f'the path "{name}" has no input line (with "size" and "sha256") in this file')
            track = mask_format.parse_track(line, entries[key].plan)
            tracks = tracks_by_input[key]
            if tracks.setdefault(track.track_id, track) is not track:
                raise ValueError(f'"{name}" already has a track {track.track_id}; use an id above {max(tracks)}')

    return {
        key: replace(entry, plan=replace(entry.plan, tracks=tuple(tracks_by_input[key].values())))
        for key, entry in entries.items()
    }
