"""Layouts in which adjacent pixels are channels, which fill the int8 kernels of layers with few channels."""

from denseface.utils.arrays import Array

PACKED_PIXELS = 4  # a packed convolution reads this many adjacent pixels as channels
BLOCK_SIZE = 4  # a block convolution returns 4x4 adjacent outputs as 16 channels


def pack_pixels(images: Array) -> Array:
    """View (N, height, width, C) images as (N, height, width / 4, 4 * C)."""
    return images.reshape(*images.shape[:2], -1, PACKED_PIXELS * images.shape[3])


def unpack_blocks(blocks: Array) -> Array:
    """Rearrange the (height, width, 16) outputs of a block convolution as a (4 * height, 4 * width) map."""
    height, width, _ = blocks.shape
    unpacked = blocks.reshape(height, width, BLOCK_SIZE, BLOCK_SIZE).swapaxes(1, 2)
    return unpacked.reshape(height * BLOCK_SIZE, width * BLOCK_SIZE)
