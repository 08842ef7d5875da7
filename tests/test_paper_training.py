"""The recipes, networks and window sampling of DCF and DDFD."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from paper_models import FORMAT_1_DIRECTORY, measure_average_precision, measure_ranking_accuracy, train_on_scenes
from safetensors.torch import save_file
from scenes import load_portrait, make_scene
from torch import nn
from training_samples import make_mined_proposals, make_sample

from denseface import ModelError, UsageError
from denseface.detectors.ddfd_scorer import PATCH_SIZE
from denseface.ops import box_ops
from denseface.ops.packing import pack_pixels
from denseface.training import load_trained
from denseface.training.data import dcf_patches
from denseface.training.data.poses import compute_balancing_factors, estimate_poses
from denseface.training.data.samplers import FaceSampler
from denseface.training.data.windows import WindowBatch, WindowSampler, convert_to_squares
from denseface.training.export.ddfd import fit_ridge_regression
from denseface.training.networks.alexnet import IMAGENET_MEAN, IMAGENET_STD, AlexNet
from denseface.training.networks.dcf import DcfNetwork
from denseface.training.recipes import dcf, ddfd

PATCH = load_portrait()[None, :PATCH_SIZE, :PATCH_SIZE].copy()


@pytest.fixture(scope="module")
def face_sampler():
    """Scenes whose faces differ in position and size from those of `train_on_scenes`."""
    scenes = [make_scene(200, 160, (70 + 20 * index, 75, 48 + 6 * index)) for index in range(3)]
    return FaceSampler([make_sample(image, boxes) for image, boxes in scenes])


def test_dcf_recipe_learns_to_detect_the_faces(tmp_path):
    run_directory, labels = train_on_scenes(tmp_path, "dcf", steps=70, rate=3)
    # So short a run ranks the faces first, but does not reach the default threshold of the response map.
    assert measure_average_precision(run_directory, labels, lowest_score=0.5) > 90


def test_table_2_settings_learn_to_rank_windows(tmp_path, face_sampler):
    batch = dcf_patches.generate_batch(WindowSampler(face_sampler, dcf.SCANNER_SAMPLING), np.random.default_rng(0))
    torch.manual_seed(0)
    assert measure_ranking_accuracy(dcf.PRESETS["dcf-paper"].build_networks()["scanner"], batch) < 0.8
    run_directory, _ = train_on_scenes(tmp_path, "dcf-paper", steps=70)
    for network in load_trained(run_directory).values():
        assert measure_ranking_accuracy(network, batch) > 0.9


def test_ddfd_recipe_learns_to_detect_the_faces(tmp_path):
    run_directory, labels = train_on_scenes(tmp_path, "ddfd", steps=80, settings={"batch": 8, "width": 0.1})
    assert measure_average_precision(run_directory, labels) > 90


def test_ddfd_fine_tuning_changes_the_weights_and_keeps_the_accuracy(tmp_path):
    settings = {"batch": 4, "mining": False}
    run_directory, labels = train_on_scenes(tmp_path, "ddfd", steps=4, start_from="ddfd", settings=settings)
    tuned, start = (load_trained(model)["alexnet"].fc8.weight for model in (run_directory, "ddfd"))
    assert 0 < (tuned - start).abs().max() < 0.01
    assert measure_average_precision(run_directory, labels) > 90


@pytest.mark.parametrize("model", ["dcf", "ddfd"])
def test_format_1_tensor_keys_load(tmp_path, model):
    format_1_names = {"conv1": "first", "conv2": "second", "fc6": "sixth", "fc7": "seventh", "fc8": "eighth"}
    expected = load_trained(model).state_dict()
    stored = {".".join(format_1_names.get(part, part) for part in key.split(".")): expected[key] for key in expected}
    save_file(stored, tmp_path / "weights.safetensors", {"denseface": "1"})
    shutil.copy(FORMAT_1_DIRECTORY / model / "card.json", tmp_path)
    torch.testing.assert_close(load_trained(tmp_path).state_dict(), expected)


@pytest.mark.parametrize(
    ("recipe_type", "settings"),
    [
        (dcf.DcfRecipe, {"error_bound": 0}),
        (dcf.DcfRecipe, {"verifier_hidden": -1}),
        (ddfd.DdfdRecipe, {"width": 0}),
        (ddfd.DdfdRecipe, {"batch": 1}),
    ],
)
def test_recipe_settings_out_of_range_are_rejected(recipe_type, settings):
    with pytest.raises(UsageError, match=f"{next(iter(settings))} must be"):
        recipe_type(**settings)


@pytest.mark.parametrize(("error_bound", "expected"), [(0.0008, 1), (0.0009, 2), (0.028, 2), (0.029, 3)])
def test_ensemble_size_is_equation_10(error_bound, expected):
    assert dcf.compute_ensemble_size(0.0008, error_bound) == expected


def test_table_2_gives_each_layer_its_printed_settings():
    sgd, _ = dcf.build_table_2_optimizers(DcfNetwork(batch_norm=False))
    assert [group["lr"] for group in sgd.param_groups] == [0.003, 0.004, 0.0001, 0.0002, 0.0002, 0.0003]
    assert [group["weight_decay"] for group in sgd.param_groups] == [0, 0, 0, 0, 0.01, 0]
    assert {group["momentum"] for group in sgd.param_groups} == {0.9}


def test_dcf_losses_have_known_values():
    batch = WindowBatch(torch.zeros(2), box_deltas=torch.tensor([[0.2, 0, 0, 0]]))
    losses = dcf.compute_losses([torch.tensor([[np.log(3)], [0]]).float(), torch.tensor([[0.0] * 4, [9] * 4])], batch)
    assert losses["score"].item() == pytest.approx(-(np.log(0.75) + np.log(0.5)) / 2)
    assert losses["box"].item() == pytest.approx(10 * 0.2**2 / 4)


def test_ridge_regression_shrinks_the_slope_by_its_penalty():
    features = torch.tensor([[0.0], [10], [20]])
    model = fit_ridge_regression(features, 2.2 * features + 1)
    assert model.weight.item() == pytest.approx(2, abs=1e-3)
    assert model.bias.item() == pytest.approx(3, abs=1e-2)


def test_windows_are_labelled_by_iou(face_sampler):
    sampler = WindowSampler(face_sampler, ddfd.SAMPLING)
    rng = np.random.default_rng(0)
    positives = sampler.sample_positives(rng, 200)
    negatives = sampler.sample_negatives(rng, 200)
    assert box_ops.compute_paired_iou(positives.boxes, convert_to_squares(positives.gt_boxes)).min() > 0.5
    assert len(negatives.boxes) == 200
    for image_index, box in zip(negatives.image_indices, negatives.boxes, strict=True):
        assert box_ops.compute_pairwise_iou(box[None], face_sampler.samples[image_index].boxes).max() < 0.3


def test_hard_negatives_take_their_fraction_of_the_negatives():
    face_sampler = FaceSampler([make_sample(0), make_sample(0, np.zeros((0, 4)))])
    proposals = make_mined_proposals((0, 0, 0.9), (1, -1, 0.9))
    negatives = WindowSampler(face_sampler, ddfd.SAMPLING, proposals).sample_negatives(np.random.default_rng(0), 50)
    assert (box_ops.compute_paired_iou(negatives.boxes, proposals.boxes[1]) > 0.7).sum() == 30


def test_ddfd_batches_are_one_quarter_positive(face_sampler):
    sampler = WindowSampler(face_sampler, ddfd.SAMPLING)
    batch = ddfd.generate_batch(sampler, np.random.default_rng(0), batch_size=16, occlusion_probability=0.5)
    assert batch.inputs.shape == (16, 356, 89, 12)
    assert batch.box_deltas.shape == (4, 4)


def test_poses_are_estimated_and_balanced():
    frontal = np.array([[-20, 0], [20, 0], [0, 22], [-15, 40], [15, 40.0]])
    yawed = frontal + np.outer([0, 0, 1, 0, 0], (11, 0))
    rolled = frontal @ [[0, -1], [1, 0]]
    poses = estimate_poses(np.array([frontal, yawed, rolled]))
    np.testing.assert_allclose(poses, [[0, 0, 0], [0, 0, 30], [90, 0, 0]], atol=0.1)
    poses = estimate_poses(np.array([frontal] * 16 + [rolled, frontal * np.nan]))
    factors = compute_balancing_factors(poses, np.ones(18))
    assert factors[16] == pytest.approx(4 * factors[0])
    assert factors[17] == 1
    assert factors.sum() == pytest.approx(18)


@torch.no_grad()
def test_full_width_loads_a_torchvision_state_dict(tmp_path):
    torch.manual_seed(0)
    relu = nn.ReLU()
    pool = nn.MaxPool2d(3, 2)
    features = nn.Sequential(
        *(nn.Conv2d(3, 64, 11, 4), relu, pool, nn.Conv2d(64, 192, 5), relu, pool),
        *(nn.Conv2d(192, 384, 3), relu, nn.Conv2d(384, 256, 3), relu, nn.Conv2d(256, 256, 3), relu, pool),
    )
    classifier = nn.Sequential(nn.Flatten(), nn.Linear(9216, 4096), relu, nn.Identity(), nn.Linear(4096, 4096), relu)
    path = tmp_path / "alexnet.pth"
    torch.save(nn.ModuleDict({"features": features, "classifier": classifier}).state_dict(), path)
    network = AlexNet(width=1).eval()
    network.load_torchvision_weights(path)
    path.unlink()
    normalized = torch.from_numpy((PATCH - IMAGENET_MEAN) / IMAGENET_STD).float().permute(0, 3, 1, 2)
    fc7 = network.extract_fc7(network.extract_pool5(torch.from_numpy(pack_pixels(PATCH))))
    torch.testing.assert_close(fc7, classifier(features(normalized)), atol=1e-5, rtol=0)
    assert round(sum(parameter.numel() for parameter in network.parameters()) / 1e6) == 57


def test_loading_a_state_dict_runs_no_code(tmp_path):
    marker = tmp_path / "marker"

    class TouchesFile:
        def __reduce__(self):
            return Path.touch, (marker,)

    (tmp_path / "weights").write_bytes(pickle.dumps(TouchesFile(), protocol=2))
    with pytest.raises(ModelError, match="not a torchvision AlexNet"):
        AlexNet(width=0.1).load_torchvision_weights(tmp_path / "weights")
    assert not marker.exists()
