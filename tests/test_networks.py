"""The cascade's ONNX files against the PyTorch networks that they came from."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from scenes import load_portrait
from training_samples import make_varied_samples

from denseface import ModelError
from denseface.detectors import cascade
from denseface.models.architecture import ARCHITECTURES
from denseface.models.metadata import ModelMetadata
from denseface.models.registry import BUNDLED_DIRECTORY, find_model_directory, list_bundled_models
from denseface.models.sessions import Session, get_network_path
from denseface.training import load_trained
from denseface.training.data.samplers import FaceSampler
from denseface.training.export.cascade import export_cascade_networks
from denseface.training.export.float_weights import write_float_weights
from denseface.training.export.gptq import MAX_LEVEL, quantize_weights_gptq
from denseface.training.recipes.cascade import build_cascade_networks

FORMAT_1_MODEL = Path(__file__).parent / "fixtures/format1/model"
BUNDLED_CASCADES = [name for name in list_bundled_models() if ModelMetadata.read(BUNDLED_DIRECTORY / name).architecture]
HEAD_IMAGE = load_portrait()[:240, 104:344]
INPUTS = {
    "first-pass": load_portrait().reshape(1, 512, -1, 24),
    "second-look": cv2.resize(HEAD_IMAGE, (64, 64), interpolation=cv2.INTER_AREA).reshape(1, 64, -1, 12),
}


@pytest.fixture(scope="module")
def exported_model(tmp_path_factory):
    """The format 1 model's weights, exported in the current format."""
    directory = tmp_path_factory.mktemp("exported")
    networks = load_trained(FORMAT_1_MODEL)
    samples, _ = make_varied_samples()
    export_cascade_networks(networks, FaceSampler(samples), directory, batch_count=2, mosaic_count=4)
    write_float_weights(networks, directory)
    ModelMetadata.read(FORMAT_1_MODEL).write(directory)
    return directory


@pytest.fixture(params=["exported", *BUNDLED_CASCADES])
def model_directory(request):
    return (
        request.getfixturevalue("exported_model")
        if request.param == "exported"
        else find_model_directory(request.param)
    )


@pytest.mark.parametrize("name", INPUTS)
def test_pytorch_and_onnx_agree(model_directory, name):
    with torch.no_grad():
        expected_outputs = load_trained(model_directory)[name](torch.from_numpy(INPUTS[name]))
    float_outputs = Session(get_network_path(model_directory, name, "float"))(INPUTS[name])
    int8_outputs = Session(get_network_path(model_directory, name, "int8"))(INPUTS[name])
    for expected, float_output, int8_output in zip(expected_outputs, float_outputs, int8_outputs, strict=True):
        np.testing.assert_allclose(float_output, expected, atol=2e-3)
        assert np.abs(int8_output - expected.numpy()).mean() < 0.1 * expected.abs().mean() + 0.01


def test_float_weights_are_stored_once_in_half_precision(exported_model):
    parameter_count = sum(parameter.numel() for parameter in load_trained(exported_model).parameters())
    paths = [exported_model / "weights.safetensors", *exported_model.glob("*.float.onnx")]
    # A second copy would make it 4 bytes a parameter.
    assert sum(path.stat().st_size for path in paths) < 2.5 * parameter_count


def test_float_graph_is_fused_when_a_standard_runtime_loads_it(exported_model, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(get_network_path(exported_model, "second-look", "float"), options)
    graph = onnx.load(tmp_path / "optimized.onnx", load_external_data=False).graph
    assert {node.op_type for node in graph.node} == {"Cast", "Transpose", "Conv", "Relu", "Reshape"}


def test_float_graph_without_its_weights_is_a_model_error(exported_model, tmp_path):
    path = Path(shutil.copy(get_network_path(exported_model, "first-pass", "float"), tmp_path))
    with pytest.raises(ModelError, match=r"weights\.safetensors"):
        Session(path)


@pytest.mark.parametrize("precision", ["float", "int8"])
@pytest.mark.parametrize(
    ("name", "expected_names"),
    [
        ("first-pass", ["image", "stride8", "stride16"]),
        ("second-look", ["patches", "logit", "box_and_roll", "landmarks"]),
    ],
)
def test_inputs_and_outputs_have_names(model_directory, precision, name, expected_names):
    graph = onnx.load(get_network_path(model_directory, name, precision), load_external_data=False).graph
    assert [value.name for value in [*graph.input, *graph.output]] == expected_names


@pytest.mark.parametrize(
    "path", sorted(BUNDLED_DIRECTORY.glob("*/*.int8.onnx")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_every_convolution_runs_in_int8_with_seven_bit_weights(path):
    graph = onnx.load(path).graph
    convolutions = [node for node in graph.node if "Conv" in node.op_type]
    assert {node.op_type for node in convolutions} == {"QLinearConv"}
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    assert max(np.abs(weights[node.input[3]].astype(int)).max() for node in convolutions) <= 64


@pytest.mark.parametrize("name", INPUTS)
def test_graph_leaves_int8_only_at_its_outputs(model_directory, name):
    graph = onnx.load(get_network_path(model_directory, name, "int8")).graph
    conversions = [
        node.op_type for node in graph.node if node.op_type in ("QuantizeLinear", "DequantizeLinear", "Cast")
    ]
    assert conversions == ["DequantizeLinear"] * len(graph.output)


@pytest.mark.parametrize("precision", ["float", "int8"])
def test_proposal_network_pads_the_last_rows_with_black(model_directory, precision):
    session = Session(get_network_path(model_directory, "first-pass", precision))
    for height in (1, 41, 47):
        image = HEAD_IMAGE[100 : 100 + height].reshape(1, height, -1, 24)
        padded_image = np.pad(image, ((0, 0), (0, -height % 8), (0, 0), (0, 0)))
        for output, expected in zip(session(image), session(padded_image), strict=True):
            np.testing.assert_allclose(output, expected, atol=1e-4, strict=True)


@pytest.mark.parametrize("architecture", ARCHITECTURES.values(), ids=ARCHITECTURES)
def test_architecture_has_the_geometry_that_inference_assumes(architecture):
    networks = build_cascade_networks(architecture).eval()
    outputs = networks["first-pass"](torch.zeros(1, 64, 96 // cascade.STEM_SIZE, 3 * cascade.STEM_SIZE))
    assert [output.shape for output in outputs] == [(1, 64 // stride, 96 // stride, 8) for stride in cascade.STRIDES]
    assert architecture.strides == cascade.STRIDES
    assert architecture.patch_size == cascade.PATCH_SIZE


def test_gptq_stays_on_the_grid_and_beats_plain_rounding():
    weights = torch.randn(16, 48, generator=torch.Generator().manual_seed(0))
    inputs = torch.from_numpy(HEAD_IMAGE.reshape(-1, 48)).float()
    scales = weights.abs().amax(1, keepdim=True) / MAX_LEVEL
    gptq_weights = quantize_weights_gptq(weights, inputs.T @ inputs)
    nearest_weights = (weights / scales).round() * scales
    assert torch.allclose(gptq_weights / scales, (gptq_weights / scales).round(), atol=1e-4)
    assert torch.allclose(gptq_weights.abs().amax(1), weights.abs().amax(1))
    assert (inputs @ (gptq_weights - weights).T).norm() < 0.5 * (inputs @ (nearest_weights - weights).T).norm()
