"""The errors that denseface raises for bad input. Each message names the file and the cause."""

from importlib.util import find_spec


class DensefaceError(Exception):
    """Base of every error that is the input's fault, not the program's."""


class MediaError(DensefaceError, ValueError):
    """An image or video cannot be read or written."""


class OutputError(MediaError):
    """An output file cannot be written. The message names that file, not the input."""


class ModelError(DensefaceError, ValueError):
    """A model is unknown, damaged, or cannot run here."""


class LabelError(DensefaceError, ValueError):
    """A data set or a file of stored detections cannot be understood."""


class MaskFileError(DensefaceError, ValueError):
    """A mask file cannot be understood, or was changed by another program while in use."""


class UsageError(DensefaceError, ValueError):
    """An argument is wrong, or an extra that the call needs is not installed."""


def require_extra(extra: str, *modules: str) -> None:
    """Raise `UsageError` with the installation command for `extra`, unless all `modules` are installed."""
    for module in modules:
        if find_spec(module) is None:
            raise UsageError(f'this needs {module}; in a clone of denseface, run: pip install ".[{extra}]"')
