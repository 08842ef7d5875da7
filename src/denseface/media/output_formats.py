"""Choosing the format of an output, so that its content always matches its suffix."""

import os

from denseface.errors import UsageError
from denseface.media import formats
from denseface.media.formats import FileFormat, MediaType


def get_output_format(target: str | os.PathLike[str], media_type: MediaType) -> FileFormat:
    """Return the format that the suffix of `target` names.

    Raises:
        UsageError: No format for `media_type` is written under that suffix.
    """
    file_format = formats.get_format_by_suffix(target)
    if file_format and file_format.writer and file_format.media_type == media_type:
        return file_format
    suffixes = [entry.suffixes[0] for entry in formats.FORMATS if entry.writer and entry.media_type == media_type]
    subject = "an image" if media_type == "image" else "a video"
    raise UsageError(
        f"{os.fspath(target)}: {subject} cannot be saved as {formats.get_suffix(target) or 'a name without a suffix'}; "
        f"the suffix must be one of {', '.join(suffixes)}"
    )


def validate_target(source_path: str | os.PathLike[str], target: str | os.PathLike[str]) -> None:
    """Raise `UsageError` if the file at `source_path` cannot be written under the suffix of `target`."""
    media_type = formats.detect_media_type(source_path)
    if media_type:
        get_output_format(target, media_type)


def get_added_suffix(path: str | os.PathLike[str]) -> str:
    """Return the suffix to append to the name of `path` to name its copy; empty if the name already fits."""
    content_format = formats.detect_format(path)
    named_format = formats.get_format_by_suffix(path)
    if content_format is None:
        return ""
    if content_format.media_type == "video":
        # The streams are written anew, so any writable container will do.
        if named_format and named_format.writer and named_format.media_type == "video":
            return ""
        return (content_format if content_format.writer else formats.MATROSKA).suffixes[0]
    output_format = content_format if content_format.writer else formats.PNG
    return "" if output_format is named_format else output_format.suffixes[0]
