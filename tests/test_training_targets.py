"""Targets that training derives from incomplete annotations."""

import numpy as np
import pytest
import torch
from labelled import write_text
from scenes import make_background, save_image
from training_samples import make_mined_proposals, make_sample

from denseface.datasets.formats import read_dataset
from denseface.training.data.hard_examples import HardExampleConfig, HardExamples
from denseface.training.data.image_cache import load_cached_samples
from denseface.training.data.mosaic import MosaicGenerator
from denseface.training.data.mosaic_layout import MosaicConfig
from denseface.training.data.patches import PatchGenerator
from denseface.training.data.samplers import FaceSampler

UNKNOWN = (np.nan, np.nan)


def test_roll_comes_from_the_eye_line_without_mouth_corners(tmp_path):
    save_image(tmp_path / "p.jpg", make_background(300, 300))
    labels = write_text(tmp_path / "labels.txt", "p.jpg 100 80 140 110 110 120 95 140\n")
    (sample,) = load_cached_samples(read_dataset(labels), tmp_path / "cache")
    # The eye line is (40, 30), of length 50. Brow to chin is perpendicular to it.
    np.testing.assert_allclose(sample.roll_vectors, [[-0.6, 0.8]], atol=0.01)
    assert sample.has_roll.all()


@pytest.mark.parametrize(
    ("landmarks", "expected_weight"),
    [
        pytest.param([(50, 55), (70, 55), (60, 62), (52, 70), (68, 70)], 1, id="complete"),
        pytest.param([(50, 55), (70, 55), (60, 62), UNKNOWN, UNKNOWN], 1, id="eye line"),
        pytest.param([(50, 55), (52, 57), (45, 62), UNKNOWN, UNKNOWN], 0.4, id="profile without mouth"),
        pytest.param([(50, 55), UNKNOWN, (45, 62), (52, 70), UNKNOWN], 0.4, id="one eye"),
        pytest.param([(50, 55)] * 5, 0.4, id="coinciding"),
    ],
)
def test_roll_has_full_weight_only_if_landmarks_determine_it(landmarks, expected_weight):
    sampler = FaceSampler([make_sample(128, landmarks=np.array([landmarks], float))])
    config = MosaicConfig(rotation_probability=0, tilt_probability=0)
    batch = MosaicGenerator(sampler, 1, config=config)(np.random.default_rng(0))
    assert len(batch.boxes) > 0
    np.testing.assert_allclose(batch.roll_weights, expected_weight)
    np.testing.assert_allclose(batch.roll_vectors[:, 1], 1)


def test_teacher_landmarks_do_not_make_an_assumed_roll_annotated():
    def predict(patches):
        return torch.zeros(len(patches), 1), torch.zeros(len(patches), 6), torch.full((len(patches), 10), 0.25)

    hard_examples = HardExamples(
        FaceSampler([make_sample(128)]), make_mined_proposals((0, -1, 0.5)), HardExampleConfig()
    )
    batch = PatchGenerator(hard_examples, landmark_teacher=predict)(np.random.default_rng(0))
    assert (batch.landmarks[batch.face_mask] == 0.25).all()
    assert batch.landmark_mask[batch.face_mask].all()
    assert not batch.has_roll.any()
