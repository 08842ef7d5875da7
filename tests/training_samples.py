"""Cached samples and mined proposals for the tests of training, built in memory."""

import numpy as np
from scenes import load_portrait

from denseface.ops.pyramid import Pyramid
from denseface.training.data.image_cache import CachedSample, estimate_roll_vectors
from denseface.training.data.mining import MinedProposals

FACE_BOXES = np.array([[40.0, 40, 80, 80]])


def make_sample(image, boxes=FACE_BOXES, landmarks=None, ignore_mask=None, **attributes):
    """`image` is an RGB array, or the level of a uniform image of 300 x 300 pixels."""
    if np.isscalar(image):
        image = np.full((300, 300, 3), image, np.uint8)
    if landmarks is None:
        landmarks = np.full((len(boxes), 5, 2), np.nan)
    if ignore_mask is None:
        ignore_mask = np.zeros(len(boxes), bool)
    roll_vectors, has_roll = estimate_roll_vectors(landmarks, boxes)
    return CachedSample(Pyramid(image), boxes, landmarks, roll_vectors, has_roll, ignore_mask, **attributes)


def make_mined_proposals(*proposals):
    """Each proposal is an image index, a face index and a score. All lie on `FACE_BOXES`."""
    image_indices, face_indices, scores = map(np.array, zip(*proposals, strict=True))
    return MinedProposals(image_indices, face_indices, FACE_BOXES.repeat(len(scores), 0), scores, np.zeros(len(scores)))


def make_varied_samples():
    """Return samples with every kind of annotation, and proposals on them. Recorded batches depend on these values."""
    rng = np.random.default_rng(0)
    landmark_template = np.array([[-0.2, -0.1], [0.2, -0.1], [0, 0.1], [-0.15, 0.3], [0.15, 0.3]])
    samples = []
    for index, face_count in enumerate((5, 3, 8, 2, 4, 0)):
        image = np.ascontiguousarray(np.rot90(load_portrait(), index)[: 400 + 20 * index])
        if index == 1:
            image //= 3
        centers = rng.uniform(60, 340, (face_count, 2))
        sizes = rng.uniform(8, 90, (face_count, 1))
        boxes = np.hstack([centers - sizes * (0.4, 0.5), centers + sizes * (0.4, 0.5)])
        landmarks = centers[:, None] + sizes[:, None] * (landmark_template + rng.normal(0, 0.03, (face_count, 5, 2)))
        landmarks[1::2] = np.nan
        ignore_mask = np.arange(face_count) == 2
        flags = {"has_pseudo_boxes": index == 3, "is_fully_annotated": index != 3}
        samples.append(make_sample(image, boxes, landmarks, ignore_mask, **flags))
    image_indices = np.array([0, 0, 1, 2, 2, 4, 5, 5, 0, 2])
    face_indices = np.array([0, 1, 0, 3, 4, 1, -1, -1, -1, -1])
    true_boxes = [samples[image_indices[index]].boxes[face_indices[index]] + 2 for index in range(6)]
    false_boxes = [[100 + 9 * index, 120, 140 + 9 * index, 165] for index in range(6, 10)]
    boxes = np.vstack([true_boxes, false_boxes])
    return samples, MinedProposals(
        image_indices, face_indices, boxes, np.linspace(0.15, 0.9, 10), np.linspace(-40, 50, 10)
    )
