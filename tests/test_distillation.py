"""The distillation recipe and its parts, at toy size on a CPU."""

import itertools
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from scenes import assert_detected, make_scene, save_image
from training_samples import FACE_BOXES, make_sample, make_varied_samples

import denseface
from denseface import Faces
from denseface.models.architecture import ARCHITECTURES
from denseface.models.metadata import ModelMetadata
from denseface.ops import affine, box_coder
from denseface.ops.pyramid import Pyramid
from denseface.training import TrainConfig, load_trained, loop, train
from denseface.training.assigner import AssignerConfig, assign_targets
from denseface.training.checkpoint import TrainState, read_tensors
from denseface.training.data.hard_examples import HardExampleConfig, HardExamples
from denseface.training.data.loader import LoaderConfig
from denseface.training.data.mining import MinedProposals
from denseface.training.data.mosaic import MosaicGenerator
from denseface.training.data.patches import PatchGenerator
from denseface.training.data.samplers import FaceSampler
from denseface.training.data.sources import DataSource
from denseface.training.distillation.examples import flip_mosaic_examples, flip_patches, prepare_mosaic_examples
from denseface.training.distillation.fusion import FlipFusedNetwork, detect_fused
from denseface.training.distillation.pseudo_labels import PseudoLabelConfig, add_pseudo_labels, unpack_detections
from denseface.training.distillation.replay_buffer import ReplayConfig, ReplayLoader
from denseface.training.distillation.teacher_inference import detect_with_teacher, predict_anchors
from denseface.training.networks.widening import widen_network
from denseface.training.recipes.cascade import build_cascade_networks

FORMAT_1 = Path(__file__).parent / "fixtures/format1"
TOY_SETTINGS = {
    "calibration_batches": 1,
    "proposal_replay.batch_size": 2,
    "proposal_replay.chunk_size": 2,
    "proposal_replay.initial_chunks": 1,
    "proposal_replay.capacity_chunks": 2,
    "refinement_replay.capacity_chunks": 2,
    "refinement_replay.batch_size": 16,
    "refinement_replay.chunk_size": 2,
    "refinement_replay.initial_chunks": 1,
}
TOY_TEACHER = {
    "teacher.backbone": "test_convnext",
    "teacher.pretrained": False,
    "teacher.channels": 16,
    "teacher.mosaics": 1,
}


@pytest.fixture(scope="module")
def teacher():
    return load_trained(FORMAT_1 / "model")["first-pass"]


def run_distillation(run_cli, settings, *arguments):
    """Distill on three labelled faces and one unlabelled face. Returns the result and that face's box."""
    image, boxes = make_scene(200, 160, (90, 80, 60))
    save_image(Path("unlabelled/a.png"), image)
    overrides = [
        word for name, value in (TOY_SETTINGS | settings).items() for word in ("--set", f"{name}={json.dumps(value)}")
    ]
    data = (FORMAT_1 / "set/labels.json", "--unlabelled", "unlabelled", "--holdout", 0)
    result = run_cli(
        "train", "distillation", *data, "--start-from", FORMAT_1 / "model", "-o", "run", *overrides, *arguments
    )
    assert result.exit_code == 0, result.stderr
    return result, boxes


def test_timm_teacher_trains_both_sizes(run_cli):
    result, boxes = run_distillation(run_cli, TOY_TEACHER, "--steps", 14)
    log = {entry["network"]: entry for entry in map(json.loads, Path("run/log.jsonl").read_text().splitlines())}
    assert list(log) == ["teacher", "first-pass", "second-look"]
    assert log["first-pass"]["large.soft_score"] > 0
    assert log["second-look"]["primary.soft_points"] > 0
    assert "run/large" in result.stdout

    primary = denseface.Detector("run")
    assert_detected(primary("unlabelled/a.png"), boxes)
    assert [training_round["recipe"] for training_round in primary.card.provenance[-2:]] == ["default", "distillation"]
    large = denseface.Detector("run/large", threshold=0, settings={"lowest_score": 0.001})
    assert large.card.architecture == ARCHITECTURES["large"]
    assert len(large.card.provenance) == 1
    assert large("unlabelled/a.png").landmarks.shape[1:] == (5, 2)
    assert max(path.stat().st_size for path in Path("run/large").iterdir()) < 8e6
    checkpoint, _ = read_tensors(Path("run/first-pass.checkpoint.safetensors"))
    exported_bias = load_trained("run/large")["first-pass"].head.p3.bias
    assert torch.equal(exported_bias, checkpoint["network.large.head.p3.bias"])
    assert exported_bias[1:7].all()


def test_fused_teacher_labels_unlabelled_images_and_large_starts_widened(run_cli, monkeypatch):
    monkeypatch.setattr("denseface.training.recipes.distillation.export_cascade_networks", lambda *_: None)
    settings = dict.fromkeys(["teacher.model", "large_start_from"], str(FORMAT_1 / "model"))
    _, boxes = run_distillation(run_cli, settings, "--steps", 3)
    with np.load("run/pseudo-labels.npz") as arrays:
        (detections,) = unpack_detections(list(arrays.values()))
    assert_detected(detections, boxes)
    assert list(ModelMetadata.read(Path("run/model")).provenance[-1]["stages"]) == ["first-pass", "second-look"]
    assert ModelMetadata.read(Path("run/large")).provenance[0]["recipe"] == "default"
    image, _ = make_scene(200, 160, (90, 80, 60))
    (detections,) = detect_with_teacher(load_trained("run/large")["first-pass"], [Pyramid(image)], 0.5)
    assert_detected(detections, boxes)


def test_self_training_learns_from_unlabelled_faces_and_does_not_label_backgrounds(tmp_path):
    image, boxes = make_scene(200, 160, (90, 80, 60))
    save_image(tmp_path / "unlabelled/a.png", image)
    save_image(tmp_path / "backgrounds/b.png", make_scene(200, 160)[0])
    config = TrainConfig(
        "default",
        [str(FORMAT_1 / "set/labels.json")],
        backgrounds=[str(tmp_path / "backgrounds")],
        unlabelled=[str(tmp_path / "unlabelled")],
        holdout=0,
        start_from=str(FORMAT_1 / "model"),
        steps=2,
        settings={"self_training": True, "frozen_network": "proposal", "calibration_batches": 1},
    )
    summaries = train(config, tmp_path / "run").provenance[-1]["data"]
    with np.load(tmp_path / "run/pseudo-labels.npz") as arrays:
        (detections,) = unpack_detections(list(arrays.values()))
    assert_detected(detections, boxes)
    with np.load(tmp_path / "run/verdicts.mined.npz") as arrays:
        mined = MinedProposals(*arrays.values())
    unlabelled_index = sum(summary["images"] for summary in summaries) - 1
    assert 0 in mined.face_indices[mined.image_indices == unlabelled_index]


@torch.no_grad()
@pytest.mark.parametrize("architecture", ["default", "large"])
def test_widened_networks_compute_the_outputs_of_their_source(architecture):
    samples, mined = make_varied_samples()
    hard_examples = HardExamples(FaceSampler(samples), mined, HardExampleConfig())
    generators = {"first-pass": MosaicGenerator(FaceSampler(samples), 2), "second-look": PatchGenerator(hard_examples)}
    targets = build_cascade_networks(ARCHITECTURES[architecture])
    rng = np.random.default_rng(0)
    for name, source in load_trained(FORMAT_1 / "model").items():
        inputs, other_inputs = (generators[name](rng).inputs for _ in range(2))
        widen_network(source, targets[name], inputs)
        torch.testing.assert_close(targets[name](other_inputs), source(other_inputs), atol=1e-3, rtol=0)
        torch.testing.assert_close(targets[name].train()(inputs), source(inputs), atol=1e-3, rtol=0)


def test_only_a_contained_architecture_can_be_widened():
    assert ARCHITECTURES["default"].can_widen_to(ARCHITECTURES["large"])
    assert not ARCHITECTURES["large"].can_widen_to(ARCHITECTURES["default"])


def test_fusion_maps_each_view_back_to_the_image():
    image, boxes = make_scene(320, 200, (80, 90, 70, 40))
    detector = denseface.Detector(FORMAT_1 / "model", threshold=0.3)
    fused = detect_fused(detector, Pyramid(image))
    assert_detected(fused, boxes)
    assert len(fused) == 1
    assert fused.scores[0] == pytest.approx(detector(image).scores[0], abs=0.1)
    assert fused.angles[0] == pytest.approx(detector(image).angles[0], abs=10)
    assert len(detect_fused(detector, Pyramid(np.zeros_like(image))).angles) == 0


@torch.no_grad()
def test_flip_fused_network_agrees_with_the_plain_one_on_faces(teacher):
    image, _ = make_scene(256, 256, (80, 90, 50, 60), (200, 180, 24))
    inputs = torch.from_numpy(image).reshape(1, 256, 32, 24)
    plain, fused = (predict_anchors(network, inputs) for network in (teacher, FlipFusedNetwork(teacher)))
    face_mask = plain.logits > 0
    assert face_mask.sum() >= 2
    assert fused.logits[face_mask].min() > -1
    torch.testing.assert_close(fused.box_deltas[face_mask], plain.box_deltas[face_mask], atol=0.1, rtol=0)
    torch.testing.assert_close(fused.roll_vectors[face_mask], plain.roll_vectors[face_mask], atol=0.3, rtol=0)


def test_resuming_distillation_is_exact(tmp_path, monkeypatch):
    monkeypatch.setattr("denseface.training.recipes.distillation.export_cascade_networks", lambda *_: None)
    settings = TOY_SETTINGS | TOY_TEACHER | {"large_architecture": "default"}
    config = TrainConfig(
        "distillation",
        [str(FORMAT_1 / "set/labels.json")],
        holdout=0,
        start_from=str(FORMAT_1 / "model"),
        steps=14,
        settings=settings,
    )
    train(config, tmp_path / "uninterrupted")
    save_checkpoint = loop.save_checkpoint

    def save_and_interrupt(path, network, optimizers, state):
        save_checkpoint(path, network, optimizers, state)
        if state.step == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(loop, "save_checkpoint", save_and_interrupt)
    for _ in ("teacher", "first-pass", "second-look"):
        with pytest.raises(KeyboardInterrupt):
            train(config, tmp_path / "resumed", resume=True)
    train(config, tmp_path / "resumed", resume=True)
    for model in ("model", "large"):
        resumed, uninterrupted = (
            read_tensors(tmp_path / run / model / "weights.safetensors")[0] for run in ("resumed", "uninterrupted")
        )
        torch.testing.assert_close(resumed, uninterrupted, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (("distillation",), "needs --start-from"),
        (("distillation", "--start-from", "default", "--set", "teacher.model=dcf"), "must be a cascade, got a dcf"),
        (
            ("distillation", "--start-from", "default", "--set", "large_start_from=ddfd"),
            "must be a cascade, got a ddfd",
        ),
        (("distillation", "--start-from", "default", "--set", "teacher.backbone=none"), "a timm model, got 'none'"),
        (("default", "--unlabelled", FORMAT_1 / "set/images"), "need the distillation recipe"),
        (("default", "--set", "self_training=true"), "self_training=true needs --start-from"),
    ],
)
def test_invalid_distillation_arguments_are_rejected(run_cli, arguments, expected_message):
    result = run_cli("train", arguments[0], FORMAT_1 / "set/labels.json", *arguments[1:], "-o", "run")
    assert result.exit_code == 2
    assert expected_message in result.stderr
    assert not Path("run").exists()


def test_teacher_network_finds_faces_of_every_size_and_their_roll(teacher):
    scenes = [make_scene(1000, 700, (120, 100, 24), (600, 350, 330)), make_scene(200, 160, (90, 80, 60, 90))]
    crowd, rotated = detect_with_teacher(teacher, [Pyramid(image) for image, _ in scenes], 0.55)
    assert_detected(crowd, scenes[0][1])
    assert_detected(rotated, scenes[1][1])
    assert rotated.angles[0] == pytest.approx(90, abs=25)


DETECTIONS = Faces(
    np.array(
        [[42.0, 42, 84, 84], [100, 100, 160, 160], [110, 110, 130, 130], [200, 20, 240, 60], [200, 200, 240, 240]]
    ),
    np.array([0.9, 0.8, 0.7, 0.6, 0.4]),
    None,
    np.array([0.0, 90, 0, 0, 0]),
)


@pytest.mark.parametrize(("has_pseudo_boxes", "expected_box"), [(False, FACE_BOXES[0]), (True, DETECTIONS.boxes[0])])
def test_pseudo_labels_complete_annotations(has_pseudo_boxes, expected_box):
    sample = make_sample(0, has_pseudo_boxes=has_pseudo_boxes, is_fully_annotated=False)
    labelled = add_pseudo_labels(sample, DETECTIONS, PseudoLabelConfig())
    # The first detection duplicates the annotation, and the third lies inside the second.
    np.testing.assert_array_equal(labelled.boxes, [expected_box, *DETECTIONS.boxes[[1, 3, 4]]])
    assert labelled.ignore_mask.tolist() == [False, False, False, True]
    np.testing.assert_allclose(affine.compute_roll_angles(labelled.roll_vectors), [0, 90, 0, 0])
    assert labelled.is_fully_annotated
    assert not labelled.has_pseudo_boxes


def test_background_images_get_ignored_regions_but_no_faces():
    sample = make_sample(0, np.zeros((0, 4)), source=DataSource(role="background"))
    labelled = add_pseudo_labels(sample, DETECTIONS, PseudoLabelConfig())
    np.testing.assert_array_equal(labelled.boxes, DETECTIONS.boxes[:2])
    assert labelled.ignore_mask.all()


def test_flipped_mosaic_targets_equal_those_assigned_to_flipped_faces(teacher):
    samples, _ = make_varied_samples()
    batch = MosaicGenerator(FaceSampler(samples), 2)(np.random.default_rng(0))
    flipped = flip_mosaic_examples(prepare_mosaic_examples(teacher, AssignerConfig(), batch))
    flipped_batch = batch._replace(
        boxes=batch.boxes[:, [2, 1, 0, 3]] * torch.tensor([-1, 1, -1, 1]) + torch.tensor([256, 0, 256, 0]),
        roll_vectors=batch.roll_vectors * torch.tensor([-1, 1]),
    )
    expected = assign_targets(flipped.teacher_predictions, flipped_batch, AssignerConfig())
    assert expected.positive_mask.sum() > 10
    torch.testing.assert_close(flipped.targets, expected, atol=1e-4, rtol=0)
    np.testing.assert_array_equal(
        flipped.inputs.view(2, 256, 256, 3), batch.inputs.view(2, 256, 256, 3).numpy()[:, :, ::-1]
    )


def test_flipped_patches_keep_the_left_eye_on_the_left():
    samples, mined = make_varied_samples()
    batch = PatchGenerator(HardExamples(FaceSampler(samples), mined, HardExampleConfig()))(np.random.default_rng(0))
    flipped = flip_patches(batch)
    boxes, flipped_boxes = (box_coder.decode_boxes(0, 1, part.box_deltas.numpy()) for part in (batch, flipped))
    np.testing.assert_allclose(flipped_boxes, boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1), atol=1e-6)
    # The roll that the landmarks imply agrees with the roll target only if left and right were exchanged.
    implied_roll_vectors = affine.compute_roll_vectors(flipped.landmarks[flipped.has_roll].numpy())
    assert len(implied_roll_vectors) > 10
    np.testing.assert_allclose(implied_roll_vectors, flipped.roll_vectors[flipped.has_roll], atol=0.1)


class NumberExamples(NamedTuple):
    inputs: torch.Tensor


def test_replay_buffer_samples_the_newest_chunks_and_resumes_exactly():
    chunks = []

    def prepare_examples(chunk):
        chunks.append(set(chunk.inputs.tolist()))
        return chunk

    loader = ReplayLoader(
        lambda rng: NumberExamples(torch.from_numpy(rng.integers(1, 1 << 60, 2))),
        prepare_examples,
        lambda examples: NumberExamples(-examples.inputs),
        ReplayConfig(batch_size=200, capacity_chunks=3, initial_chunks=2, steps_per_chunk=2),
    )

    def load_steps(start_step):
        batches = loader.iterate_batches(TrainState(start_step), LoaderConfig())
        return [batch.inputs.tolist() for batch in itertools.islice(batches, 10 - start_step)]

    steps = load_steps(0)
    assert len(chunks) == 6
    for step, expected_chunks in {0: chunks[:2], 1: chunks[:2], 2: chunks[:3], 9: chunks[3:]}.items():
        assert set(steps[step]) == {sign * number for chunk in expected_chunks for number in chunk for sign in (1, -1)}
    assert load_steps(7) == steps[7:]
