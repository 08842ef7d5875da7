"""Static int8 quantization of an ONNX graph."""

import logging
import tempfile
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from denseface.utils.arrays import Array


class _CalibrationReader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, input_name: str, calibration_inputs: Iterable[Array]) -> None:
        self._feeds = ({input_name: inputs.astype(np.float32)} for inputs in calibration_inputs)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def quantize_graph(
    model: onnx.ModelProto, calibration_inputs: Sequence[Array], float_operators: Collection[str]
) -> onnx.ModelProto:
    """Return the model with uint8 activations and 7-bit weights per output channel.

    Args:
        model: A float model with one input, whose values are uint8 levels.
        calibration_inputs: Input batches, from which the activation ranges are measured.
        float_operators: Operator types to leave in float.
    """
    input_name = model.graph.input[0].name
    identity_quantization = [{"scale": np.array(1, np.float32), "zero_point": np.array(0, np.uint8)}]
    transposes = [node for node in model.graph.node if node.op_type == "Transpose" and input_name in node.input]
    uint8_names = [input_name, *(node.output[0] for node in transposes)]
    # The quantizer gives advice through logging.warning(), which also installs a root handler if there is none.
    root_logger = logging.getLogger()
    null_handler = logging.NullHandler()

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    root_logger.addHandler(null_handler)
    root_logger.addFilter(is_error)
    try:
        with tempfile.TemporaryDirectory() as temporary_directory:
            float_path = Path(temporary_directory, "float.onnx")
            int8_path = Path(temporary_directory, "int8.onnx")
            onnx.save(model, float_path)
            quantization.quantize_static(
                float_path,
                int8_path,
                _CalibrationReader(input_name, calibration_inputs),
                quantization.QuantFormat.QOperator,
                nodes_to_exclude=[node.name for node in model.graph.node if node.op_type in float_operators],
                per_channel=True,
                reduce_range=True,  # 8-bit weights saturate on CPUs without VNNI
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QInt8,
                extra_options={
                    "CalibMovingAverage": True,
                    "ForceQuantizeNoInputCheck": True,
                    "TensorQuantOverrides": dict.fromkeys(uint8_names, identity_quantization),
                },
            )
            return onnx.load(int8_path)
    finally:
        root_logger.removeFilter(is_error)
        root_logger.removeHandler(null_handler)
