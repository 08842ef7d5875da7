"""PNG and APNG. Pillow keeps only 8 bits of color samples, so libpng, through imagecodecs, handles 16."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from PIL import Image, PngImagePlugin

from denseface.media.codecs import encoding
from denseface.media.codecs.base import Decoder, ImageMetadata
from denseface.media.codecs.pillow import PillowDecoder, open_with_pillow
from denseface.media.orientation import EXIF_ORIENTATION_TAG, parse_orientation, unorient_image
from denseface.utils.arrays import Array

if TYPE_CHECKING:
    from denseface.media.editable import ImagePage

HEADER_END = 33  # the signature and the IHDR chunk
BIT_DEPTH_OFFSET = 24
# The chunks that describe color, with their fixed lengths, so that nothing else can pass under these names.
COLOR_CHUNK_LENGTHS = {b"gAMA": 4, b"cHRM": 32, b"sRGB": 1, b"cICP": 4, b"mDCV": 24, b"cLLI": 8}


def _iterate_header_chunks(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and data of each chunk between IHDR and the pixels."""
    file = io.BytesIO(content)
    file.seek(HEADER_END)
    stream = PngImagePlugin.ChunkStream(file)
    while (chunk := stream.read())[0] != b"IDAT":
        chunk_type, _, length = chunk
        yield chunk_type, file.read(length)
        file.seek(4, io.SEEK_CUR)  # the checksum


class PngDecoder(PillowDecoder):
    """Decodes every bit depth, and reads the color chunks that Pillow skips."""

    def __init__(self, content: bytes) -> None:
        super().__init__(open_with_pillow(PngImagePlugin.PngImageFile, io.BytesIO(content)))
        self._content = content

    @cached_property
    def _color_chunks(self) -> dict[bytes, bytes]:
        chunks = _iterate_header_chunks(self._content)
        return {name: data for name, data in chunks if COLOR_CHUNK_LENGTHS.get(name) == len(data)}

    @cached_property
    def _deep_frames(self) -> Array:
        import imagecodecs

        if getattr(self.image, "is_animated", False):
            return imagecodecs.apng_decode(self._content)
        return imagecodecs.png_decode(self._content)[None]

    def get_orientation(self) -> int:
        # Pillow decodes the pixels to look for EXIF after them, which few files need.
        may_have_exif = b"eXIf" in self._content or b"Raw profile type exif" in self._content
        exif = self.image.getexif() if may_have_exif else Image.Image.getexif(self.image)
        return parse_orientation(exif.get(EXIF_ORIENTATION_TAG))

    def has_deep_color(self) -> bool:
        return self._content[BIT_DEPTH_OFFSET] == 16

    def decode(self) -> Array:
        return self._deep_frames[self.image.tell()] if self.has_deep_color() else super().decode()

    def read_metadata(self) -> ImageMetadata:
        cicp = self._color_chunks.get(b"cICP")
        return replace(super().read_metadata(), color_codes=(cicp[0], cicp[1]) if cicp else None)

    def get_encoder_options(self) -> dict[str, Any]:
        return {"default_image": bool(self.image.info.get("default_image")), "color_chunks": self._color_chunks}


def create_decoder(file: IO[bytes]) -> Decoder:
    """Read the header of a PNG file."""
    return PngDecoder(file.read())


def _insert_chunks(content: bytes, chunks: dict[bytes, bytes]) -> bytes:
    buffer = io.BytesIO()
    for chunk_type, data in chunks.items():
        PngImagePlugin.putchunk(buffer, chunk_type, data)
    return b"".join((content[:HEADER_END], buffer.getvalue(), content[HEADER_END:]))


def _encode_deep_frames(frames: list[Array], durations_ms: list[int]) -> bytes:
    import imagecodecs

    if len(frames) == 1:
        return bytes(imagecodecs.png_encode(frames[0]))
    if len(set(durations_ms)) > 1:
        raise ValueError("a 16-bit PNG animation must have one frame duration; use .tif, or .webp for 8 bits")
    stacked_frames = np.stack([np.atleast_3d(frame) for frame in frames])
    return bytes(imagecodecs.apng_encode(stacked_frames, delay=durations_ms[0]))


def encode(pages: Sequence[ImagePage]) -> bytes:
    """Encode losslessly, with 8 or 16 bits."""
    metadata = pages[0].metadata
    options = encoding.build_pillow_options(pages) | pages[0].encoder_options
    chunks = dict(options.pop("color_chunks", {}))
    if metadata.color_codes:
        chunks.setdefault(b"cICP", bytes([*metadata.color_codes, 0, 1]))  # RGB, full range
    if metadata.xmp:
        options["pnginfo"] = PngImagePlugin.PngInfo()
        options["pnginfo"].add_itxt("XML:com.adobe.xmp", metadata.xmp)
    if all(page.array.dtype == np.uint8 for page in pages):
        if options.get("default_image") and len(pages) > 1:
            options["duration"] = options["duration"][1:]  # the default image is not part of the animation
        images = [encoding.convert_to_stored_image(page) for page in pages]
        return _insert_chunks(encoding.save_with_pillow(images, "PNG", options), chunks)
    frames = [unorient_image(encoding.convert_to_unsigned(page, 16), page.orientation) for page in pages]
    content = _encode_deep_frames(frames, options.pop("duration", []))
    # Pillow serializes the metadata chunks, around a single pixel.
    chunks.update(_iterate_header_chunks(encoding.save_with_pillow([Image.new("RGB", (1, 1))], "PNG", options)))
    return _insert_chunks(content, chunks)
