"""DDFD (Farfade, Saberian and Li): one window classifier, slid over an image pyramid as a convolution."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from denseface.detectors.ddfd_scorer import STRIDE, WINDOW_SIZE, get_patch_size, get_tile_size, open_window_scorer
from denseface.models.config import InferenceConfig, bounded_field, choice_field
from denseface.models.sessions import SessionFactory
from denseface.ops import affine, box_ops
from denseface.ops.activations import logit, sigmoid
from denseface.ops.box_coder import decode_boxes
from denseface.ops.pyramid import Pyramid
from denseface.ops.tiling import generate_tiles
from denseface.structures import Faces

MEAN_FACE_SHAPE = np.array([0.89, 1.125])  # a face's usual width and height, relative to a square of its area
MAX_OVERHANG = 0.2  # the fraction of a window that may lie beyond an image edge
TILE_WINDOW_COUNT = 160  # along each axis


@dataclass(frozen=True, kw_only=True)
class DdfdConfig(InferenceConfig):
    """DDFD's settings. Field names are the stored keys and the `--set` keys.

    Attributes:
        smallest_face: The smallest window, in pixels, unless `min_size` is given.
        scales_per_octave: The number of pyramid levels per doubling of the window size.
        lowest_score: The score threshold of windows, before NMS.
        regress: Apply the box regressor; otherwise each window is reshaped to the mean face shape.
        screening: Run the fully connected layers only on windows whose estimated score can reach the threshold.
    """

    merge: str = choice_field("avg", "max")
    overlap: float = bounded_field(0.2, 0, 1)
    within: float = bounded_field(0.98, 0, 1)
    smallest_face: float = bounded_field(45.4, 0, exclude_minimum=True)
    scales_per_octave: float = bounded_field(2.0, 0.01, 100)
    lowest_score: float = bounded_field(0.2, 0, 1)
    regress: bool = True
    screening: bool = True


class DdfdDetector:
    """Scores every window of an image pyramid."""

    config_type = DdfdConfig

    def __init__(self, sessions: SessionFactory, config: DdfdConfig) -> None:
        self.min_face_size = config.smallest_face
        self._config = config
        self._scorer = open_window_scorer(sessions, config.screening)

    def _generate_window_sizes(self, pyramid: Pyramid, min_size: float) -> Iterator[float]:
        window_size = min_size
        while window_size * (1 - MAX_OVERHANG) <= min(pyramid.width, pyramid.height):
            yield window_size
            window_size *= 2 ** (1 / self._config.scales_per_octave)

    def _score_level(self, pyramid: Pyramid, window_size: float, logit_threshold: float) -> Iterator[Faces]:
        scale = window_size / WINDOW_SIZE
        image_size = np.array([pyramid.width, pyramid.height])
        window_counts = (image_size / scale - WINDOW_SIZE * (1 - 2 * MAX_OVERHANG)) // STRIDE + 1
        first_center = (image_size - (window_counts - 1) * STRIDE * scale) / 2
        upscale_factor = self._scorer.get_upscale_factor(window_size)
        patch_size = get_patch_size(upscale_factor)
        for column, row in generate_tiles(int(window_counts[0]), int(window_counts[1]), TILE_WINDOW_COUNT, 0, 1):
            tile_center = first_center + np.array([column.start, row.start]) * STRIDE * scale
            width, height = (get_tile_size(span.stop - span.start, upscale_factor) for span in (column, row))
            transforms = affine.build_patch_transforms(
                tile_center[None], np.array([scale * upscale_factor]), np.zeros(1), (patch_size, patch_size)
            )
            (tile,) = pyramid.warp_patches(transforms, (width, height))
            windows = self._scorer.score_tile(tile, upscale_factor, logit_threshold)
            centers = tile_center + windows.grid_indices * STRIDE * scale
            if self._config.regress:
                boxes = decode_boxes(centers, window_size, windows.box_deltas)
            else:
                boxes = box_ops.convert_cxcywh_to_xyxy(centers, window_size * MEAN_FACE_SHAPE)
            yield Faces(boxes, sigmoid(windows.logits))

    def score_windows(self, pyramid: Pyramid, min_size: float, threshold: float) -> Faces:
        """Return the windows of `min_size` pixels or more that score over `threshold`."""
        sizes = self._generate_window_sizes(pyramid, min_size)
        return Faces.concatenate(
            [part for size in sizes for part in self._score_level(pyramid, size, logit(threshold))]
        )

    def __call__(self, pyramid: Pyramid, min_size: float, threshold: float) -> Faces:
        """Return the windows that can affect a detection that scores `threshold` or more, before NMS."""
        window_threshold = max(self._config.get_min_candidate_score(threshold), self._config.lowest_score)
        return self.score_windows(pyramid, min_size, window_threshold)
