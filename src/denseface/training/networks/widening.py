"""Initializing a wider and deeper network so that it computes what a trained one does."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from denseface.training.networks.layers import ConvBnRelu, PredictionConv


def _pad_kernel(weight: Tensor, target: nn.Conv2d) -> Tensor:
    """Return `weight` with zeros for `target`'s further input channels, and centered in its kernel."""
    row_padding, column_padding = (
        (target_size - size) // 2 for target_size, size in zip(target.kernel_size, weight.shape[2:], strict=True)
    )
    channel_padding = target.in_channels - weight.shape[1]
    return functional.pad(weight, (column_padding, column_padding, row_padding, row_padding, 0, channel_padding))


def _widen_block(source: ConvBnRelu, target: ConvBnRelu) -> torch.utils.hooks.RemovableHandle:
    """Copy the kernel, and return a hook that completes the batch norm from the next batch's statistics."""
    source_norm = source.norm
    target_norm = target.norm
    assert source_norm is not None
    assert target_norm is not None
    assert source_norm.running_var is not None
    source_mean = source_norm.running_mean
    assert source_mean is not None
    count = source.conv.out_channels
    scale = source_norm.weight / (source_norm.running_var + source_norm.eps).sqrt()
    target.conv.weight[:count] = _pad_kernel(source.conv.weight, target.conv)
    if target.skip and not source.skip:
        target.conv.weight[:count, :count, 1, 1] -= torch.diag(1 / scale)

    def set_norm(_: nn.Module, inputs: tuple[Tensor]) -> None:
        variance, mean = torch.var_mean(inputs[0], (0, 2, 3), correction=0)
        target_norm.running_mean = mean
        target_norm.running_var = variance
        target_norm.weight[:count] = scale * (variance[:count] + target_norm.eps).sqrt()
        target_norm.bias[:count] = source_norm.bias + scale * (mean[:count] - source_mean)

    return target_norm.register_forward_pre_hook(set_norm)


@torch.no_grad()
def widen_network(source: nn.Module, target: nn.Module, inputs: Tensor) -> None:
    """Change the untrained `target`, in place, so that in eval mode its outputs equal those of `source`.

    The new channels keep their random weights, and reach the copied ones through zeros. A new residual block starts as
    the identity.

    Args:
        source: A trained proposal or refinement network.
        target: One that has each of `source`'s blocks under the same name, and at least as wide.
        inputs: A typical batch. Its statistics set the batch norms, so that training starts close to `source` too.
    """
    source_modules = dict(source.named_modules())
    hooks = []
    for name, module in target.named_modules():
        source_module = source_modules.get(name)
        if isinstance(module, PredictionConv):
            assert isinstance(source_module, PredictionConv)
            module.load_state_dict({"weight": _pad_kernel(source_module.weight, module), "bias": source_module.bias})
        elif isinstance(module, ConvBnRelu) and isinstance(source_module, ConvBnRelu):
            hooks.append(_widen_block(source_module, module))
        elif isinstance(module, ConvBnRelu):
            assert module.skip
            assert module.norm is not None
            module.norm.weight.zero_()
    target.eval()(inputs)
    for hook in hooks:
        hook.remove()
