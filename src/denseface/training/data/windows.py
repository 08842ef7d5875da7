"""Training windows for the two papers' classifiers: squares on faces, near faces, at random and on hard negatives."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from torch import Tensor

from denseface.ops import affine, box_ops
from denseface.ops.box_coder import encode_boxes
from denseface.training.data import transforms
from denseface.training.data.mining import MATCH_IOU_THRESHOLD, MinedProposals
from denseface.training.data.occlusion import apply_random_occlusion
from denseface.training.data.samplers import FaceSampler, WeightedSampler
from denseface.utils.arrays import Array

POSITIVE_IOU = 0.5
POSITIVE_ATTEMPTS = 8  # jittered windows per face, before its exact square is used
NEAR_FACE_JITTER_STD = 0.45  # in face sizes
HARD_NEGATIVE_JITTER_STD = 0.03
MAX_WINDOW_FRACTION = 0.9  # of an image's shorter side, for a random window
CENTER_RANGE = (0.03, 0.97)  # of a random window, in image sizes
ROTATION_STD_DEGREES = 4
STRETCH_STD = 0.03


class Windows(NamedTuple):
    """Windows in cached images. The first `len(gt_boxes)` are positives."""

    image_indices: Array  # (N,)
    boxes: Array  # (N, 4)
    gt_boxes: Array  # (P, 4) the face of each positive


class WindowBatch(NamedTuple):
    """Patches of windows. The first `len(box_deltas)` are positives."""

    inputs: Tensor  # uint8, in the network's input layout
    box_deltas: Tensor  # (P, 4) from each positive window to its face


def convert_to_squares(boxes: Array) -> Array:
    """Return the squares with the centers and areas of (N, 4) `boxes`."""
    return box_ops.convert_cxcywh_to_xyxy(box_ops.get_centers(boxes), box_ops.compute_sqrt_areas(boxes)[..., None])


@dataclass(frozen=True, kw_only=True)
class WindowSamplingConfig:
    """How windows are sampled.

    Attributes:
        min_size: The smallest face or window, in pixels of the cached image.
        jitter_std: The standard deviation of a positive window's shift, in face sizes.
        hard_negative_fraction: The fraction of negatives taken from mined proposals, if there are any.
    """

    min_size: float
    jitter_std: float
    hard_negative_fraction: float = 0.6


class WindowSampler:
    """Samples positive and negative windows, the latter partly from the false positives among `proposals`."""

    def __init__(
        self, face_sampler: FaceSampler, config: WindowSamplingConfig, proposals: MinedProposals | None = None
    ) -> None:
        self.face_sampler = face_sampler
        self._config = config
        self._proposals = proposals
        weights = np.zeros(0)
        if proposals is not None:
            weights = (proposals.face_indices < 0) * proposals.compute_crowding_weights() * proposals.scores
        self._hard_negative_sampler = WeightedSampler(weights)

    def _sample_faces(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        indices = self.face_sampler.sample_faces(rng, np.full(count, self._config.min_size))
        boxes = [sample.boxes[face_index] for sample, face_index in map(self.face_sampler.get_face, indices)]
        return self.face_sampler.image_indices[indices], np.array(boxes)

    def sample_positives(self, rng: np.random.Generator, count: int) -> Windows:
        """Return `count` windows that each overlap a face's square by an IoU above 0.5."""
        image_indices, gt_boxes = self._sample_faces(rng, count)
        squares = convert_to_squares(gt_boxes)
        jitter_stds = np.full(POSITIVE_ATTEMPTS * count, self._config.jitter_std)
        jittered = transforms.jitter_boxes(rng, np.tile(squares, (POSITIVE_ATTEMPTS, 1)), jitter_stds)
        candidates = np.concatenate([jittered.reshape(POSITIVE_ATTEMPTS, count, 4), squares[None]])
        first_valid = (box_ops.compute_paired_iou(candidates, squares) > POSITIVE_IOU).argmax(axis=0)
        return Windows(image_indices, candidates[first_valid, np.arange(count)], gt_boxes)

    def _sample_random_windows(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        image_indices = rng.choice(self.face_sampler.fully_annotated_indices, count)
        pyramids = [self.face_sampler.samples[index].pyramid for index in image_indices.tolist()]
        image_sizes = np.array([(pyramid.width, pyramid.height) for pyramid in pyramids])
        max_sizes = np.maximum(image_sizes.min(axis=1) * MAX_WINDOW_FRACTION, self._config.min_size)
        sizes = transforms.sample_log_uniform(rng, self._config.min_size, max_sizes, count)
        centers = image_sizes * rng.uniform(*CENTER_RANGE, (count, 2))
        return image_indices, box_ops.convert_cxcywh_to_xyxy(centers, sizes[:, None])

    def sample_negatives(self, rng: np.random.Generator, count: int) -> Windows:
        """Return `count` windows that overlap no face by an IoU of 0.3, or fewer if faces fill the images."""
        near_image_indices, gt_boxes = self._sample_faces(rng, count // 3 + 1)
        near_boxes = transforms.jitter_boxes(rng, gt_boxes, np.full(len(gt_boxes), NEAR_FACE_JITTER_STD))
        candidates = [(near_image_indices, near_boxes), self._sample_random_windows(rng, count)]
        if self._proposals is not None:
            indices = self._hard_negative_sampler.sample_indices(
                rng, round(count * self._config.hard_negative_fraction)
            )
            jitter_stds = np.full(len(indices), HARD_NEGATIVE_JITTER_STD)
            hard_boxes = transforms.jitter_boxes(rng, self._proposals.boxes[indices], jitter_stds)
            candidates.insert(0, (self._proposals.image_indices[indices], hard_boxes))
        image_indices, boxes = map(np.concatenate, zip(*candidates, strict=True))
        keep_indices: list[int] = []
        for index, image_index in enumerate(image_indices.tolist()):
            sample = self.face_sampler.samples[image_index]
            if not len(sample.boxes) or not sample.overlaps_annotation(boxes[index], MATCH_IOU_THRESHOLD):
                keep_indices.append(index)
                if len(keep_indices) == count:
                    break
        return Windows(image_indices[keep_indices], boxes[keep_indices], np.zeros((0, 4)))

    def sample_windows(self, rng: np.random.Generator, positive_count: int, negative_count: int) -> Windows:
        """Return positives followed by negatives."""
        positives = self.sample_positives(rng, positive_count)
        negatives = self.sample_negatives(rng, negative_count)
        return Windows(*map(np.concatenate, zip(positives, negatives, strict=True)))


def extract_patches(
    rng: np.random.Generator,
    face_sampler: FaceSampler,
    windows: Windows,
    *,
    patch_size: int,
    window_size: float,
    occlusion_probability: float = 0.0,
) -> tuple[Array, Array]:
    """Extract an augmented patch around each window: flipped, slightly rotated and stretched, and color-jittered.

    Args:
        rng: The source of the augmentations.
        face_sampler: Holds the images that `windows` refers to.
        windows: N windows, of which the first P are positives.
        patch_size: The width and height of a patch, in pixels.
        window_size: The size of the window at the center of its patch, in pixels.
        occlusion_probability: The probability that part of a window is covered by a texture from another image.

    Returns:
        (N, patch_size, patch_size, 3) uint8 patches, and (P, 4) box deltas from each positive window to its face.
    """
    count = len(windows.boxes)
    positive_count = len(windows.gt_boxes)
    patch_shape = (patch_size, patch_size)
    center = np.full(2, patch_size / 2)
    scales = box_ops.compute_sqrt_areas(windows.boxes) / window_size
    angles = rng.normal(0, ROTATION_STD_DEGREES, count)
    to_image = affine.build_patch_transforms(box_ops.get_centers(windows.boxes), scales, angles, patch_shape)
    to_image = transforms.apply_random_flip_and_stretch(rng, to_image, np.tile(center, (count, 1)), STRETCH_STD)
    gt_boxes = affine.transform_boxes(affine.invert_transforms(to_image[:positive_count]), windows.gt_boxes)
    color_transforms = transforms.sample_color_jitter(rng, count)
    occlusion_mask = rng.random(count) < occlusion_probability
    window_box = box_ops.convert_cxcywh_to_xyxy(center, np.full(2, window_size))
    patches = np.empty((count, *patch_shape, 3), np.uint8)
    for index, image_index in enumerate(windows.image_indices.tolist()):
        (patch,) = face_sampler.samples[image_index].pyramid.warp_patches(to_image[index : index + 1], patch_shape)
        # Negatives are occluded too, or the occluder itself would predict a face.
        if occlusion_mask[index]:
            box = gt_boxes[index] if index < positive_count else window_box
            apply_random_occlusion(rng, patch, box, face_sampler.sample_texture(rng))
        cv2.transform(patch, color_transforms[index], patches[index])
    return patches, encode_boxes(gt_boxes, center, window_size).astype(np.float32)
