"""The refinement network's batches: jittered faces, and the proposal stage's true and false positives."""

from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from denseface.detectors.cascade.refinement import (
    PATCH_CENTER,
    PATCH_FACE_SIZE,
    PATCH_SIZE,
    PATCH_STEM_SIZE,
    build_refinement_transforms,
    quantize_angles,
)
from denseface.ops import affine, box_coder, box_ops
from denseface.training.data import occlusion
from denseface.training.data.hard_examples import HardExamples
from denseface.training.data.image_cache import CachedSample
from denseface.training.data.transforms import (
    AugmentationConfig,
    apply_random_corruption,
    apply_random_flip_and_stretch,
    jitter_boxes,
    reduce_resolution,
    sample_color_jitter,
    sample_log_uniform,
    select_exclusive_events,
)
from denseface.training.hyperparameters import Hyperparameters
from denseface.training.networks.refinement import RefinementPredictions
from denseface.utils.arrays import Array

NOMINAL_FACE_BOX = box_ops.convert_cxcywh_to_xyxy(PATCH_CENTER, np.full(2, float(PATCH_FACE_SIZE)))
MIN_FACE_SIZE_RANGE = (6, 45)  # each jittered face is at least a log-uniform size in this range
FACE_JITTER_STDS = (0.06, 0.11, 0.18)
PROPOSAL_JITTER_STD = 0.04

SMALL_FACE_SIZE = 20
# Otherwise a wrong angle is off by 180 degrees, the proposal network's most frequent large error.
UNIFORM_WRONG_ANGLE_PROBABILITY = 0.65
UNQUANTIZED_ANGLE_STD_DEGREES = 16
QUANTIZED_ANGLE_STD_DEGREES = 6

MIN_OCCLUDED_FACE_SIZE = 18
REDUCED_FACE_SIZE_RANGE = (8, 24)
MIN_RESOLUTION_REDUCTION = 1.5


@dataclass(frozen=True, kw_only=True)
class PatchConfig(Hyperparameters):
    """The composition of a batch, and probabilities per patch. The last six events exclude one another.

    Attributes:
        unquantized_angle_probability: The patch's angle has more noise, and is not rounded as inference rounds it.
        wrong_angle_probability: It is wholly wrong. This is a part of the probability above.
        small_face_wrong_angle_probability: The same for faces of up to 20 px.
        pseudo_box_weight: The box loss weight of a box that is estimated from landmarks.
    """

    jittered_faces: int = 20
    true_positives: int = 46
    false_positives: int = 62
    unquantized_angle_probability: float = 0.22
    wrong_angle_probability: float = 0.1
    small_face_wrong_angle_probability: float = 0.04
    log_stretch_std: float = 0.04
    pseudo_box_weight: float = 0.25
    occlusion_probability: float = 0.15
    gray_hair_probability: float = 0.05
    tight_crop_probability: float = 0.05
    low_resolution_probability: float = 0.08
    low_resolution_isolation_probability: float = 0.03
    isolation_probability: float = 0.02

    def __post_init__(self) -> None:
        super().__post_init__()
        events = ("occlusion", "gray_hair", "tight_crop", "low_resolution", "low_resolution_isolation", "isolation")
        self.validate_exclusive_probabilities(*(f"{name}_probability" for name in events))


class PatchBatch(NamedTuple):
    """N patches and their targets, as in `RefinementPredictions`. All targets are zero for a patch without a face."""

    inputs: Tensor  # (N, 64, 16, 12) uint8: a view of (N, 64, 64, 3) RGB
    face_mask: Tensor  # (N,) bool
    box_deltas: Tensor  # (N, 4)
    box_weights: Tensor  # (N,)
    roll_vectors: Tensor  # (N, 2)
    has_roll: Tensor  # (N,) bool: the roll is annotated, and not assumed
    landmarks: Tensor  # (N, 5, 2)
    landmark_mask: Tensor  # (N, 5) bool


def _sample_patch_angles(rng: np.random.Generator, angles: Array, face_sizes: Array, config: PatchConfig) -> Array:
    """Return (N,) angles in degrees that err as the proposal network's do."""
    count = len(angles)
    event_values = rng.random(count)
    is_small = face_sizes <= SMALL_FACE_SIZE
    is_wrong = event_values < np.where(
        is_small, config.small_face_wrong_angle_probability, config.wrong_angle_probability
    )
    is_uniform = is_wrong & (rng.random(count) < UNIFORM_WRONG_ANGLE_PROBABILITY)
    errors = np.where(is_uniform, rng.uniform(0, 360, count), 180 * is_wrong)
    errors += rng.normal(0, UNQUANTIZED_ANGLE_STD_DEGREES, count)
    quantized_angles = quantize_angles(angles + rng.normal(0, QUANTIZED_ANGLE_STD_DEGREES, count))
    return np.where(event_values < config.unquantized_angle_probability, angles + errors, quantized_angles)


@dataclass(frozen=True)
class PatchGenerator:
    """Generates batches of patches, those with a face first.

    A `landmark_teacher`, a refinement network on the CPU, supplies the landmark targets, so that fine-tuning on
    annotations without landmarks does not degrade them.
    """

    hard_examples: HardExamples
    config: PatchConfig = field(default_factory=PatchConfig)
    augmentation: AugmentationConfig = field(default_factory=AugmentationConfig)
    landmark_teacher: nn.Module | None = None

    def __call__(self, rng: np.random.Generator) -> PatchBatch:
        samples, face_indices, transforms = self._sample_regions(rng)
        faces = list(zip(samples, face_indices[face_indices >= 0], strict=False))
        face_count = len(faces)
        image_to_patch = affine.invert_transforms(transforms[:face_count])
        boxes = affine.transform_boxes(image_to_patch, np.array([sample.boxes[index] for sample, index in faces]))
        roll_vectors = np.array([sample.roll_vectors[index] for sample, index in faces])
        roll_vectors = affine.transform_vectors(image_to_patch, roll_vectors)
        landmarks = np.array([sample.landmarks[index] for sample, index in faces])
        landmarks = affine.transform_points(image_to_patch[:, None], landmarks)
        is_flipped = np.linalg.det(image_to_patch[:, :, :2]) < 0
        landmarks[is_flipped] = landmarks[is_flipped][:, affine.LANDMARK_FLIP_INDICES]
        landmarks = (landmarks - PATCH_CENTER) / PATCH_FACE_SIZE
        has_roll = np.array([sample.has_roll[index] for sample, index in faces])
        has_pseudo_box = np.array([sample.has_pseudo_boxes for sample, _ in faces])

        patches = self._render_patches(rng, samples, transforms, boxes)
        inputs = torch.from_numpy(patches.reshape(len(patches), PATCH_SIZE, -1, 3 * PATCH_STEM_SIZE))
        if self.landmark_teacher is not None:
            landmarks = RefinementPredictions.from_outputs(self.landmark_teacher(inputs[:face_count])).landmarks.numpy()

        def pad_targets(values: Array, dtype: torch.dtype = torch.float32) -> Tensor:
            padded = torch.zeros(len(patches), *values.shape[1:], dtype=dtype)
            padded[:face_count] = torch.from_numpy(values)
            return padded

        return PatchBatch(
            inputs=inputs,
            face_mask=torch.from_numpy(face_indices >= 0),
            box_deltas=pad_targets(box_coder.encode_boxes(boxes, PATCH_CENTER, PATCH_FACE_SIZE)),
            box_weights=pad_targets(np.where(has_pseudo_box, self.config.pseudo_box_weight, 1)),
            roll_vectors=pad_targets(roll_vectors / np.linalg.norm(roll_vectors, axis=1, keepdims=True)),
            has_roll=pad_targets(has_roll, torch.bool),
            landmarks=pad_targets(np.nan_to_num(landmarks)),
            landmark_mask=pad_targets(np.isfinite(landmarks).all(axis=2), torch.bool),
        )

    def _sample_regions(self, rng: np.random.Generator) -> tuple[list[CachedSample], Array, Array]:
        """Return each patch's sample, its (N,) face index there or -1, and its (N, 2, 3) patch-to-image transform."""
        config = self.config
        sampler = self.hard_examples.face_sampler
        mined = self.hard_examples.mined
        sampled_indices = sampler.sample_faces(
            rng, sample_log_uniform(rng, *MIN_FACE_SIZE_RANGE, config.jittered_faces)
        )
        faces = [sampler.get_face(index) for index in sampled_indices]
        true_positive_indices = self.hard_examples.true_positives.sample_indices(rng, config.true_positives)
        false_positive_indices = self.hard_examples.false_positives.sample_indices(rng, config.false_positives)
        mined_indices = np.concatenate([true_positive_indices, false_positive_indices])

        boxes = np.concatenate([[sample.boxes[index] for sample, index in faces], mined.boxes[mined_indices]])
        face_jitter_stds = rng.choice(FACE_JITTER_STDS, len(faces))
        boxes = jitter_boxes(rng, boxes, np.append(face_jitter_stds, np.full(len(mined_indices), PROPOSAL_JITTER_STD)))
        face_angles = affine.compute_roll_angles(np.array([sample.roll_vectors[index] for sample, index in faces]))
        angles = np.concatenate([face_angles, mined.angles[mined_indices]])
        angles = _sample_patch_angles(rng, angles, box_ops.compute_sqrt_areas(boxes), config)
        patch_centers = np.tile(PATCH_CENTER, (len(boxes), 1))
        transforms = build_refinement_transforms(boxes, angles)
        transforms = apply_random_flip_and_stretch(rng, transforms, patch_centers, config.log_stretch_std)

        image_indices = np.concatenate([sampler.image_indices[sampled_indices], mined.image_indices[mined_indices]])
        face_indices = np.concatenate([sampler.face_indices[sampled_indices], mined.face_indices[mined_indices]])
        return [sampler.samples[index] for index in image_indices], face_indices, transforms

    def _render_patches(
        self, rng: np.random.Generator, samples: list[CachedSample], transforms: Array, face_boxes: Array
    ) -> Array:
        """Return (N, 64, 64, 3) augmented patches. A tight crop truncates its row of (F, 4) `face_boxes` in place."""
        config = self.config
        sampler = self.hard_examples.face_sampler
        count = len(samples)
        color_transforms = sample_color_jitter(rng, count, self.augmentation)
        event_values = rng.random(count)
        is_cropped, is_reduced, is_reduced_and_isolated, is_isolated = select_exclusive_events(
            event_values,
            config.tight_crop_probability,
            config.low_resolution_probability,
            config.low_resolution_isolation_probability,
            config.isolation_probability,
        )
        is_occluded, has_gray_hair = select_exclusive_events(
            1 - event_values, config.occlusion_probability, config.gray_hair_probability
        )
        face_sizes = np.hypot(transforms[:, 0, 0], transforms[:, 1, 0]) * PATCH_FACE_SIZE
        reduced_sizes = sample_log_uniform(rng, *REDUCED_FACE_SIZE_RANGE, count)
        is_occluded &= face_sizes > MIN_OCCLUDED_FACE_SIZE
        has_gray_hair &= face_sizes > MIN_OCCLUDED_FACE_SIZE
        is_reduced = (is_reduced | is_reduced_and_isolated) & (face_sizes > MIN_RESOLUTION_REDUCTION * reduced_sizes)
        is_isolated |= is_reduced_and_isolated

        patches = np.empty((count, PATCH_SIZE, PATCH_SIZE, 3), np.uint8)
        for index, (patch, sample) in enumerate(zip(patches, samples, strict=True)):
            patch[:] = sample.pyramid.warp_patches(transforms[index : index + 1], (PATCH_SIZE, PATCH_SIZE))[0]
            has_face = index < len(face_boxes)
            # Negatives get the same augmentations, which would otherwise indicate a face.
            box = face_boxes[index] if has_face else NOMINAL_FACE_BOX
            if is_occluded[index]:
                occlusion.apply_random_occlusion(rng, patch, box, sampler.sample_texture(rng))
            elif has_gray_hair[index]:
                occlusion.apply_gray_hair(rng, patch, box)
            cv2.transform(patch, color_transforms[index], patch)
            apply_random_corruption(rng, patch, PATCH_FACE_SIZE, self.augmentation)
            if is_reduced[index]:
                reduce_resolution(patch, reduced_sizes[index] / PATCH_FACE_SIZE)
            if is_cropped[index]:
                visible_box = box_ops.intersect_boxes(box, occlusion.apply_tight_crop(rng, patch, box))
                if has_face and box_ops.compute_areas(visible_box):
                    face_boxes[index] = visible_box
            elif is_isolated[index]:
                occlusion.isolate_head(rng, patch, box, sampler.sample_texture(rng))
        return patches
