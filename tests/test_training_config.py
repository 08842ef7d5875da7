"""Recipe settings, and the arguments that `denseface train` rejects."""

from dataclasses import replace
from pathlib import Path

import pytest

from denseface.models.architecture import ARCHITECTURES
from denseface.models.metadata import ModelMetadata
from denseface.models.registry import find_model_directory
from denseface.training import TrainConfig
from denseface.training.hyperparameters import flatten_settings
from denseface.training.recipes.registry import resolve_recipe

LABELS = Path(__file__).parent / "fixtures/format1/set/labels.json"


def read_metadata(model):
    return ModelMetadata.read(find_model_directory(model))


@pytest.mark.parametrize("model", ["dcf", "ddfd"])
def test_starting_model_does_not_replace_a_presets_settings(model):
    preset = flatten_settings(resolve_recipe(f"{model}-paper", None, {}))
    ordinary = flatten_settings(resolve_recipe(model, None, {}))
    resolved = flatten_settings(resolve_recipe(f"{model}-paper", read_metadata(model), {}))
    defining_names = [name for name in preset if preset[name] != ordinary[name]]
    assert defining_names
    assert [resolved[name] for name in defining_names] == [preset[name] for name in defining_names]


def test_fine_tuning_inherits_the_architecture_but_not_batch_settings():
    recipe_settings = {"mosaics": 320, "echo": 3, "scans": 2, "assigner.max_positives": 9}
    start = replace(
        read_metadata("default"),
        architecture=ARCHITECTURES["large"],
        provenance=({"recipe_settings": recipe_settings},),
    )
    assert resolve_recipe("default", start, {}) == resolve_recipe("large", None, {})


def test_dotted_setting_changes_one_hyperparameter():
    expected = flatten_settings(resolve_recipe("default", None, {})) | {"proposal_loss.box_weight": 3.0}
    assert flatten_settings(resolve_recipe("default", None, {"proposal_loss.box_weight": 3})) == expected


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (("yunet", LABELS), "unknown recipe 'yunet'"),
        (("default", "nowhere"), "no such file"),
        (("default", LABELS, "--set", "depth=3"), "unknown setting 'depth'"),
        (("default", LABELS, "--set", "assigner.k=3"), "assigner.max_positives"),
        (("default", LABELS, "--set", "assigner=3"), "assigner.max_positives"),
        (("default", LABELS, "--set", "echo=0"), "echo must be an integer >= 1, got 0"),
        (("default", LABELS, "--set", "mosaics=2.5"), "mosaics must be an integer"),
        (("default", LABELS, "--set", "architecture=huge"), "must be one of default, large, got 'huge'"),
        (("default", LABELS, "--set", "augmentation.blur_probability=2"), "in [0, 1], got 2"),
        (("default", LABELS, "--set", "augmentation.blur_probability=0.9"), "must be <= 1, got 1.12"),
        (("default", LABELS, "--holdout", 1), "holdout must be in [0, 1), got 1"),
        (("default", LABELS, "--minutes", "nan"), "minutes must be finite and > 0, got nan"),
        (("dcf", LABELS, "--start-from", "default"), "cannot start from a cascade model"),
        (("dcf-paper", LABELS, "--start-from", "dcf"), "dcf-paper recipe cannot start from dcf"),
        (("large", LABELS, "--start-from", "default"), "large recipe cannot start from default"),
    ],
)
def test_train_rejects_invalid_arguments(run_cli, arguments, expected_message):
    result = run_cli("train", *arguments, "-o", "run")
    assert result.exit_code == 2
    assert expected_message in result.stderr
    assert not Path("run").exists()


def test_train_does_not_write_into_a_directory_with_other_files(run_cli):
    Path("used").mkdir()
    Path("used/notes.txt").touch()
    assert "not empty" in run_cli("train", "default", LABELS, "-o", "used").stderr


def test_run_is_not_overwritten_or_resumed_with_other_arguments(run_cli):
    TrainConfig("default", [str(LABELS)]).write(Path("run"), {})
    assert "--resume" in run_cli("train", "default", LABELS, "-o", "run").stderr
    assert "seed 0, not 1" in run_cli("train", "default", LABELS, "-o", "run", "--resume", "--seed", 1).stderr
