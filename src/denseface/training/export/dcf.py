"""Exporting DCF's models."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn

from denseface.detectors.dcf import REGRESSOR_NETWORK
from denseface.detectors.dcf_features import (
    BLOCK_CLASSIFIER_NETWORK,
    FEATURE_NETWORK,
    PATCH_SIZE,
    WINDOW_CLASSIFIER_NETWORK,
)
from denseface.ops.packing import pack_pixels
from denseface.training.export.gptq import quantize_network_gptq
from denseface.training.export.onnx_export import ExportConfig, export_network
from denseface.training.networks import dcf_inference
from denseface.training.networks.dcf import DcfNetwork
from denseface.training.networks.layers import reparameterize_model
from denseface.utils.arrays import Array

FLOAT_OPERATORS = ("Mul", "Add", "MatMul")  # Eq. 3 spans too wide a range for uint8
SPATIAL_AXES = {1: "height", 2: "width"}


def export_scanner(network: DcfNetwork, patch_batches: Sequence[Array], directory: Path) -> None:
    """Write the scanner's graphs into `directory`, calibrated on (N, 44, 44, 1) uint8 `patch_batches`."""
    fused = reparameterize_model(network)
    with torch.no_grad():
        features = [fused.extract_features(torch.from_numpy(batch).float()) for batch in patch_batches]
    grid_batches = [(batch * network.uint8_scale).permute(0, 2, 3, 1).round().byte().numpy() for batch in features]
    # The network is rounded before it is rearranged, so that every copy of a kernel gets the same integers.
    rounded_network = quantize_network_gptq(network, patch_batches)

    def export_form(
        build_form: Callable[[DcfNetwork], nn.Module], name: str, inputs: Sequence[Array], config: ExportConfig
    ) -> None:
        export_network(build_form(network), directory, name, inputs, config, build_form(rounded_network))

    images = [pack_pixels(batch.reshape(1, -1, PATCH_SIZE, 1)) for batch in patch_batches]
    config = ExportConfig("image", ("features",), SPATIAL_AXES, FLOAT_OPERATORS)
    export_form(dcf_inference.CompleteFeatures, FEATURE_NETWORK, images, config)

    feature_maps = [np.tile(batch.reshape(1, -1, *batch.shape[2:]), (1, 1, 2, 1)) for batch in grid_batches]
    config = ExportConfig("features", ("logits",), SPATIAL_AXES)
    export_form(dcf_inference.build_block_classifier, BLOCK_CLASSIFIER_NETWORK, feature_maps, config)

    flattened = [batch.reshape(1, len(batch), 1, -1) for batch in grid_batches]
    config = ExportConfig("features", ("logits",), {1: "windows"})
    export_form(dcf_inference.build_window_classifier, WINDOW_CLASSIFIER_NETWORK, flattened, config)

    config = ExportConfig("features", ("box_deltas",), {0: "windows"})
    export_form(dcf_inference.build_regressor, REGRESSOR_NETWORK, grid_batches, config)


def export_patch_network(network: DcfNetwork, name: str, patch_batches: Sequence[Array], directory: Path) -> None:
    """Write a whole model as the graph `name`, calibrated on (N, 44, 44, 1) uint8 `patch_batches`."""
    config = ExportConfig("patches", ("logits", "box_deltas"), {0: "patches"}, FLOAT_OPERATORS)
    rounded_network = dcf_inference.PatchNetwork(quantize_network_gptq(network, patch_batches))
    export_network(dcf_inference.PatchNetwork(network), directory, name, patch_batches, config, rounded_network)
