"""DCF's complete features, and the linear classifier's response to them at each scale."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from denseface.detectors.dcf_config import DcfConfig
from denseface.models.sessions import SessionFactory
from denseface.ops.packing import BLOCK_SIZE, PACKED_PIXELS
from denseface.ops.tiling import generate_tiles
from denseface.utils.arrays import Array

FEATURE_NETWORK = "features"
BLOCK_CLASSIFIER_NETWORK = "classifier"
WINDOW_CLASSIFIER_NETWORK = "window-classifier"

WINDOW_SIZE = 32  # a face at scale 1, in pixels
PATCH_SIZE = 44  # the window with the context that unpadded convolutions read
FEATURE_CHANNELS = 16
GRID_SIZE = 8  # a window has 8x8 feature vectors
STRIDE = 4  # pixels between a window's feature vectors, and the number of fragments along each axis
RECEPTIVE_FIELD = 16  # of one feature vector, in pixels
GRID_RADIUS = STRIDE * (GRID_SIZE - 1) / 2  # from a window's first feature vector to its center

FEATURE_TILE_SIZE = 192  # pixels per side in one run of the feature network, so that its tensors stay in the CPU cache
SCREENING_MARGIN = 1.25  # logits; a window of the first fragment this near the threshold has its neighbors scored
MAX_SCREENED_FRACTION = 0.05  # of the first fragment's windows; above it, scoring every window in blocks is faster
WINDOW_BATCH_SIZE = 1024


class ScoredWindows(NamedTuple):
    """Windows of one image or tile."""

    centers: Array  # (N, 2) x and y, in pixels
    scales: Array  # (N,) window size divided by WINDOW_SIZE
    logits: Array  # (N,)

    def select(self, mask: Array) -> ScoredWindows:
        """Return the windows at which the (N,) boolean `mask` is true."""
        return ScoredWindows(self.centers[mask], self.scales[mask], self.logits[mask])


def gather_window_features(features: Array, origins: Array, scales: Array | float) -> Array:
    """Read each window's feature grid from the complete features, by nearest-neighbor resizing.

    Args:
        features: (height, width, channels) complete features.
        origins: (N, 2) x and y of each window's first feature vector in the resized feature map.
        scales: (N, 1, 1) or scalar pixels of `features` per pixel of the resized feature map.

    Returns:
        (N, 8, 8, channels) features.
    """
    height, width, channel_count = features.shape
    positions = np.rint((origins[:, :, None] + np.arange(GRID_SIZE) * STRIDE) * scales).astype(np.intp)
    columns = positions[:, 0].clip(0, width - 1)
    rows = positions[:, 1].clip(0, height - 1)
    return features.reshape(-1, channel_count).take(rows[:, :, None] * width + columns[:, None], axis=0)


class _AxisLayout(NamedTuple):
    """One axis of a resized feature map whose fragments lie side by side."""

    source_indices: Array  # the index in the complete features of each entry
    origins: Array  # the position in the resized map of the window that starts at each entry
    origin_count: int  # windows at this position or later do not fit


def _build_axis_layout(length: int, scale: float, fragment_count: int) -> _AxisLayout:
    resized_length = int((length - 1) / scale) + 1
    fragment_length = -(-resized_length // STRIDE)
    used_length = fragment_count * fragment_length
    indices = np.arange(-(-used_length // BLOCK_SIZE) * BLOCK_SIZE + GRID_SIZE - 1)
    positions = indices % fragment_length * STRIDE + indices // fragment_length
    source_indices = np.minimum(np.rint(positions * scale).astype(int), length - 1)
    origins = np.where(indices < used_length, positions, resized_length)
    return _AxisLayout(source_indices, origins, resized_length - STRIDE * (GRID_SIZE - 1))


def _find_neighbors(origins: Array, width: int, height: int) -> Array:
    """Return the (M, 2) distinct positions in `width` x `height` less than STRIDE from one of the (N, 2) `origins`."""
    offsets = np.arange(1 - STRIDE, STRIDE)
    columns = (origins[:, :1] + offsets).clip(0, width - 1)
    rows = (origins[:, 1:] + offsets).clip(0, height - 1)
    mask = np.zeros((height, width), bool)
    mask[rows[:, :, None], columns[:, None]] = True
    rows, columns = np.divmod(np.flatnonzero(mask), width)
    return np.column_stack([columns, rows])


class FeatureClassifier:
    """The scanner's feature extractor and linear classifier."""

    def __init__(self, sessions: SessionFactory, config: DcfConfig) -> None:
        self._feature_network = sessions.open(FEATURE_NETWORK)
        self._block_classifier = sessions.open(BLOCK_CLASSIFIER_NETWORK)
        self._fragments_per_axis = STRIDE if config.fragments else 1
        # A model of format 1 has no window classifier, and its feature network reads single pixels and returns floats.
        self._is_format_1 = not sessions.has_network(WINDOW_CLASSIFIER_NETWORK)
        can_screen = config.screening and config.fragments and not self._is_format_1
        self._window_classifier = sessions.open(WINDOW_CLASSIFIER_NETWORK) if can_screen else None

    def extract_features(self, image: Array) -> Array:
        """Return the (height - 15, width - 15, 16) uint8 features, all fragments interleaved, of a gray uint8 image."""
        overlap = RECEPTIVE_FIELD - 1
        height, width = image.shape
        # Features are constant in a tile's black margin, so one receptive field of it is computed and then repeated.
        x, y, content_width, content_height = cv2.boundingRect(image)
        left = max(x - RECEPTIVE_FIELD, 0)
        top = max(y - RECEPTIVE_FIELD, 0)
        right = min(x + content_width + RECEPTIVE_FIELD, width) - overlap
        bottom = min(y + content_height + RECEPTIVE_FIELD, height) - overlap
        content = image[top : bottom + overlap, left : right + overlap]
        padded = cv2.copyMakeBorder(content, 0, 0, 0, -content.shape[1] % PACKED_PIXELS, cv2.BORDER_CONSTANT)
        pixels_per_element = 1 if self._is_format_1 else PACKED_PIXELS
        features = np.empty((height - overlap, width - overlap, FEATURE_CHANNELS), np.uint8)
        content_features = features[top:bottom, left:right]
        for column, row in generate_tiles(right - left, bottom - top, FEATURE_TILE_SIZE, 0, PACKED_PIXELS):
            tile = padded[row.start : row.stop + overlap, column.start :]
            tile = tile[:, : math.ceil((column.stop - column.start + overlap) / PACKED_PIXELS) * PACKED_PIXELS]
            (output,) = self._feature_network(tile.reshape(1, len(tile), -1, pixels_per_element))
            if self._is_format_1:
                output = cv2.convertScaleAbs(output.reshape(output.shape[1], -1)).reshape(output.shape)
            destination = content_features[row.start : row.stop, column.start : column.stop]
            destination[:] = output[0, :, : destination.shape[1]]
        features[top:bottom, :left] = features[top:bottom, left : left + 1]
        features[top:bottom, right:] = features[top:bottom, right - 1 : right]
        features[:top] = features[top]
        features[bottom:] = features[bottom - 1]
        return features

    def classify_windows(self, features: Array, scale: float, logit_threshold: float) -> ScoredWindows:
        """Return the windows of one `scale` whose logit exceeds `logit_threshold`, given `extract_features`' output."""
        result = self._classify_with_screening(features, scale, logit_threshold)
        origins, logits = result or self._classify_fragments(features, scale, logit_threshold, self._fragments_per_axis)
        centers = (origins + GRID_RADIUS) * scale + RECEPTIVE_FIELD / 2
        return ScoredWindows(centers, np.full(len(logits), scale), logits.astype(np.float64))

    def _classify_fragments(
        self, features: Array, scale: float, logit_threshold: float, fragments_per_axis: int
    ) -> tuple[Array, Array]:
        """Score every window of the first fragments. Returns (N, 2) origins in the resized map and (N,) logits."""
        rows, columns = (_build_axis_layout(length, scale, fragments_per_axis) for length in features.shape[:2])
        resized = features.take(rows.source_indices, axis=0).take(columns.source_indices, axis=1)
        (blocks,) = self._block_classifier(resized[None])
        indices = np.flatnonzero(blocks > logit_threshold)
        block_y, block_x, inner_y, inner_x = np.unravel_index(indices, (*blocks.shape[1:3], BLOCK_SIZE, BLOCK_SIZE))
        x = columns.origins[block_x * BLOCK_SIZE + inner_x]
        y = rows.origins[block_y * BLOCK_SIZE + inner_y]
        valid_mask = (x < columns.origin_count) & (y < rows.origin_count)
        return np.column_stack([x, y])[valid_mask], blocks.ravel()[indices[valid_mask]]

    def _classify_with_screening(
        self, features: Array, scale: float, logit_threshold: float
    ) -> tuple[Array, Array] | None:
        """Like `_classify_fragments` on all fragments, or None if screening is off or would save nothing.

        The response changes slowly with position, so the first fragment shows where it can exceed the threshold.
        """
        if self._window_classifier is None:
            return None
        seeds, seed_logits = self._classify_fragments(features, scale, logit_threshold - SCREENING_MARGIN, 1)
        if not len(seeds):
            return seeds, seed_logits
        height, width = (_build_axis_layout(length, scale, 1).origin_count for length in features.shape[:2])
        if len(seeds) * STRIDE**2 > MAX_SCREENED_FRACTION * width * height:
            return None
        origins = _find_neighbors(seeds, width, height)
        logits = np.empty(len(origins), np.float32)
        for start in range(0, len(origins), WINDOW_BATCH_SIZE):
            batch = slice(start, start + WINDOW_BATCH_SIZE)
            grids = gather_window_features(features, origins[batch], scale)
            logits[batch] = self._window_classifier(grids.reshape(1, len(grids), 1, -1))[0].ravel()
        keep_mask = logits > logit_threshold
        return origins[keep_mask], logits[keep_mask]
