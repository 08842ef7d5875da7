"""Converting between PIL images and arrays."""

import numpy as np
from PIL import Image

from denseface.media.error_wrapping import wrap_media_errors
from denseface.media.orientation import EXIF_ORIENTATION_TAG, orient_image, parse_orientation
from denseface.media.pixels import convert_array_to_rgb, downscale_image
from denseface.utils.arrays import Array, RgbImage

DEEP_MODES = ("I", "F", "I;16", "I;16B", "I;16L", "I;16N")
STRIP_PIXELS = 1 << 19


def get_pil_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation that remains to be applied. Pillow applies a TIFF's itself."""
    return 1 if image.format == "TIFF" else parse_orientation(image.getexif().get(EXIF_ORIENTATION_TAG))


def _composite_on_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def convert_pil_to_rgb(image: Image.Image, downscale_factor: int = 1) -> RgbImage:
    """Return the stored pixels as (H, W, 3) uint8 RGB, with transparent parts shown on white."""
    if image.mode in DEEP_MODES:
        return downscale_image(convert_array_to_rgb(np.asarray(image)), downscale_factor)
    width, height = image.size
    rgb = np.empty((-(-height // downscale_factor), -(-width // downscale_factor), 3), np.uint8)
    # Converting in strips avoids a full-size copy.
    row_count = max(STRIP_PIXELS // (width * downscale_factor), 1) * downscale_factor
    for top in range(0, height, row_count):
        strip = image if row_count >= height else image.crop((0, top, width, min(top + row_count, height)))
        strip = _composite_on_white(strip)
        if downscale_factor > 1:
            strip = strip.reduce(downscale_factor)
        rgb[top // downscale_factor : (top + row_count) // downscale_factor] = np.asarray(strip)
    return rgb


def convert_to_editable_mode(image: Image.Image) -> Image.Image:
    """Return the image, without loss, in a mode whose samples can be averaged: no palette and no color key."""
    if image.mode in ("I;16B", "I;16L", "I;16N"):
        return image.convert("I").convert("I;16")
    if image.mode in DEEP_MODES:
        return image
    is_gray = image.mode in ("1", "L", "LA", "La")
    if image.has_transparency_data:
        return image.convert("LA" if is_gray else "RGBA")
    if image.mode in ("L", "RGB", "CMYK"):
        return image
    return image.convert("L" if is_gray else "RGB")


def convert_array_to_pil(array: Array, is_cmyk: bool = False) -> Image.Image:
    """Wrap a uint8 array of gray, gray and alpha, RGB, RGBA or CMYK samples."""
    if is_cmyk:
        return Image.frombytes("CMYK", (array.shape[1], array.shape[0]), array.tobytes())
    return Image.fromarray(array)


def read_native_array(image: Image.Image) -> tuple[Array, str]:
    """Return a copy of a PIL image as displayed, with all its channels and depth, and its PIL mode."""
    with wrap_media_errors(image):
        editable = convert_to_editable_mode(image)
        return orient_image(np.array(editable), get_pil_orientation(image)), editable.mode
