"""Training runs of the cascade from end to end, and what commit 485d7d5 stored."""

import itertools
import json
import pickle
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
from labelled import write_coco, write_face_images, write_text, write_yolo
from scenes import assert_detected

import denseface
from denseface import ModelError, UsageError
from denseface.datasets.formats import read_dataset
from denseface.models.architecture import ARCHITECTURES
from denseface.models.metadata import ModelMetadata
from denseface.training import TrainConfig, load_trained, loop, train
from denseface.training.checkpoint import read_tensors
from denseface.training.data.dataset import load_training_data
from denseface.training.data.loader import BatchLoader
from denseface.training.data.mosaic import MosaicBatch
from denseface.training.data.sources import list_sources
from denseface.training.optimizers import MuonConfig

FORMAT_1 = Path(__file__).parent / "fixtures/format1"
FORMAT_1_LABELS = FORMAT_1 / "set/labels.json"
SMALL_BATCHES = {
    "mosaics": 2,
    "calibration_batches": 1,
    "patch_sampling.jittered_faces": 16,
    "patch_sampling.true_positives": 8,
    "patch_sampling.false_positives": 16,
}
SMALL_BATCH_ARGUMENTS = [word for name, value in SMALL_BATCHES.items() for word in ("--set", f"{name}={value}")]
FINE_TUNING = TrainConfig(
    "default",
    [str(FORMAT_1_LABELS)],
    holdout=0,
    steps=8,
    start_from=str(FORMAT_1 / "model"),
    settings=SMALL_BATCHES | {"echo": 2, "scans": 2},
)


def read_log(run_directory):
    return [json.loads(line) for line in Path(run_directory, "log.jsonl").read_text().splitlines()]


def assert_detects_the_labelled_faces(model):
    detector = denseface.Detector(model)
    for sample in read_dataset(FORMAT_1_LABELS):
        assert_detected(detector(sample.path), sample.boxes)


@pytest.fixture(scope="module")
def fine_tuned_run(tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("run")
    train(FINE_TUNING, run_directory)
    return run_directory


def test_training_from_scratch_learns_a_few_images(run_cli):
    labels = write_coco(Path("set"), write_face_images(Path("set"), 4))
    arguments = ("--steps", 300, "--holdout", 0, *SMALL_BATCH_ARGUMENTS)
    assert run_cli("train", "default", labels, "-o", "run", *arguments).exit_code == 0
    assert denseface.evaluate("coco", labels, "run").scores["AP"] > 90
    assert {entry["network"] for entry in read_log("run")} == {"first-pass", "second-look"}
    assert not Path("run/cache").exists()


def test_fine_tuning_learns_another_box_convention(run_cli):
    labels = write_face_images(Path("set"), 8)
    for _, _, boxes, _ in labels.values():
        # The faces are at least 44 px high, so the starting model's boxes fall under an IoU of 0.5 with these.
        boxes[:, 3] -= 0.6 * (boxes[:, 3] - boxes[:, 1])
    arguments = ("--start-from", FORMAT_1 / "model", "--steps", 80, "--rate", 2, "--holdout", 0.4)
    result = run_cli(
        "train", "default", write_coco(Path("set"), labels), "-o", "run", *arguments, *SMALL_BATCH_ARGUMENTS
    )
    training_round = denseface.Detector("run").card.provenance[-1]
    score_before = training_round["scores_before"]["AP"]
    score_after = training_round["scores"]["AP"]
    assert score_before < 20
    assert score_after > 80
    assert f"held-out images: {score_before:.2f} before, {score_after:.2f} after" in result.stdout


def test_format_1_model_fine_tunes(fine_tuned_run):
    assert_detects_the_labelled_faces(fine_tuned_run)
    tuned, start = (load_trained(model)["first-pass"].head.p3.bias for model in (fine_tuned_run, FORMAT_1 / "model"))
    assert 0 < (tuned - start).abs().max() < 0.01


@pytest.mark.parametrize(
    ("frozen_network", "frozen_name", "trained_name"),
    [("proposal", "first-pass", "second-look"), ("refinement", "second-look", "first-pass")],
)
def test_frozen_network_keeps_its_weights_and_int8_file(tmp_path, frozen_network, frozen_name, trained_name):
    config = replace(FINE_TUNING, settings=SMALL_BATCHES | {"frozen_network": frozen_network})
    stages = train(config, tmp_path).provenance[-1]["stages"]
    assert {name: summary["steps"] for name, summary in stages.items()} == {trained_name: config.steps}
    tuned, start = load_trained(tmp_path), load_trained(FORMAT_1 / "model")
    # A new model stores its weights in half precision.
    assert_unchanged = partial(torch.testing.assert_close, rtol=1e-3, atol=1e-7)
    assert_unchanged(tuned[frozen_name].state_dict(), start[frozen_name].state_dict())
    with pytest.raises(AssertionError):
        assert_unchanged(tuned[trained_name].state_dict(), start[trained_name].state_dict())
    for name in (frozen_name, trained_name):
        tuned_graph, start_graph = (
            (directory / "model" / f"{name}.int8.onnx").read_bytes() for directory in (tmp_path, FORMAT_1)
        )
        assert (tuned_graph == start_graph) == (name == frozen_name)
    assert_detects_the_labelled_faces(tmp_path)


@pytest.mark.parametrize(
    ("frozen_network", "message"),
    [("proposal", "needs --start-from"), ("head", "must be proposal or refinement, got 'head'")],
)
def test_invalid_frozen_network_is_refused_before_the_run_starts(tmp_path, frozen_network, message):
    config = replace(FINE_TUNING, start_from=None, settings={"frozen_network": frozen_network})
    with pytest.raises(UsageError, match=message):
        train(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_run_records_its_hyperparameters_and_extends_the_provenance(fine_tuned_run):
    recipe_settings = json.loads((fine_tuned_run / "run.json").read_text())["recipe_settings"]
    assert recipe_settings["assigner.iou_exponent"] == 3
    assert recipe_settings["patch_sampling.false_positives"] == 16
    *earlier_rounds, last_round = ModelMetadata.read(fine_tuned_run / "model").provenance
    assert tuple(earlier_rounds) == ModelMetadata.read(FORMAT_1 / "model").provenance
    assert last_round["recipe_settings"] == recipe_settings


def test_resuming_is_exact(fine_tuned_run, tmp_path, monkeypatch):
    save_checkpoint = loop.save_checkpoint
    save_counter = itertools.count(1)

    def save_and_interrupt(*arguments):
        save_checkpoint(*arguments)
        if next(save_counter) in (2, 6):  # once in each stage
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(loop, "save_checkpoint", save_and_interrupt)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train(FINE_TUNING, tmp_path, resume=True)
    train(FINE_TUNING, tmp_path, resume=True)
    for name in (
        "first-pass.checkpoint.safetensors",
        "second-look.checkpoint.safetensors",
        "model/weights.safetensors",
    ):
        resumed, uninterrupted = (read_tensors(directory / name)[0] for directory in (tmp_path, fine_tuned_run))
        torch.testing.assert_close(resumed, uninterrupted, rtol=0, atol=0)


def test_format_1_run_resumes(run_cli, monkeypatch):
    # That run fine-tuned the format 1 model, and was interrupted after the second of its first stage's four steps.
    for source, target in {"run": "run", "set": "set", "model": "start"}.items():
        shutil.copytree(FORMAT_1 / source, target)
    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
    arguments = ("--start-from", "start", "--steps", 8, "--holdout", 0, "--set", "mosaics=1")
    result = run_cli("train", "default", "set/labels.json", "-o", "run", "--resume", *arguments)
    assert result.exit_code == 0, result.stderr
    # The log has no entry for step 2, whose checkpoint was the last thing written.
    assert [entry["step"] for entry in read_log("run") if entry["network"] == "first-pass"] == [1, 3, 4]
    checkpoint, _ = read_tensors(Path("run/first-pass.checkpoint.safetensors"))
    assert checkpoint["optimizer1.0.step"] == 4
    assert_detects_the_labelled_faces("run")


def test_format_1_card_is_migrated():
    metadata = ModelMetadata.read(FORMAT_1 / "model")
    assert metadata.method == "cascade"
    assert metadata.architecture == ARCHITECTURES["default"]
    assert [training_round["seed"] for training_round in metadata.provenance] == [0, 1, 31, 41, 53, 61]
    assert metadata.provenance[0]["data"][0] == {"name": "wider", "images": 3697, "faces": 68519, "held_out": 186}


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"format": 3}, "model format 3"),
        ({"threshold": 7}, r"threshold must be in \[0, 1\], got 7"),
        ({"architecture": {"stem_size": 4}}, "stem_size must be 8, got 4"),
        ({"architecture": {"proposal_channels": [32, 0, 96]}}, "proposal_channels must be 3 integers >= 1"),
        ({"architecture": None}, "not a readable model card"),
    ],
)
def test_invalid_card_is_rejected(tmp_path, changes, expected_message):
    metadata = ModelMetadata.read(FORMAT_1 / "model")
    metadata.write(tmp_path)
    assert ModelMetadata.read(tmp_path) == metadata
    path = tmp_path / "card.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(ModelError, match=expected_message):
        ModelMetadata.read(tmp_path)


def test_declared_validation_split_replaces_the_holdout(tmp_path):
    for split, count in {"train": 5, "val": 2, "test": 1}.items():
        write_yolo(tmp_path / split, write_face_images(tmp_path / split, count))
    path = write_text(
        tmp_path / "data.yaml", "train: train/images\nval: val/images\ntest: test/images\nnames: [face]\n"
    )
    config = TrainConfig("default", [str(path)], holdout=0.5)
    data = load_training_data(list_sources(config), config)
    assert data.summaries == [{"name": "data.yaml", "images": 6, "faces": 5, "held_out": 3}]
    assert data.validation.description == "3 held-out images"


def test_diverged_stage_fails_without_writing_a_checkpoint(tmp_path):
    loader = BatchLoader(lambda rng: MosaicBatch(*[torch.ones(1, 2)] * len(MosaicBatch._fields)))
    stage = loop.Stage(
        "stage",
        torch.nn.Linear(2, 2),
        loader,
        lambda outputs, batch: {"loss": outputs[0].sum() * torch.inf},
        MuonConfig().build_optimizers,
    )
    with pytest.raises(UsageError, match="not finite between steps 0 and 2"):
        loop.fit(stage, loop.StageConfig(tmp_path, loop.Budget(steps=2)))
    assert not any(tmp_path.iterdir())


def test_weights_are_never_unpickled(tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "executed",)

    (tmp_path / "weights").write_bytes(pickle.dumps(Payload(), 2))
    with pytest.raises(ModelError):
        read_tensors(tmp_path / "weights")
    assert not (tmp_path / "executed").exists()
