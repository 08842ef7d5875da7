"""AlexNet as DDFD's window classifier."""

import pickle
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from denseface.detectors.ddfd_scorer import CONV1_KERNEL_SIZES, GRID_SIZE
from denseface.errors import ModelError
from denseface.training.networks.layers import ConvBnRelu, InputConvBnRelu, PredictionConv
from denseface.training.networks.packed_conv import pack_kernel

CONV_CHANNELS = (64, 192, 384, 256, 256)
FC_UNITS = 4096
CHANNEL_MULTIPLE = 16  # the int8 kernels compute 16 output channels at a time
CONV1_STRIDE = 4
IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)
TORCHVISION_LAYER_NAMES = (*(f"features.{index}" for index in (0, 3, 6, 8, 10)), "classifier.1", "classifier.4")


def _round_channels(channel_count: float) -> int:
    return max(round(channel_count / CHANNEL_MULTIPLE), 1) * CHANNEL_MULTIPLE


class _PackedConv1(nn.Conv2d):
    """The first convolution, on an (H, W, 3) image viewed as (H, W / 4, 12), which is much faster."""

    def __init__(self, output_count: int, bias: bool) -> None:
        super().__init__(3, output_count, CONV1_KERNEL_SIZES[1], CONV1_STRIDE, bias=bias)

    def forward(self, inputs: Tensor) -> Tensor:
        return functional.conv2d(inputs, pack_kernel(self.weight, CONV1_STRIDE), self.bias, (CONV1_STRIDE, 1))


class AlexNet(nn.Module):
    """(N, 356, 89, 12) packed patches, each a 227 px window with its context -> (N, 1) logits.

    No layer is padded, so a window scores the same alone as in dense inference.

    Args:
        width: Scales the convolutions' channel counts; its square scales the fully connected layers.
        batch_norm: Follow each convolution with batch normalization, which is fused at export.
    """

    box_weight: Tensor
    box_bias: Tensor

    def __init__(self, width: float = 1.0, batch_norm: bool = False) -> None:
        super().__init__()
        channels = [_round_channels(count * width) for count in CONV_CHANNELS]
        fc_units = _round_channels(FC_UNITS * width**2)
        pool5_size = channels[4] * GRID_SIZE**2

        def make_layer(index: int, kernel_size: int) -> ConvBnRelu:
            conv = nn.Conv2d(channels[index - 1], channels[index], kernel_size, bias=not batch_norm)
            return ConvBnRelu(conv, batch_norm=batch_norm)

        # The order of construction determines each layer's random initialization for a given seed.
        conv1 = InputConvBnRelu(_PackedConv1(channels[0], bias=not batch_norm), batch_norm)
        conv3, conv4, conv5 = (make_layer(index, 3) for index in (2, 3, 4))
        conv2 = make_layer(1, 5)
        pool = nn.MaxPool2d(3, 2)
        self.convolutions = nn.Sequential(conv1, pool, conv2, pool, conv3, conv4, conv5, pool)
        self.fc6 = nn.Linear(pool5_size, fc_units)
        self.fc7 = nn.Linear(fc_units, fc_units)
        self.fc8 = PredictionConv(fc_units, 1)  # a softmax over two classes is the sigmoid of one logit
        # R-CNN's ridge regression from pool5 to box deltas, which is fitted after training.
        self.register_buffer("box_weight", torch.zeros(4, pool5_size))
        self.register_buffer("box_bias", torch.zeros(4))

    def extract_pool5(self, packed_patches: Tensor) -> Tensor:
        """Return the (N, C * 6 * 6) outputs of the last pooling layer."""
        pool5: Tensor = self.convolutions(packed_patches.permute(0, 3, 1, 2))
        return pool5.flatten(1)

    def extract_fc7(self, pool5: Tensor) -> Tensor:
        """Return the (N, units) outputs of the seventh layer, given `extract_pool5`'s."""
        fc7: Tensor = self.fc7(self.fc6(pool5).relu())
        return fc7.relu()

    def classify_pool5(self, pool5: Tensor) -> Tensor:
        """Return (N, 1) logits, given `extract_pool5`'s outputs."""
        logits: Tensor = self.fc8(self.extract_fc7(pool5)[:, :, None, None])
        return logits.flatten(1)

    def forward(self, packed_patches: Tensor) -> tuple[Tensor]:
        return (self.classify_pool5(self.extract_pool5(packed_patches)),)

    def load_torchvision_weights(self, path: Path) -> None:
        """Load all but the last layer from a torchvision AlexNet state dict. No code in the file is run."""
        layers = [layer for layer in self.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
        try:
            state = torch.load(path, "cpu", weights_only=True)
            for layer, name in zip(layers[:-1], TORCHVISION_LAYER_NAMES, strict=True):
                layer.load_state_dict({part: state[f"{name}.{part}"] for part in ("weight", "bias")})
        except (OSError, EOFError, RuntimeError, KeyError, TypeError, IndexError, pickle.UnpicklingError) as error:
            raise ModelError(f"{path}: not a torchvision AlexNet state dict that fits width 1: {error}") from error
        # Convert the first layer from ImageNet's input normalization to InputConvBnRelu's.
        input_layer = self.convolutions[0]
        conv1 = layers[0]
        assert isinstance(input_layer, InputConvBnRelu)
        assert conv1.bias is not None
        conv1.weight.data /= torch.tensor(IMAGENET_STD)[:, None, None]
        mean_shift = (input_layer.MEAN - torch.tensor(IMAGENET_MEAN))[:, None, None]
        conv1.bias.data += (conv1.weight.data * mean_shift).sum((1, 2, 3))
        conv1.weight.data *= input_layer.std
