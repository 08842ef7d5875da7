"""The statistics and the Fourier convolution that the papers' experiments rely on."""

import argparse
from types import SimpleNamespace

import numpy as np
import pytest
from scenes import make_background, save_image
from scipy import signal

from denseface import Faces
from denseface.evaluation.matching import Matches, build_curve
from denseface.evaluation.metrics import Curve
from experiments import common
from experiments.bootstrap import bootstrap_curve_metric, bootstrap_mean, bootstrap_statistic
from experiments.dcf.fourier import FourierConvolution


def test_interval_of_a_mean_resamples_images_not_values():
    image_values = np.random.default_rng(0).normal(size=400)
    estimate = bootstrap_mean(image_values.repeat(10), np.arange(400).repeat(10), 400)
    half_width = 1.96 * image_values.std() / 20
    assert estimate.value == pytest.approx(image_values.mean())
    assert estimate.interval == pytest.approx(estimate.value + np.array([-half_width, half_width]), abs=0.015)


def test_differences_are_paired():
    values = np.random.default_rng(0).normal(size=50)
    first, second = (bootstrap_mean(values + shift, np.arange(50), 50) for shift in (0.01, 0))
    assert (first - second).interval == pytest.approx((0.01, 0.01))


def test_weighted_average_precision_equals_that_of_repeated_images():
    rng = np.random.default_rng(0)
    gt_indices = np.array([0, -1, 1, 2])
    matches = [Matches(rng.random(4), np.zeros((4, 4)), gt_indices, gt_indices >= 0) for _ in range(6)]
    valid_masks = [np.array([True, index % 2 == 0, True, index < 2]) for index in range(6)]

    def compute_repeated(weights):
        indices = np.arange(6).repeat(weights)
        curve = build_curve([matches[index] for index in indices], [valid_masks[index] for index in indices])
        return curve.compute_average_precision()

    estimate = bootstrap_curve_metric(Curve.compute_average_precision, matches, valid_masks)
    expected = bootstrap_statistic(compute_repeated, 6)
    assert estimate.value == pytest.approx(expected.value)
    np.testing.assert_allclose(estimate.resampled_values, expected.resampled_values)


def test_detections_are_cached_by_image_and_key(tmp_path, monkeypatch):
    save_image(tmp_path / "wider/WIDER_val/images/a.png", make_background(8, 8))
    monkeypatch.setattr(common, "read_wider_validation", lambda _: [SimpleNamespace(name="a.png")])
    dev = common.DevSplit(argparse.Namespace(data=tmp_path, every=1, runs=tmp_path / "runs"))
    first, second = (Faces(np.ones((1, 4)), np.array([score])) for score in (0.1, 0.2))
    assert dev.detect_cached(lambda _: first, "key") == [first]
    assert dev.detect_cached(lambda _: second, "key") == [first]
    assert dev.detect_cached(lambda _: second, "other key") == [second]


@pytest.mark.parametrize(("input_count", "output_count", "kernel_size"), [(1, 4, 5), (16, 1, 8)])
def test_fft_equals_direct_convolution_unless_the_spectrum_is_truncated(input_count, output_count, kernel_size):
    rng = np.random.default_rng(0)
    maps = np.maximum(rng.standard_normal((input_count, 37, 50), np.float32), 0)
    kernels = rng.standard_normal((output_count, input_count, kernel_size, kernel_size), np.float32)
    expected = np.concatenate([signal.correlate(maps, kernel, "valid", "direct") for kernel in kernels])
    convolution = FourierConvolution(kernels, maps.shape[1:])
    np.testing.assert_allclose(convolution.convolve_maps(maps), expected, atol=1e-3)
    errors = [np.abs(convolution.convolve_maps(maps, fraction) - expected).mean() for fraction in (0.1, 0.5, 0.9)]
    assert errors[0] > errors[1] > errors[2] > 1e-2
