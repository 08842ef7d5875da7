import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import denseface
from denseface import Faces
from denseface.tracking import trajectories
from denseface.tracking.shots import ShotBoundaryDetector, build_thumbnail


def make_faces(*centers, size=50, score=0.9):
    centers = np.reshape(centers, (-1, 2))
    return Faces(np.hstack([centers - size / 2, centers + size / 2]), np.broadcast_to(score, len(centers)))


def make_texture(seed, width=320, height=180):
    cells = np.random.default_rng(seed).integers(20, 160, (height // 30, width // 30, 3), np.uint8)
    return cv2.resize(cells, (width, height), interpolation=cv2.INTER_CUBIC)


def find_cuts(images):
    detector = ShotBoundaryDetector()
    return [index for index, image in enumerate(images) if detector.update(build_thumbnail(image))]


def test_update_returns_the_same_faces_with_ids_that_follow_them():
    tracker = denseface.Tracker()
    tracker.update(make_faces((100, 100), (300, 100)), 0)
    faces = make_faces((303, 100), (500, 100), (104, 100))
    tracked_faces = tracker.update(faces, 0.04)
    assert tracked_faces.track_ids.tolist() == [2, 3, 1]
    assert np.array_equal(tracked_faces.boxes, faces.boxes)
    assert faces.track_ids is None


def test_id_survives_a_short_gap_but_not_a_long_one():
    tracker = denseface.Tracker()
    track_ids = []
    for index in range(60):
        faces = make_faces((100, 100)) if index in (0, 10, 50) else Faces()
        track_ids += tracker.update(faces, index / 10).track_ids.tolist()
    assert track_ids == [1, 1, 2]


def test_id_survives_a_frame_that_lasts_longer_than_the_gap_limit():
    tracker = denseface.Tracker()
    assert [tracker.update(make_faces((100, 100)), time).track_ids[0] for time in (0, 5, 10)] == [1, 1, 1]


@pytest.mark.parametrize("frame_rate", [10, 25, 60])
def test_crossing_faces_keep_their_ids(frame_rate):
    tracker = denseface.Tracker()
    rng = np.random.default_rng(frame_rate)
    for time in np.arange(0, 2, 1 / frame_rate):
        centers = np.array([[100 + 150 * time, 100], [400 - 150 * time, 105]]) + rng.normal(0, 1, (2, 2))
        visible_count = 1 if abs(time - 1) < 0.12 else 2
        assert tracker.update(make_faces(*centers[:visible_count]), time).track_ids.tolist() == [1, 2][:visible_count]


def test_crowd_keeps_its_ids_in_any_detection_order():
    rng = np.random.default_rng(0)
    centers = np.mgrid[0:1500:30, 0:1200:30].reshape(2, -1).T
    tracker = denseface.Tracker()
    tracker.update(make_faces(*centers, size=20), 0)
    order = rng.permutation(len(centers))
    faces = make_faces(*centers[order] + rng.uniform(-4, 4, centers.shape), size=20)
    assert np.array_equal(tracker.update(faces, 0.04).track_ids, order + 1)


def test_weak_detection_continues_a_track_but_starts_none():
    tracker = denseface.Tracker(start_threshold=0.6)
    tracker.update(make_faces((100, 100)), 0)
    faces = tracker.update(make_faces((300, 100), (102, 100), score=0.3), 0.04)
    assert faces.track_ids.tolist() == [1]
    assert faces.boxes[0, 0] == 77


def test_confident_detection_is_matched_before_a_closer_weak_one():
    tracker = denseface.Tracker(start_threshold=0.6)
    tracker.update(make_faces((100, 100)), 0)
    assert tracker.update(make_faces((100, 100), (115, 100), score=[0.3, 0.9]), 0.04).scores.tolist() == [0.9]


def test_id_does_not_cross_a_cut():
    tracker = denseface.Tracker()
    images = [make_texture(0)] * 3 + [make_texture(1)] * 2
    track_ids = [
        tracker.update(make_faces((100, 100)), index / 25, image).track_ids[0] for index, image in enumerate(images)
    ]
    assert track_ids == [1, 1, 1, 2, 2]


def test_predict_faces_holds_a_missed_face_along_its_path():
    tracker = denseface.Tracker()
    for index in range(10):
        tracker.update(make_faces((100 + 4 * index, 100)), index / 25)
    tracker.update(Faces(), 14 / 25)
    assert tracker.predict_faces().boxes == pytest.approx(make_faces((156, 100)).boxes, abs=1)
    tracker.update(Faces(), 20 / 25)
    assert len(tracker.predict_faces()) == 0


@pytest.mark.parametrize(
    ("time_seconds", "image", "expected_message"),
    [(0.5, None, "previous frame's 1"), (float("nan"), None, "finite"), (2, np.zeros((4, 4, 3)), "uint8")],
)
def test_update_rejects_invalid_arguments(time_seconds, image, expected_message):
    tracker = denseface.Tracker()
    tracker.update(Faces(), 1)
    with pytest.raises(denseface.UsageError, match=expected_message):
        tracker.update(Faces(), time_seconds, image)


@pytest.mark.parametrize("gain", [1, 0.15])
def test_cuts_are_found_around_a_single_frame_shot(gain):
    images = [(make_texture(seed) * gain).astype(np.uint8) for seed in (0, 0, 0, 1, 2, 2, 2, 2, 2, 2, 3)]
    assert find_cuts(images) == [3, 4, 10]


def test_flash_and_fade_are_not_cuts():
    gains = [1, 1, 1.5, 1, 0.8, 0.5, 0.2, 0.05]
    assert find_cuts([(make_texture(0) * gain).clip(0, 255).astype(np.uint8) for gain in gains]) == []


def test_accelerating_pan_is_not_a_cut():
    panorama = make_texture(0, width=1500)
    assert find_cuts([panorama[:, offset : offset + 320] for offset in np.arange(30).cumsum()]) == []


def test_object_that_vanishes_from_a_flat_background_is_not_a_cut():
    images = np.full((4, 180, 320, 3), 120, np.uint8)
    images[:2, 40:130, 100:180] = 230
    assert find_cuts(images) == []


def make_random_walk(seed, frame_count):
    rng = np.random.default_rng(seed)
    return (
        np.array([0, 0, 60, 60])
        + np.tile(rng.normal(0, 4, (frame_count, 2)).cumsum(axis=0), 2)
        + rng.normal(0, 1, (frame_count, 4))
    )


@given(st.integers(0, 1000), st.integers(1, 40), st.integers(0, 8))
def test_smoothed_boxes_contain_the_detections(seed, frame_count, radius):
    boxes = make_random_walk(seed, frame_count)
    assert ((trajectories.smooth_boxes(boxes, radius) - boxes) * [-1, -1, 1, 1] > -1e-9).all()


@given(st.integers(0, 1000), st.integers(1, 600))
def test_keyframes_restore_every_box_within_the_tolerance(seed, frame_count):
    boxes = make_random_walk(seed, frame_count)
    indices = trajectories.select_keyframes(boxes, 0.1)
    restored = trajectories.interpolate_boxes(np.arange(frame_count), indices, boxes[indices])
    assert (np.abs(restored - boxes).max(axis=1) <= 0.1 * (boxes[:, 2:] - boxes[:, :2]).min(axis=1)).all()
    assert len(indices) <= 2 + frame_count / 2
