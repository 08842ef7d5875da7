"""Steps that several encoders share."""

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from denseface.media.levels import convert_alpha_to_uint8, convert_to_uint8, estimate_levels
from denseface.media.orientation import EXIF_ORIENTATION_TAG, unorient_image
from denseface.media.pil_images import convert_array_to_pil
from denseface.media.pixels import convert_array_to_rgb, split_alpha
from denseface.utils.arrays import Array

if TYPE_CHECKING:
    from denseface.media.editable import ImagePage

LOSSY_QUALITY = 92


def get_only_page(pages: Sequence[ImagePage], format_name: str) -> ImagePage:
    """Return the single page, or raise `ValueError` for a format that would lose the others."""
    if len(pages) > 1:
        raise ValueError(f"{format_name} output cannot hold {len(pages)} frames; use .png, .webp or .tif")
    return pages[0]


def convert_to_unsigned(page: ImagePage, max_bit_depth: int) -> Array:
    """Return gray or RGB samples, with any alpha, as displayed: uint8, or uint16 if `max_bit_depth` is above 8."""
    array = page.array
    if page.is_cmyk:
        return convert_array_to_rgb(array, is_cmyk=True)
    if array.dtype == np.uint8 or (array.dtype == np.uint16 and max_bit_depth > 8):
        return array
    color, alpha = split_alpha(array)
    if max_bit_depth > 8:
        _, white = estimate_levels(color)
        return np.rint(np.clip(array / white, 0, 1) * 65535).astype(np.uint16)
    color = convert_to_uint8(color)
    return color if alpha is None else np.dstack([color, convert_alpha_to_uint8(alpha)])


def expand_gray_with_alpha(array: Array) -> Array:
    """Convert (H, W, 2) gray and alpha to RGBA, for an encoder without that layout."""
    return np.ascontiguousarray(array[..., [0, 0, 0, 1]]) if array.shape[2:] == (2,) else array


def convert_to_stored_image(page: ImagePage) -> Image.Image:
    """Return the page as an 8-bit PIL image in its stored orientation, which `build_exif` records."""
    return convert_array_to_pil(unorient_image(convert_to_unsigned(page, 8), page.orientation))


def build_exif(page: ImagePage) -> Image.Exif:
    """Return the page's EXIF tags, with the orientation that restores the displayed image from the stored one."""
    exif = Image.Exif()
    exif.update(page.metadata.exif or {})
    if page.orientation != 1 or EXIF_ORIENTATION_TAG in exif:
        exif[EXIF_ORIENTATION_TAG] = page.orientation
    return exif


def get_rgb_icc_profile(page: ImagePage) -> bytes | None:
    """Return the ICC profile, unless it describes CMYK samples that `convert_to_unsigned` converts."""
    return None if page.is_cmyk else page.metadata.icc_profile


def build_pillow_options(pages: Sequence[ImagePage]) -> dict[str, Any]:
    """Return the metadata and animation arguments of `Image.save`."""
    first_page = pages[0]
    metadata = first_page.metadata
    exif = build_exif(first_page)
    options: dict[str, Any] = {
        "icc_profile": get_rgb_icc_profile(first_page),
        "dpi": metadata.dpi,
        "xmp": metadata.xmp,
        "exif": exif.tobytes() if exif else None,
    }
    if len(pages) > 1:
        options["duration"] = [round(page.duration_seconds * 1000) for page in pages]
        options["loop"] = metadata.loop_count
    return {name: value for name, value in options.items() if value is not None}


def save_with_pillow(images: Sequence[Image.Image], pillow_format: str, options: dict[str, Any]) -> bytes:
    """Encode one image, or several as an animation."""
    if len({image.size for image in images}) > 1:
        raise ValueError(f"{pillow_format} output cannot hold pages of different sizes; use .tif")
    buffer = io.BytesIO()
    images[0].save(buffer, pillow_format, save_all=len(images) > 1, append_images=images[1:], **options)
    return buffer.getvalue()
