"""Amplifying underexposed images, in which a plain gain would reveal faces that the detector misses."""

import math

import cv2
import numpy as np

from denseface.utils.arrays import RgbImage

SAMPLE_COUNT = 1024
# An image is underexposed if no channel of this fraction of its pixels exceeds MAX_DARK_LEVEL.
DARK_FRACTION = 0.9
MAX_DARK_LEVEL = 40
AMPLIFIED_LEVEL = 180


def build_exposure_views(image: RgbImage) -> list[RgbImage]:
    """Return the (H, W, 3) images to run the detector on: `image`, and an amplified copy if it is underexposed.

    The original stays, because the gain clips a lit face in a dark scene.
    """
    step = max(math.isqrt(image.shape[0] * image.shape[1] // SAMPLE_COUNT), 1)
    samples = image[step // 2 :: step, step // 2 :: step]
    # This test alone runs for a normal image, so it has to be cheap.
    if np.count_nonzero(samples[..., 1] > MAX_DARK_LEVEL) * 3 > (1 - DARK_FRACTION) * samples.size:
        return [image]
    brightness = samples.max(axis=2)
    dark_samples = brightness[brightness <= MAX_DARK_LEVEL]
    if not dark_samples.any():
        return [image]
    # Lamps and captions are left out of the gain, and so is a raised black level.
    black, white = np.quantile(samples[brightness <= MAX_DARK_LEVEL], (0.01, 0.98))
    gain = AMPLIFIED_LEVEL / max(white - black, 2)
    return [image, cv2.addWeighted(image, gain, image, 0, -black * gain)]  # type: ignore[list-item]
