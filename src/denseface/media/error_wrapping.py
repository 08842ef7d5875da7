"""Attributing the errors of decoders and encoders to the right file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from denseface.errors import DensefaceError, MediaError, OutputError


def describe_source(source: object) -> str:
    """Return the name by which messages refer to a path, file object or in-memory image."""
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return os.fspath(name) if isinstance(name, str | os.PathLike) else f"<{type(source).__name__}>"


def describe_cause(error: BaseException) -> str:
    """Return the text of an error without its number or the name of a temporary file."""
    return getattr(error, "strerror", None) or str(error).strip() or type(error).__name__


@contextmanager
def wrap_media_errors(source: object) -> Iterator[None]:
    """Convert what a decoder raises into a `MediaError` that names `source`. Wrap decoding only."""
    try:
        yield
    except Exception as error:  # decoders raise nearly every type for a damaged file
        name = describe_source(source)
        cause = describe_cause(error).removeprefix(f"{name}: ")
        raise MediaError(f"{name}: {cause}") from error


@contextmanager
def wrap_encoder_errors(target: str | os.PathLike[str], *error_types: type[Exception]) -> Iterator[None]:
    """Convert `error_types` into an `OutputError` that names `target`. Errors that name a file pass unchanged."""
    try:
        yield
    except DensefaceError:
        raise
    except error_types as error:
        raise OutputError(f"cannot write {os.fspath(target)}: {describe_cause(error)}") from error
