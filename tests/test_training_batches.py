"""The cascade's batches and losses against those that commit 485d7d5 gave for the same seeds and settings."""

from pathlib import Path

import numpy as np
import pytest
import torch
from training_samples import make_varied_samples

from denseface.ops import box_coder
from denseface.training.data.hard_examples import HardExampleConfig, HardExamples
from denseface.training.data.mosaic import MosaicGenerator
from denseface.training.data.patches import PatchConfig, PatchGenerator
from denseface.training.data.samplers import FaceSampler
from denseface.training.recipes.cascade import CascadeRecipe

RECORDING = Path(__file__).parent / "fixtures/format1/training_batches.npz"
RECORDED_HARD_EXAMPLE_CONFIG = HardExampleConfig(
    dark_face_weight=1.6, dark_true_positive_weight=1, false_positive_score_exponent=1.5, proposal_size_exponent=0.85
)
RECORDED_PATCH_CONFIG = PatchConfig(
    jittered_faces=44,
    true_positives=22,
    unquantized_angle_probability=0.42,
    wrong_angle_probability=0.17,
    low_resolution_probability=0.17,
)


def read_recording(name):
    with np.load(RECORDING) as arrays:
        return {key.removeprefix(f"{name}."): array for key, array in arrays.items() if key.startswith(f"{name}.")}


def make_generators():
    samples, mined = make_varied_samples()
    hard_examples = HardExamples(FaceSampler(samples), mined, RECORDED_HARD_EXAMPLE_CONFIG)
    return {
        "mosaics": MosaicGenerator(FaceSampler(samples), 16),
        "mined_mosaics": MosaicGenerator(hard_examples.face_sampler, 16, hard_examples),
        "patches": PatchGenerator(hard_examples, RECORDED_PATCH_CONFIG),
    }


def assert_same_images(inputs, expected_block_means):
    """Compare the means of 4 x 4 blocks, since OpenCV's rounding of single pixels may depend on the CPU."""
    block_size = inputs.shape[1] // 4
    block_means = inputs.numpy().reshape(len(inputs), 4, block_size, 4, block_size, 3).mean((2, 4))
    np.testing.assert_allclose(block_means, expected_block_means, atol=0.25)


def assert_same_losses(compute_losses, batch, output_shapes, expected):
    rng = np.random.default_rng(2)
    outputs = [
        torch.tensor(rng.normal(0, 0.3, shape), dtype=torch.float32, requires_grad=True) for shape in output_shapes
    ]
    losses = compute_losses(outputs, batch)
    sum(losses.values()).backward()
    np.testing.assert_allclose([loss.item() for loss in losses.values()], expected["losses"], rtol=1e-5)
    np.testing.assert_allclose([output.grad.norm() for output in outputs], expected["gradient_norms"], rtol=1e-4)


@pytest.mark.parametrize("name", ["mosaics", "mined_mosaics"])
def test_mosaics_and_proposal_losses_match_the_recording(name):
    expected = read_recording(name)
    batch = make_generators()[name](np.random.default_rng(1))
    assert_same_images(batch.inputs, expected["block_means"])
    for field in ("image_indices", "boxes", "roll_vectors", "box_weights", "roll_weights", "ignore_mask"):
        np.testing.assert_allclose(getattr(batch, field), expected[field], atol=1e-4, err_msg=field)
    assert_same_losses(CascadeRecipe().compute_proposal_losses, batch, [(16, 32, 32, 8), (16, 16, 16, 8)], expected)


def test_patches_and_refinement_losses_match_the_recording():
    expected = read_recording("patches")
    batch = make_generators()["patches"](np.random.default_rng(1))
    assert_same_images(batch.inputs, expected["block_means"])
    landmarks = torch.where(batch.landmark_mask[..., None], batch.landmarks, torch.nan)
    targets = {
        "boxes": box_coder.decode_boxes(np.full(2, 32), 32, batch.box_deltas.numpy()),
        "landmarks": landmarks.flatten(1).numpy(),
        "roll_vectors": batch.roll_vectors.numpy(),
        "box_weights": batch.box_weights.numpy(),
    }
    for field, values in targets.items():
        np.testing.assert_allclose(values[batch.face_mask.numpy()], expected[field], atol=1e-4, err_msg=field)
    assert_same_losses(CascadeRecipe().compute_refinement_losses, batch, [(128, 1), (128, 6), (128, 10)], expected)
