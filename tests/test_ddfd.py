"""DDFD's inference, against its PyTorch network."""

import cv2
import numpy as np
import pytest
import torch
from paper_models import FORMAT_1_DIRECTORY, assert_close_on_average, open_sessions
from scenes import assert_detected, load_portrait, make_scene
from torch.nn import functional

from denseface import Detector, UsageError
from denseface.detectors import ddfd
from denseface.detectors.ddfd_scorer import PATCH_SIZE, STRIDE, get_patch_size, get_tile_size, open_window_scorer
from denseface.ops import affine
from denseface.ops.packing import pack_pixels
from denseface.ops.pyramid import Pyramid
from denseface.training import load_trained
from denseface.training.networks.alexnet_inference import fold_upscaling

# The face is about 42 px high, so its windows are upscaled about five times.
SMALL_PORTRAIT = cv2.resize(load_portrait(), None, fx=0.36, fy=0.36, interpolation=cv2.INTER_AREA)
FIRST_WINDOW_CENTER = np.array([[68.0, 36]])
SCALE = 0.2


def warp_tile(upscale_factor, column_count, row_count):
    patch_size = get_patch_size(upscale_factor)
    scales = np.array([SCALE * upscale_factor])
    transforms = affine.build_patch_transforms(FIRST_WINDOW_CENTER, scales, np.zeros(1), (patch_size, patch_size))
    tile_size = (get_tile_size(column_count, upscale_factor), get_tile_size(row_count, upscale_factor))
    return Pyramid(SMALL_PORTRAIT).warp_patches(transforms, tile_size)[0]


def score_all_windows(precision, upscale_factor):
    scorer = open_window_scorer(open_sessions("ddfd", precision), screening=False)
    return scorer.score_tile(warp_tile(upscale_factor, 6, 3), upscale_factor, -np.inf)


@pytest.mark.parametrize("upscale_factor", [2, 4])
def test_dense_logits_equal_window_logits_exactly(upscale_factor):
    scorer = open_window_scorer(open_sessions("ddfd"), screening=False)
    tile = warp_tile(upscale_factor, 6, 3)
    windows = scorer.score_tile(tile, upscale_factor, -np.inf)
    size = get_tile_size(1, upscale_factor)
    patches = [tile[y : y + size, x : x + size] for x, y in windows.grid_indices * STRIDE // upscale_factor]
    assert windows.grid_indices.tolist() == [[column, row] for row in range(3) for column in range(6)]
    assert [scorer.score_tile(patch, upscale_factor, -np.inf).logits.item() for patch in patches] == [*windows.logits]
    assert np.ptp(windows.logits) > 5


@torch.no_grad()
@pytest.mark.parametrize(("upscale_factor", "tolerance"), [(2, 0.03), (4, 0.15)])
def test_folded_graphs_are_close_to_the_network_on_the_upscaled_image(upscale_factor, tolerance):
    """At a factor of 4 the folded kernel has only 4x4 samples, which blurs this sharp face."""
    windows = score_all_windows("float", upscale_factor)
    tile = warp_tile(1, 6, 3)
    patches = np.array([tile[y : y + PATCH_SIZE, x : x + PATCH_SIZE] for x, y in windows.grid_indices * STRIDE])
    network = load_trained("ddfd")["alexnet"]
    pool5 = network.extract_pool5(torch.from_numpy(pack_pixels(patches)))
    expected_logits = network.classify_pool5(pool5).flatten().numpy()
    expected_deltas = functional.linear(pool5, network.box_weight, network.box_bias).numpy()
    assert_close_on_average(windows.logits, expected_logits, tolerance)
    assert_close_on_average(windows.box_deltas, expected_deltas, tolerance)


@pytest.mark.parametrize("upscale_factor", [2, 4])
def test_int8_graphs_are_close_to_the_float_graphs(upscale_factor):
    actual, expected = (score_all_windows(precision, upscale_factor) for precision in ("int8", "float"))
    assert_close_on_average(actual.logits, expected.logits)
    assert_close_on_average(actual.box_deltas, expected.box_deltas)


@pytest.mark.parametrize("upscale_factor", [2, 4])
def test_folded_kernel_equals_the_kernel_on_a_bicubic_upscaling(upscale_factor):
    rng = np.random.default_rng(0)
    # Only central taps have all of their 4x4 samples inside the folded kernel.
    weight = np.pad(rng.standard_normal((3, 3), np.float32), 4)
    folded = fold_upscaling(torch.from_numpy(weight)[None, None], upscale_factor)[0, 0].numpy()
    patch = rng.random(folded.shape, np.float32)
    positions = (np.arange(-5, 6) / upscale_factor + (len(patch) - 1) / 2).astype(np.float32)
    upscaled = cv2.remap(patch, *np.meshgrid(positions, positions), cv2.INTER_CUBIC)
    assert (folded * patch).sum() == pytest.approx((weight * upscaled).sum(), abs=1e-4)


def test_screening_skips_most_windows_and_changes_no_detection():
    detectors = [Detector("ddfd", settings={"screening": screening}) for screening in (True, False)]
    screened, expected = (detector(SMALL_PORTRAIT) for detector in detectors)
    assert len(expected) == 1
    assert screened == expected
    _, logit_bounds = open_sessions("ddfd").open("backbone-4x")(pack_pixels(warp_tile(4, 16, 20)[None]))
    assert np.mean(logit_bounds[0, 1:, 1:] > 3.7) < 0.5


def test_small_tiles_detect_the_same_box(monkeypatch):
    image, boxes = make_scene(200, 160, (100, 80, 70))
    expected = Detector("ddfd")(image)
    monkeypatch.setattr(ddfd, "TILE_WINDOW_COUNT", 5)
    assert_detected(expected, boxes, iou=0.7)
    np.testing.assert_allclose(Detector("ddfd")(image).boxes, expected.boxes, atol=2)


@pytest.mark.parametrize("within", [0.5, 0.98])
def test_threshold_does_not_change_the_averaged_box(within):
    low, high = (Detector("ddfd", threshold=value, settings={"within": within}) for value in (0.2, 0.995))
    np.testing.assert_allclose(high(SMALL_PORTRAIT).boxes, low(SMALL_PORTRAIT).boxes[:1], atol=0.1)


@pytest.mark.parametrize("settings", [{"scales_per_octave": 0}, {"smallest_face": -1}, {"lowest_score": 2}], ids=str)
def test_settings_out_of_range_are_rejected(settings):
    with pytest.raises(UsageError, match=f"{next(iter(settings))} must be"):
        Detector("ddfd", settings=settings)


def test_format_1_model_detects_the_recorded_box():
    faces = Detector(FORMAT_1_DIRECTORY / "ddfd")(make_scene(300, 240, (150, 120, 70))[0])
    np.testing.assert_allclose(faces.boxes, [[120.73, 84.73, 177.81, 151.61]], atol=0.5)
