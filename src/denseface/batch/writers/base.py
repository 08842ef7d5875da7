"""The interface between the runner and the result formats."""

import io
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Protocol

from denseface.batch.records import FileError, FileResult, Sidecar
from denseface.utils.atomic import atomic_output_path, is_special_file, wrap_output_errors


class ResultWriter(Protocol):
    """Stores the results of a whole run."""

    @property
    def path(self) -> Path | None:
        """The file or directory that is written; None for standard output."""

    def describe_options(self) -> Mapping[str, object]:
        """Everything besides the results that affects what is written, as JSON-serializable values."""

    def write(self, results: Iterable[FileResult]) -> Iterable[Path | Sidecar | FileError]:
        """Write all results, once, after the last input.

        Args:
            results: In input order, with the inputs that a resumed run skipped or kept from an earlier run. It can
                be iterated more than once, and is read from disk each time.

        Returns:
            Each file that a resumed run may delete once it is no longer written, and an error for each input whose
            result could not be stored.
        """


class SidecarWriter:
    """The base class of a `ResultWriter` that merges each input's results into a file that may hold other data.

    Its `write` is given only the inputs whose sidecar is not current, and returns a `Sidecar` for each one that now is.
    A `path` of None means beside the inputs.
    """


def open_utf8(path: Path, mode: str) -> IO[str]:
    """Open a text file without newline translation. The bytes of a file name that is not UTF-8 pass through."""
    return path.open(mode, encoding="utf-8", errors="surrogateescape", newline="")


def get_utf8_stdout() -> IO[str]:
    """Standard output, set to UTF-8 whatever the console's code page."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    return sys.stdout


@contextmanager
def open_text_output(path: Path | None) -> Iterator[IO[str]]:
    """Open a UTF-8 file that replaces `path` when the block ends without an error, or standard output for None."""
    if path is None:
        yield get_utf8_stdout()
        return
    if path.is_symlink() and not is_special_file(path):
        path = path.resolve()  # the link stays
    with atomic_output_path(path) as temporary_path, wrap_output_errors(path), open_utf8(temporary_path, "w") as file:
        yield file
