"""Storing a model's float weights once: `weights.safetensors` serves both fine-tuning and the float ONNX graphs."""

import json
from pathlib import Path

import numpy as np
import onnx
from torch import Tensor, nn

from denseface.models.metadata import WEIGHTS_FILE
from denseface.models.sessions import get_network_path
from denseface.training.checkpoint import write_tensors
from denseface.utils.atomic import write_atomically

HEADER_LENGTH_BYTES = 8


def _read_byte_ranges(path: Path) -> dict[str, range]:
    """Return the position of each tensor's data in a safetensors file."""
    with path.open("rb") as file:
        header_length = int.from_bytes(file.read(HEADER_LENGTH_BYTES), "little")
        header = json.loads(file.read(header_length))
    del header["__metadata__"]
    data_start = HEADER_LENGTH_BYTES + header_length
    return {key: range(*(data_start + offset for offset in entry["data_offsets"])) for key, entry in header.items()}


def _link_initializer(graph: onnx.GraphProto, initializer: onnx.TensorProto, stored: Tensor, span: range) -> None:
    """Replace an initializer's data by a reference to `span` of the weights file, in place."""
    initializer.ClearField("raw_data")
    initializer.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": WEIGHTS_FILE, "offset": span.start, "length": len(span)}.items():
        initializer.external_data.add(key=key, value=str(value))
    if stored.numpy().dtype == np.float16:
        float_name = initializer.name
        initializer.name = f"{float_name}.half"
        initializer.data_type = onnx.TensorProto.FLOAT16
        graph.node.insert(0, onnx.helper.make_node("Cast", [initializer.name], [float_name], to=onnx.TensorProto.FLOAT))


def write_float_weights(networks: nn.ModuleDict, model_directory: Path) -> None:
    """Write `weights.safetensors`, and make the float graphs in `model_directory` read their parameters from it.

    Kernels are stored in half precision. Biases and batch-norm statistics are few and span a wider range, so they stay
    in single precision. A graph keeps the initializers that are not parameters of the network of the same name.
    """
    state = {key: tensor.cpu() for key, tensor in networks.state_dict().items()}
    stored = {key: tensor.half() if tensor.ndim > 1 else tensor for key, tensor in state.items()}
    write_tensors(model_directory / WEIGHTS_FILE, stored)
    byte_ranges = _read_byte_ranges(model_directory / WEIGHTS_FILE)
    for name in networks:
        path = get_network_path(model_directory, name, "float")
        if not path.exists():
            continue
        model = onnx.load(path)
        for initializer in model.graph.initializer:
            key = f"{name}.{initializer.name}"
            if key in state and np.array_equal(onnx.numpy_helper.to_array(initializer), state[key].numpy()):
                _link_initializer(model.graph, initializer, stored[key], byte_ranges[key])
        write_atomically(path, model.SerializeToString())
