"""Writing images, from their samples and allowed metadata alone, in the format that the suffix names."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import cv2

from denseface.media.codecs import import_codec
from denseface.media.editable import EditableImage, ImagePage
from denseface.media.error_wrapping import wrap_encoder_errors
from denseface.media.formats import PNG, FileFormat
from denseface.media.output_formats import get_output_format
from denseface.media.pixels import swap_red_and_blue
from denseface.utils.arrays import RgbImage
from denseface.utils.atomic import write_atomically


def _write_pages(pages: list[ImagePage], file_format: FileFormat, target: str | os.PathLike[str]) -> None:
    assert file_format.writer is not None
    # Encoding to memory first, because Pillow does not notice a short write to a file descriptor on a full disk.
    with wrap_encoder_errors(target, OSError, ValueError, RuntimeError):
        write_atomically(Path(target), import_codec(file_format.writer).encode(pages))


def write_image(
    image: EditableImage, target: str | os.PathLike[str], edits: Iterable[Callable[[ImagePage], None]]
) -> None:
    """Edit each page in place and write the image atomically.

    Args:
        image: The decoded source.
        target: The output path, whose suffix selects the format.
        edits: Exactly one function for each page, which changes its `array`.

    Raises:
        UsageError: No image format is written under the suffix of `target`.
        OutputError: The format cannot hold the image, or the file cannot be written.
    """
    file_format = get_output_format(target, "image")
    for page, edit in zip(image.pages, edits, strict=True):
        edit(page)
    pages = image.pages
    if file_format is not image.file_format:
        pages = [replace(page, encoder_options={}) for page in pages]
    _write_pages(pages, file_format, target)


def write_rgb(image: RgbImage, target: str | os.PathLike[str]) -> None:
    """Write (H, W, 3) uint8 RGB atomically and without metadata, favoring speed over size."""
    file_format = get_output_format(target, "image")
    if file_format is PNG:
        # OpenCV's default PNG settings are faster than Pillow's fastest, at the same size.
        write_atomically(Path(target), cv2.imencode(".png", swap_red_and_blue(image))[1].tobytes())
    else:
        _write_pages([ImagePage(image)], file_format, target)
