"""Table 3: operations on an 800x600 image at five scales, as printed, recomputed from Eqs. 4-9, and counted."""

import math
from typing import NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from denseface.detectors.dcf_features import PATCH_SIZE
from denseface.training.networks.dcf import DcfNetwork
from denseface.training.networks.layers import reparameterize_model
from experiments.common import print_table


class ConvLayer(NamedTuple):
    """One column of the table's settings."""

    input_channels: int
    output_channels: int
    map_area: int
    fragment_count: int
    patch_map_area: int


WIDTH = 800
HEIGHT = 600
SCALE_COUNT = 5
PRINTED_UNIT = 1e10
PRINTED_COUNTS = {"Patch-based": 964.1472, "Image-based": 7.9972, "DCF": 0.141968}
CONV_LAYERS = (ConvLayer(1, 16, 800 * 600, 1, 32 * 32), ConvLayer(16, 16, 400 * 300, 4, 16 * 16))
KERNEL_AREA = 25
CLASSIFIER_INPUTS = 1024
CLASSIFIER_MAP_AREA = 200 * 150
CLASSIFIER_FRAGMENTS = 16
NONZERO_FRACTION = 0.5


def evaluate_equations() -> dict[str, float]:
    """Return each method's operations by Eqs. 4-9."""
    area = WIDTH * HEIGHT
    patch_based = 2.0 * area * 16 * 16 * CLASSIFIER_INPUTS
    image_based = 2.0 * area * CLASSIFIER_FRAGMENTS * CLASSIFIER_INPUTS
    dcf_features = 0.0
    for layer in CONV_LAYERS:
        channel_pairs = layer.input_channels * layer.output_channels
        patch_based += 2 * area * channel_pairs * layer.patch_map_area * KERNEL_AREA
        image_based += 2 * layer.map_area * channel_pairs * layer.fragment_count * KERNEL_AREA
        fft_operations = 2 * NONZERO_FRACTION * layer.map_area * math.log(layer.map_area)
        dcf_features += fft_operations * channel_pairs * layer.fragment_count
    fft_operations = 2 * NONZERO_FRACTION * CLASSIFIER_MAP_AREA * math.log(CLASSIFIER_MAP_AREA)
    return {
        "Patch-based": SCALE_COUNT * patch_based,
        "Image-based": SCALE_COUNT * image_based,
        "DCF": dcf_features + SCALE_COUNT * fft_operations * 2 * CLASSIFIER_FRAGMENTS,
    }


def count_operations() -> dict[str, float]:
    """Return each method's operations with direct convolution, every scale as large as the image, as in the table."""
    network = reparameterize_model(DcfNetwork()).to("meta")
    with torch.device("meta"):
        with FlopCounterMode(display=False) as patch_counter:
            network.classifier(network.extract_features(torch.zeros(1, PATCH_SIZE, PATCH_SIZE, 1)))
        with FlopCounterMode(display=False) as feature_counter:
            fragments = network.extract_fragments(torch.zeros(1, HEIGHT, WIDTH, 1))
        with FlopCounterMode(display=False) as classifier_counter:
            for fragment in fragments.values():
                network.classifier(fragment)
    patch_count = (WIDTH - PATCH_SIZE + 1) * (HEIGHT - PATCH_SIZE + 1)
    feature_operations = feature_counter.get_total_flops()
    classifier_operations = classifier_counter.get_total_flops()
    return {
        "Patch-based": SCALE_COUNT * patch_count * patch_counter.get_total_flops(),
        "Image-based": SCALE_COUNT * (feature_operations + classifier_operations),
        "DCF": feature_operations + SCALE_COUNT * classifier_operations,
    }


def main() -> None:
    recomputed = evaluate_equations()
    counted = count_operations()
    rows = [
        [name, *(f"{count:.4g}" for count in (printed, recomputed[name] / PRINTED_UNIT, counted[name] / PRINTED_UNIT))]
        for name, printed in PRINTED_COUNTS.items()
    ]
    print_table(["10^10 operations", "Printed", "Recomputed", "Counted"], rows)


if __name__ == "__main__":
    main()
