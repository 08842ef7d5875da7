"""The cascade's second stage: scoring and regressing each proposal in an upright patch.

A point is the complex number x + yj, so a rotation with a scale is one multiplication.
"""

import cmath
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from denseface.detectors.cascade.proposal import Proposal
from denseface.models.sessions import Session
from denseface.ops import affine, box_ops
from denseface.ops.activations import scalar_sigmoid
from denseface.ops.nms import Box
from denseface.ops.pyramid import Pyramid
from denseface.structures import Faces
from denseface.utils.arrays import Array

REFINEMENT_NETWORK = "second-look"

PATCH_SIZE = 64
PATCH_FACE_SIZE = 32  # the square root of a proposal's area, in pixels of its patch
PATCH_CENTER = np.full(2, PATCH_SIZE / 2)
PATCH_STEM_SIZE = 4
PATCH_BATCH_SIZE = 64
ROTATION_STEP_DEGREES = 45  # patches rotate in steps, so that an upright face's box stays axis-aligned

MAX_RESIDUAL_ROLL_DEGREES = 28
MIN_REALIGN_SCORE = 0.18
UNCERTAIN_SCORE_RANGE = (0.1, 0.9)
SECOND_PASS_WEIGHT = 0.6


def quantize_angles(angles: Array) -> Array:
    """Round (N,) angles in degrees to the rotations at which patches are extracted."""
    return np.rint(angles / ROTATION_STEP_DEGREES) * ROTATION_STEP_DEGREES


def build_refinement_transforms(boxes: Array, angles: Array) -> Array:
    """Return the (N, 2, 3) patch-to-image transforms for (N, 4) boxes and (N,) rotations in degrees."""
    scales = box_ops.compute_sqrt_areas(boxes) / PATCH_FACE_SIZE
    return affine.build_patch_transforms(box_ops.get_centers(boxes), scales, angles, (PATCH_SIZE, PATCH_SIZE))


class PatchRegion(NamedTuple):
    """A patch's place in the image: `center + axis * point` maps a point, in face sizes from the patch center."""

    center: complex
    axis: complex
    rotation_degrees: float

    @classmethod
    def from_box(cls, box: Box, angle: float) -> PatchRegion:
        """Return the region that shows a face of roll `angle` upright, to the nearest rotation step."""
        x1, y1, x2, y2 = box
        rotation_degrees = round(angle / ROTATION_STEP_DEGREES) * ROTATION_STEP_DEGREES
        axis = cmath.rect(math.sqrt((x2 - x1) * (y2 - y1)), -math.radians(rotation_degrees))
        return cls(complex(x1 + x2, y1 + y2) / 2, axis, rotation_degrees)

    def build_transform(self, is_flipped: bool) -> list[list[float]]:
        """Return the 2x3 patch-to-image transform, optionally of the horizontally flipped patch."""
        x_step = self.axis / PATCH_FACE_SIZE
        y_step = x_step * 1j
        if is_flipped:
            x_step = -x_step
        origin = self.center - (x_step + y_step) * (PATCH_SIZE / 2)
        return [[x_step.real, y_step.real, origin.real], [x_step.imag, y_step.imag, origin.imag]]


class Prediction(NamedTuple):
    """The decoded output for one patch, in pixels of the image. `residual_roll` is in degrees within the patch."""

    score: float
    box: Box
    landmarks: list[complex]
    residual_roll: float


def _decode_prediction(
    region: PatchRegion, is_flipped: bool, logit: float, regression: list[float], landmarks: list[complex]
) -> Prediction:
    delta_x, delta_y, log_width, log_height, roll_x, roll_y = regression
    if is_flipped:
        delta_x, roll_x = -delta_x, -roll_x
        landmarks = [-landmarks[index].conjugate() for index in affine.LANDMARK_FLIP_INDICES]
    patch_center, axis, _ = region
    center = patch_center + axis * complex(delta_x, delta_y)
    # The box in the image bounds the rotated ellipse that fills the box in the patch.
    width, height = math.exp(log_width), math.exp(log_height)
    half_width = math.hypot(axis.real * width, axis.imag * height) / 2
    half_height = math.hypot(axis.imag * width, axis.real * height) / 2
    return Prediction(
        scalar_sigmoid(logit),
        (center.real - half_width, center.imag - half_height, center.real + half_width, center.imag + half_height),
        [patch_center + axis * landmark for landmark in landmarks],
        math.degrees(math.atan2(roll_x, roll_y)),
    )


def _blend[Number: (float, complex)](first: Number, second: Number) -> Number:
    return first + SECOND_PASS_WEIGHT * (second - first)


def _blend_predictions(first: Prediction, second: Prediction) -> Prediction:
    return Prediction(
        _blend(first.score, second.score),
        tuple(map(_blend, first.box, second.box, strict=True)),
        list(map(_blend, first.landmarks, second.landmarks, strict=True)),
        first.residual_roll,
    )


def _compute_roll(landmarks: list[complex]) -> float:
    """Return the roll in degrees, as `affine.compute_roll_vectors` defines it."""
    left_eye, right_eye, _, left_mouth, right_mouth = landmarks
    across = right_eye - left_eye + right_mouth - left_mouth
    down = left_mouth - left_eye + right_mouth - right_eye + across * 1j
    return math.degrees(math.atan2(down.real, down.imag))


def build_faces(predictions: Sequence[Prediction], scores: Sequence[float]) -> Faces:
    """Return `predictions` as `Faces` with the given `scores`. Angles are computed from the landmarks."""
    landmarks = np.array([prediction.landmarks for prediction in predictions], np.complex128)
    return Faces(
        np.array([prediction.box for prediction in predictions]),
        np.array(scores),
        landmarks.view(np.float64).reshape(-1, 5, 2),
        np.array([_compute_roll(prediction.landmarks) for prediction in predictions]),
    )


class RefinementStage:
    """Scores each proposal in a patch rotated upright, regresses its box and locates its landmarks."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def _predict(self, pyramid: Pyramid, regions: list[PatchRegion], is_flipped: bool = False) -> list[Prediction]:
        predictions = []
        for start in range(0, len(regions), PATCH_BATCH_SIZE):
            batch = regions[start : start + PATCH_BATCH_SIZE]
            transforms = [region.build_transform(is_flipped) for region in batch]
            patches = pyramid.warp_patches(transforms, (PATCH_SIZE, PATCH_SIZE))
            inputs = patches.reshape(len(batch), PATCH_SIZE, -1, 3 * PATCH_STEM_SIZE)
            logits, regressions, landmarks = self._session(inputs)
            outputs = logits.tolist(), regressions.tolist(), landmarks.view(np.complex64).tolist()
            for region, (logit,), regression, patch_landmarks in zip(batch, *outputs, strict=True):
                predictions.append(_decode_prediction(region, is_flipped, logit, regression, patch_landmarks))
        return predictions

    def refine(self, pyramid: Pyramid, proposals: Sequence[Proposal], min_scores: Sequence[float]) -> list[Prediction]:
        """Return one prediction per proposal.

        A misaligned prediction is replaced by a second pass at the corrected rotation. An uncertain one is averaged
        with a second pass on its regressed box. The second pass is flipped, so that the two errors correlate less.

        Args:
            pyramid: The image.
            proposals: Boxes in pixels of the pyramid's level 0.
            min_scores: Per proposal, the score below which it is discarded. One that cannot reach it is run once.
        """
        regions = [PatchRegion.from_box(proposal.box, proposal.angle) for proposal in proposals]
        predictions = self._predict(pyramid, regions)
        min_uncertain_score, max_uncertain_score = UNCERTAIN_SCORE_RANGE
        reruns: list[tuple[int, bool]] = []
        rerun_regions = []
        for index, (score, box, _, residual_roll) in enumerate(predictions):
            rotation_degrees = regions[index].rotation_degrees
            is_misaligned = abs(residual_roll) > MAX_RESIDUAL_ROLL_DEGREES and score > MIN_REALIGN_SCORE
            if is_misaligned:
                rerun_regions.append(PatchRegion.from_box(proposals[index].box, rotation_degrees + residual_roll))
            elif min_uncertain_score < score < max_uncertain_score and _blend(score, 1.0) >= min_scores[index]:
                rerun_regions.append(PatchRegion.from_box(box, rotation_degrees))
            else:
                continue
            reruns.append((index, is_misaligned))
        second_predictions = self._predict(pyramid, rerun_regions, is_flipped=True)
        for (index, is_misaligned), second in zip(reruns, second_predictions, strict=True):
            predictions[index] = second if is_misaligned else _blend_predictions(predictions[index], second)
        return predictions

    def __call__(self, pyramid: Pyramid, proposals: Faces) -> Faces:
        """Refine `proposals`, which need angles. The result has their order and the refinement scores alone."""
        assert proposals.angles is not None
        columns = proposals.boxes.tolist(), proposals.scores.tolist(), proposals.angles.tolist()
        predictions = self.refine(pyramid, list(map(Proposal, *columns, strict=True)), [0.0] * len(proposals))
        return build_faces(predictions, [prediction.score for prediction in predictions])
