"""The network of the DCF paper's Table 1. Inputs are channels-last gray images with values from 0 to 255."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from denseface.detectors.dcf_features import GRID_SIZE, PATCH_SIZE
from denseface.training.networks.layers import ConvBnRelu, InputConvBnRelu, PredictionConv

# The constants of Eq. 3, local response normalization.
KAPPA = 1.0
ALPHA = 0.001
BETA = 0.75
MAX_FEATURE_VALUE = (2 / ALPHA) ** 0.5 / 3**BETA  # Eq. 3 peaks where alpha times the sum of squares is 2
REGRESSOR_UNITS = 100


class DcfOutputs(NamedTuple):
    """The predictions for a batch of patches."""

    logits: Tensor  # (N, 1); a softmax over two classes is the sigmoid of one logit
    box_deltas: Tensor  # (N, 4)


def compute_normalization_divisor(sum_of_squares: Tensor, activation_unit: float) -> Tensor:
    """Return the denominator of Eq. 3, for activations that are stored in multiples of `activation_unit`."""
    root = (sum_of_squares * (ALPHA * activation_unit**2) + KAPPA).sqrt()
    return root * root.sqrt()  # several times faster than the power of BETA


class DcfNetwork(nn.Module):
    """One model of the ensemble: (N, size, size, 1) patches -> `DcfOutputs`.

    The features of a patch larger than 44 px are resized to 8x8.

    Args:
        width: The channel count of both convolutions.
        hidden_units: The size of a hidden layer before the classifier, or 0 for none, as in the paper.
        batch_norm: Train with batch normalization, which is fused at export. Activations are then in units of 8.
    """

    def __init__(self, width: int = 16, hidden_units: int = 0, batch_norm: bool = True) -> None:
        super().__init__()
        self.activation_unit = 8.0 if batch_norm else 1.0
        input_std = 64 if batch_norm else 1
        self.conv1 = InputConvBnRelu(nn.Conv2d(1, width, 5, bias=not batch_norm), batch_norm, std=input_std)
        self.conv2 = ConvBnRelu(nn.Conv2d(width, width, 5, bias=not batch_norm), batch_norm=batch_norm)
        self.classifier: nn.Module
        if hidden_units:
            hidden_layer = ConvBnRelu(nn.Conv2d(width, hidden_units, GRID_SIZE, bias=False))
            self.classifier = nn.Sequential(hidden_layer, PredictionConv(hidden_units, 1))
        else:
            self.classifier = PredictionConv(width, 1, kernel_size=GRID_SIZE)
        self.regressor = nn.Sequential(
            ConvBnRelu(nn.Conv2d(width, REGRESSOR_UNITS, GRID_SIZE, bias=False)), PredictionConv(REGRESSOR_UNITS, 4)
        )

    @property
    def uint8_scale(self) -> float:
        """The factor that maps the range of the features to 0..255."""
        return 255 * self.activation_unit / MAX_FEATURE_VALUE

    def normalize_response(self, feature_map: Tensor) -> Tensor:
        """Apply Eq. 3 to (N, C, H, W) activations, with r wide enough to include every channel."""
        sum_of_squares = (feature_map * feature_map).sum(1, keepdim=True)
        return feature_map * (1 / compute_normalization_divisor(sum_of_squares, self.activation_unit))

    def _apply_layers_2_to_5(self, conv1_outputs: Tensor) -> Tensor:
        return self.normalize_response(self.conv2(self.normalize_response(functional.max_pool2d(conv1_outputs, 2))))

    def extract_features(self, patches: Tensor) -> Tensor:
        """Return the (N, width, 8, 8) features, by nearest-neighbor resizing if the patches exceed 44 px."""
        feature_map = self._apply_layers_2_to_5(self.conv1(patches.permute(0, 3, 1, 2)))
        if patches.shape[1] != PATCH_SIZE:
            nearest = torch.linspace(0, feature_map.shape[2] - 2, GRID_SIZE, device=patches.device).round().long()
            pooled_indices = torch.stack([nearest, nearest + 1], 1).flatten()
            feature_map = feature_map.permute(0, 2, 3, 1)[:, pooled_indices][:, :, pooled_indices].permute(0, 3, 1, 2)
        return functional.max_pool2d(feature_map, 2)

    def extract_fragments(self, images: Tensor) -> dict[tuple[int, int], Tensor]:
        """Return Eq. 2's 16 (N, width, h, w) fragments of (N, H, W, 1) images, by their first window's y and x."""
        offsets = [(0, 0), (0, 1), (1, 0), (1, 1)]
        conv1_outputs = self.conv1(images.permute(0, 3, 1, 2))
        fragments = {}
        for y1, x1 in offsets:
            feature_map = self._apply_layers_2_to_5(conv1_outputs[:, :, y1:, x1:])
            for y2, x2 in offsets:
                fragments[y1 + 2 * y2, x1 + 2 * x2] = functional.max_pool2d(feature_map[:, :, y2:, x2:], 2)
        return fragments

    def forward(self, patches: Tensor) -> DcfOutputs:
        features = self.extract_features(patches)
        return DcfOutputs(self.classifier(features).flatten(1), self.regressor(features).flatten(1))
