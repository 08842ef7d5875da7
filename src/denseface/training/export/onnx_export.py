"""Exporting a PyTorch network as a float and an int8 ONNX file, which both take uint8 input."""

import io
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from denseface.models.sessions import get_network_path
from denseface.training.export.graph_passes import add_bottom_padding, convert_input_to_uint8, optimize_graph
from denseface.training.export.quantization import quantize_graph
from denseface.training.networks.layers import ConvBnRelu, reparameterize_model, replace_blocks
from denseface.utils.arrays import Array
from denseface.utils.atomic import write_atomically

OPSET_VERSION = 17


@dataclass(frozen=True)
class ExportConfig:
    """The interface and the quantization of one exported network.

    Attributes:
        input_name: The name of the graph's input.
        output_names: The names of its outputs, in order.
        dynamic_axes: The input's axes of variable size, with their names.
        float_operators: Operator types that stay in float in the int8 graph.
        bottom_padding: The number of black rows that the first convolution reads below the input.
        fuse_at_load: Keep the training parameters in the float graph, and fuse each block in constant nodes, which the
            runtime evaluates at load. The graph can then share the model's weights file; see `float_weights`.
    """

    input_name: str
    output_names: Sequence[str]
    dynamic_axes: Mapping[int, str] = field(default_factory=dict)
    float_operators: Sequence[str] = ()
    bottom_padding: int = 0
    fuse_at_load: bool = False


class _FusedInGraph(nn.Module):
    """A block as one convolution whose weight is computed from the block's parameters, under their own keys."""

    def __init__(self, block: ConvBnRelu) -> None:
        super().__init__()
        self.conv = block.conv
        self.norm = block.norm
        self.compute_fused_parameters = block.compute_fused_parameters

    def forward(self, inputs: Tensor) -> Tensor:
        weight, bias = self.compute_fused_parameters()
        return functional.conv2d(inputs, weight, bias, self.conv.stride, self.conv.padding, self.conv.dilation).relu()


def _trace_network(network: nn.Module, example: Array, config: ExportConfig, fold_constants: bool) -> onnx.ModelProto:
    file = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but its successor needs another package and is far slower.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            (torch.from_numpy(example).float(),),
            file,  # type: ignore[arg-type]
            input_names=[config.input_name],
            output_names=list(config.output_names),
            dynamic_axes={config.input_name: dict(config.dynamic_axes)},
            opset_version=OPSET_VERSION,
            do_constant_folding=fold_constants,
            # Otherwise equal initializers are merged through Identity nodes, which the quantizer cannot read.
            keep_initializers_as_inputs=True,
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    del model.graph.input[1:]
    # The exporter gives axes of different outputs the same symbol, which would declare their sizes equal.
    for output in model.graph.output:
        for axis, dimension in enumerate(output.type.tensor_type.shape.dim):
            if dimension.dim_param:
                dimension.dim_param = f"{output.name}_axis{axis}"
    if config.bottom_padding:
        add_bottom_padding(model.graph, config.bottom_padding)
    return model


def export_network(
    network: nn.Module,
    directory: Path,
    name: str,
    calibration_inputs: Sequence[Array],
    config: ExportConfig,
    rounded_network: nn.Module | None = None,
) -> None:
    """Write `NAME.float.onnx` and `NAME.int8.onnx`.

    Args:
        network: The network, on any device. It is not modified.
        directory: The model directory, which is created if necessary.
        name: The network's name within the model.
        calibration_inputs: Batches of uint8 inputs, which set the int8 ranges.
        config: The graph's interface and quantization.
        rounded_network: `network` after `quantize_network_gptq`, for the int8 graph. Without it, each weight is rounded
            to the nearest level.
    """
    example = calibration_inputs[0]
    fused_network = reparameterize_model(network)
    if config.fuse_at_load:
        float_model = _trace_network(replace_blocks(network, _FusedInGraph), example, config, fold_constants=False)
    else:
        float_model = _trace_network(fused_network, example, config, fold_constants=True)
    convert_input_to_uint8(float_model.graph)

    source_network = fused_network if rounded_network is None else rounded_network
    source_model = _trace_network(source_network, example, config, fold_constants=True)
    int8_model = quantize_graph(source_model, calibration_inputs, config.float_operators)
    convert_input_to_uint8(int8_model.graph)
    int8_model = optimize_graph(int8_model)

    write_atomically(get_network_path(directory, name, "float"), float_model.SerializeToString())
    write_atomically(get_network_path(directory, name, "int8"), int8_model.SerializeToString())
