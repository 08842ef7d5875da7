"""The mask file: JSON Lines with a header, and a line for each track and input. docs/review.md has the format."""

import functools
import itertools
import json
import operator
import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Self

from denseface.anonymization.mask_entry import MaskEntry, build_mask_entry, compute_digest
from denseface.anonymization.mask_format import HEADER, encode_line, serialize_input, serialize_track
from denseface.anonymization.mask_parser import normalize_name, parse_mask_lines
from denseface.anonymization.plan import MaskTrack
from denseface.errors import MaskFileError, MediaError
from denseface.utils.atomic import atomic_output_path, is_special_file, wrap_output_errors

__all__ = ["MaskEntry", "MaskFile", "build_mask_entry"]


def _read_lines(path: Path, errors: str = "strict") -> list[str]:
    try:
        return path.read_text("utf-8-sig", errors).split("\n")
    except OSError as error:
        raise MaskFileError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise MaskFileError(f"{path}: not UTF-8 text; save it as UTF-8") from error


def _count_common_components(name_a: str, name_b: str) -> int:
    """Return the number of trailing components that two paths share."""
    matches = map(operator.eq, reversed(Path(name_a).parts), reversed(Path(name_b).parts), strict=False)
    return sum(itertools.takewhile(bool, matches))


class MaskFile:
    """The entries of a mask file. Open one with `read`, `create` or `resume`. Saving is not thread-safe."""

    def __init__(self, path: Path, entries: dict[str, MaskEntry]) -> None:
        self.path = path
        self._entries = entries
        self._signature = self._read_signature()
        # The encoded track lines of each input, so that a rewrite encodes only the tracks that have changed.
        self._track_lines: dict[str, dict[MaskTrack, bytes]] = {}

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Read and validate the whole file. Raises `MaskFileError` with the number of an invalid line."""
        return cls(Path(path), parse_mask_lines(Path(path), _read_lines(Path(path))))

    @classmethod
    def create(cls, path: str | os.PathLike[str]) -> Self:
        """Write a mask file without entries, replacing any file at `path`."""
        mask_file = cls(Path(path), {})
        mask_file._rewrite({})
        return mask_file

    @classmethod
    def resume(cls, path: str | os.PathLike[str]) -> Self:
        """Read the file, or create it if it is missing. An entry whose append was interrupted is removed."""
        if not os.path.isfile(path) or not os.path.getsize(path):
            return cls.create(path)
        try:
            return cls.read(path)
        except MaskFileError:
            entries = _recover_interrupted_append(Path(path))
            if entries is None:
                raise
        mask_file = cls(Path(path), entries)
        mask_file._rewrite(entries)
        return mask_file

    def find_entry(self, name: str) -> MaskEntry | None:
        """Return the entry of the input at the path `name`, or None.

        An entry whose own path does not exist also matches an input with the same file name and content. The inputs
        can therefore be moved, or named from another working directory.
        """
        if entry := self._entries.get(normalize_name(name)):
            return entry
        if not os.path.isfile(name):
            return None
        keys = self._moved_keys.get((os.path.basename(normalize_name(name)), os.path.getsize(name)))
        if not keys:
            return None
        _, sha256 = compute_digest(name, name)
        candidates_by_rank = defaultdict(list)
        for key in keys:
            if self._entries[key].sha256 == sha256:
                candidates_by_rank[_count_common_components(key, normalize_name(name))].append(self._entries[key])
        best_candidates = candidates_by_rank[max(candidates_by_rank, default=0)]
        return best_candidates[0] if len(best_candidates) == 1 else None

    def get_entry(self, name: str) -> MaskEntry:
        """Like `find_entry`, but raises `MediaError` if the file has no entry for `name`."""
        entry = self.find_entry(name)
        if entry is None:
            raise MediaError(f"{name}: is missing from the mask file {self.path}")
        return entry

    def verify_unchanged(self) -> None:
        """Raise `MaskFileError` if another program has changed the file since it was opened."""
        if self._read_signature() not in (self._signature, None):
            raise MaskFileError(f"{self.path}: was changed by another program; run the command again to load it")

    def save_entry(self, entry: MaskEntry) -> None:
        """Append a new input's entry, or replace an existing one by an atomic rewrite of the file.

        Raises:
            MaskFileError: Another program has changed the file since it was opened.
            OutputError: The file cannot be written. It keeps its previous content.
        """
        self.verify_unchanged()
        key = normalize_name(entry.name)
        if key in self._entries or not os.path.exists(self.path):
            self._rewrite(self._entries | {key: entry})
        else:
            self._append(self._encode_entry(key, entry))
        self._entries[key] = entry

    @functools.cached_property
    def _moved_keys(self) -> dict[tuple[str, int], list[str]]:
        """The keys of the entries whose path does not exist, by file name and size."""
        moved_keys = defaultdict(list)
        for key, entry in self._entries.items():
            if not os.path.exists(entry.name):
                moved_keys[os.path.basename(key), entry.size_bytes].append(key)
        return moved_keys

    def _read_signature(self) -> tuple[int, int] | None:
        if is_special_file(self.path) or not os.path.exists(self.path):
            return None
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    def _encode_entry(self, key: str, entry: MaskEntry) -> bytes:
        cached_lines = self._track_lines.get(key, {})
        self._track_lines[key] = {
            track: cached_lines.get(track) or encode_line({"path": entry.name} | serialize_track(track))
            for track in entry.plan.tracks
        }
        # The input line comes last, so a truncated file fails validation instead of losing tracks.
        return b"".join(self._track_lines[key].values()) + encode_line(serialize_input(entry))

    def _rewrite(self, entries: dict[str, MaskEntry]) -> None:
        target = self.path if is_special_file(self.path) else self.path.resolve()
        with atomic_output_path(target) as partial_path, wrap_output_errors(target), partial_path.open("wb") as file:
            file.write(encode_line(HEADER))
            file.writelines(self._encode_entry(key, entry) for key, entry in entries.items())
        self._signature = self._read_signature()

    def _append(self, content: bytes) -> None:
        with wrap_output_errors(self.path):
            if self._signature is None:
                self.path.write_bytes(content)  # a pipe or device
                return
            size_bytes, _ = self._signature
            try:
                with self.path.open("a+b") as file:
                    file.seek(max(size_bytes - 1, 0))
                    file.write(content if file.read(1) == b"\n" else b"\n" + content)
            except OSError:
                os.truncate(self.path, size_bytes)
                raise
            finally:
                self._signature = self._read_signature()


def _recover_interrupted_append(path: Path) -> dict[str, MaskEntry] | None:
    """Return the complete entries of a file that ends inside an appended entry, or None if it has another fault."""
    *lines, fragment = _read_lines(path, errors="replace")
    with suppress(ValueError):
        json.loads(fragment or "{}")
        return None  # the last line is complete
    complete_count = max((index + 1 for index, line in enumerate(lines) if '"sha256":' in line), default=1)
    tail = [*lines[complete_count:], fragment]
    if not lines or not all('{"path": "'.startswith(line[:10]) for line in tail):
        return None
    entries = parse_mask_lines(path, lines[:complete_count])
    # A line about a recorded input was typed, not appended, so its error must be reported.
    recorded_names = [json.dumps(entry.name, ensure_ascii=False) for entry in entries.values()]
    return None if any(name in line for name in recorded_names for line in tail) else entries
