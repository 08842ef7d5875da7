"""The forms in which `AlexNet` is exported: a dense backbone with the upscaling folded in, and a per-window head."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from denseface.detectors.ddfd_scorer import CONV1_KERNEL_SIZES, GRID_SIZE
from denseface.ops.packing import BLOCK_SIZE
from denseface.training.networks.alexnet import CONV1_STRIDE, AlexNet
from denseface.training.networks.layers import reparameterize_model
from denseface.training.networks.packed_conv import PackedConvRelu, make_block_conv, make_conv

BICUBIC_COEFFICIENT = -0.75  # OpenCV's


class LinearModel(NamedTuple):
    """An affine function of pool5."""

    weight: Tensor  # (outputs, C * 6 * 6)
    bias: Tensor  # (outputs,)


def fold_upscaling(weight: Tensor, upscale_factor: int) -> Tensor:
    """Compose bicubic upscaling with the first convolution. Both are linear.

    Args:
        weight: The (outputs, 3, 11, 11) kernel.
        upscale_factor: 2 or 4.

    Returns:
        An (outputs, 3, k, k) kernel for the image before upscaling, with k from `CONV1_KERNEL_SIZES`.
    """
    # Positions are relative to the kernel's center, in pixels before upscaling.
    original_positions, folded_positions = (
        torch.arange(size) - (size - 1) / 2 for size in (CONV1_KERNEL_SIZES[1], CONV1_KERNEL_SIZES[upscale_factor])
    )
    distances = (original_positions[:, None] / upscale_factor - folded_positions).abs()
    near = (BICUBIC_COEFFICIENT + 2) * distances**3 - (BICUBIC_COEFFICIENT + 3) * distances**2 + 1
    far = BICUBIC_COEFFICIENT * (distances**3 - 5 * distances**2 + 8 * distances - 4)
    interpolation = torch.where(distances < 1, near, far * (distances < 2))
    interpolation /= interpolation.sum(1, keepdim=True)
    return torch.einsum("ocyx,yi,xj->ocij", weight, interpolation, interpolation)


class DenseBackbone(nn.Module):
    """(1, H, W / 4, 12) packed image -> channels-last pool5 times `uint8_scale`, and blocks of `logit_bound`.

    The network upscales the image by `upscale_factor`, so adjacent windows are 32 / `upscale_factor` pixels apart.
    """

    def __init__(self, network: AlexNet, upscale_factor: int, uint8_scale: float, logit_bound: LinearModel) -> None:
        super().__init__()
        convolutions = reparameterize_model(network).convolutions
        conv1 = next(layer for layer in convolutions.modules() if isinstance(layer, nn.Conv2d))
        assert conv1.bias is not None
        folded_weight = fold_upscaling(conv1.weight.data, upscale_factor)
        stem = PackedConvRelu(folded_weight, conv1.bias.data, CONV1_STRIDE // upscale_factor)
        self.convolutions = nn.Sequential(stem, *list(convolutions)[1:])
        bound_weight = logit_bound.weight.reshape(1, -1, GRID_SIZE, GRID_SIZE)
        self.logit_bound = make_block_conv(bound_weight, logit_bound.bias)
        self.logit_bound.padding = (BLOCK_SIZE, BLOCK_SIZE)  # so that partial blocks at the far edges are returned
        # As a convolution, the scaling lets the last pooling layer run in int8.
        channel_count = bound_weight.shape[1]
        self.scaling = make_conv(torch.eye(channel_count)[:, :, None, None] * uint8_scale, torch.zeros(channel_count))

    def forward(self, packed_image: Tensor) -> tuple[Tensor, Tensor]:
        pool5 = self.convolutions(packed_image)
        return self.scaling(pool5).permute(0, 2, 3, 1), self.logit_bound(pool5).permute(0, 2, 3, 1)


class WindowHead(nn.Module):
    """(1, N, 1, 6 * 6 * C) channels-last pool5 times `uint8_scale` -> (1, N, 1, 1) logits, (1, N, 1, 4) box deltas."""

    def __init__(self, network: AlexNet, uint8_scale: float) -> None:
        super().__init__()

        def make_pool5_conv(weight: Tensor, bias: Tensor) -> nn.Conv2d:
            channels_last = torch.unflatten(weight, 1, (-1, GRID_SIZE**2)).transpose(1, 2).flatten(1)
            return make_conv(channels_last[:, :, None, None] / uint8_scale, bias)

        fused = reparameterize_model(network)
        fc6 = make_pool5_conv(fused.fc6.weight, fused.fc6.bias)
        fc7 = make_conv(fused.fc7.weight[:, :, None, None], fused.fc7.bias)
        self.classifier = nn.Sequential(fc6, nn.ReLU(), fc7, nn.ReLU(), fused.fc8)
        self.regressor = make_pool5_conv(fused.box_weight, fused.box_bias)

    def forward(self, pool5: Tensor) -> tuple[Tensor, Tensor]:
        inputs = pool5.permute(0, 3, 1, 2)
        return self.classifier(inputs).permute(0, 2, 3, 1), self.regressor(inputs).permute(0, 2, 3, 1)
