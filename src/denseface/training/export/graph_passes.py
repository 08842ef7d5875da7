"""Rewrites of an ONNX graph, made once at export so that it loads and runs faster."""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import onnx
import onnxruntime


def remove_unused(graph: onnx.GraphProto) -> None:
    """Remove, in place, the nodes and initializers that no output depends on."""
    used_names = {output.name for output in graph.output}
    for node in reversed(list(graph.node)):
        if used_names.isdisjoint(node.output):
            graph.node.remove(node)
        else:
            used_names.update(node.input)
    for tensor in [tensor for tensor in graph.initializer if tensor.name not in used_names]:
        graph.initializer.remove(tensor)
    del graph.value_info[:]


def add_bottom_padding(graph: onnx.GraphProto, row_count: int) -> None:
    """Make the first convolution read `row_count` black rows below its input, in place.

    PyTorch pads a convolution only symmetrically, and a separate padding node would copy the image.
    """
    first_conv = next(node for node in graph.node if node.op_type == "Conv")
    pads = next(attribute for attribute in first_conv.attribute if attribute.name == "pads")
    pads.ints[2] += row_count


def convert_input_to_uint8(graph: onnx.GraphProto) -> None:
    """Make the input uint8, in place: its quantizer of scale 1 is removed or, in a float graph, a cast is added."""
    input_name = graph.input[0].name
    graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.UINT8
    (consumer,) = (node for node in graph.node if input_name in node.input)
    transposed_name = consumer.output[0] if consumer.op_type == "Transpose" else input_name
    first_node = next(node for node in graph.node if transposed_name in node.input)
    initializers = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    if first_node.op_type == "QuantizeLinear" and [initializers[name] for name in first_node.input[1:]] == [1, 0]:
        first_node.CopyFrom(onnx.helper.make_node("Identity", [transposed_name], list(first_node.output)))
    else:
        float_name = f"{input_name}_float"
        consumer.input[0] = float_name
        graph.node.insert(0, onnx.helper.make_node("Cast", [input_name], [float_name], to=onnx.TensorProto.FLOAT))
    remove_unused(graph)


def _keep_gathers_quantized(graph: onnx.GraphProto) -> None:
    """Undo the dequantization that the quantizer inserts before a Shape, and before the Gathers that feed an Add."""
    producers = {name: node for node in graph.node for name in node.output}

    def is_produced_by(name: str, op_type: str) -> bool:
        return name in producers and producers[name].op_type == op_type

    for node in graph.node:
        if node.op_type == "Shape" and is_produced_by(node.input[0], "DequantizeLinear"):
            node.input[0] = producers[node.input[0]].input[0]
        elif node.op_type == "QLinearAdd" and is_produced_by(node.input[3], "QuantizeLinear"):
            quantizer = first_gather = producers[node.input[3]]
            while is_produced_by(first_gather.input[0], "Gather"):
                first_gather = producers[first_gather.input[0]]
            if first_gather is not quantizer and is_produced_by(first_gather.input[0], "DequantizeLinear"):
                first_gather.input[0], *scale_and_zero_point = producers[first_gather.input[0]].input
                node.input[3:6] = [quantizer.input[0], *scale_and_zero_point]
    remove_unused(graph)


def _remove_requantization(graph: onnx.GraphProto) -> None:
    """Remove each QuantizeLinear that only undoes a DequantizeLinear."""
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    dequantizers = {node.output[0]: node for node in graph.node if node.op_type == "DequantizeLinear"}
    for node in graph.node:
        source = dequantizers.get(node.input[0]) if node.op_type == "QuantizeLinear" else None
        if source and [constants[name] for name in node.input[1:]] == [constants[name] for name in source.input[1:]]:
            node.CopyFrom(onnx.helper.make_node("Identity", source.input[:1], node.output))


def _share_dequantization(graph: onnx.GraphProto) -> None:
    """Dequantize each tensor once, into an Identity: ONNX Runtime copies a DequantizeLinear for each of its readers."""
    dequantizers = defaultdict(list)
    for node in graph.node:
        if node.op_type == "DequantizeLinear":
            dequantizers[tuple(node.input)].append(node)
    for first, *duplicates in dequantizers.values():
        if duplicates:
            output_name = first.output[0]
            first.output[0] = f"{output_name}_shared"
            identity = onnx.helper.make_node("Identity", first.output, [output_name])
            graph.node.insert(list(graph.node).index(first) + 1, identity)
            for node in duplicates:
                node.CopyFrom(onnx.helper.make_node("Identity", [output_name], node.output))


def _replace_dense_pooling(graph: onnx.GraphProto) -> None:
    """Replace each uint8 2x2 max pooling of stride 1 by maxima of shifted slices, which take half as long."""
    expected = {"kernel_shape": [2, 2], "strides": [1, 1], "dilations": [1, 1], "pads": [0, 0, 0, 0]}
    for node in [node for node in graph.node if node.op_type == "NhwcMaxPool"]:
        attributes = {attribute.name: list(attribute.ints) for attribute in node.attribute}
        if any(attributes.get(name) != value for name, value in expected.items()):
            continue
        prefix = node.output[0]
        names = {value: f"{prefix}_constant{value}" for value in (-1, 0, 1, 2, sys.maxsize)}
        graph.initializer.extend(
            onnx.helper.make_tensor(name, onnx.TensorProto.INT64, [1], [value]) for value, name in names.items()
        )
        index = list(graph.node).index(node)
        replacements = []
        for axis, source, target in ((1, node.input[0], f"{prefix}_rows"), (2, f"{prefix}_rows", prefix)):
            replacements += [
                onnx.helper.make_node("Slice", [source, names[0], names[-1], names[axis]], [f"{target}_first"]),
                onnx.helper.make_node("Slice", [source, names[1], names[sys.maxsize], names[axis]], [f"{target}_last"]),
                onnx.helper.make_node("Max", [f"{target}_first", f"{target}_last"], [target]),
            ]
        del graph.node[index]
        for replacement in reversed(replacements):
            graph.node.insert(index, replacement)


def _apply_runtime_optimizations(model: onnx.ModelProto) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as temporary_directory:
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = str(Path(temporary_directory, "optimized.onnx"))
        options.log_severity_level = 3
        # NchwcTransformer is the one optimization whose result depends on the CPU.
        onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"], disabled_optimizers=["NchwcTransformer"]
        )
        return onnx.load(options.optimized_model_filepath)


def optimize_graph(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return an int8 model as ONNX Runtime would optimize it at load, with its gathers in int8."""
    _keep_gathers_quantized(model.graph)
    model = _apply_runtime_optimizations(model)
    _remove_requantization(model.graph)
    _share_dequantization(model.graph)
    _replace_dense_pooling(model.graph)
    _keep_gathers_quantized(model.graph)
    # An older runtime refuses a newer version of a domain, even an unused one.
    used_domains = {node.domain for node in model.graph.node}
    for opset in [opset for opset in model.opset_import if opset.domain not in used_domains]:
        model.opset_import.remove(opset)
    return model
