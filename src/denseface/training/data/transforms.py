"""Random changes of geometry, color and image quality."""

from dataclasses import dataclass

import cv2
import numpy as np

from denseface.ops import box_coder, box_ops
from denseface.training.hyperparameters import Hyperparameters
from denseface.utils.arrays import Array, RgbImage

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])
JITTER_STD_RATIOS = (1, 1, 1.4)  # of the x shift, the y shift and the log size

SATURATION_RANGE = (0.6, 1.3)
LOG_GAIN_STD = 0.17
LOG_WHITE_BALANCE_STD = 0.05
LOG_COLOR_CAST_STD = 0.25
HUE_MIX_STD = 0.6
BRIGHTNESS_OFFSET_STD = 12
MAX_HAZE_LEVEL = 200

MIN_BLUR_SIGMA = 0.3
FACE_SIZES_PER_BLUR_SIGMA = (22, 11)  # the face's size over the largest sigma of a mild and a strong blur
NOISE_STD_RANGE = (3, 12)
JPEG_QUALITY_RANGE = (20, 70)
GAMMA_RANGE = (1.3, 2.2)
SHADOW_CELLS_PER_FACE_RANGE = (0.7, 2)
LOG_SHADOW_GAIN_MEAN = -0.15
LOG_SHADOW_GAIN_STD = 0.55


@dataclass(frozen=True, kw_only=True)
class AugmentationConfig(Hyperparameters):
    """Probabilities, per patch, of the photometric augmentations. The last five exclude one another."""

    grayscale_probability: float = 0.07
    low_exposure_probability: float = 0.06
    low_exposure_gain: float = 0.4
    color_cast_probability: float = 0.08
    hue_mix_probability: float = 0.07  # stage light, paint and filters give skin any color
    blur_probability: float = 0.07
    noise_probability: float = 0.03
    jpeg_probability: float = 0.05
    gamma_probability: float = 0.08
    shadow_probability: float = 0.06

    def __post_init__(self) -> None:
        super().__post_init__()
        corruptions = ("blur", "noise", "jpeg", "gamma", "shadow")
        self.validate_exclusive_probabilities(*(f"{name}_probability" for name in corruptions))


DEFAULT_AUGMENTATION = AugmentationConfig()


def sample_log_uniform(rng: np.random.Generator, low: Array | float, high: Array | float, count: int) -> Array:
    """Return (count,) values between `low` and `high` whose logarithm is uniform."""
    return np.exp(rng.uniform(np.log(low), np.log(high), count))


def select_exclusive_events(uniform_values: Array, *probabilities: float) -> list[Array]:
    """Return one mask per probability, from values in [0, 1). Consecutive intervals from 0 select the events."""
    event_indices = np.cumsum(probabilities).searchsorted(uniform_values, "right")
    return [event_indices == index for index in range(len(probabilities))]


def jitter_boxes(rng: np.random.Generator, boxes: Array, stds: Array) -> Array:
    """Return squares of about the center and area of (N, 4) boxes. (N,) `stds` is that of the shift, in box sizes."""
    noise = rng.normal(0, 1, (len(boxes), 3)) * stds[:, None] * JITTER_STD_RATIOS
    sizes = box_ops.compute_sqrt_areas(boxes)
    return box_coder.decode_boxes(box_ops.get_centers(boxes), sizes[:, None], noise[:, [0, 1, 2, 2]])


def apply_random_flip_and_stretch(
    rng: np.random.Generator, transforms: Array, fixed_points: Array, log_stretch_std: float
) -> Array:
    """Flip half of (N, 2, 3) patch-to-image transforms, and change their aspect ratio, about (N, 2) patch points."""
    stretches = np.exp(rng.normal(0, log_stretch_std, len(transforms)))
    flip_signs = rng.choice([-1, 1], len(transforms))
    changed = transforms.copy()
    changed[:, :, :2] *= np.stack([stretches * flip_signs, 1 / stretches], axis=1)[:, None]
    changed[:, :, 2] += np.einsum("nij,nj->ni", transforms[:, :, :2] - changed[:, :, :2], fixed_points)
    return changed


def sample_color_jitter(
    rng: np.random.Generator, count: int, config: AugmentationConfig = DEFAULT_AUGMENTATION
) -> Array:
    """Return (count, 3, 4) affine RGB transforms that change exposure, white balance, saturation, hue and haze."""
    saturations = rng.uniform(*SATURATION_RANGE, count)
    saturations *= rng.random(count) > config.grayscale_probability
    gains = np.exp(rng.normal(0, LOG_GAIN_STD, count))
    gains *= np.where(rng.random(count) < config.low_exposure_probability, config.low_exposure_gain, 1)
    balance_noise = rng.normal(0, 1, (count, 3))
    has_color_cast = rng.random((count, 1)) < config.color_cast_probability
    white_balances = np.exp(balance_noise * np.where(has_color_cast, LOG_COLOR_CAST_STD, LOG_WHITE_BALANCE_STD))
    has_hue_mix = rng.random((count, 1, 1)) < config.hue_mix_probability
    chroma_mixes = saturations[:, None, None] * np.eye(3) + has_hue_mix * rng.normal(0, HUE_MIX_STD, (count, 3, 3))
    chroma_projection = np.eye(3) - LUMA_WEIGHTS
    color_mixes = chroma_projection @ chroma_mixes @ chroma_projection + LUMA_WEIGHTS
    offsets = rng.normal(0, BRIGHTNESS_OFFSET_STD, count) * gains
    # Haze fills part of the range that a gain under 1 leaves free.
    offsets += np.where(gains < 1, rng.random(count) ** 3 * (1 - gains) * MAX_HAZE_LEVEL, 0)
    matrices = color_mixes * (gains[:, None] * white_balances)[:, :, None]
    return np.concatenate([matrices, np.broadcast_to(offsets[:, None, None], (count, 3, 1))], axis=2)


def apply_random_corruption(
    rng: np.random.Generator, patch: RgbImage, face_size: float, config: AugmentationConfig
) -> None:
    """Apply at most one of blur, noise, JPEG compression, gamma and shadows, in place. `face_size` is in pixels."""
    value = rng.random()
    if (value := value - config.blur_probability) < 0:
        sigmas = MIN_BLUR_SIGMA + rng.random(2) * face_size / rng.choice(FACE_SIZES_PER_BLUR_SIGMA)
        cv2.GaussianBlur(patch, (0, 0), sigmas[0], patch, sigmas[1])
    elif (value := value - config.noise_probability) < 0:
        noise = rng.standard_normal(patch.shape, np.float32) * rng.uniform(*NOISE_STD_RANGE)
        patch[:] = np.clip(patch + noise, 0, 255)
    elif (value := value - config.jpeg_probability) < 0:
        _, encoded = cv2.imencode(".jpg", patch, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(*JPEG_QUALITY_RANGE))])
        patch[:] = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    elif (value := value - config.gamma_probability) < 0:
        # Highlights keep their level, as in an image that is exposed for its background and not for a dark face.
        lookup_table = 255 * np.linspace(0, 1, 256) ** rng.uniform(*GAMMA_RANGE)
        cv2.LUT(patch, lookup_table.astype(np.uint8), patch)
    elif value < config.shadow_probability:
        grid_shape = (np.array(patch.shape[:2]) / face_size * rng.uniform(*SHADOW_CELLS_PER_FACE_RANGE)).astype(int) + 1
        grid_gains = np.exp(rng.normal(LOG_SHADOW_GAIN_MEAN, LOG_SHADOW_GAIN_STD, grid_shape)).astype(np.float32)
        gains = cv2.resize(grid_gains, patch.shape[1::-1], interpolation=cv2.INTER_LINEAR)
        cv2.multiply(patch, cv2.merge([gains] * 3), patch, dtype=cv2.CV_8U)


def reduce_resolution(patch: RgbImage, scale: float) -> None:
    """Downscale a square patch by `scale`, in (0, 1], and upscale it again, in place."""
    reduced_size = round(len(patch) * scale)
    reduced = cv2.resize(patch, (reduced_size, reduced_size), interpolation=cv2.INTER_AREA)
    cv2.resize(reduced, patch.shape[1::-1], patch)
