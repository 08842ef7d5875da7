"""Blocks that train with batch norm and a skip connection, and reparameterize into one convolution each."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

BATCH_NORM_MOMENTUM = 0.03
RESIDUAL_NORM_INITIAL_WEIGHT = 0.5
PREDICTION_WEIGHT_STD = 0.005


class ConvBnRelu(nn.Module):
    """Convolution, batch norm and ReLU. The skip connection joins before the ReLU, so that it can be fused too."""

    def __init__(self, conv: nn.Conv2d, batch_norm: bool = True, skip: bool = False) -> None:
        super().__init__()
        self.conv = conv
        self.skip = skip
        self.norm = nn.BatchNorm2d(conv.out_channels, momentum=BATCH_NORM_MOMENTUM) if batch_norm else None
        if skip and self.norm:
            nn.init.constant_(self.norm.weight, RESIDUAL_NORM_INITIAL_WEIGHT)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self.conv(inputs)
        if self.norm:
            outputs = self.norm(outputs)
        if self.skip:
            outputs.add_(inputs)
        return outputs.relu_()

    def compute_fused_parameters(self) -> tuple[Tensor, Tensor]:
        """Return the weight and bias of the one convolution that equals this block, in eval mode, before its ReLU."""
        weight: Tensor = self.conv.weight
        bias = torch.zeros(self.conv.out_channels) if self.conv.bias is None else self.conv.bias
        if self.norm:
            assert self.norm.running_var is not None
            assert self.norm.running_mean is not None
            scale = self.norm.weight / (self.norm.running_var + self.norm.eps).sqrt()
            weight = weight * scale.view(-1, 1, 1, 1)
            bias = (bias - self.norm.running_mean) * scale + self.norm.bias
        if self.skip:
            # Built from the weight's traced shape: an exported graph would otherwise store the whole identity kernel.
            channels = torch.arange(weight.shape[0])
            identity = (channels[:, None] == channels).to(weight.dtype)
            identity_kernel = functional.pad(identity[:, :, None, None], (1, 1, 1, 1))
            weight = weight + identity_kernel.view(self.conv.out_channels, self.conv.in_channels, 3, 3)
        return weight, bias

    def reparameterize(self) -> nn.Conv2d:
        """Return a new convolution with the fused parameters."""
        conv = copy.deepcopy(self.conv)
        weight, bias = self.compute_fused_parameters()
        conv.weight = nn.Parameter(weight.detach())
        conv.bias = nn.Parameter(bias.detach())
        return conv


class InputConvBnRelu(ConvBnRelu):
    """An unpadded block that reads uint8 levels. It computes `(inputs - MEAN) / std` first, which is fused too."""

    MEAN = 128

    def __init__(self, conv: nn.Conv2d, batch_norm: bool = True, std: float = 64) -> None:
        super().__init__(conv, batch_norm)
        self.std = std

    def forward(self, inputs: Tensor) -> Tensor:
        dtype = torch.bfloat16 if torch.is_autocast_enabled(inputs.device.type) else torch.float32
        return super().forward(inputs.to(dtype, copy=True).sub_(self.MEAN).div_(self.std))

    def compute_fused_parameters(self) -> tuple[Tensor, Tensor]:
        weight, bias = super().compute_fused_parameters()
        weight = weight / self.std
        return weight, bias - self.MEAN * weight.sum((1, 2, 3))


class PredictionConv(nn.Conv2d):
    """An output convolution, which AdamW trains in place of Muon. `logit_bias` initializes channel 0's bias."""

    def __init__(self, in_channels: int, out_channels: int, logit_bias: float = 0.0, kernel_size: int = 1) -> None:
        super().__init__(in_channels, out_channels, kernel_size)
        assert self.bias is not None
        nn.init.normal_(self.weight, std=PREDICTION_WEIGHT_STD)
        nn.init.zeros_(self.bias)
        self.bias.data[0] = logit_bias


def make_stem(out_channels: int, stem_size: int) -> InputConvBnRelu:
    """Make a convolution over squares of `stem_size` pixels that reads interleaved RGB without a transposing copy.

    Its input is the (N, H, W, 3) image viewed as (N, H, W / stem_size, 3 * stem_size), so its kernel has one column.
    """
    return InputConvBnRelu(nn.Conv2d(3 * stem_size, out_channels, (stem_size, 1), (stem_size, 1), bias=False))


def make_block(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> ConvBnRelu:
    """Make a block. A 3x3 one is padded, and is residual if it keeps the width and the resolution."""
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding=1 if kernel_size == 3 else 0, bias=False)
    return ConvBnRelu(conv, skip=in_channels == out_channels and kernel_size == 3 and stride == 1)


def make_residual_blocks(channels: int, depth: int) -> list[ConvBnRelu]:
    """Make `depth` residual 3x3 blocks."""
    return [make_block(channels, channels) for _ in range(depth)]


def make_stage(in_channels: int, out_channels: int, depth: int) -> nn.Sequential:
    """Make a block of stride 2, followed by `depth` residual blocks."""
    return nn.Sequential(make_block(in_channels, out_channels, stride=2), *make_residual_blocks(out_channels, depth))


def replace_blocks[Network: nn.Module](network: Network, convert: Callable[[ConvBnRelu], nn.Module]) -> Network:
    """Return a copy on the CPU, in eval mode, with each `ConvBnRelu` replaced by `convert(block)`."""
    converted = copy.deepcopy(network).cpu().eval()
    converted.to(memory_format=torch.contiguous_format)
    for parent in list(converted.modules()):
        for name, child in parent.named_children():
            if isinstance(child, ConvBnRelu):
                setattr(parent, name, convert(child))
    return converted


def reparameterize_model[Network: nn.Module](network: Network) -> Network:
    """Return a copy on the CPU, in eval mode, in which each block is `Sequential(convolution, ReLU)`."""
    return replace_blocks(network, lambda block: nn.Sequential(block.reparameterize(), nn.ReLU()))
