"""The forms in which `DcfNetwork` is exported. They compute the same values, in layouts that suit int8 kernels."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from denseface.detectors.dcf_features import PATCH_SIZE
from denseface.ops.packing import PACKED_PIXELS
from denseface.training.networks.dcf import DcfNetwork, compute_normalization_divisor
from denseface.training.networks.layers import reparameterize_model
from denseface.training.networks.packed_conv import PackedConvRelu, make_block_conv, make_conv


def _get_weight_and_bias(layers: nn.Module) -> tuple[Tensor, Tensor]:
    conv = next(layer for layer in layers.modules() if isinstance(layer, nn.Conv2d))
    assert conv.bias is not None
    return conv.weight.data, conv.bias.data


class _NormalizedConvolutions(nn.Module):
    """Layers 1 to 5: (N, H, W / 4, 4) packed images -> (N, C, h, w) activations times `output_scale`."""

    def __init__(self, network: DcfNetwork, pool_stride: int, output_scale: float = 1.0) -> None:
        super().__init__()
        fused = reparameterize_model(network)
        self.conv1 = PackedConvRelu(*_get_weight_and_bias(fused.conv1), stride=1)
        self.conv2 = make_conv(*_get_weight_and_bias(fused.conv2), dilation=2 // pool_stride)
        self.activation_unit = network.activation_unit
        self.pool_stride = pool_stride
        self.output_scale = output_scale

    def _normalize_response(self, feature_map: Tensor, output_scale: float) -> Tensor:
        values = feature_map.permute(0, 2, 3, 1)
        # ONNX Runtime broadcasts slowly along a short last axis: hence no keepdim, and an outer product.
        divisor = compute_normalization_divisor((values * values).sum(3), self.activation_unit)
        gains = divisor.reciprocal().unsqueeze(3) @ torch.full((1, self.conv2.out_channels), output_scale)
        return (values * gains).permute(0, 3, 1, 2)

    def forward(self, packed_images: Tensor) -> Tensor:
        pooled = functional.max_pool2d(self.conv1(packed_images), 2, self.pool_stride)
        return self._normalize_response(self.conv2(self._normalize_response(pooled, 1.0)).relu(), self.output_scale)


class CompleteFeatures(nn.Module):
    """All 16 fragments, interleaved: (1, H, W / 4, 4) -> (1, H - 15, W - 15, C) uint8.

    Pooling has stride 1, and each later layer is dilated by the strides that this removes.
    """

    def __init__(self, network: DcfNetwork) -> None:
        super().__init__()
        self.convolutions = _NormalizedConvolutions(network, pool_stride=1, output_scale=network.uint8_scale)

    def forward(self, image: Tensor) -> Tensor:
        # Rounding is monotonic, so it commutes with max pooling, which is several times faster on uint8.
        rounded = (self.convolutions(image).permute(0, 2, 3, 1) + 0.5).to(torch.uint8)
        row_maxima = torch.maximum(rounded[:, :-2], rounded[:, 2:])
        return torch.maximum(row_maxima[:, :, :-2], row_maxima[:, :, 2:])


class PatchNetwork(nn.Module):
    """A whole model: (N, 44, 44, 1) patches -> (N, 1) logits and (N, 4) box deltas."""

    def __init__(self, network: DcfNetwork) -> None:
        super().__init__()
        fused = reparameterize_model(network)
        self.convolutions = _NormalizedConvolutions(network, pool_stride=2)
        self.classifier = fused.classifier
        self.regressor = fused.regressor

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        packed_patches = patches.reshape(-1, PATCH_SIZE, PATCH_SIZE // PACKED_PIXELS, PACKED_PIXELS)
        features = functional.max_pool2d(self.convolutions(packed_patches), 2)
        return self.classifier(features).flatten(1), self.regressor(features).flatten(1)


class ChannelsLast(nn.Module):
    """Runs `layers` on (N, H, W, C) inputs. Outputs are channels-last too, or (N, C) with `flatten`."""

    def __init__(self, layers: nn.Module, flatten: bool = False) -> None:
        super().__init__()
        self.layers = layers
        self.flatten = flatten

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.layers(inputs.permute(0, 3, 1, 2))
        return outputs.flatten(1) if self.flatten else outputs.permute(0, 2, 3, 1)


def build_regressor(network: DcfNetwork) -> nn.Module:
    """Return the regressor: (N, 8, 8, C) complete features -> (N, 4) box deltas."""
    regressor = reparameterize_model(network).regressor
    weight, _ = _get_weight_and_bias(regressor)
    weight /= network.uint8_scale
    return ChannelsLast(regressor, flatten=True)


def build_window_classifier(network: DcfNetwork) -> nn.Module:
    """Return the linear classifier: (1, N, 1, 64 * C) flattened complete features -> (1, N, 1, 1) logits."""
    weight, bias = _get_weight_and_bias(reparameterize_model(network).classifier)
    return ChannelsLast(make_conv(weight.permute(0, 2, 3, 1).reshape(1, -1, 1, 1) / network.uint8_scale, bias))


def build_block_classifier(network: DcfNetwork) -> nn.Module:
    """Return the linear classifier as a strided convolution whose 16 channels are the logits of 4x4 windows."""
    weight, bias = _get_weight_and_bias(reparameterize_model(network).classifier)
    return ChannelsLast(make_block_conv(weight / network.uint8_scale, bias))
