"""The decoded frame that the image and video readers return."""

from collections.abc import Callable
from dataclasses import dataclass

from denseface.errors import MediaError
from denseface.utils.arrays import RgbImage

# Maps the displayed width and height to the largest factor by which the decoder may downscale.
type DownscaleLimit = Callable[[int, int], float]

MAX_PIXELS = 300_000_000
DOWNSCALE_FACTORS = (1, 2, 4, 8)
MIN_DOWNSCALED_SIZE = 16


@dataclass(frozen=True, eq=False)
class Frame:
    """One page of an image or one frame of a video, as displayed.

    Attributes:
        image: (height / downscale_factor, width / downscale_factor, 3) uint8 RGB.
        width: Displayed width in pixels.
        height: Displayed height in pixels.
        downscale_factor: 1, 2, 4 or 8.
        index: Zero-based position in the file.
        time: Presentation time in seconds; None for an image.
        is_equirectangular: Whether the file is tagged as a 360-degree projection.
        is_interlaced: Whether the frame stores two fields, of which `image` shows the top one.
    """

    image: RgbImage
    width: int
    height: int
    downscale_factor: int = 1
    index: int = 0
    time: float | None = None
    is_equirectangular: bool = False
    is_interlaced: bool = False


def validate_size(width: int, height: int) -> None:
    """Raise `MediaError` unless the image has 1 to `MAX_PIXELS` pixels."""
    if width * height > MAX_PIXELS:
        raise MediaError(f"{width}x{height} is over the limit of {MAX_PIXELS // 10**6} megapixels")
    if not width * height:
        raise MediaError(f"the image is empty ({width}x{height})")


def list_downscale_factors(width: int, height: int, get_max_downscale: DownscaleLimit | None) -> list[int]:
    """Return the factors allowed for a frame of this displayed size, in ascending order, starting with 1."""
    if get_max_downscale is None:
        return [1]
    limit = min(get_max_downscale(width, height), min(width, height) / MIN_DOWNSCALED_SIZE)
    return [factor for factor in DOWNSCALE_FACTORS if factor <= max(limit, 1)]
