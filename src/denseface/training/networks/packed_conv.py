"""Convolutions rearranged so that adjacent pixels become channels, which fills the int8 kernels."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from denseface.ops.packing import BLOCK_SIZE, PACKED_PIXELS


def pack_kernel(weight: Tensor, stride: int) -> Tensor:
    """Rearrange a kernel for an (H, W, C) image that is viewed as (H, W / 4, 4 * C).

    Args:
        weight: (outputs, C, kernel height, kernel width).
        stride: The horizontal stride in pixels: 1, 2 or 4.

    Returns:
        (4 / stride * outputs, 4 * C, kernel height, packed width), for a horizontal stride of 1. Its output channels
        are those of 4 / stride adjacent output pixels.
    """
    kernel_width = weight.shape[3]
    shifts = range(0, PACKED_PIXELS, stride)
    packed_width = -(-(shifts[-1] + kernel_width) // PACKED_PIXELS)
    padding = packed_width * PACKED_PIXELS - kernel_width
    shifted = torch.cat([functional.pad(weight, (shift, padding - shift)) for shift in shifts])
    return torch.unflatten(shifted, 3, (packed_width, PACKED_PIXELS)).permute(0, 4, 1, 2, 3).flatten(1, 2)


def make_conv(weight: Tensor, bias: Tensor, stride: tuple[int, int] = (1, 1), dilation: int = 1) -> nn.Conv2d:
    """Return an unpadded convolution with this (outputs, inputs, height, width) `weight` and (outputs,) `bias`."""
    output_count, input_count, height, width = weight.shape
    conv = nn.Conv2d(input_count, output_count, (height, width), stride, dilation=dilation, device="meta")
    conv.weight = nn.Parameter(weight.detach().contiguous())
    conv.bias = nn.Parameter(bias.detach())
    return conv


def make_block_conv(weight: Tensor, bias: Tensor) -> nn.Conv2d:
    """Return a strided convolution whose 16 channels are 4x4 adjacent outputs of a single-output convolution."""
    last = BLOCK_SIZE - 1
    paddings = [(x, last - x, y, last - y) for y in range(BLOCK_SIZE) for x in range(BLOCK_SIZE)]
    block_weight = torch.cat([functional.pad(weight, padding) for padding in paddings])
    return make_conv(block_weight, bias.repeat(BLOCK_SIZE**2), (BLOCK_SIZE, BLOCK_SIZE))


class PackedConvRelu(nn.Module):
    """An unpadded convolution and ReLU: (N, H, W / 4, 4 * C) -> (N, outputs, H', W')."""

    def __init__(self, weight: Tensor, bias: Tensor, stride: int) -> None:
        super().__init__()
        self.output_count = len(weight)
        self.conv = make_conv(pack_kernel(weight, stride), bias.repeat(PACKED_PIXELS // stride), (stride, 1))

    def forward(self, packed_images: Tensor) -> Tensor:
        outputs = self.conv(packed_images.permute(0, 3, 1, 2)).relu().permute(0, 2, 3, 1)
        unpacked = outputs.reshape(outputs.shape[0], outputs.shape[1], -1, self.output_count)
        return unpacked.permute(0, 3, 1, 2)
