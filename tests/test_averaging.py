"""The recipe that averages the weights of fine-tuned cascades."""

import shutil
from pathlib import Path

import pytest
import torch
from scenes import assert_detected, make_scene

import denseface
from denseface.models.architecture import get_architecture
from denseface.training import load_trained
from denseface.training.export.float_weights import write_float_weights
from denseface.training.recipes.cascade import build_cascade_networks

FORMAT_1 = Path(__file__).parent / "fixtures/format1"
LABELS = FORMAT_1 / "set/labels.json"


def test_average_has_the_mean_weights_and_detects_faces(run_cli):
    models = f"{FORMAT_1 / 'model'},{FORMAT_1 / 'model'}"
    settings = "--set", f"models={models}", "--set", "calibration_batches=1"
    result = run_cli("train", "average", LABELS, "--start-from", "default", *settings, "--holdout", "0", "-o", "run")
    assert result.exit_code == 0, result.stderr
    start, other, average = (load_trained(model).state_dict() for model in ("default", FORMAT_1 / "model", "run/model"))
    assert max((start[key] - other[key]).abs().max() for key in start if start[key].ndim == 4) > 0.01
    for key, tensor in average.items():
        if tensor.is_floating_point():
            # Kernels are stored in half precision.
            torch.testing.assert_close(tensor, (start[key] + 2 * other[key]) / 3, rtol=1e-3, atol=1e-5)
    detector = denseface.Detector("run/model")
    assert detector.card.provenance[-1]["recipe_settings"]["models"] == models
    image, boxes = make_scene(200, 160, (90, 80, 60))
    assert_detected(detector(image), boxes)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (("--set", "models=default"), "needs --start-from MODEL and --set models"),
        (("--start-from", "default"), "needs --start-from MODEL and --set models"),
        (("--start-from", "default", "--set", "models=default", "--steps", "5"), "neither --steps nor --minutes"),
        (("--start-from", "dcf", "--set", "models=dcf"), "cannot start from a dcf model"),
        (("--start-from", "default", "--set", "models=dcf"), "cannot average dcf with the starting model"),
        (("--start-from", "default", "--set", "models=unrelated"), "must be fine-tuned from the same weights"),
    ],
)
def test_invalid_averaging_arguments_are_rejected(run_cli, arguments, expected_message):
    torch.manual_seed(0)
    shutil.copytree(FORMAT_1 / "model", "unrelated")
    write_float_weights(build_cascade_networks(get_architecture("default")), Path("unrelated"))
    result = run_cli("train", "average", LABELS, *arguments, "-o", "run")
    assert result.exit_code != 0
    assert expected_message in result.stderr
    assert not Path("run").exists()
