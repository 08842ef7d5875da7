"""Running DDFD's network on every window of one tile of a pyramid level."""

import math
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from denseface.models.sessions import SessionFactory
from denseface.ops.packing import PACKED_PIXELS, pack_pixels, unpack_blocks
from denseface.utils.arrays import Array

HEAD_NETWORK = "head"
# The convolutional layers, by the upscale factor that is folded into the first of them.
BACKBONE_NETWORKS = {2: "backbone-2x", 4: "backbone-4x"}
FORMAT_1_NETWORK = "alexnet"

WINDOW_SIZE = 227
STRIDE = 32
PATCH_SIZE = 356  # the window with the context that unpadded convolutions read, rounded up to a multiple of 4
GRID_SIZE = 6  # a window has 6x6 feature vectors after the last pooling layer
CONV1_KERNEL_SIZES = {1: 11, 2: 6, 4: 4}  # by upscale factor
MAX_4X_WINDOW_SIZE = WINDOW_SIZE / 3  # in image pixels; a larger window has detail that a 57 px input would lose
HEAD_BATCH_SIZE = 256


class TileWindows(NamedTuple):
    """The windows of a tile whose logit exceeds a threshold."""

    grid_indices: Array  # (N, 2) column and row
    logits: Array  # (N,)
    box_deltas: Array  # (N, 4)


class WindowScorer(Protocol):
    """The exported form of the network."""

    def get_upscale_factor(self, window_size: float) -> int:
        """Return the factor by which the network itself upscales its input, for windows of `window_size` pixels."""

    def score_tile(self, tile: Array, upscale_factor: int, logit_threshold: float) -> TileWindows:
        """Score a (height, width, 3) uint8 `tile` in which a window spans `WINDOW_SIZE / upscale_factor` pixels."""


def get_patch_size(upscale_factor: int) -> float:
    """Return the size, in input pixels, of the patch that centers the first kernel as in a patch of PATCH_SIZE."""
    return (PATCH_SIZE - CONV1_KERNEL_SIZES[1]) / upscale_factor + CONV1_KERNEL_SIZES[upscale_factor]


def get_tile_size(window_count: int, upscale_factor: int) -> int:
    """Return the input size, in pixels along one axis, that gives `window_count` windows."""
    size = get_patch_size(upscale_factor) + (window_count - 1) * STRIDE / upscale_factor
    return math.ceil(size / PACKED_PIXELS) * PACKED_PIXELS


class _TwoStageScorer:
    """The backbone gives dense features and an estimated upper bound of each logit; the head scores single windows."""

    def __init__(self, sessions: SessionFactory, screening: bool) -> None:
        self._backbones = {factor: sessions.open(name) for factor, name in BACKBONE_NETWORKS.items()}
        self._head = sessions.open(HEAD_NETWORK)
        self._screening = screening

    def get_upscale_factor(self, window_size: float) -> int:
        return 4 if window_size <= MAX_4X_WINDOW_SIZE else 2

    def score_tile(self, tile: Array, upscale_factor: int, logit_threshold: float) -> TileWindows:
        features, bound_blocks = self._backbones[upscale_factor](pack_pixels(tile[None]))
        _, height, width, channel_count = features.shape
        features = cv2.convertScaleAbs(features.reshape(height, -1)).reshape(height, width, channel_count)
        grids = np.lib.stride_tricks.sliding_window_view(features, (GRID_SIZE, GRID_SIZE, channel_count))
        # The first row and column of blocks lie in the padding.
        logit_bounds = unpack_blocks(bound_blocks[0, 1:, 1:])[: grids.shape[0], : grids.shape[1]]
        rows, columns = np.nonzero(logit_bounds > (logit_threshold if self._screening else -np.inf))
        logits = np.empty(len(rows), np.float32)
        box_deltas = np.empty((len(rows), 4), np.float32)
        for start in range(0, len(rows), HEAD_BATCH_SIZE):
            batch = slice(start, start + HEAD_BATCH_SIZE)
            inputs = grids[rows[batch], columns[batch]]
            batch_logits, batch_deltas = self._head(inputs.reshape(1, len(inputs), 1, -1))
            logits[batch] = batch_logits.ravel()
            box_deltas[batch] = batch_deltas.reshape(-1, 4)
        keep_mask = logits > logit_threshold
        return TileWindows(np.column_stack([columns, rows])[keep_mask], logits[keep_mask], box_deltas[keep_mask])


class _Format1Scorer:
    """A model of format 1 stores the whole network as one graph, which reads the upscaled image."""

    def __init__(self, sessions: SessionFactory) -> None:
        self._network = sessions.open(FORMAT_1_NETWORK)

    def get_upscale_factor(self, window_size: float) -> int:
        return 1

    def score_tile(self, tile: Array, upscale_factor: int, logit_threshold: float) -> TileWindows:
        logits, box_deltas = self._network(pack_pixels(tile[None]))
        rows, columns = np.nonzero(logits[0, :, :, 0] > logit_threshold)
        return TileWindows(np.column_stack([columns, rows]), logits[0, rows, columns, 0], box_deltas[0, rows, columns])


def open_window_scorer(sessions: SessionFactory, screening: bool) -> WindowScorer:
    """Open a model's networks. With `screening`, the head skips windows whose logit bound is under the threshold."""
    if sessions.has_network(FORMAT_1_NETWORK) and not sessions.has_network(HEAD_NETWORK):
        return _Format1Scorer(sessions)
    return _TwoStageScorer(sessions, screening)
