"""DCF's inference, against its PyTorch network and the paper's equations."""

import cv2
import numpy as np
import pytest
import torch
from paper_models import FORMAT_1_DIRECTORY, assert_close_on_average, open_sessions
from scenes import assert_detected, load_portrait, make_scene

from denseface import Detector, UsageError
from denseface.detectors import dcf, dcf_features
from denseface.detectors.dcf_config import DcfConfig
from denseface.detectors.dcf_features import PATCH_SIZE, FeatureClassifier, ScoredWindows
from denseface.ops.activations import logit
from denseface.ops.packing import pack_pixels
from denseface.training import load_trained
from denseface.training.networks.dcf import DcfNetwork
from denseface.training.networks.dcf_inference import CompleteFeatures, PatchNetwork

GRAY_PORTRAIT = cv2.cvtColor(load_portrait(), cv2.COLOR_RGB2GRAY)
GRAY_HEAD = cv2.resize(GRAY_PORTRAIT[:240, 100:370], (71, 62), interpolation=cv2.INTER_AREA)
SMALL_PORTRAIT = cv2.resize(GRAY_PORTRAIT, (190, 190), interpolation=cv2.INTER_AREA)


def classify_image(classifier, image, scale=1, logit_threshold=-np.inf):
    return classifier.classify_windows(classifier.extract_features(image), scale, logit_threshold)


def extract_patches(image, windows):
    origins = (windows.centers - PATCH_SIZE / 2).astype(int)
    return np.array([image[y : y + PATCH_SIZE, x : x + PATCH_SIZE] for x, y in origins])


@torch.no_grad()
def test_dense_logits_equal_patch_logits_at_every_offset():
    windows = classify_image(FeatureClassifier(open_sessions("dcf", "float"), DcfConfig()), GRAY_HEAD)
    origins = (windows.centers - PATCH_SIZE / 2).tolist()
    assert sorted(origins) == [[x, y] for x in range(71 - 43) for y in range(62 - 43)]
    patches = torch.from_numpy(extract_patches(GRAY_HEAD, windows)[..., None])
    network = load_trained("dcf")["scanner"]
    rounded_features = (network.extract_features(patches) * network.uint8_scale).round() / network.uint8_scale
    np.testing.assert_allclose(windows.logits, network.classifier(rounded_features).flatten(), atol=0.02)
    np.testing.assert_allclose(windows.logits, network(patches).logits.flatten(), atol=0.2)
    assert np.ptp(windows.logits) > 5


def test_int8_dense_logits_equal_int8_patch_logits_exactly():
    classifier = FeatureClassifier(open_sessions("dcf"), DcfConfig())
    windows = classify_image(classifier, GRAY_HEAD)
    patch_logits = [classify_image(classifier, patch).logits.item() for patch in extract_patches(GRAY_HEAD, windows)]
    assert patch_logits == windows.logits.tolist()


@pytest.mark.parametrize("scale", [1, 1.32])
def test_screening_returns_the_windows_of_exhaustive_scoring(scale):
    sessions = open_sessions("dcf", "float")
    screening_classifier = FeatureClassifier(sessions, DcfConfig())
    threshold = logit(DcfConfig().lowest_score)
    scored_counts = []
    window_classifier = screening_classifier._window_classifier

    def count_windows(features):
        scored_counts.append(features.shape[1])
        return window_classifier(features)

    screening_classifier._window_classifier = count_windows
    screened = classify_image(screening_classifier, SMALL_PORTRAIT, scale, threshold)
    expected = classify_image(FeatureClassifier(sessions, DcfConfig(screening=False)), SMALL_PORTRAIT, scale, threshold)
    assert 0 < sum(scored_counts) < 0.1 * (190 / scale - PATCH_SIZE) ** 2
    assert len(expected.logits) > 10
    order = np.lexsort(expected.centers.T)
    np.testing.assert_array_equal(screened.centers, expected.centers[order])
    np.testing.assert_allclose(screened.logits, expected.logits[order], atol=1e-3)


def test_tiles_do_not_change_the_features(monkeypatch):
    classifier = FeatureClassifier(open_sessions("dcf"), DcfConfig())
    expected = classifier.extract_features(SMALL_PORTRAIT)
    monkeypatch.setattr(dcf_features, "FEATURE_TILE_SIZE", 12)
    np.testing.assert_array_equal(classifier.extract_features(SMALL_PORTRAIT), expected)
    assert expected.shape == (175, 175, 16)


@pytest.mark.parametrize("content", [GRAY_HEAD, np.zeros_like(GRAY_HEAD)], ids=["head", "black"])
def test_skipping_black_margins_does_not_change_the_features(content):
    sessions = open_sessions("dcf")
    image = np.pad(content, ((30, 5), (21, 40)))
    (expected,) = sessions.open("features")(pack_pixels(image[None, :, :, None]))
    np.testing.assert_array_equal(FeatureClassifier(sessions, DcfConfig()).extract_features(image), expected[0])


@torch.no_grad()
def test_int8_graphs_are_close_to_the_networks():
    networks = load_trained("dcf")
    sessions = open_sessions("dcf")
    windows = classify_image(FeatureClassifier(sessions, DcfConfig()), GRAY_HEAD)
    patches = extract_patches(GRAY_HEAD, windows)[..., None]
    expected_outputs = networks["verifier1"](torch.from_numpy(patches))
    logits, box_deltas = sessions.open("verifier1")(patches)
    assert_close_on_average(logits, expected_outputs.logits)
    assert_close_on_average(box_deltas, expected_outputs.box_deltas)
    assert_close_on_average(windows.logits, networks["scanner"](torch.from_numpy(patches)).logits.flatten())


@torch.no_grad()
@pytest.mark.parametrize("batch_norm", [True, False])
def test_exported_forms_equal_the_fragments_and_the_network(batch_norm):
    torch.manual_seed(0)
    network = DcfNetwork(batch_norm=batch_norm).eval()
    image = GRAY_HEAD[None, :, :68, None]
    complete_features = CompleteFeatures(network)(torch.from_numpy(pack_pixels(image)).float())
    fragments = network.extract_fragments(torch.from_numpy(image))
    assert len(fragments) == 16
    for (y, x), fragment in fragments.items():
        expected = fragment.permute(0, 2, 3, 1) * network.uint8_scale
        np.testing.assert_allclose(complete_features[:, y::4, x::4], expected, atol=0.501)
    patch = torch.from_numpy(image[:, :PATCH_SIZE, :PATCH_SIZE]).float()
    torch.testing.assert_close(PatchNetwork(network)(patch), tuple(network(patch)), atol=1e-4, rtol=0)


def test_normalization_is_equation_3():
    activations = torch.rand(1, 16, 3, 3, generator=torch.Generator().manual_seed(0)) * 90
    # PyTorch divides alpha by the size of the neighborhood.
    expected = torch.nn.functional.local_response_norm(activations, size=33, alpha=0.033, beta=0.75, k=1)
    torch.testing.assert_close(DcfNetwork(batch_norm=False).normalize_response(activations), expected)


@pytest.mark.parametrize(("scale_estimate", "expected_scale"), [("mean", 1.75), ("max", 2)])
def test_each_connected_region_gives_one_window(scale_estimate, expected_scale):
    centers = np.array([[10.0, 10], [12, 10], [30, 10]])
    windows = ScoredWindows(centers, scales=np.array([1.0, 2, 1]), logits=np.log([1, 3, 5]))
    regions = dcf.merge_connected_regions(windows, 2, scale_estimate)
    np.testing.assert_allclose(regions.centers, [[11.5, 10], [30, 10]])
    np.testing.assert_allclose(regions.scales, [expected_scale, 1])
    np.testing.assert_allclose(regions.logits, np.log([3, 5]))


@pytest.mark.parametrize(
    "settings",
    [{}, {"scales": 1, "octaves": 0.2}, {"fragments": False}, {"screening": False}, {"scale_estimate": "max"}],
    ids=str,
)
def test_variants_detect_the_face(settings):
    image, boxes = make_scene(240, 200, (120, 100, 60))
    assert_detected(Detector("dcf", settings=settings)(image), boxes, iou=0.7)


def test_small_tiles_detect_the_same_face(monkeypatch):
    image, _ = make_scene(240, 200, (120, 100, 60))
    expected = Detector("dcf")(image)
    monkeypatch.setattr(dcf, "TILE_SIZE", 64)
    assert len(expected) == 1
    assert_detected(Detector("dcf")(image), expected.boxes, iou=0.8)


def test_threshold_only_filters_the_detections():
    faces = Detector("dcf", threshold=0)(load_portrait())
    threshold = np.median(faces.scores)
    assert len(faces) > 3
    assert Detector("dcf", threshold=threshold)(load_portrait()) == faces[faces.scores >= threshold]


@pytest.mark.parametrize(
    "settings", [{"first_weight": -1}, {"scales": 0}, {"octaves": 5}, {"smallest_face": 0}, {"models": 0}], ids=str
)
def test_settings_out_of_range_are_rejected(settings):
    with pytest.raises(UsageError, match=f"{next(iter(settings))} must be"):
        Detector("dcf", settings=settings)


def test_format_1_model_detects_the_recorded_box():
    faces = Detector(FORMAT_1_DIRECTORY / "dcf")(make_scene(300, 240, (150, 120, 70))[0])
    np.testing.assert_allclose(faces.boxes, [[122.92, 86.76, 176.21, 153.16]], atol=0.5)
