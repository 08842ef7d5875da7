"""Mask plans from simulated detections, scored on the rendered pixels for exposure and excess."""

import tracemalloc

import numpy as np
import pytest

from denseface import Faces
from denseface.anonymization.plan import MaskPlan, MaskTrack, generate_hidden_boxes
from denseface.anonymization.plan_builder import FrameDetections, MaskPlanBuilder
from denseface.anonymization.thresholds import MaskThresholds
from denseface.render.blur import MaskConfig, apply_masks

WIDTH, HEIGHT = 640, 360
FRAME_RATE = 25
THRESHOLDS = MaskThresholds.from_model_threshold(0.6)
SHOT_THUMBNAILS = np.random.default_rng(0).uniform(0, 255, (3, 18, 32, 3)).astype(np.float32)
seeded = pytest.mark.parametrize("seed", range(3))


def make_box(x, y, size=50):
    return np.array([x - 0.4 * size, y - 0.5 * size, x + 0.4 * size, y + 0.5 * size])


def build_plan(detections, seed=0, shot_indices=None, thresholds=THRESHOLDS, frame_rate=FRAME_RATE, **frame_fields):
    """`detections` holds a list of (box, score) for each frame. Each edge gets noise of 2% of the box's height."""
    rng = np.random.default_rng(seed)
    builder = MaskPlanBuilder(thresholds)
    for index, frame_detections in enumerate(detections):
        boxes = np.reshape([box for box, _ in frame_detections], (-1, 4))
        boxes = boxes + rng.normal(0, 0.02, boxes.shape) * (boxes[:, 3:] - boxes[:, 1:2])
        faces = Faces(boxes, [score for _, score in frame_detections])
        thumbnail = SHOT_THUMBNAILS[shot_indices[index] if shot_indices else 0]
        builder.add_frame(FrameDetections(faces, WIDTH, HEIGHT, index / frame_rate, thumbnail, **frame_fields))
    return builder.build_plan()


def get_region(box, margin):
    left, top, right, bottom = box + margin * np.tile(box[2:] - box[:2], 2) * [-1, -1, 1, 1]
    return np.s_[max(round(top), 0) : max(round(bottom), 0), max(round(left), 0) : max(round(right), 0)]


def measure_masks(plan, gt_boxes):
    """Return the frames with a face that is not fully masked, and each frame's fraction masked away from all faces."""
    exposed_frames = []
    excess_fractions = []
    for index, (frame_gt_boxes, boxes) in enumerate(zip(gt_boxes, generate_hidden_boxes(plan), strict=True)):
        coverage = np.zeros((HEIGHT, WIDTH), np.uint8)
        apply_masks(coverage, boxes, MaskConfig("solid"), 255)
        if any((coverage[get_region(box, -0.05)] < 255).any() for box in frame_gt_boxes):
            exposed_frames.append(index)
        for box in frame_gt_boxes:
            coverage[get_region(box, 0.6)] = 0
        excess_fractions.append(np.count_nonzero(coverage) / coverage.size)
    return exposed_frames, np.array(excess_fractions)


@seeded
def test_no_track_or_mask_crosses_a_cut(seed):
    shot_indices = [0] * 15 + [1] * 15 + [2] * 15
    shot_boxes = [[make_box(200, 150, 120)], [make_box(230, 150, 120), make_box(500, 100)], []]
    gt_boxes = [shot_boxes[shot_index] for shot_index in shot_indices]
    # The second shot's faces are missed in its first two frames.
    detections = [[(box, 0.9) for box in boxes if index not in (15, 16)] for index, boxes in enumerate(gt_boxes)]
    plan = build_plan(detections, seed, shot_indices)
    exposed_frames, excess_fractions = measure_masks(plan, gt_boxes)
    assert plan.shot_starts == (15, 30)
    assert [track.frame_indices[[0, -1]].tolist() for track in plan.tracks] == [[0, 14], [15, 29], [15, 29]]
    assert exposed_frames == []
    assert excess_fractions.max() < 0.001
    assert excess_fractions[30:].max() == 0


@seeded
def test_crossing_faces_stay_masked_on_their_own_tracks(seed):
    gt_boxes = [[make_box(150 + 6 * index, 150), make_box(450 - 6 * index, 160)] for index in range(50)]
    detections = [
        [(box, 0.9) for box in boxes[: 1 if abs(index - 25) < 4 else 2]] for index, boxes in enumerate(gt_boxes)
    ]
    plan = build_plan(detections, seed)
    exposed_frames, excess_fractions = measure_masks(plan, gt_boxes)
    assert [round(track.boxes[-1, 0] - track.boxes[0, 0], -2) for track in plan.tracks] == [300, -300]
    assert exposed_frames == []
    assert excess_fractions.max() < 0.001


@seeded
def test_covered_face_stays_masked_at_its_own_size(seed):
    gt_boxes = [[make_box(100 + 5 * index, 150 + 10 * np.sin(index / 15), 70)] for index in range(70)]
    missed_frames = {0, 1, 2, *range(25, 50), 67, 68, 69}
    detections = [[] if index in missed_frames else [(boxes[0], 0.9)] for index, boxes in enumerate(gt_boxes)]
    plan = build_plan(detections, seed)
    exposed_frames, excess_fractions = measure_masks(plan, gt_boxes)
    assert [track.gaps for track in plan.tracks] == [((25, 49),)]
    assert exposed_frames == []
    assert excess_fractions.max() < 0.002


@seeded
def test_false_positive_beside_a_covered_face_does_not_take_its_mask(seed):
    face_box = make_box(130, 135, 70)
    detections = [[(face_box, 0.9)]] * 10 + [[]] * 2 + [[(make_box(182, 137, 55), 0.7)]] * 8 + [[(face_box, 0.9)]] * 10
    exposed_frames, excess_fractions = measure_masks(build_plan(detections, seed), [[face_box]] * 30)
    assert exposed_frames == []
    assert excess_fractions.max() < 0.025


@seeded
def test_lone_large_false_positive_is_only_suggested(seed):
    face_box = make_box(100, 100)
    detections = [[(face_box, 0.9)] + [(make_box(400, 200, 180), 0.59)] * (index == 20) for index in range(40)]
    plan = build_plan(detections, seed)
    exposed_frames, excess_fractions = measure_masks(plan, [[face_box]] * 40)
    assert [(track.hide, track.is_suggestion) for track in plan.tracks] == [(True, False), (False, True)]
    assert exposed_frames == []
    assert excess_fractions.max() == 0


@pytest.mark.parametrize(("size", "score"), [(180, 0.85), (14, 0.4)])
def test_face_in_a_single_frame_is_masked_briefly(size, score):
    box = make_box(300, 180, size)
    gt_boxes = [[box] * (index == 20) for index in range(40)]
    exposed_frames, excess_fractions = measure_masks(
        build_plan([[(box, score)] * len(boxes) for boxes in gt_boxes]), gt_boxes
    )
    assert exposed_frames == []
    assert set(excess_fractions.nonzero()[0]) <= set(range(15, 26))


@seeded
def test_weak_detections_extend_a_confident_one_in_both_directions(seed):
    gt_boxes = [[make_box(100 + 3 * index, 100, 60)] for index in range(100)]
    scores = [0.45] * 50 + [0.9] + [0.45] * 49
    plan = build_plan([[(boxes[0], score)] for boxes, score in zip(gt_boxes, scores, strict=True)], seed)
    exposed_frames, excess_fractions = measure_masks(plan, gt_boxes)
    assert exposed_frames == []
    assert excess_fractions.max() < 0.001
    assert build_plan([[(boxes[0], 0.45)] for boxes in gt_boxes], seed).hidden_track_count == 0


@pytest.mark.parametrize(("size", "frame_count", "expected_count"), [(14, 5, 1), (14, 2, 0), (40, 5, 0)])
def test_repetition_confirms_only_a_low_resolution_face(size, frame_count, expected_count):
    assert build_plan([[(make_box(100, 100, size), 0.3)]] * frame_count).hidden_track_count == expected_count


@pytest.mark.parametrize(("size", "expected_count"), [(20, 1), (90, 0)])
def test_weak_box_in_a_large_frame_is_masked_only_at_low_resolution(size, expected_count):
    builder = MaskPlanBuilder(THRESHOLDS)
    builder.add_frame(FrameDetections(Faces([make_box(100, 100, size)], [0.4]), 3840, 2160, 0.0, SHOT_THUMBNAILS[0]))
    assert builder.build_plan().hidden_track_count == expected_count


def test_weak_detection_after_a_long_gap_does_not_prolong_a_mask():
    box = make_box(100, 100)
    plan = build_plan([[(box, 0.9)]] * 5 + [[]] * 25 + [[(box, 0.45)]])
    assert [track.frame_indices[-1] for track in plan.tracks if track.hide] == [9]


def test_explicit_threshold_applies_at_every_size():
    detections = [[(make_box(400, 200, 180), 0.31), (make_box(50, 50, 14), 0.29)]] * 3
    plan = build_plan(detections, thresholds=THRESHOLDS.with_start_threshold(0.3))
    assert [track.score for track in plan.tracks if track.hide] == [0.31]


@seeded
def test_mask_of_a_static_face_does_not_jitter(seed):
    plan = build_plan([[(make_box(300, 180, 100), 0.9)]] * 100, seed)
    boxes = np.concatenate(list(generate_hidden_boxes(plan)))
    # The detections' edges move by 2.3 px a frame on average.
    assert np.abs(np.diff(boxes, axis=0)).mean() < 0.5


def test_mask_extends_by_one_frame_at_a_low_frame_rate():
    plan = build_plan([[], [], [(make_box(100, 100), 0.9)], [], []], frame_rate=2)
    assert plan.tracks[0].frame_indices[[0, -1]].tolist() == [1, 3]


def test_interlaced_mask_covers_both_fields():
    detections = [[(make_box(50 + 30 * index, 100), 0.9)] for index in range(15)]
    field_boxes = [[make_box(50 + 30 * index + shift, 100) for shift in (-15, 15)] for index in range(15)]
    assert measure_masks(build_plan(detections, is_interlaced=True), field_boxes)[0] == []
    assert measure_masks(build_plan(detections), field_boxes)[0] != []


def test_pages_are_not_tracked():
    builder = MaskPlanBuilder(THRESHOLDS)
    for faces in (Faces([make_box(100, 100)], [0.9]), Faces(), Faces([make_box(100, 100)], [0.9])):
        builder.add_frame(FrameDetections(faces, WIDTH, HEIGHT))
    plan = builder.build_plan()
    assert [track.frame_indices.tolist() for track in plan.tracks] == [[0], [2]]
    assert plan.shot_starts == (1, 2)


def test_planning_memory_is_a_few_bytes_for_each_detection():
    frame = FrameDetections(Faces([make_box(100, 100)], [0.9]), WIDTH, HEIGHT, 0.0, SHOT_THUMBNAILS[0])
    builder = MaskPlanBuilder(THRESHOLDS)
    builder.add_frame(frame)
    tracemalloc.start()
    for index in range(1, 1000):
        builder.add_frame(frame._replace(time_seconds=index / FRAME_RATE))
    allocated_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert allocated_bytes < 100 * 1000
    assert len(builder.build_plan().tracks[0].frame_indices) < 10


def test_boxes_are_linear_between_keyframes_and_absent_outside_them():
    track = MaskTrack(1, np.array([2, 6]), np.array([[0.0, 0, 10, 10], [40, 0, 50, 30]]))
    visible_track = MaskTrack(2, track.frame_indices, track.boxes, hide=False)
    boxes = list(generate_hidden_boxes(MaskPlan((visible_track, track), WIDTH, HEIGHT, 8)))
    assert [len(frame_boxes) for frame_boxes in boxes] == [0, 0, 1, 1, 1, 1, 1, 0]
    assert boxes[3].tolist() == [[10, 0, 20, 15]]
