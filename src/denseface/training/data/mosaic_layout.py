"""The geometry of mosaics: how they are split into tiles, and which part of which image each tile shows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from denseface.ops import affine, box_ops
from denseface.training.data.hard_examples import HardExamples
from denseface.training.data.image_cache import MAX_CACHED_FACE_SIZE, CachedSample
from denseface.training.data.samplers import FaceSampler
from denseface.training.data.transforms import apply_random_flip_and_stretch, sample_log_uniform
from denseface.training.hyperparameters import Hyperparameters
from denseface.utils.arrays import Array

MOSAIC_SIZE = 256
# A side is split in one of these ways. A repeated entry is twice as likely; the last applies only across wide strips.
SIDE_SPLITS = ((64, 192), (96, 160), (96, 160), (128, 128), (128, 128), (256,), (256,))
MIN_WIDE_STRIP = 160

MIN_FACE_SIZE = 8
MAX_FACE_SIZE = 160
MAX_FACE_TO_TILE_RATIO = 0.72
FACE_SIZE_SPAN = 11  # a tile's largest face size over its smallest
MAX_UPSCALE = 1.35
FACE_CANDIDATE_COUNT = 4
SUFFICIENT_TILE_COVERAGE = 0.75
FACE_INSIDE_TILE_FRACTION = 0.8  # this much of the face's size stays clear of the tile's edges
TILE_INSIDE_IMAGE_FRACTION = 0.9

BACKGROUND_CENTER_RANGE = (0.15, 0.85)
MIN_BACKGROUND_SCALE = 0.8
HARD_NEGATIVE_SIZE_RATIO_RANGE = (0.6, 1.4)

SMALL_FACE_SIZE = 16
SMALL_FACE_ROTATION_FACTOR = 0.5


@dataclass(frozen=True, kw_only=True)
class MosaicConfig(Hyperparameters):
    """Probabilities per tile, and the loss weights of the faces in a mosaic.

    Attributes:
        background_probability: The tile is not placed on a face.
        hard_negative_probability: A background tile is placed on a mined false positive.
        rotation_probability: The tile is rotated by any angle; half of this for faces under 16 px.
        right_angle_probability: That rotation is a multiple of 90 degrees.
        tilt_probability: A tile that is not rotated is tilted, by `tilt_std_degrees`.
        log_stretch_std: Of the change of aspect ratio.
        occlusion_probability: A face over 18 px is partly covered. This and the next two exclude one another.
        tight_crop_probability: A face over 18 px is cropped as by an image's edge.
        isolation_probability: A face under 24 px loses its surroundings, by which it would otherwise be recognized.
        pseudo_box_weight: The box loss weight of a box that is estimated from landmarks.
        assumed_roll_weight: The roll loss weight of a face whose roll is not annotated.
        rotated_roll_weight: The roll loss weight of a face rotated by over 45 degrees; upright is the frequent case.
    """

    background_probability: float = 0.16
    hard_negative_probability: float = 0.7
    rotation_probability: float = 0.27
    right_angle_probability: float = 0.4
    tilt_probability: float = 0.3
    tilt_std_degrees: float = 9.0
    log_stretch_std: float = 0.06
    occlusion_probability: float = 0.12
    tight_crop_probability: float = 0.05
    isolation_probability: float = 0.08
    pseudo_box_weight: float = 0.4
    assumed_roll_weight: float = 0.4
    rotated_roll_weight: float = 2.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.validate_exclusive_probabilities(
            "occlusion_probability", "tight_crop_probability", "isolation_probability"
        )


class Tiles(NamedTuple):
    """The T tiles of a batch of mosaics."""

    mosaic_indices: Array  # (T,)
    origins: Array  # (T, 2) x and y of the top-left corner in the mosaic
    sizes: Array  # (T, 2) width and height


class TileContents(NamedTuple):
    """What each of T tiles shows."""

    samples: list[CachedSample]
    face_indices: list[int]  # of the face that the tile is placed on, within its sample; -1 for a background tile
    face_sizes: Array  # (T,) of that face, in tile pixels
    transforms: Array  # (T, 2, 3) from tile to image


def sample_tiles(rng: np.random.Generator, mosaic_count: int) -> Tiles:
    """Split each mosaic into vertical or horizontal strips, and each strip into tiles."""
    mosaic_indices = []
    origins = []
    sizes = []
    for mosaic_index in range(mosaic_count):
        axis_order = rng.permutation(2)
        left = 0
        for width in rng.permutation(SIDE_SPLITS[rng.integers(len(SIDE_SPLITS) - 1)]):
            split_count = len(SIDE_SPLITS) if width >= MIN_WIDE_STRIP else len(SIDE_SPLITS) - 1
            top = 0
            for height in rng.permutation(SIDE_SPLITS[rng.integers(split_count)]):
                mosaic_indices.append(mosaic_index)
                origins.append(np.array([left, top])[axis_order])
                sizes.append(np.array([width, height])[axis_order])
                top += height
            left += width
    return Tiles(np.array(mosaic_indices), np.array(origins), np.array(sizes))


def _sample_angles(rng: np.random.Generator, face_sizes: Array, config: MosaicConfig) -> Array:
    count = len(face_sizes)
    size_factors = np.where(face_sizes < SMALL_FACE_SIZE, SMALL_FACE_ROTATION_FACTOR, 1)
    is_rotated = rng.random(count) < config.rotation_probability * size_factors
    tilts = rng.normal(0, config.tilt_std_degrees, count) * (rng.random(count) < config.tilt_probability)
    is_right_angle = rng.random(count) < config.right_angle_probability
    rotations = np.where(is_right_angle, 90 * rng.integers(1, 4, count), rng.uniform(0, 360, count))
    return np.where(is_rotated, rotations, tilts)


def _sample_faces(rng: np.random.Generator, sampler: FaceSampler, face_sizes: Array, tile_sizes: Array) -> Array:
    """For each tile, return the first of a few candidates whose image covers most of the tile at the target size."""
    min_sizes = np.minimum(face_sizes / MAX_UPSCALE, MAX_CACHED_FACE_SIZE - 1)
    candidates = sampler.sample_faces(rng, np.tile(min_sizes, (FACE_CANDIDATE_COUNT, 1)))
    coverage = sampler.image_short_sides[candidates] * face_sizes / sampler.sizes[candidates] / tile_sizes.mean(axis=1)
    return candidates[np.minimum(coverage, SUFFICIENT_TILE_COVERAGE).argmax(axis=0), np.arange(len(face_sizes))]


def _shift_into_images(transforms: Array, tile_sizes: Array, image_sizes: Array) -> None:
    """Translate (T, 2, 3) transforms, in place, so that little of each tile lies outside its image."""
    centers = affine.transform_points(transforms, tile_sizes / 2)
    inner_boxes = box_ops.convert_cxcywh_to_xyxy(tile_sizes / 2, TILE_INSIDE_IMAGE_FRACTION * tile_sizes)
    half_sizes = np.minimum(affine.transform_boxes(transforms, inner_boxes)[:, 2:] - centers, image_sizes / 2)
    transforms[:, :, 2] += np.clip(centers, half_sizes, image_sizes - half_sizes) - centers


def sample_tile_contents(
    rng: np.random.Generator,
    tile_sizes: Array,
    sampler: FaceSampler,
    hard_examples: HardExamples | None,
    config: MosaicConfig,
) -> TileContents:
    """Place each tile of (T, 2) `tile_sizes` on a face, a mined false positive or a random background."""
    tile_count = len(tile_sizes)
    max_face_sizes = np.minimum(tile_sizes.min(axis=1) * MAX_FACE_TO_TILE_RATIO, MAX_FACE_SIZE)
    min_face_sizes = np.maximum(MIN_FACE_SIZE, max_face_sizes / FACE_SIZE_SPAN)
    face_sizes = sample_log_uniform(rng, min_face_sizes, max_face_sizes, tile_count)
    sampled_indices = _sample_faces(rng, sampler, face_sizes, tile_sizes)
    samples = [sampler.samples[index] for index in sampler.image_indices[sampled_indices]]
    face_indices = sampler.face_indices[sampled_indices].tolist()
    face_boxes = np.array([sample.boxes[index] for sample, index in zip(samples, face_indices, strict=True)])
    centers = box_ops.get_centers(face_boxes)
    scales = sampler.sizes[sampled_indices] / face_sizes

    background_tiles = np.flatnonzero(rng.random(tile_count) < config.background_probability).tolist()
    for tile in background_tiles:
        samples[tile] = sampler.sample_background(rng)
        face_indices[tile] = -1
        image_size = np.array([samples[tile].pyramid.width, samples[tile].pyramid.height])
        centers[tile] = image_size * rng.uniform(*BACKGROUND_CENTER_RANGE, 2)
        max_scale = max(image_size.min() / tile_sizes[tile].min(), 1)
        scales[tile] = sample_log_uniform(rng, MIN_BACKGROUND_SCALE, max_scale, 1)[0]
    if hard_examples:
        hard_negative_count = rng.binomial(len(background_tiles), config.hard_negative_probability)
        mined_indices = hard_examples.false_positives.sample_indices(rng, hard_negative_count)
        for tile, mined_index in zip(background_tiles, mined_indices, strict=False):
            samples[tile] = sampler.samples[hard_examples.mined.image_indices[mined_index]]
            box = hard_examples.mined.boxes[mined_index]
            box_size = box_ops.compute_sqrt_areas(box)
            target_size = box_size * rng.uniform(*HARD_NEGATIVE_SIZE_RATIO_RANGE)
            face_sizes[tile] = np.clip(target_size, MIN_FACE_SIZE, max_face_sizes[tile])
            centers[tile] = box_ops.get_centers(box)
            scales[tile] = box_size / face_sizes[tile]

    shift_ranges = tile_sizes - FACE_INSIDE_TILE_FRACTION * face_sizes[:, None]
    face_positions = tile_sizes / 2 + rng.uniform(-0.5, 0.5, (tile_count, 2)) * shift_ranges
    transforms = affine.build_patch_transforms(centers, scales, _sample_angles(rng, face_sizes, config), (0, 0))
    transforms[:, :, 2] -= affine.transform_vectors(transforms, face_positions)
    transforms = apply_random_flip_and_stretch(rng, transforms, face_positions, config.log_stretch_std)
    image_sizes = np.array([(sample.pyramid.width, sample.pyramid.height) for sample in samples])
    _shift_into_images(transforms, tile_sizes, image_sizes)
    return TileContents(samples, face_indices, face_sizes, transforms)
