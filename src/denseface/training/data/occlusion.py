"""Augmentations that cover part of a face or replace its surroundings. Lengths are in widths and heights of its box."""

import cv2
import numpy as np

from denseface.ops import box_ops
from denseface.training.data.transforms import LUMA_WEIGHTS
from denseface.utils.arrays import Array, RgbImage

OBJECT_OCCLUDER_PROBABILITY = 0.55  # a hand or a microphone
OBJECT_MAX_SHIFT = 0.55
OBJECT_AXIS_RANGE = (0.35, 0.85)
PERSON_OCCLUDER_PROBABILITY = 0.3  # a head or a shoulder in front
PERSON_DISTANCE_RANGE = (0.8, 1.05)
PERSON_AXIS_RANGE = (1.3, 1.7)
BAR_COUNT = 3  # otherwise bars, fingers or strands of hair
BAR_MAX_SHIFT = 0.5
BAR_WIDTH_RANGE = (0.04, 0.14)
BAR_LENGTH = 2

HAIR_RADII = (0.6, 0.9, 1.4, 1.8)  # the ring fades in, and fades out, at these multiples of the face's radius
HAIR_TO_SKIN_LUMA_RATIOS = (0.4, 0.8)  # a pixel is hair under the first ratio, and skin over the second
GRAY_HAIR_LEVEL_RANGE = (70, 160)
GRAY_HAIR_CONTRAST = 1.3

TIGHT_MARGIN_RANGE = (-0.2, 0.35)
OPEN_SIDE_PROBABILITIES = (0.0, 0.6)  # half of the tight crops leave each side uncropped with the second
OPEN_SIDE_MARGIN = 9
ISOLATION_MARGIN_RANGE = (0.05, 0.6)
BACKGROUND_GRID_SIZES = (1, 2, 4)


def apply_random_occlusion(rng: np.random.Generator, patch: RgbImage, box: Array, occluder_texture: RgbImage) -> None:
    """Cover part of the face in a (4,) `box` with ellipses of `occluder_texture`, in place."""
    box_wh = box_ops.get_box_wh(box)
    shape_value = rng.random()
    angle_degrees = rng.uniform(0, 180)
    if shape_value < OBJECT_OCCLUDER_PROBABILITY:
        shifts = rng.uniform(-OBJECT_MAX_SHIFT, OBJECT_MAX_SHIFT, (1, 2))
        axes = rng.uniform(*OBJECT_AXIS_RANGE, 2)
    elif shape_value < OBJECT_OCCLUDER_PROBABILITY + PERSON_OCCLUDER_PROBABILITY:
        direction = rng.uniform(0, 2 * np.pi)
        shifts = np.array([[np.cos(direction), np.sin(direction)]]) * rng.uniform(*PERSON_DISTANCE_RANGE)
        axes = rng.uniform(*PERSON_AXIS_RANGE, 2)
    else:
        shifts = rng.uniform(-BAR_MAX_SHIFT, BAR_MAX_SHIFT, (BAR_COUNT, 2))
        axes = np.array([rng.uniform(*BAR_WIDTH_RANGE), BAR_LENGTH])
    mask = np.zeros(patch.shape[:2], np.uint8)
    for center in box_ops.get_centers(box) + box_wh * shifts:
        cv2.ellipse(mask, (center.tolist(), (box_wh * axes).tolist(), angle_degrees), 1, cv2.FILLED)
    cv2.copyTo(np.asarray(cv2.resize(occluder_texture, patch.shape[1::-1])), mask, patch)


def apply_gray_hair(rng: np.random.Generator, patch: RgbImage, box: Array) -> None:
    """Turn the dark pixels around the face in a (4,) `box` gray, in place. The data has few old people."""
    center_x, center_y = box_ops.get_centers(box)
    width, height = box_ops.get_box_wh(box)
    y, x = np.ogrid[: patch.shape[0], : patch.shape[1]]
    all_radii = 2 * np.hypot((x - center_x) / width, (y - center_y) / height)
    head_mask = all_radii < HAIR_RADII[-1]
    radii = all_radii[head_mask]
    skin_mask = radii < HAIR_RADII[0]
    if not skin_mask.any():
        return
    colors = patch[head_mask]
    luma = colors @ LUMA_WEIGHTS
    # Darkness is relative to the face's own skin, which must keep its tone.
    darkness = np.interp(luma / (luma[skin_mask].mean() + 1), HAIR_TO_SKIN_LUMA_RATIOS, (1, 0))
    blend_weights = darkness * np.interp(radii, HAIR_RADII, (0, 1, 1, 0))
    gray_levels = np.minimum(rng.uniform(*GRAY_HAIR_LEVEL_RANGE) + GRAY_HAIR_CONTRAST * luma, 255)
    patch[head_mask] = colors + blend_weights[:, None] * (gray_levels[:, None] - colors)


def _fill_outside(patch: RgbImage, box: Array, margins: Array, background: Array | int) -> Array:
    region = box + margins * np.tile(box_ops.get_box_wh(box), 2) * (-1, -1, 1, 1)
    left, top, right, bottom = box_ops.clip_boxes(region, patch.shape[1], patch.shape[0]).round().astype(int)
    content = patch[top:bottom, left:right].copy()
    patch[:] = background
    patch[top:bottom, left:right] = content
    return np.array([left, top, right, bottom], float)


def apply_tight_crop(rng: np.random.Generator, patch: RgbImage, box: Array) -> Array:
    """Blacken all but a region that encloses or truncates the face, as an image's edge does. Returns that (4,) box."""
    margins = rng.uniform(*TIGHT_MARGIN_RANGE, 4)
    is_open_side = rng.random(4) < rng.choice(OPEN_SIDE_PROBABILITIES)
    return _fill_outside(patch, box, margins + OPEN_SIDE_MARGIN * is_open_side, 0)


def isolate_head(rng: np.random.Generator, patch: RgbImage, box: Array, texture: RgbImage) -> Array:
    """Keep only the head, like a portrait on a wall, on the blurred colors of `texture`. Returns the (4,) box kept."""
    grid_size = int(rng.choice(BACKGROUND_GRID_SIZES))
    colors = cv2.resize(texture, (grid_size, grid_size), interpolation=cv2.INTER_AREA)
    background = np.asarray(cv2.resize(colors, patch.shape[1::-1]))
    return _fill_outside(patch, box, rng.uniform(*ISOLATION_MARGIN_RANGE, 4), background)
