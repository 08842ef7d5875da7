"""Rounding weights to seven bits so that each layer's output, not each weight, changes least.

This is GPTQ (Frantar et al., 2023): the weights are rounded one input at a time, and those not yet rounded compensate
for the error, as far as their inputs correlate with the rounded one's.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from denseface.training.networks.layers import reparameterize_model
from denseface.utils.arrays import Array

MAX_LEVEL = 64  # the quantizer maps each output channel's largest weight to this
DAMPING = 0.002
BLOCK_SIZE = 32  # the errors of this many inputs reach the later ones in one matrix product


def quantize_weights_gptq(weights: Tensor, second_moments: Tensor) -> Tensor:
    """Return float weights that lie on the quantizer's grid.

    Args:
        weights: (outputs, inputs) weights of a linear layer.
        second_moments: (inputs, inputs) sum of the outer products of the layer's calibration inputs.
    """
    peaks, peak_columns = weights.abs().max(dim=1, keepdim=True)
    scales = peaks.double().clamp(min=1e-20) / MAX_LEVEL
    # One row per input, so that each step of the loop reads and updates contiguous memory.
    levels = (weights.double() / scales).T.contiguous()
    peak_levels = levels.gather(0, peak_columns.T)[0].round()
    identity = torch.eye(len(second_moments), dtype=torch.float64)
    hessian = second_moments.double() + (DAMPING * second_moments.diagonal().mean() + 1e-9) * identity
    # The upper Cholesky factor of the inverse, without the inverse: it inverts the factor of the reversed matrix.
    reversed_factor = torch.linalg.cholesky(hessian.flip(0, 1)).flip(0, 1)
    inverse_factor = torch.linalg.solve_triangular(reversed_factor, identity, upper=True)
    compensations = (inverse_factor / inverse_factor.diagonal()[:, None]).contiguous()
    for start in range(0, len(levels), BLOCK_SIZE):
        end = min(start + BLOCK_SIZE, len(levels))
        errors = torch.empty_like(levels[start:end])
        for index in range(start, end):
            rounded_levels = levels[index].round().clamp(-MAX_LEVEL, MAX_LEVEL)
            # Each channel's largest weight keeps its value, so that the quantizer derives the same scale.
            rounded_levels = torch.where(peak_columns[:, 0] == index, peak_levels, rounded_levels)
            errors[index - start] = levels[index] - rounded_levels
            levels[index:end].addr_(compensations[index, index:end], errors[index - start], alpha=-1)
        levels[end:].addmm_(compensations[start:end, end:].T, errors, alpha=-1)
    return (levels.T.round() * scales).to(weights.dtype)


@torch.no_grad()
def quantize_network_gptq[Network: nn.Module](network: Network, calibration_inputs: Sequence[Array]) -> Network:
    """Return a reparameterized copy with every convolution rounded for inputs like `calibration_inputs`."""
    network = reparameterize_model(network)
    second_moments: dict[nn.Conv2d, Tensor] = {}

    def accumulate_moments(conv: nn.Conv2d, inputs: tuple[Tensor]) -> None:
        windows = functional.unfold(inputs[0], conv.kernel_size, conv.dilation, conv.padding, conv.stride)  # type: ignore[arg-type]
        columns = windows.transpose(0, 1).flatten(1)
        second_moments[conv] = second_moments.get(conv, 0) + (columns @ columns.T).double()

    convolutions = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)]
    hooks = [conv.register_forward_pre_hook(accumulate_moments) for conv in convolutions]
    for inputs in calibration_inputs:
        network(torch.from_numpy(inputs).float())
    for hook in hooks:
        hook.remove()
    for conv, moments in second_moments.items():
        conv.weight.copy_(quantize_weights_gptq(conv.weight.flatten(1), moments).reshape_as(conv.weight))
    return network
