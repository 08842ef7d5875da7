"""Head poses estimated from five landmarks, and sampling weights that balance them."""

import numpy as np

from denseface.ops import affine
from denseface.training.data.samplers import FaceSampler
from denseface.utils.arrays import Array

# The position of the nose tip in a frontal face, in eye-to-mouth distances.
NOSE_DEPTH = 0.55  # in front of the eyes
NOSE_DROP = 0.55  # below the eyes
POSE_BIN_DEGREES = 20
MAX_WEIGHT_FACTOR = 8


def estimate_poses(landmarks: Array) -> Array:
    """(N, 5, 2) landmarks -> (N, 3) roll, pitch (up is positive) and yaw (toward the image's right), in degrees."""
    roll_vectors = affine.compute_roll_vectors(landmarks)
    horizontal_axes = roll_vectors[:, ::-1] * (1, -1)
    eye_centers = landmarks[:, :2].mean(axis=1)
    eye_to_mouth = landmarks[:, 3:].mean(axis=1) - eye_centers
    distances = np.maximum(np.linalg.norm(eye_to_mouth, axis=1), 1e-6)
    nose_offsets = (landmarks[:, 2] - eye_centers - NOSE_DROP * eye_to_mouth) / (NOSE_DEPTH * distances[:, None])
    pitch = np.arctan(-(nose_offsets * roll_vectors).sum(axis=1))
    yaw = np.arcsin((nose_offsets * horizontal_axes).sum(axis=1).clip(-1, 1))
    return np.column_stack([affine.compute_roll_angles(roll_vectors), np.degrees(pitch), np.degrees(yaw)])


def compute_balancing_factors(poses: Array, weights: Array) -> Array:
    """Return (N,) factors for the sampling `weights` that make rare (N, 3) `poses` more frequent.

    Faces whose pose is NaN keep their fraction of the total weight.
    """
    factors = np.ones(len(poses))
    known_mask = np.isfinite(poses).all(axis=1)
    if known_mask.any():
        bins = np.rint(poses[known_mask] / POSE_BIN_DEGREES)
        bins[:, [0, 2]] = np.abs(bins[:, [0, 2]])  # horizontal flips already balance the signs of roll and yaw
        bin_indices = np.unique(bins, axis=0, return_inverse=True)[1]
        bin_weights = np.bincount(bin_indices, weights[known_mask])
        raw_factors = np.minimum((bin_weights.max() / bin_weights) ** 0.5, MAX_WEIGHT_FACTOR)[bin_indices]
        factors[known_mask] = raw_factors / np.average(raw_factors, weights=weights[known_mask])
    return factors


def balance_poses(face_sampler: FaceSampler) -> FaceSampler:
    """Return a sampler of the same faces that samples rare poses more often."""
    faces = map(face_sampler.get_face, range(len(face_sampler.sizes)))
    poses = estimate_poses(np.array([sample.landmarks[face_index] for sample, face_index in faces]))
    return face_sampler.with_weights(compute_balancing_factors(poses, face_sampler.weights))
