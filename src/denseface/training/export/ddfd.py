"""Exporting DDFD's network, and fitting its two linear models of pool5."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from denseface.detectors.ddfd_scorer import BACKBONE_NETWORKS, GRID_SIZE, HEAD_NETWORK, get_tile_size
from denseface.ops.packing import pack_pixels
from denseface.training.export.gptq import quantize_network_gptq
from denseface.training.export.onnx_export import ExportConfig, export_network
from denseface.training.networks.alexnet import AlexNet
from denseface.training.networks.alexnet_inference import DenseBackbone, LinearModel, WindowHead
from denseface.training.networks.layers import reparameterize_model
from denseface.utils.arrays import Array

RIDGE_PENALTY = 0.1  # relative to the mean of the Gram matrix's diagonal
BOUND_MARGIN_STDS = 2.5  # the logit bound is the linear estimate plus this many standard deviations of its error
VALIDATION_INTERVAL = 4  # every fourth tile measures that error


def fit_ridge_regression(features: Tensor, targets: Tensor) -> LinearModel:
    """Fit (N, outputs) `targets` to (N, inputs) `features`."""
    centered = features - features.mean(0)
    gram = centered.T @ centered
    gram.diagonal().add_(RIDGE_PENALTY * gram.diagonal().mean() + 1e-3)
    weight = torch.linalg.solve(gram, centered.T @ targets).T
    return LinearModel(weight, targets.mean(0) - weight @ features.mean(0))


def _fit_logit_bound(network: AlexNet, pool5_maps: Sequence[Tensor]) -> LinearModel:
    """Fit a linear function of pool5 that is rarely below the logit, on every window of (1, C, h, w) `pool5_maps`."""
    windows = [functional.unfold(pool5_map, GRID_SIZE)[0].T for pool5_map in pool5_maps]
    validation = torch.cat(windows[::VALIDATION_INTERVAL])
    del windows[::VALIDATION_INTERVAL]
    train = torch.cat(windows)
    weight, bias = fit_ridge_regression(train, network.classify_pool5(train))
    errors = network.classify_pool5(validation) - functional.linear(validation, weight, bias)
    return LinearModel(weight, bias + BOUND_MARGIN_STDS * errors.square().mean().sqrt())


def _downscale_patches(patches: Array, factor: int) -> Array:
    """Stack (N, size, size, 3) patches into one packed image that is about `factor` times smaller."""
    size = get_tile_size(1, factor)
    stacked = patches.reshape(-1, *patches.shape[2:])
    return pack_pixels(cv2.resize(stacked, (size, size * len(patches)), interpolation=cv2.INTER_AREA)[None])


@torch.no_grad()
def export_alexnet(network: AlexNet, patch_batches: Sequence[Array], tiles: Sequence[Array], directory: Path) -> None:
    """Write the backbones and the head into `directory`.

    Args:
        network: The trained network.
        patch_batches: (N, 356, 356, 3) uint8 training patches, which calibrate the int8 ranges.
        tiles: At least two (size, size, 3) uint8 parts of upscaled images, to which the logit bound is fitted.
        directory: The model directory.
    """
    fused = reparameterize_model(network).to(memory_format=torch.channels_last)

    def extract_pool5_maps(images: Array) -> Tensor:
        pool5: Tensor = fused.convolutions(torch.from_numpy(pack_pixels(images)).float().permute(0, 3, 1, 2))
        return pool5

    logit_bound = _fit_logit_bound(fused, [extract_pool5_maps(tile[None]) for tile in tiles])
    pool5_batches = [extract_pool5_maps(batch).permute(0, 2, 3, 1) for batch in patch_batches]
    uint8_scale = 255 / max(float(np.mean([batch.max() for batch in pool5_batches])), 1e-6)

    config = ExportConfig("image", ("features", "logit_bounds"), {1: "height", 2: "packed_width"})
    for upscale_factor, name in BACKBONE_NETWORKS.items():
        images = [_downscale_patches(batch, upscale_factor) for batch in patch_batches]
        backbone = DenseBackbone(network, upscale_factor, uint8_scale, logit_bound)
        rounded_backbone = reparameterize_model(backbone)
        rounded_backbone.convolutions = quantize_network_gptq(backbone.convolutions, images)
        export_network(backbone, directory, name, images, config, rounded_backbone)

    scaled_batches = [(batch * uint8_scale).round().clamp(max=255).byte().numpy() for batch in pool5_batches]
    flattened = [batch.reshape(1, len(batch), 1, -1) for batch in scaled_batches]
    config = ExportConfig("features", ("logits", "box_deltas"), {1: "windows"})
    export_network(WindowHead(network, uint8_scale), directory, HEAD_NETWORK, flattened, config)
