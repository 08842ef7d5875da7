"""GIF, through Pillow."""

from collections.abc import Sequence
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from PIL import GifImagePlugin, Image

from denseface.media.codecs import encoding
from denseface.media.codecs.base import Decoder
from denseface.media.codecs.pillow import PillowDecoder, open_with_pillow
from denseface.media.pil_images import convert_to_editable_mode
from denseface.utils.arrays import Array

if TYPE_CHECKING:
    from denseface.media.editable import ImagePage

PALETTE_SIZE = 256
TRANSPARENT_INDEX = 255


class GifDecoder(PillowDecoder):
    """Records each frame's colors before any edit."""

    def get_encoder_options(self) -> dict[str, Any]:
        color_counts: Any = convert_to_editable_mode(self.image).getcolors(PALETTE_SIZE)
        if not color_counts:
            return {}
        return {"palette": np.reshape([color for _, color in color_counts], (len(color_counts), -1))}


def create_decoder(file: IO[bytes]) -> Decoder:
    """Read the header of a GIF file."""
    return GifDecoder(open_with_pillow(GifImagePlugin.GifImageFile, file))


def _quantize_to_palette(array: Array, palette: Array) -> Array:
    """Replace each pixel by the nearest of the (K, C) colors, so that pixels away from an edit stay unchanged."""
    pixels = array.reshape(-1, palette.shape[1])
    packed_colors = pixels @ (256 ** np.arange(pixels.shape[1]))
    _, first_indices, color_indices, counts = np.unique_all(packed_colors)
    colors = pixels[first_indices].astype(int)
    # The most frequent new color, that of a solid mask, is added. In a full palette, it replaces an unused or rare one.
    packed_palette = palette @ (256 ** np.arange(pixels.shape[1]))
    is_new = ~np.isin(packed_colors[first_indices], packed_palette)
    if is_new.any():
        kept_colors = colors[~is_new][np.argsort(-counts[~is_new])][: PALETTE_SIZE - 1]
        new_color = colors[is_new][counts[is_new].argmax()]
        unused_colors = palette[~np.isin(packed_palette, packed_colors[first_indices])]
        palette = np.vstack([new_color, kept_colors, unused_colors])[:PALETTE_SIZE]
    distances = (palette**2).sum(axis=1) - 2 * colors @ palette.T
    return palette[distances.argmin(axis=1)].astype(np.uint8)[color_indices].reshape(array.shape)


def _convert_to_indexed(page: ImagePage) -> Image.Image:
    array = encoding.convert_to_unsigned(page, 8)
    if "palette" in page.encoder_options:
        array = _quantize_to_palette(array, page.encoder_options["palette"])
    image = Image.fromarray(array)
    # Median cut, and Pillow's own palette for transparent frames, shift colors even when they all fit.
    color_count = PALETTE_SIZE - 1 if page.has_alpha else PALETTE_SIZE
    indexed = image.convert("RGB").quantize(color_count, Image.Quantize.MAXCOVERAGE)
    if page.has_alpha:
        indexed.putpalette(bytes(indexed.getpalette() or []).ljust(3 * PALETTE_SIZE, b"\0"))
        indexed.paste(TRANSPARENT_INDEX, mask=image.getchannel("A").point(lambda alpha: 255 if alpha < 128 else 0))
        indexed.info["transparency"] = TRANSPARENT_INDEX
    return indexed


def encode(pages: Sequence[ImagePage]) -> bytes:
    """Encode the pages as displayed, since GIF has no orientation tag."""
    options = encoding.build_pillow_options(pages)
    if len(pages) > 1 and any(page.has_alpha for page in pages):
        options["disposal"] = 2  # clear each frame before the next
    return encoding.save_with_pillow([_convert_to_indexed(page) for page in pages], "GIF", options)
