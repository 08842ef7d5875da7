"""The proposal network's batches: mosaics of tiles, each warped from around a face.

A tile is only a few times its face's size, so a mosaic holds far more faces than a plain crop of the same cost.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from denseface.detectors.cascade import STEM_SIZE
from denseface.ops import affine, box_ops
from denseface.training.data import occlusion
from denseface.training.data.hard_examples import HardExamples
from denseface.training.data.mosaic_layout import (
    MAX_FACE_SIZE,
    MOSAIC_SIZE,
    MosaicConfig,
    TileContents,
    Tiles,
    sample_tile_contents,
    sample_tiles,
)
from denseface.training.data.samplers import FaceSampler
from denseface.training.data.transforms import (
    AugmentationConfig,
    apply_random_corruption,
    sample_color_jitter,
    select_exclusive_events,
)
from denseface.utils.arrays import Array

MIN_OCCLUDED_FACE_SIZE = 18
MAX_ISOLATED_FACE_SIZE = 24
# A face outside these limits is ignored: it is neither a positive nor a negative.
MIN_POSITIVE_VISIBLE_FRACTION = 0.4
MIN_POSITIVE_SIZE = 5.5
MAX_POSITIVE_SIZE = 1.15 * MAX_FACE_SIZE
# A face under these limits counts as background.
MIN_VISIBLE_FRACTION = 0.1
MIN_VISIBLE_SIZE = 3


class MosaicBatch(NamedTuple):
    """N mosaics and their F faces."""

    inputs: Tensor  # (N, 256, 32, 24) uint8: a view of (N, 256, 256, 3) RGB
    image_indices: Tensor  # (F,) each face's mosaic
    boxes: Tensor  # (F, 4) the visible part, in mosaic pixels
    roll_vectors: Tensor  # (F, 2)
    box_weights: Tensor  # (F,)
    roll_weights: Tensor  # (F,)
    ignore_mask: Tensor  # (F,) bool


@dataclass(frozen=True)
class MosaicGenerator:
    """Generates batches of `mosaic_count` mosaics. With `hard_examples`, background tiles show false positives."""

    face_sampler: FaceSampler
    mosaic_count: int
    hard_examples: HardExamples | None = None
    config: MosaicConfig = field(default_factory=MosaicConfig)
    augmentation: AugmentationConfig = field(default_factory=AugmentationConfig)

    def __call__(self, rng: np.random.Generator) -> MosaicBatch:
        tiles = sample_tiles(rng, self.mosaic_count)
        contents = sample_tile_contents(rng, tiles.sizes, self.face_sampler, self.hard_examples, self.config)
        mosaics, visible_regions = self._render_mosaics(rng, tiles, contents)
        return self._build_batch(mosaics, tiles, contents, visible_regions)

    def _render_mosaics(self, rng: np.random.Generator, tiles: Tiles, contents: TileContents) -> tuple[Array, Array]:
        """Return the (N, 256, 256, 3) mosaics, and the (T, 4) box of each tile that still shows its image."""
        config = self.config
        tile_count = len(tiles.sizes)
        color_transforms = sample_color_jitter(rng, tile_count, self.augmentation)
        event_values = rng.random(tile_count)
        is_cropped, is_isolated = select_exclusive_events(
            event_values, config.tight_crop_probability, config.isolation_probability
        )
        (is_occluded,) = select_exclusive_events(1 - event_values, config.occlusion_probability)
        has_face = np.array(contents.face_indices) >= 0
        has_large_face = has_face & (contents.face_sizes > MIN_OCCLUDED_FACE_SIZE)
        is_occluded &= has_large_face
        is_cropped &= has_large_face
        is_isolated &= has_face & (contents.face_sizes < MAX_ISOLATED_FACE_SIZE)

        face_boxes = np.zeros((tile_count, 4))
        for tile in np.flatnonzero(has_face).tolist():
            face_boxes[tile] = contents.samples[tile].boxes[contents.face_indices[tile]]
        face_boxes = affine.transform_boxes(affine.invert_transforms(contents.transforms), face_boxes)
        visible_regions = np.hstack([np.zeros((tile_count, 2)), tiles.sizes])
        mosaics = np.empty((self.mosaic_count, MOSAIC_SIZE, MOSAIC_SIZE, 3), np.uint8)
        for tile, sample in enumerate(contents.samples):
            width, height = tiles.sizes[tile].tolist()
            patch = sample.pyramid.warp_patches(contents.transforms[tile : tile + 1], (width, height))[0]
            if is_occluded[tile]:
                occlusion.apply_random_occlusion(rng, patch, face_boxes[tile], self.face_sampler.sample_texture(rng))
            cv2.transform(patch, color_transforms[tile], patch)
            apply_random_corruption(rng, patch, contents.face_sizes[tile], self.augmentation)
            if is_cropped[tile]:
                visible_regions[tile] = occlusion.apply_tight_crop(rng, patch, face_boxes[tile])
            elif is_isolated[tile]:
                texture = self.face_sampler.sample_texture(rng)
                visible_regions[tile] = occlusion.isolate_head(rng, patch, face_boxes[tile], texture)
            left, top = tiles.origins[tile].tolist()
            mosaics[tiles.mosaic_indices[tile], top : top + height, left : left + width] = patch
        return mosaics, visible_regions

    def _build_batch(self, mosaics: Array, tiles: Tiles, contents: TileContents, visible_regions: Array) -> MosaicBatch:
        """Transform every face of the tiles' images into its mosaic, and keep those that are visible."""
        samples = contents.samples
        tile_indices = np.arange(len(samples)).repeat([len(sample.boxes) for sample in samples])
        image_to_tile = affine.invert_transforms(contents.transforms)[tile_indices]
        full_boxes = affine.transform_boxes(image_to_tile, np.concatenate([sample.boxes for sample in samples]))
        visible_boxes = box_ops.intersect_boxes(full_boxes, visible_regions[tile_indices])
        visible_fractions = box_ops.compute_paired_ioa(full_boxes, visible_regions[tile_indices])
        visible_sizes = box_ops.compute_sqrt_areas(visible_boxes)
        keep_mask = (visible_fractions > MIN_VISIBLE_FRACTION) & (visible_sizes > MIN_VISIBLE_SIZE)

        ignore_mask = np.concatenate([sample.ignore_mask for sample in samples])
        ignore_mask |= visible_fractions < MIN_POSITIVE_VISIBLE_FRACTION
        ignore_mask |= visible_sizes < MIN_POSITIVE_SIZE
        ignore_mask |= box_ops.compute_sqrt_areas(full_boxes) > MAX_POSITIVE_SIZE

        roll_vectors = np.concatenate([sample.roll_vectors for sample in samples])
        roll_vectors = affine.transform_vectors(image_to_tile, roll_vectors)
        roll_vectors /= np.linalg.norm(roll_vectors, axis=1, keepdims=True)
        has_roll = np.concatenate([sample.has_roll for sample in samples])
        is_rotated = roll_vectors[:, 1] < np.abs(roll_vectors[:, 0])
        roll_weights = np.where(has_roll, 1, self.config.assumed_roll_weight)
        roll_weights *= np.where(is_rotated, self.config.rotated_roll_weight, 1)
        has_pseudo_box = np.array([sample.has_pseudo_boxes for sample in samples])[tile_indices]

        def select_visible(values: Array, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.from_numpy(values[keep_mask]).to(dtype)

        return MosaicBatch(
            inputs=torch.from_numpy(mosaics.reshape(len(mosaics), MOSAIC_SIZE, -1, 3 * STEM_SIZE)),
            image_indices=select_visible(tiles.mosaic_indices[tile_indices], torch.long),
            boxes=select_visible(visible_boxes + np.tile(tiles.origins[tile_indices], 2)),
            roll_vectors=select_visible(roll_vectors),
            box_weights=select_visible(np.where(has_pseudo_box, self.config.pseudo_box_weight, 1)),
            roll_weights=select_visible(roll_weights),
            ignore_mask=select_visible(ignore_mask, torch.bool),
        )
