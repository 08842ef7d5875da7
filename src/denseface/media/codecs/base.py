"""The interface of image decoders."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from denseface.media import panorama
from denseface.media.formats import FileFormat
from denseface.media.pixels import convert_array_to_rgb, downscale_image
from denseface.utils.arrays import Array, RgbImage

if TYPE_CHECKING:
    from PIL import Image


@dataclass(frozen=True)
class ImageMetadata:
    """The metadata of one page that more than one format can store.

    Attributes:
        exif: EXIF tags.
        xmp: An XMP packet.
        icc_profile: An ICC color profile.
        color_codes: The color primaries and transfer characteristics, as ITU-T H.273 numbers them.
        dpi: Horizontal and vertical resolution in pixels per inch.
        bit_depth: How many high bits of 16-bit samples are significant.
        loop_count: How often an animation plays; 0 is forever.
    """

    exif: Image.Exif | None = None
    xmp: bytes | None = None
    icc_profile: bytes | None = None
    color_codes: tuple[int, int] | None = None
    dpi: tuple[float, float] | None = None
    bit_depth: int = 16
    loop_count: int | None = None


class Decoder(ABC):
    """An opened image file. Every method refers to the current page, which is at first the primary one."""

    file_format: FileFormat | None = None
    # What further pages are: frames in time, pages of a document, or other shots beside the primary image.
    page_kind: Literal["animation", "document", "alternative"] = "animation"

    def iterate_pages(self) -> Iterator[None]:
        """Make each page current in turn, skipping previews, thumbnails and gain maps."""
        yield

    @abstractmethod
    def get_size(self) -> tuple[int, int]:
        """Return the (width, height) of what `decode` returns, from the header."""

    def get_orientation(self) -> int:
        """Return the EXIF orientation that remains to be applied to what `decode` returns."""
        return 1

    def get_stored_orientation(self) -> int:
        """Return the orientation of the coded image, even if the decoder applies it itself."""
        return self.get_orientation()

    def is_cmyk(self) -> bool:
        """Return whether the four channels of `decode` are ink amounts."""
        return False

    @abstractmethod
    def decode(self) -> Array:
        """Return (H, W) or (H, W, C) samples with all their channels and depth."""

    def decode_rgb(self, downscale_factor: int) -> RgbImage:
        """Return (H / downscale_factor, W / downscale_factor, 3) uint8 RGB."""
        return downscale_image(convert_array_to_rgb(self.decode(), self.is_cmyk()), downscale_factor)

    def get_duration_seconds(self) -> float:
        """Return how long an animation shows the page; 0 if the file does not say."""
        return 0

    def get_xmp(self) -> bytes | None:
        """Return the XMP packet."""
        return None

    def is_equirectangular(self) -> bool:
        """Return whether the page is tagged as a 360-degree projection."""
        return panorama.is_equirectangular(self.get_xmp())

    def read_metadata(self) -> ImageMetadata:
        """Return the unfiltered metadata, except for the XMP packet."""
        return ImageMetadata()

    def get_encoder_options(self) -> dict[str, Any]:
        """Return the settings with which this module's `encode` writes a file like this one."""
        return {}
