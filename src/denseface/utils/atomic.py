"""Atomic file writes: after any failure, a path holds the old content or the new content, never a part."""

import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from denseface.errors import OutputError

PARTIAL_SUFFIX = ".denseface-partial"
_DESCRIPTOR_DIRECTORIES = ("/dev", "/dev/fd", "/proc/self/fd")

_active_partial_paths: set[Path] = set()


def get_partial_prefix(path: Path) -> str:
    """Return the name prefix of the temporary files of `path`, by which those of a killed process can be found."""
    return f".{zlib.crc32(os.fsencode(path.name)):08x}"


def remove_partial_files() -> None:
    """Delete the temporary files of all writes in progress, on any thread. Call it before exiting on a signal."""
    for partial_path in _active_partial_paths.copy():
        with suppress(OSError):
            partial_path.unlink()


def is_special_file(path: Path) -> bool:
    """Return whether `path` is a pipe, a device or a file descriptor, which can be written but not replaced."""
    if not os.path.exists(path) or os.path.isdir(path):
        return False
    return not os.path.isfile(path) or os.path.dirname(os.path.abspath(path)) in _DESCRIPTOR_DIRECTORIES


@contextmanager
def wrap_output_errors(path: Path) -> Iterator[None]:
    """Raise an `OSError` of the block as an `OutputError` that names `path`. A broken pipe passes unchanged."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def atomic_output_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path in the directory of `path`, which replaces `path` if the block raises nothing.

    Missing directories are created, and a replaced file keeps its permissions. A special file is yielded itself.

    Raises:
        OutputError: The directory cannot be created, or `path` cannot be replaced.
    """
    if is_special_file(path):
        yield path
        return
    with wrap_output_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f"{get_partial_prefix(path)}{os.urandom(6).hex()}{PARTIAL_SUFFIX}")
    _active_partial_paths.add(partial_path)
    try:
        yield partial_path
        with suppress(OSError):  # `path` may be new, and some file systems have no permissions
            partial_path.chmod(stat.S_IMODE(path.stat().st_mode))
        with wrap_output_errors(path):
            partial_path.replace(path)
    finally:
        with suppress(OSError):
            partial_path.unlink()
        _active_partial_paths.discard(partial_path)


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` with `content`. Raises `OutputError` on any failure, such as a full disk."""
    with atomic_output_path(path) as partial_path, wrap_output_errors(path):
        partial_path.write_bytes(content)
