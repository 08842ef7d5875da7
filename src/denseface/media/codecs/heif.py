"""HEIC, through libheif's own interface: Pillow's plug-in keeps only 8 bits, and registers itself globally."""

import io
from collections.abc import Iterator, Sequence
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pillow_heif
from PIL import Image

from denseface.media.codecs import encoding
from denseface.media.codecs.base import Decoder, ImageMetadata
from denseface.media.orientation import EXIF_ORIENTATION_TAG, parse_orientation, unorient_image
from denseface.utils.arrays import Array

if TYPE_CHECKING:
    from denseface.media.editable import ImagePage

COLOR_PROPERTIES = (
    "nclx_profile",
    "content_light_level",
    "mastering_display_colour_volume",
    "ambient_viewing_environment",
    "nominal_diffuse_white_luminance",
)
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


class HeifDecoder(Decoder):
    """Decodes the top-level images. libheif applies their rotation, mirroring and cropping."""

    page_kind = "alternative"

    def __init__(self, file: IO[bytes]) -> None:
        self._file = pillow_heif.open_heif(file.read(), convert_hdr_to_8bit=False, hdr_to_16bit=True)
        self._image: Any = self._file[self._file.primary_index]

    def iterate_pages(self) -> Iterator[None]:
        yield
        for index, image in enumerate(self._file):
            if index != self._file.primary_index:
                self._image = image
                yield

    def get_size(self) -> tuple[int, int]:
        width, height = self._image.size
        return width, height

    def _read_exif(self) -> Image.Exif:
        exif = Image.Exif()
        exif.load(self._image.info.get("exif") or b"")
        return exif

    def get_stored_orientation(self) -> int:
        # Cameras repeat the rotation and mirroring properties in this tag.
        return parse_orientation(self._read_exif().get(EXIF_ORIENTATION_TAG))

    def decode(self) -> Array:
        return np.array(self._image)

    def get_xmp(self) -> bytes | None:
        return self._image.info.get("xmp") or None

    def read_metadata(self) -> ImageMetadata:
        info = self._image.info
        nclx = info.get("nclx_profile")
        return ImageMetadata(
            exif=self._read_exif(),
            icc_profile=info.get("icc_profile") or None,
            color_codes=(nclx["color_primaries"], nclx["transfer_characteristics"]) if nclx else None,
            bit_depth=info["bit_depth"],
        )

    def get_encoder_options(self) -> dict[str, Any]:
        info = self._image.info
        return {name: info[name] for name in (*COLOR_PROPERTIES, "chroma") if name in info}


def create_decoder(file: IO[bytes]) -> Decoder:
    """Read the header of a HEIC file."""
    return HeifDecoder(file)


def encode(pages: Sequence[ImagePage]) -> bytes:
    """Encode one page lossily, with 8, 10 or 12 bits."""
    page = encoding.get_only_page(pages, "HEIC")
    array = encoding.expand_gray_with_alpha(unorient_image(encoding.convert_to_unsigned(page, 16), page.orientation))
    mode = MODES[np.atleast_3d(array).shape[2]]
    options: dict[str, Any] = {"quality": encoding.LOSSY_QUALITY}
    options |= encoding.build_pillow_options(pages) | page.encoder_options
    if array.dtype == np.uint16:
        mode += ";16"
        options["bit_depth"] = 10 if page.metadata.bit_depth <= 10 else 12
    if page.metadata.color_codes:
        options["color_primaries"], options["transfer_characteristics"] = page.metadata.color_codes
        nclx = options.get("nclx_profile", {})
        options["matrix_coefficients"] = nclx.get("matrix_coefficients", 6)  # BT.601
        options["full_range_flag"] = nclx.get("full_range_flag", 1)
    buffer = io.BytesIO()
    size = (array.shape[1], array.shape[0])
    pillow_heif.encode(mode, size, array.tobytes(), buffer, **options)
    return buffer.getvalue()
