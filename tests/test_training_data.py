"""Augmentation, hard example mining, data sources and the batch loader."""

import itertools
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
import torch
from labelled import write_coco, write_face_images, write_text
from scenes import make_background, save_image
from training_samples import FACE_BOXES, make_mined_proposals, make_sample

from denseface import Faces, LabelError
from denseface.training import TrainConfig
from denseface.training.checkpoint import TrainState
from denseface.training.data import mining, occlusion
from denseface.training.data.dataset import load_training_data
from denseface.training.data.hard_examples import HardExampleConfig, HardExamples
from denseface.training.data.image_cache import load_cached_samples
from denseface.training.data.loader import BatchLoader, LoaderConfig
from denseface.training.data.mining import match_proposals
from denseface.training.data.mosaic import MosaicGenerator
from denseface.training.data.proposers import rescore_proposals
from denseface.training.data.samplers import FaceSampler
from denseface.training.data.sources import list_sources, read_manifest

BOX = np.array([16.0, 16, 48, 48])


@pytest.mark.parametrize("skin_color", [(220, 170, 150), (70, 45, 35)])
def test_gray_hair_keeps_the_skin_tone(skin_color):
    patch = np.full((64, 64, 3), skin_color, np.uint8)
    patch[:17] = 10
    occlusion.apply_gray_hair(np.random.default_rng(0), patch, BOX)
    assert (patch[12:17, 32] > 70).all()
    assert (patch[17:] == skin_color).all()
    assert (patch[0] == 10).all()


def test_gray_hair_ignores_a_face_outside_the_patch():
    patch = np.zeros((64, 64, 3), np.uint8)
    occlusion.apply_gray_hair(np.random.default_rng(0), patch, BOX + 45)
    assert not patch.any()


def test_occlusion_never_covers_the_whole_face():
    covered_fractions = []
    for seed in range(300):
        patch = np.zeros((64, 64, 3), np.uint8)
        occlusion.apply_random_occlusion(np.random.default_rng(seed), patch, BOX, np.ones((8, 8, 3), np.uint8))
        covered_fractions.append(patch[16:48, 16:48].mean())
    assert max(covered_fractions) < 0.7
    assert np.median(covered_fractions) > 0.1


def test_missed_and_dark_faces_have_higher_weights():
    sampler = FaceSampler([make_sample(150), make_sample(150), make_sample(40), make_sample(150)])
    mined = make_mined_proposals((0, 0, 0.9), (1, -1, 0.3), (2, 0, 0.9))
    sampler = HardExamples(sampler, mined, HardExampleConfig()).face_sampler
    counts = np.bincount(sampler.image_indices[sampler.sample_faces(np.random.default_rng(0), np.zeros(50_000))])
    # Found, missed, dark, and not mined.
    np.testing.assert_allclose(counts / counts[0], [1, 3, 2.2, 2], rtol=0.05)


def count_samples(sampler):
    return np.bincount(sampler.sample_indices(np.random.default_rng(0), 50_000))


def test_true_positives_on_dark_faces_have_higher_weights():
    # The sampler sorts faces by size and omits ignored ones, so its indices differ from those of the proposals.
    boxes = np.array([[200.0, 200, 220, 220], [40, 40, 140, 140]])
    dark_sample = make_sample(40, boxes, ignore_mask=np.array([True, False]))
    sampler = FaceSampler([dark_sample, make_sample(150), make_sample(40)])
    mined = make_mined_proposals((2, -1, 0.5), (1, 0, 0.5), (0, 1, 0.5))
    counts = count_samples(HardExamples(sampler, mined, HardExampleConfig()).true_positives)
    np.testing.assert_allclose(counts / counts[1], [0, 1, 2.2], rtol=0.05)


@pytest.mark.parametrize(("size_exponent", "expected_small_box_weight"), [(0, 1), (1, 0.25)])
def test_false_positives_are_weighted_by_capped_score_and_size(size_exponent, expected_small_box_weight):
    mined = make_mined_proposals((0, -1, 0.45), (0, -1, 0.9), (0, -1, 0.3), (0, -1, 0.45))
    mined.boxes[3] = 0, 0, 10, 10
    config = HardExampleConfig(proposal_size_exponent=size_exponent)
    counts = count_samples(HardExamples(FaceSampler([make_sample(150)]), mined, config).false_positives)
    np.testing.assert_allclose(counts / counts[0], [1, 1, (0.3 / 0.45) ** 2.5, expected_small_box_weight], rtol=0.05)


def test_mining_does_not_depend_on_the_thread_count(monkeypatch):
    samples = [make_sample(150, np.zeros((0, 4)))] * 40

    def mine_with_threads(thread_count):
        monkeypatch.setattr(mining, "count_available_cores", lambda: thread_count)
        return mining.mine_proposals(
            lambda _, rng: Faces(FACE_BOXES, rng.random(1)), samples, np.random.default_rng(0), max_images=30
        )

    expected = mine_with_threads(1)
    assert len(set(expected.scores)) == len(set(expected.image_indices)) == 30
    np.testing.assert_equal(mine_with_threads(4), expected)


def test_mosaics_show_mined_false_positives():
    marked_sample = make_sample(0, np.zeros((0, 4)))
    marked_sample.pyramid[0][40:80, 40:80] = 255
    sampler = FaceSampler([marked_sample] + [make_sample(0)] * 99)

    def count_marked_mosaics(hard_examples):
        mosaics = MosaicGenerator(sampler, 48, hard_examples)(np.random.default_rng(0)).inputs
        return (mosaics > 128).flatten(1).any(1).sum()

    hard_examples = HardExamples(sampler, make_mined_proposals((0, -1, 0.4)), HardExampleConfig())
    assert count_marked_mosaics(hard_examples) > count_marked_mosaics(None) + 8


@pytest.mark.parametrize(("is_fully_annotated", "expected_face_indices"), [(True, [0, -1]), (False, [0])])
def test_only_certain_false_positives_are_mined(is_fully_annotated, expected_face_indices):
    boxes = np.array([[40.0, 40, 80, 80], [100, 100, 200, 200]])
    sample = make_sample(0, boxes, ignore_mask=np.array([False, True]), is_fully_annotated=is_fully_annotated)
    # On the face, on the ignored region, inside it, and on the background.
    proposals = Faces(np.vstack([boxes + 1, [110, 110, 130, 130], [220, 220, 260, 260]]), np.ones(4))
    assert match_proposals(proposals, sample, 0).face_indices.tolist() == expected_face_indices


def test_proposal_that_refinement_moves_far_takes_the_refined_box():
    proposals = Faces(np.vstack([FACE_BOXES + 2, FACE_BOXES + 25]), np.array([0.4, 0.4]), None, np.zeros(2))
    predictions = [SimpleNamespace(box=FACE_BOXES[0], score=score) for score in (0.9, 0.1)]
    rescored = rescore_proposals(SimpleNamespace(refine=lambda *_: predictions), make_sample(0).pyramid, proposals)
    np.testing.assert_array_equal(rescored.boxes, np.vstack([FACE_BOXES + 2, FACE_BOXES]))
    np.testing.assert_allclose(rescored.scores, [0.6, 0.2])


class NumberBatch(NamedTuple):
    inputs: torch.Tensor


def load_numbers(loader, start_step, end_step, workers=0):
    batches = loader.iterate_batches(TrainState(start_step), LoaderConfig(workers=workers))
    return [batch.inputs.item() for batch in itertools.islice(batches, end_step - start_step)]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_workers_generate_the_same_batches_without_pickling_the_generator():
    loader = BatchLoader(lambda rng: NumberBatch(torch.tensor(rng.random())))
    assert load_numbers(loader, 5, 14, workers=2) == load_numbers(loader, 5, 14)


@pytest.mark.parametrize("data_echo_factor", [1, 3])
def test_each_batch_is_generated_once_and_echoed_alike_from_any_step(data_echo_factor):
    generated = []

    def generate_batch(rng):
        generated.append(rng.integers(1 << 60))
        return NumberBatch(torch.tensor(generated[-1]))

    loader = BatchLoader(generate_batch, data_echo_factor)
    numbers = load_numbers(loader, 0, 400)
    assert len(generated) == len(set(generated))
    assert {numbers.count(number) for number in numbers[190:210]} == {data_echo_factor}
    assert all(len(set(numbers[step : step + 20])) == 20 for step in range(380))
    assert load_numbers(loader, 101, 400) == numbers[101:]


def test_manifest_sets_each_data_sets_role_size_and_step(tmp_path, monkeypatch):
    write_coco(tmp_path / "set", write_face_images(tmp_path / "set", 2))
    for name in "abcd":
        save_image(tmp_path / f"things/{name}.png", make_background(200, 100))
    write_text(tmp_path / "lists/people.txt", "things/c.png\n")
    monkeypatch.setenv("IMAGE_ROOT", str(tmp_path))
    manifest = """
        [[dataset]]
        path = "../set/labels.json"
        role = "partial"
        weight = 2

        [[dataset]]
        path = "$IMAGE_ROOT/things"
        role = "background"
        image_step = 2
        max_image_size = 50
        unlabelled_list = "people.txt"
    """
    config = TrainConfig("default", [str(write_text(tmp_path / "lists/data.toml", manifest))], holdout=0)
    partial, unlabelled, background = load_training_data(list_sources(config), config).sets
    assert partial.source.weight == 2
    assert [sample.is_fully_annotated for sample in partial.samples] == [False] * 3
    assert unlabelled.source.role == "unlabelled"
    assert [sample.path.name for sample in unlabelled.samples] == ["c.png"]
    assert [sample.path.name for sample in background.samples] == ["a.png"]
    (cached_sample,) = load_cached_samples(background.samples, tmp_path / "cache", background.source)
    assert cached_sample.pyramid[0].shape == (25, 50, 3)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("[[dataset]\n", "not a readable data manifest"),
        ('[dataset]\npath = "a"', r"must hold \[\[dataset\]\] tables"),
        ('[[dataset]]\nrole = "partial"', "dataset 1: path is missing"),
        ('[[dataset]]\npath = "a"\nrole = "negative"', "role must be one of"),
        ('[[dataset]]\npath = "a"\nwieght = 2', "unknown setting 'wieght'"),
        ('[[dataset]]\npath = "a"\nimage_step = 0', "image_step must be an integer >= 1, got 0"),
        ('[[dataset]]\npath = "a"\nweight = 0', "weight must be a number > 0, got 0"),
    ],
)
def test_invalid_manifest_is_rejected(tmp_path, text, expected_message):
    with pytest.raises(LabelError, match=expected_message):
        read_manifest(write_text(tmp_path / "data.toml", text))


def test_the_distillation_manifest_is_valid():
    sources = read_manifest(Path(__file__).parents[1] / "recipes/distillation.toml")
    assert {source.role for source in sources} == {"labelled", "partial", "background", "unlabelled"}
    assert all(Path(source.unlabelled_list).is_file() for source in sources if source.role == "background")
