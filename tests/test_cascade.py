"""The cascade's geometry, and the bundled default model on faces of every size, angle and position."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import PORTRAIT_EYES, PORTRAIT_FACE_BOX, assert_detected, load_portrait, make_scene, save_image

from denseface import Detector, Faces
from denseface.detectors.cascade import proposal, refinement
from denseface.ops import affine, box_ops

FORMAT_1_DIRECTORY = Path(__file__).with_name("fixtures") / "format1"


def test_format_1_model_gives_the_detections_of_version_0_1():
    faces = [(520, 330, 260), (80, 80, 14), (200, 90, 40, 90), (110, 280, 70, 200), (130, 470, 50, 25), (8, 400, 30)]
    image, _ = make_scene(700, 560, *faces)
    expected = Faces.from_dicts(json.loads((FORMAT_1_DIRECTORY / "expected_detections.json").read_bytes()))
    detections = Detector(FORMAT_1_DIRECTORY / "model", threshold=0.3)(image)
    # The tolerances are the rounding of `to_dicts`.
    np.testing.assert_allclose(detections.boxes, expected.boxes, atol=0.01)
    np.testing.assert_allclose(detections.scores, expected.scores, atol=0.0001)
    np.testing.assert_allclose(detections.landmarks, expected.landmarks, atol=0.01)
    np.testing.assert_allclose(detections.angles, expected.angles, atol=0.1)


@given(st.integers(0, 2**32), st.floats(-200, 200))
def test_inference_uses_the_patch_transforms_and_roll_of_training(seed, angle):
    rng = np.random.default_rng(seed)
    boxes = box_ops.convert_xywh_to_xyxy(rng.uniform(1, 300, (1, 4)))
    expected_transforms = refinement.build_refinement_transforms(boxes, refinement.quantize_angles(np.array([angle])))
    transform = refinement.PatchRegion.from_box(boxes[0].tolist(), angle).build_transform(is_flipped=False)
    assert np.allclose(transform, expected_transforms[0])
    landmarks = [complex(x, y) for x, y in rng.uniform(0, 99, (5, 2))]
    faces = refinement.build_faces([refinement.Prediction(1, boxes[0], landmarks, 0)], [1])
    assert np.allclose(faces.angles, affine.compute_roll_angles(affine.compute_roll_vectors(faces.landmarks)))


def test_portrait_box_landmarks_and_angle(detector):
    faces = detector(load_portrait())
    assert_detected(faces, PORTRAIT_FACE_BOX, 0.7)
    assert np.abs(faces.landmarks[0, :2] - PORTRAIT_EYES).max() < 6
    assert abs(faces.angles[0]) < 10


@pytest.mark.parametrize("angle", range(0, 360, 15))
def test_rotated_face_has_the_right_eye_line_and_angle(detector, angle):
    transform = cv2.getRotationMatrix2D((256, 256), angle, 1)
    faces = detector(cv2.warpAffine(load_portrait(), transform, (512, 512)))
    assert len(faces) == 1
    expected_eyes = cv2.transform(PORTRAIT_EYES[None], transform)[0]
    eye_line, expected_eye_line = (complex(*(eyes[1] - eyes[0])) for eyes in (faces.landmarks[0], expected_eyes))
    assert abs(np.angle(eye_line / expected_eye_line, deg=True)) < 15
    assert abs((faces.angles[0] - angle + 180) % 360 - 180) < 15


def test_flipped_second_pass_agrees_with_the_first(detector, monkeypatch):
    monkeypatch.setattr(refinement, "UNCERTAIN_SCORE_RANGE", (0, 0))
    first_pass = detector(load_portrait())
    monkeypatch.setattr(refinement, "UNCERTAIN_SCORE_RANGE", (0, 1.1))
    monkeypatch.setattr(refinement, "SECOND_PASS_WEIGHT", 1)
    second_pass = detector(load_portrait())
    assert_detected(second_pass, first_pass.boxes, 0.85)
    assert 0 < np.abs(second_pass.landmarks - first_pass.landmarks).max() < 8


@pytest.mark.parametrize("face_height", [25, 40, 70, 110, 160, 240, 400, 650, 1000])
def test_face_of_any_size(detector, face_height):
    image, expected_boxes = make_scene(1700, 1500, (800, 700, face_height))
    assert_detected(detector(image), expected_boxes)


@pytest.mark.parametrize("face_height", [12, 14, 16, 20])
def test_tiny_faces_without_bodies(detector, face_height):
    faces = [(60 + 101 * index, 50 + 75 * index, face_height) for index in range(6)]
    image, expected_boxes = make_scene(640, 480, *faces)
    assert_detected(Detector(threshold=0.8 * detector.threshold)(image), expected_boxes, 0.7)


@pytest.mark.parametrize("height", [48, 112, 300, 900, 2500])
def test_face_that_fills_the_image(detector, height):
    width = height * 5 // 6
    image = cv2.resize(load_portrait()[62:178, 177:272], (width, height), interpolation=cv2.INTER_CUBIC)
    assert_detected(detector(image), [0, 0, width, height])


@pytest.mark.parametrize("center", [(12, 150), (388, 150), (200, 25), (200, 285)])
def test_truncated_face_is_clipped_to_the_image(detector, center):
    image, expected_boxes = make_scene(400, 300, (*center, 100))
    faces = detector(image)
    assert_detected(faces, box_ops.clip_boxes(expected_boxes, 400, 300))
    assert np.array_equal(faces.boxes, box_ops.clip_boxes(faces.boxes, 400, 300))


@pytest.mark.parametrize(("width", "height"), [(9000, 70), (70, 9000)])
def test_extreme_aspect_ratio(detector, width, height):
    image, expected_boxes = make_scene(width, height, (width / 2, height / 2, 36))
    assert_detected(detector(image), expected_boxes)


@pytest.mark.parametrize("remainder", range(1, 32, 3))
def test_face_in_the_corner_of_an_image_whose_size_is_no_multiple_of_the_stride(detector, remainder):
    image, expected_boxes = make_scene(192 + remainder, 160 + remainder, (176 + remainder, 142 + remainder, 32))
    assert_detected(detector(image), expected_boxes, 0.6)


def test_tiling_keeps_faces_on_tile_borders(detector, monkeypatch):
    image, expected_boxes = make_scene(1024, 512, (256, 256, 90), (512, 100, 30), (768, 256, 50), (600, 420, 26))
    untiled_faces = detector(image)
    monkeypatch.setattr(proposal, "TILE_SIZE", 256)
    assert_detected(untiled_faces, expected_boxes)
    assert_detected(detector(image), untiled_faces.boxes, 0.9)


def test_six_faces_in_48_megapixels(detector, tmp_path):
    small_faces = [(500, 500, 25), (4000, 3000, 50), (7700, 400, 100)]
    large_faces = [(2048, 4096, 200), (6000, 5000, 400), (5800, 1800, 800)]
    image, expected_boxes = make_scene(8000, 6000, *small_faces, *large_faces)
    assert_detected(detector(save_image(tmp_path / "large.jpg", image, quality=90)), expected_boxes)
