"""Affine transforms between images and patches, and the roll of a face.

Coordinates are continuous: pixel (0, 0) covers the square from (0, 0) to (1, 1). A transform is a (..., 2, 3) array.
Angles are in degrees, counter-clockwise as displayed.
"""

import numpy as np

from denseface.ops import box_ops
from denseface.utils.arrays import Array

LANDMARK_FLIP_INDICES = [1, 0, 2, 4, 3]  # the landmark order after a horizontal flip


def build_patch_transforms(
    centers: Array, scales: Array, angles: Array, patch_size: tuple[float, float] | Array
) -> Array:
    """Return (N, 2, 3) patch-to-image transforms.

    Args:
        centers: (N, 2) patch centers, in pixels of the image.
        scales: (N,) image pixels per patch pixel.
        angles: (N,) the roll of a face that is upright in the patch.
        patch_size: The width and height of a patch.
    """
    radians = np.radians(angles)
    cos, sin = np.cos(radians) * scales, np.sin(radians) * scales
    width, height = patch_size[0], patch_size[1]
    transforms = np.empty((len(centers), 2, 3))
    transforms[:, 0, 0] = transforms[:, 1, 1] = cos
    transforms[:, 0, 1] = sin
    transforms[:, 1, 0] = -sin
    transforms[:, 0, 2] = centers[:, 0] - (cos * width + sin * height) / 2
    transforms[:, 1, 2] = centers[:, 1] - (cos * height - sin * width) / 2
    return transforms


def invert_transforms(transforms: Array) -> Array:
    """Return the inverses of (..., 2, 3) transforms."""
    linear = np.linalg.inv(transforms[..., :2])
    return np.concatenate([linear, -linear @ transforms[..., 2:]], axis=-1)


def transform_vectors(transforms: Array, vectors: Array) -> Array:
    """Apply broadcastable (..., 2, 3) transforms, without their translation, to (..., 2) vectors."""
    return transforms[..., 0] * vectors[..., :1] + transforms[..., 1] * vectors[..., 1:]


def transform_points(transforms: Array, points: Array) -> Array:
    """Apply broadcastable (..., 2, 3) transforms to (..., 2) points."""
    return transform_vectors(transforms, points) + transforms[..., 2]


def transform_boxes(transforms: Array, boxes: Array) -> Array:
    """Return the bounding boxes of the transformed ellipses that fill (..., 4) boxes. Exact for right angles."""
    box_wh = np.sqrt(transform_vectors(transforms**2, box_ops.get_box_wh(boxes) ** 2))
    return box_ops.convert_cxcywh_to_xyxy(transform_points(transforms, box_ops.get_centers(boxes)), box_wh)


def compute_roll_vectors(landmarks: Array) -> Array:
    """Return (..., 2) unit vectors from brow to chin, the sine and cosine of the roll, for (..., 5, 2) landmarks.

    Both axes of the face contribute by their length, so the result is stable for a profile, whose eyes coincide.
    """
    left_eye, right_eye, left_mouth, right_mouth = (landmarks[..., index, :] for index in (0, 1, 3, 4))
    across = right_eye - left_eye + right_mouth - left_mouth
    down = left_mouth - left_eye + right_mouth - right_eye + across[..., ::-1] * (-1, 1)
    return down / np.maximum(np.hypot(down[..., :1], down[..., 1:]), 1e-9)


def compute_roll_angles(roll_vectors: Array) -> Array:
    """Return (...) angles in (-180, 180] for (..., 2) brow-to-chin vectors."""
    return np.degrees(np.arctan2(roll_vectors[..., 0], roll_vectors[..., 1]))
