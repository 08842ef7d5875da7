"""Section 3.3: the error of keeping only a spectrum's largest coefficients, and the time of exact FFT convolution.

A sparse FFT returns only the largest coefficients. This computes them with a dense FFT, so it gives the error of an
ideal sparse FFT, and nothing about that algorithm's time.
"""

from functools import partial

import cv2
import numpy as np
import torch
from scipy import fft
from torch import Tensor

from denseface.training import load_trained
from denseface.training.networks.dcf import DcfNetwork
from denseface.training.networks.layers import reparameterize_model
from denseface.training.recipes.dcf import SCANNER
from denseface.utils.arrays import Array, RgbImage
from experiments.bootstrap import bootstrap_mean
from experiments.common import DevSplit, build_parser, measure_cpu_seconds, print_table, read_timing_image

KEPT_FRACTION = 0.1
ERROR_IMAGE_SIZE = (200, 150)


class FourierConvolution:
    """Unpadded correlation of (inputs, height, width) maps with (outputs, inputs, size, size) kernels."""

    def __init__(self, kernels: Array, map_shape: tuple[int, ...]) -> None:
        self._fft_shape = [fft.next_fast_len(length, real=True) for length in map_shape]
        self._output_shape = [length - kernels.shape[-1] + 1 for length in map_shape]
        self._kernel_spectra = fft.rfft2(kernels, self._fft_shape).conj()

    def convolve_maps(self, feature_maps: Array, kept_fraction: float = 1.0) -> Array:
        """Return the correlation, using the `kept_fraction` of frequencies at which the maps have the most energy."""
        spectra = fft.rfft2(feature_maps, self._fft_shape)
        if kept_fraction < 1:
            energy = (np.abs(spectra) ** 2).sum(axis=0)
            spectra *= energy >= np.quantile(energy, 1 - kept_fraction)
        outputs = fft.irfft2(np.einsum("oihw,ihw->ohw", self._kernel_spectra, spectra), self._fft_shape)
        return outputs[:, : self._output_shape[0], : self._output_shape[1]]


def _extract_layer_inputs(network: DcfNetwork, image: RgbImage) -> dict[str, Tensor]:
    """Return the (1, C, H, W) inputs of layers 1, 4 and 7 for the first fragment."""
    gray = torch.from_numpy(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)).float()[None, None]
    layer_4_inputs = network.normalize_response(torch.max_pool2d(network.conv1(gray), 2))
    layer_7_inputs = torch.max_pool2d(network.normalize_response(network.conv2(layer_4_inputs)), 2)
    return {"1": gray, "4": layer_4_inputs, "7": layer_7_inputs}


@torch.no_grad()
def main() -> None:
    args = build_parser(__doc__, "dcf").parse_args()
    torch.set_num_threads(1)
    network = reparameterize_model(load_trained(args.model)[SCANNER])
    kernels = {"1": network.conv1[0].weight, "4": network.conv2[0].weight, "7": network.classifier.weight}
    dev = DevSplit(args)
    errors: dict[str, list[float]] = {layer: [] for layer in kernels}
    convolutions: dict[str, FourierConvolution] = {}
    for image in dev.read_images():
        resized = cv2.resize(image, ERROR_IMAGE_SIZE, interpolation=cv2.INTER_AREA)
        for layer, inputs in _extract_layer_inputs(network, resized).items():
            if layer not in convolutions:
                convolutions[layer] = FourierConvolution(kernels[layer].numpy(), inputs.shape[2:])
            exact = torch.conv2d(inputs, kernels[layer])[0].numpy()
            approximate = convolutions[layer].convolve_maps(inputs[0].numpy(), KEPT_FRACTION)
            errors[layer].append(100 * (approximate - exact).std() / exact.std())
    rows = []
    for layer, inputs in _extract_layer_inputs(network, read_timing_image(args.data)).items():
        convolution = FourierConvolution(kernels[layer].numpy(), inputs.shape[2:])
        seconds = measure_cpu_seconds(
            {
                "direct": partial(torch.conv2d, inputs, kernels[layer]),
                "fft": partial(convolution.convolve_maps, inputs[0].contiguous().numpy()),
            }
        )
        error = bootstrap_mean(np.array(errors[layer]), np.arange(len(dev)), len(dev))
        rows.append([layer, 1000 * seconds["direct"], 1000 * seconds["fft"], error])
    print_table(["Layer", "Direct, ms", "Exact FFT, ms", f"Error with {KEPT_FRACTION:.0%} of the spectrum, %"], rows)


if __name__ == "__main__":
    main()
