"""Detecting faces in equirectangular (360-degree) images, which are split at the seam and stretched at the poles."""

import functools
import math
from collections.abc import Callable

import cv2
import numpy as np

from denseface.ops import box_ops
from denseface.structures import Faces
from denseface.utils.arrays import Array, RgbImage

SEAM_PADDING_FRACTION = 1 / 8  # of the width on each side: a face up to 90 degrees wide is seen whole
POLAR_VIEW_DEGREES = 60  # from the pole to the edge of its view
OUTLINE_POINT_COUNT = 32
WRAP_MARGIN = 0.5  # a box this close to the seam, relative to its width, is repeated on the other side
MIN_SEAM_STD = 4.0  # in 8-bit levels: a uniform border is no evidence of a seam
MAX_SEAM_STEP_RATIO = 2.0


def has_panorama_seam(image: RgbImage) -> bool:
    """Return whether an (H, W, 3) image is 2:1 and its right edge continues into its left, as in a panorama."""
    height, width = image.shape[:2]
    if width != 2 * height or width < 4:
        return False
    columns = image[:, [-2, -1, 0, 1]].astype(np.float32)
    left_step, seam_step, right_step = np.abs(np.diff(columns, axis=1)).mean(axis=(0, 2))
    if columns[:, 1].std(axis=0).max() < MIN_SEAM_STD:
        return False
    return bool(seam_step <= MAX_SEAM_STEP_RATIO * max(left_step, right_step) + 1)


def _project_to_panorama(x: Array, y: Array, width: int, height: int) -> tuple[Array, Array]:
    """Map offsets from the center of the north pole's stereographic view to panorama pixels, with x in [0, width].

    The projection is conformal, so a face keeps its shape, and it has the equator's resolution at the pole.
    """
    pixels_per_radian = height / math.pi
    polar_angles = 2 * np.arctan(np.hypot(x, y) / (2 * pixels_per_radian))
    return (np.arctan2(x, y) / (2 * math.pi) + 0.5) * width, polar_angles * pixels_per_radian


@functools.lru_cache(maxsize=1)
def _build_polar_maps(width: int, height: int) -> tuple[Array, Array]:
    radius = math.ceil(2 * height / math.pi * math.tan(math.radians(POLAR_VIEW_DEGREES) / 2))
    offsets = np.arange(-radius + 0.5, radius, dtype=np.float32)
    x, y = _project_to_panorama(offsets[None], offsets[:, None], width, height)
    return x - 0.5, np.maximum(y - 0.5, 0)


def _detect_near_north_pole(image: RgbImage, detect: Callable[[RgbImage], Faces]) -> Faces:
    height, width = image.shape[:2]
    view = cv2.remap(image, *_build_polar_maps(width, height), cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
    faces = detect(np.asarray(view))
    # Faces lie at any angle in this view, so each is outlined by a circle.
    centers = box_ops.get_centers(faces.boxes) - len(view) / 2
    radii = box_ops.get_box_wh(faces.boxes).max(axis=1, keepdims=True) / 2
    angles = np.linspace(0, 2 * math.pi, OUTLINE_POINT_COUNT, endpoint=False)
    x, y = _project_to_panorama(
        centers[:, :1] + radii * np.cos(angles), centers[:, 1:] + radii * np.sin(angles), width, height
    )
    x = np.unwrap(x, period=width)
    boxes = np.stack([x.min(axis=1), y.min(axis=1), x.max(axis=1), y.max(axis=1)], axis=1)
    contains_pole = np.hypot(*centers.T) <= radii[:, 0]
    boxes[contains_pole, :3] = (0, 0, width)
    return Faces(boxes, faces.scores)


def _repeat_across_seam(faces: Faces, width: int) -> Faces:
    """Place each box once for each side of the seam that its mask reaches. The copies extend beyond the image."""
    boxes = np.concatenate([faces.boxes + np.array([shift, 0, shift, 0]) for shift in (0, -width, width)])
    reach = box_ops.expand_boxes(boxes, WRAP_MARGIN)
    keep_mask = (reach[:, 2] > 0) & (reach[:, 0] < width)
    keep_mask[len(faces) :] &= box_ops.get_box_wh(boxes[len(faces) :])[:, 0] < width
    return Faces(boxes, np.tile(faces.scores, 3))[keep_mask]


def detect_in_panorama(image: RgbImage, detect: Callable[[RgbImage], Faces]) -> Faces:
    """Detect faces in an equirectangular image, across the seam and, if it is the whole 2:1 sphere, around both poles.

    Args:
        image: (H, W, 3).
        detect: Returns the faces of an image, in its pixels.

    Returns:
        Boxes and scores in the pixels of `image`. A face that two views show appears twice.
    """
    height, width = image.shape[:2]
    padding = math.ceil(width * SEAM_PADDING_FRACTION)
    faces = detect(np.asarray(cv2.copyMakeBorder(image, 0, 0, padding, padding, cv2.BORDER_WRAP)))
    boxes = faces.boxes - (padding, 0, padding, 0)
    parts = [Faces(boxes, faces.scores)[(boxes[:, 2] > 0) & (boxes[:, 0] < width)]]
    if math.isclose(width, 2 * height, rel_tol=0.02):
        parts.append(_detect_near_north_pole(image, detect))
        # A half turn, unlike a flip, does not mirror the faces.
        rotated = _detect_near_north_pole(np.asarray(cv2.rotate(image, cv2.ROTATE_180)), detect)
        parts.append(Faces((width, height, width, height) - rotated.boxes[:, [2, 3, 0, 1]], rotated.scores))
    return _repeat_across_seam(Faces.concatenate(parts), width)
