"""Reading images: the one place where a path, bytes, file, PIL image or array becomes RGB pixels."""

import io
import os
import re
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from denseface.errors import MediaError
from denseface.media import formats
from denseface.media.codecs import import_codec
from denseface.media.codecs.base import Decoder
from denseface.media.error_wrapping import describe_source, wrap_media_errors
from denseface.media.frame import DownscaleLimit, Frame, list_downscale_factors, validate_size
from denseface.media.orientation import orient_image, orient_size
from denseface.media.pixels import convert_array_to_rgb
from denseface.utils.arrays import Array, RgbImage

if TYPE_CHECKING:
    from PIL import Image

__all__ = [
    "Frame",
    "ImageGeometry",
    "ImageSource",
    "is_array_source",
    "open_decoder",
    "read_displayed_size",
    "read_embedded_xmp",
    "read_frame",
    "read_frame_at",
    "read_frames",
    "read_image_geometry",
    "read_page_durations",
    "read_rgb",
]


class ArrayLike(Protocol):
    """An object that NumPy converts to an array, such as a tensor on the CPU."""

    def __array__(self) -> Array: ...


type ImageSource = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Image.Image | ArrayLike


class ImageGeometry(NamedTuple):
    """The size of an image as coded, and the EXIF orientation from 1 to 8 under which it is displayed."""

    stored_width: int
    stored_height: int
    orientation: int


def is_array_source(source: object) -> bool:
    """Return whether `source` is an array or tensor, as opposed to a file or a PIL image."""
    return hasattr(source, "__array__") and not isinstance(source, str | bytes)


def _create_file_decoder(file: IO[bytes], name: str) -> Decoder:
    if not (hasattr(file, "seekable") and file.seekable()):
        file = io.BytesIO(file.read())
    file.seek(0)
    header = file.read(formats.HEADER_BYTES)
    if not header:
        raise MediaError("the file is empty")
    file_format = formats.identify_format(header, name)
    if file_format is None:
        raise MediaError("not an image in a known format, or its header is damaged or cut off")
    if file_format.reader is None:
        raise MediaError(file_format.refusal_message)
    if file_format.media_type != "image":
        raise MediaError(f"expected an image, got a video ({file_format.name})")
    file.seek(0)
    try:
        decoder: Decoder = import_codec(file_format.reader).create_decoder(file)
    except MediaError:
        raise
    except Exception as error:
        raise MediaError(f"not a valid {file_format.name} image, or its header is cut off ({error})") from error
    decoder.file_format = file_format
    return decoder


def _create_decoder(source: ImageSource, stack: ExitStack) -> Decoder:
    if isinstance(source, str) and re.match(r"\w{2,}://", source) and not os.path.exists(source):
        raise MediaError("URLs are not read; download the file first and pass its path or bytes")
    if isinstance(source, str | os.PathLike):
        return _create_file_decoder(stack.enter_context(open(source, "rb")), os.fspath(source))
    if isinstance(source, bytes | bytearray | memoryview):
        return _create_file_decoder(io.BytesIO(source), "")
    if hasattr(source, "read"):
        return _create_file_decoder(source, describe_source(source))  # type: ignore[arg-type]

    # Pillow takes longer to import than a small image takes to process.
    from PIL import Image

    from denseface.media.codecs.pillow import PillowDecoder

    if not isinstance(source, Image.Image):
        raise MediaError("expected a path, bytes, a binary file, a PIL image or a NumPy array")
    return PillowDecoder(source)


@contextmanager
def open_decoder(source: ImageSource) -> Iterator[Decoder]:
    """Read the header of any source but an array. Errors inside the block become `MediaError`s that name it.

    A file or PIL image that the caller opened stays open.
    """
    with wrap_media_errors(source), ExitStack() as stack:
        yield _create_decoder(source, stack)


def _decode_frame(decoder: Decoder, get_max_downscale: DownscaleLimit | None, index: int) -> Frame:
    validate_size(*decoder.get_size())
    orientation = decoder.get_orientation()
    width, height = orient_size(decoder.get_size(), orientation)
    factor = list_downscale_factors(width, height, get_max_downscale)[-1]
    image = orient_image(decoder.decode_rgb(factor), orientation)
    return Frame(image, width, height, factor, index, is_equirectangular=decoder.is_equirectangular())


def _convert_array_to_frame(source: ImageSource) -> Frame:
    try:
        array = np.asarray(source)
    except (TypeError, RuntimeError) as error:  # a tensor on a GPU, or one that requires gradients
        raise MediaError(f"{describe_source(source)}: cannot be converted to an array: {error}") from error
    image = convert_array_to_rgb(array)
    height, width = image.shape[:2]
    validate_size(width, height)
    return Frame(image, width, height)


def read_frame(source: ImageSource, get_max_downscale: DownscaleLimit | None = None) -> Frame:
    """Decode a file's first page, or a PIL image's current one.

    Args:
        source: A path, encoded bytes, a binary file, a PIL image, or an (H, W) or (H, W, 1 to 4) array.
        get_max_downscale: Limits the downscaling during decoding; None decodes at full size.
    """
    if is_array_source(source):
        return _convert_array_to_frame(source)
    with open_decoder(source) as decoder:
        return _decode_frame(decoder, get_max_downscale, 0)


def read_frames(source: ImageSource, get_max_downscale: DownscaleLimit | None = None) -> Generator[Frame]:
    """Decode every page or animation frame, but no preview, thumbnail or gain map. See `read_frame`."""
    if is_array_source(source):
        yield _convert_array_to_frame(source)
        return
    with open_decoder(source) as decoder:
        for index, _ in enumerate(decoder.iterate_pages()):
            yield _decode_frame(decoder, get_max_downscale, index)


def read_frame_at(source: ImageSource, index: int, get_max_downscale: DownscaleLimit | None = None) -> Frame:
    """Decode the page that `read_frames` yields at the zero-based `index`."""
    with open_decoder(source) as decoder:
        page_count = 0
        for _ in decoder.iterate_pages():
            if page_count == index:
                return _decode_frame(decoder, get_max_downscale, index)
            page_count += 1
        raise MediaError(f"index must be in [0, {page_count - 1}], got {index}")


def read_page_durations(source: ImageSource) -> list[float]:
    """Return how long each page is shown, in seconds; 0 if the file does not say."""
    with open_decoder(source) as decoder:
        return [decoder.get_duration_seconds() for _ in decoder.iterate_pages()]


def read_rgb(source: ImageSource) -> RgbImage:
    """Return the first page at full size, as displayed, as (H, W, 3) uint8 RGB."""
    return read_frame(source).image


def read_displayed_size(source: ImageSource) -> tuple[int, int]:
    """Return the first page's (width, height) as displayed, from the header."""
    with open_decoder(source) as decoder:
        return orient_size(decoder.get_size(), decoder.get_orientation())


def read_image_geometry(source: ImageSource) -> ImageGeometry:
    """Return the first page's stored size and orientation, from the header."""
    with open_decoder(source) as decoder:
        displayed_size = orient_size(decoder.get_size(), decoder.get_orientation())
        orientation = decoder.get_stored_orientation()
        return ImageGeometry(*orient_size(displayed_size, orientation), orientation)


def read_embedded_xmp(source: ImageSource) -> bytes | None:
    """Return the first page's XMP packet, or None if it has none."""
    with open_decoder(source) as decoder:
        return decoder.get_xmp()
