import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from denseface import Faces, nms_avg, nms_max
from denseface.ops import affine, box_coder, box_ops
from denseface.ops.nms import cluster_by_iou, suppress_nested_boxes
from denseface.ops.pyramid import Pyramid
from denseface.ops.tiling import split_axis

seeds = st.integers(0, 2**32)
thresholds = st.floats(0, 0.9)
max_counts = st.sampled_from([60, 600])  # from 128 boxes, NMS uses its grid

# The first box's IoU with the next three is 2/3, 3/7 and 1/9.
EXAMPLE_FACES = Faces(
    np.array([[0, 0, 10, 10], [2, 0, 12, 10], [4, 0, 14, 10], [8, 0, 18, 10], [50, 50, 60, 60]]),
    np.array([1, 0.95, 0.5, 0.4, 0.7]),
)


def sample_faces(seed, max_count=60):
    rng = np.random.default_rng(seed)
    count = rng.integers(max_count)
    centers = rng.uniform(0, 25 * max_count**0.5, (count, 2))
    return Faces(box_ops.convert_cxcywh_to_xyxy(centers, rng.uniform(5, 70, (count, 2))), rng.random(count))


def test_iou_and_ioa_match_known_values():
    box = np.array([[0, 0, 10, 10.0]])
    other_boxes = np.array([[5, 0, 15, 10.0], [10, 0, 20, 10], [2, 2, 7, 7], [3, 3, 3, 3]])
    assert box_ops.compute_pairwise_iou(box, other_boxes)[0] == pytest.approx([1 / 3, 0, 0.25, 0])
    assert box_ops.compute_pairwise_ioa(other_boxes, box)[:, 0] == pytest.approx([0.5, 0, 1, 0])


@given(seeds)
def test_iou_is_symmetric_and_bounded(seed):
    boxes = sample_faces(seed).boxes
    iou = box_ops.compute_pairwise_iou(boxes, boxes)
    assert np.allclose(iou, iou.T)
    assert np.allclose(iou.diagonal(), 1)
    assert np.allclose(iou, iou.clip(0, 1))


@given(seeds)
def test_box_coder_round_trip(seed):
    boxes = sample_faces(seed).boxes
    anchor_center = np.full(2, 50)
    box_deltas = box_coder.encode_boxes(boxes, anchor_center, 32)
    assert np.allclose(box_coder.decode_boxes(anchor_center, 32, box_deltas), boxes)


@given(seeds)
def test_clip_boxes_keeps_the_intersection_with_the_image(seed):
    boxes = sample_faces(seed).boxes
    expected_areas = box_ops.compute_areas(box_ops.intersect_boxes(boxes, np.array([0, 0, 120, 90])))
    assert np.allclose(box_ops.compute_areas(box_ops.clip_boxes(boxes, 120, 90)), expected_areas)


@given(seeds, st.floats(-180, 180))
def test_patch_transforms_invert_and_rotate_by_their_angle(seed, angle):
    points = np.random.default_rng(seed).uniform(0, 99, (5, 2))
    transforms = affine.build_patch_transforms(points[:1], np.array([1.7]), np.array([angle]), (64, 64))
    image_points = affine.transform_points(transforms, points)
    assert np.allclose(affine.transform_points(affine.invert_transforms(transforms), image_points), points)
    (roll,) = affine.compute_roll_angles(affine.transform_vectors(transforms, np.array([[0.0, 1.0]])))
    assert abs((roll - angle + 180) % 360 - 180) < 1e-6


@pytest.mark.parametrize("level", [0, 1, 2])
def test_warp_patches_at_a_power_of_two_equals_the_pyramid_level(level):
    pyramid = Pyramid(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))
    transform = np.array([[[1.0, 0, 2], [0, 1, 3]]]) * 2**level
    assert np.array_equal(pyramid.warp_patches(transform, (8, 6))[0], pyramid[level][3:9, 2:10])


def test_nms_max_matches_known_values():
    assert nms_max(EXAMPLE_FACES, 0.3).scores.tolist() == [1, 0.7, 0.4]
    assert nms_max(EXAMPLE_FACES, 0.5).scores.tolist() == [1, 0.7, 0.5, 0.4]


def test_nms_avg_matches_known_values():
    averaged = nms_avg(EXAMPLE_FACES, 0.2)
    assert averaged.scores.tolist() == [1, 0.7, 0.4]
    assert averaged.boxes.tolist() == [[1, 0, 11, 10], [50, 50, 60, 60], [8, 0, 18, 10]]
    assert nms_avg(EXAMPLE_FACES, 0.2, within=0.5).boxes[0].tolist() == [2, 0, 12, 10]


@given(seeds, max_counts, thresholds)
def test_clusters_equal_those_of_the_full_iou_matrix(seed, max_count, iou_threshold):
    faces = sample_faces(seed, max_count)
    iou = box_ops.compute_pairwise_iou(faces.boxes, faces.boxes)
    remaining_indices = np.argsort(-faces.scores)
    expected_clusters = []
    while len(remaining_indices):
        is_member = iou[remaining_indices[0], remaining_indices] > iou_threshold
        expected_clusters.append(remaining_indices[is_member].tolist())
        remaining_indices = remaining_indices[~is_member]
    assert cluster_by_iou(faces.boxes.tolist(), faces.scores.tolist(), iou_threshold) == expected_clusters


@given(seeds, st.floats(0.05, 0.9))
def test_nms_avg_keeps_the_best_scores_and_ignores_input_order(seed, iou_threshold):
    faces = sample_faces(seed)
    averaged = nms_avg(faces, iou_threshold)
    best_faces = nms_max(faces, iou_threshold)
    assert np.array_equal(averaged.scores, best_faces.scores)
    assert (box_ops.compute_paired_iou(averaged.boxes, best_faces.boxes) > iou_threshold / 2).all()
    assert np.allclose(nms_avg(faces[::-1], iou_threshold).boxes, averaged.boxes)


def test_nms_memory_is_linear_for_a_column_of_boxes():
    boxes = np.array([0, 0, 10, 10]) + np.arange(4000)[:, None] * (0, 12, 0, 12)
    tracemalloc.start()
    face_count = len(nms_max(Faces(boxes, np.ones(len(boxes)))))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert face_count == len(boxes)
    assert peak_bytes < 2000 * len(boxes)


def test_nested_box_is_suppressed_only_by_a_higher_score():
    face, eye, neighbor = [0, 0, 100, 100], [20, 20, 40, 40], [90, 0, 110, 20]
    assert suppress_nested_boxes([face, eye, neighbor], 0.75) == [0, 2]
    assert suppress_nested_boxes([eye, face, neighbor], 0.75) == [0, 1, 2]


@given(seeds, max_counts, thresholds)
def test_nested_suppression_equals_that_of_the_full_ioa_matrix(seed, max_count, ioa_threshold):
    boxes = sample_faces(seed, max_count).boxes
    is_nested = np.tril(box_ops.compute_pairwise_ioa(boxes, boxes) > ioa_threshold, -1).any(axis=1)
    assert suppress_nested_boxes(boxes.tolist(), ioa_threshold) == np.flatnonzero(~is_nested).tolist()


@given(st.integers(1, 9000), st.integers(1, 40), st.integers(0, 4), st.sampled_from([1, 16, 32]))
def test_spans_cover_each_pixel_once_with_their_margin(length, max_units, margin_units, alignment):
    max_size, margin = max_units * alignment, margin_units * alignment
    spans = split_axis(length, max_size, margin, alignment)
    for span in spans:
        assert span.start % alignment == 0
        assert 0 < span.interior_stop - span.interior_start <= max_size
        assert span.start == max(span.interior_start - margin, 0)
        assert span.stop == min(span.interior_stop + margin, length)
    for stride in (1, alignment):
        interiors = [range(span.start, span.stop, stride)[span.get_interior_slice(stride)] for span in spans]
        assert [position for interior in interiors for position in interior] == list(range(0, length, stride))
