"""DCF's training batches."""

import cv2
import numpy as np
import torch

from denseface.detectors.dcf_features import GRID_RADIUS, RECEPTIVE_FIELD, WINDOW_SIZE
from denseface.training.data.samplers import FaceSampler
from denseface.training.data.transforms import sample_log_uniform
from denseface.training.data.windows import WindowBatch, Windows, WindowSampler, extract_patches
from denseface.utils.arrays import Array

POSITIVES_PER_BATCH = 48
NEGATIVES_PER_BATCH = 80


def extract_gray_patches(
    rng: np.random.Generator,
    face_sampler: FaceSampler,
    windows: Windows,
    scale: float,
    occlusion_probability: float = 0,
) -> tuple[Array, Array]:
    """Return (N, size, size, 1) uint8 patches whose windows are about 32 * `scale` px, and (P, 4) box deltas."""
    grid_radius = round(GRID_RADIUS * scale)
    patch_size = RECEPTIVE_FIELD + 2 * grid_radius
    patches, box_deltas = extract_patches(
        rng,
        face_sampler,
        windows,
        patch_size=patch_size,
        window_size=WINDOW_SIZE * grid_radius / GRID_RADIUS,
        occlusion_probability=occlusion_probability,
    )
    gray = cv2.cvtColor(patches.reshape(-1, patch_size, 3), cv2.COLOR_RGB2GRAY)
    return gray.reshape(-1, patch_size, patch_size, 1), box_deltas


def generate_batch(
    sampler: WindowSampler, rng: np.random.Generator, *, max_scale: float = 1, occlusion_probability: float = 0
) -> WindowBatch:
    """Return 128 gray patches, whose windows have one size from 32 to 32 * `max_scale` px."""
    scale = sample_log_uniform(rng, 1, max_scale, 1)[0]
    windows = sampler.sample_windows(rng, POSITIVES_PER_BATCH, NEGATIVES_PER_BATCH)
    patches, box_deltas = extract_gray_patches(rng, sampler.face_sampler, windows, scale, occlusion_probability)
    return WindowBatch(torch.from_numpy(patches), torch.from_numpy(box_deltas))
