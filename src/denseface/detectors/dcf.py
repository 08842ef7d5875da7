"""DCF (Guo, Wang, Yan, Zheng and Li): complete features, computed once and resized to each face size."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from denseface.detectors.dcf_config import DcfConfig
from denseface.detectors.dcf_features import (
    GRID_RADIUS,
    PATCH_SIZE,
    RECEPTIVE_FIELD,
    STRIDE,
    WINDOW_SIZE,
    FeatureClassifier,
    ScoredWindows,
    gather_window_features,
)
from denseface.models.sessions import SessionFactory
from denseface.ops import affine, box_ops
from denseface.ops.activations import logit, sigmoid
from denseface.ops.box_coder import decode_boxes
from denseface.ops.pyramid import Pyramid
from denseface.ops.tiling import generate_tiles
from denseface.structures import Faces
from denseface.utils.arrays import Array

REGRESSOR_NETWORK = "regressor"
VERIFIER_PREFIX = "verifier"

TILE_SIZE = 1280
MAX_OVERHANG = 0.25  # the fraction of the smallest window of a pass that may lie beyond an image edge
VERIFIER_BATCH_SIZE = 64


def convert_to_gray(pyramid: Pyramid) -> Pyramid:
    """Return the single-channel pyramid of an RGB one."""
    return Pyramid(np.asarray(cv2.cvtColor(pyramid[0], cv2.COLOR_RGB2GRAY)))


def merge_connected_regions(windows: ScoredWindows, spacing: float, scale_estimate: str) -> ScoredWindows:
    """Merge windows into one response map, and return one window per connected region.

    Args:
        windows: At least one window, from any fragments and scales.
        spacing: The response map's resolution, in pixels.
        scale_estimate: "mean" or "max"; see `DcfConfig`.

    Returns:
        Each region's centroid, with windows weighted by their odds, its scale and its highest logit.
    """
    positions = (windows.centers / spacing).astype(int)
    x, y = (positions - positions.min(axis=0)).T
    response_mask = np.zeros((y.max() + 1, x.max() + 1), np.uint8)
    response_mask[y, x] = 1
    label_count, labels = cv2.connectedComponents(response_mask)
    region_count = label_count - 1
    region_indices = labels[y, x] - 1
    peak_logits = np.full(region_count, -np.inf)
    np.maximum.at(peak_logits, region_indices, windows.logits)
    weights = np.exp(windows.logits - peak_logits[region_indices])
    centers = box_ops.compute_group_means(windows.centers, weights, region_indices, region_count)
    scale_weights = weights if scale_estimate == "mean" else np.floor(weights)
    scales = box_ops.compute_group_means(windows.scales[:, None], scale_weights, region_indices, region_count)
    return ScoredWindows(centers, scales[:, 0], peak_logits)


class _Tile(NamedTuple):
    features: Array  # (height, width, 16) uint8
    transform: Array  # (2, 3) from tile to image coordinates
    center_range: Array  # (4,) the box of window centers that belong to this tile

    def select_own_windows(self, windows: ScoredWindows) -> ScoredWindows:
        # One pixel of overlap, so that a centroid on a tile boundary is lost by neither tile.
        is_inside = (windows.centers >= self.center_range[:2] - 1) & (windows.centers <= self.center_range[2:] + 1)
        return windows.select(is_inside.all(axis=1))

    def convert_to_faces(self, windows: ScoredWindows, box_deltas: Array | None = None) -> Faces:
        deltas = np.zeros(4) if box_deltas is None else box_deltas
        boxes = decode_boxes(windows.centers, WINDOW_SIZE * windows.scales[:, None], deltas)
        return Faces(affine.transform_boxes(self.transform, boxes), sigmoid(windows.logits))


class DcfScanner:
    """The first model of the ensemble. Its methods take a gray pyramid, and `min_size` in pixels."""

    def __init__(self, sessions: SessionFactory, config: DcfConfig) -> None:
        self._config = config
        self._classifier = FeatureClassifier(sessions, config)
        self._regressor = sessions.open(REGRESSOR_NETWORK) if config.regress else None
        self._pass_ratio = 2**config.octaves
        self._scales = (self._pass_ratio ** (np.arange(config.scales) / config.scales)).tolist()

    def _generate_tiles(self, pyramid: Pyramid, min_size: float) -> Iterator[_Tile]:
        margin = math.ceil(GRID_RADIUS * self._scales[-1] + RECEPTIVE_FIELD / 2) + STRIDE
        inset = round(WINDOW_SIZE * (0.5 - MAX_OVERHANG))
        scale = min_size / WINDOW_SIZE
        while scale * WINDOW_SIZE * (1 - MAX_OVERHANG) <= min(pyramid.width, pyramid.height):
            width, height = (math.ceil(length / scale) - 2 * inset for length in (pyramid.width, pyramid.height))
            for column, row in generate_tiles(width, height, TILE_SIZE, 0, 1):
                own_width = column.stop - column.start
                own_height = row.stop - row.start
                transform = (
                    np.array([[1, 0, column.start + inset - margin], [0, 1, row.start + inset - margin]]) * scale
                )
                (image,) = pyramid.warp_patches(transform[None], (own_width + 2 * margin, own_height + 2 * margin))
                center_range = np.array([0, 0, own_width, own_height]) + margin
                yield _Tile(self._classifier.extract_features(image), transform, center_range)
            if self._config.single_pass:
                return
            scale *= self._pass_ratio

    def _classify_tile(self, tile: _Tile, threshold: float) -> ScoredWindows:
        parts = [self._classifier.classify_windows(tile.features, scale, logit(threshold)) for scale in self._scales]
        return ScoredWindows(*map(np.concatenate, zip(*parts, strict=True)))

    def _regress_boxes(self, tile: _Tile, windows: ScoredWindows) -> Array | None:
        if self._regressor is None:
            return None
        origins = (windows.centers - RECEPTIVE_FIELD / 2) / windows.scales[:, None] - GRID_RADIUS
        return self._regressor(gather_window_features(tile.features, origins, windows.scales[:, None, None]))[0]

    def score_windows(self, pyramid: Pyramid, min_size: float, threshold: float) -> Faces:
        """Return every window that scores over `threshold`."""
        tiles = self._generate_tiles(pyramid, min_size)
        return Faces.concatenate(
            [tile.convert_to_faces(tile.select_own_windows(self._classify_tile(tile, threshold))) for tile in tiles]
        )

    def propose_faces(self, pyramid: Pyramid, min_size: float, threshold: float) -> Faces:
        """Return one proposal per connected region of windows that score over `threshold`."""
        spacing = self._scales[-1] * (1 if self._config.fragments else STRIDE)
        parts = []
        for tile in self._generate_tiles(pyramid, min_size):
            windows = self._classify_tile(tile, threshold)
            if len(windows.logits):
                regions = merge_connected_regions(windows, spacing, self._config.scale_estimate)
                windows = tile.select_own_windows(regions)
            if len(windows.logits):
                parts.append(tile.convert_to_faces(windows, self._regress_boxes(tile, windows)))
        return Faces.concatenate(parts)


class DcfDetector:
    """The scanner proposes faces, and each further model of the ensemble rescores and regresses them."""

    config_type = DcfConfig

    def __init__(self, sessions: SessionFactory, config: DcfConfig) -> None:
        self.min_face_size = config.smallest_face
        self._config = config
        self._scanner = DcfScanner(sessions, config)
        self._verifiers = [sessions.open(f"{VERIFIER_PREFIX}{index}") for index in range(1, config.models)]

    def score_windows(self, pyramid: Pyramid, min_size: float, threshold: float) -> Faces:
        """Return the scanner's windows of `min_size` pixels or more that score over `threshold`."""
        return self._scanner.score_windows(convert_to_gray(pyramid), min_size, threshold)

    def _verify_proposals(self, gray_pyramid: Pyramid, proposals: Faces) -> Faces:
        boxes = proposals.boxes
        scores = proposals.scores**self._config.first_weight
        verifier_weight = (1 - self._config.first_weight) / len(self._verifiers)
        patch_size = (PATCH_SIZE, PATCH_SIZE)
        for verifier in self._verifiers:
            centers = box_ops.get_centers(boxes)
            sizes = box_ops.compute_sqrt_areas(boxes)
            transforms = affine.build_patch_transforms(centers, sizes / WINDOW_SIZE, np.zeros(len(sizes)), patch_size)
            logits, box_deltas = verifier(gray_pyramid.warp_patches(transforms, patch_size)[..., None])
            scores = scores * sigmoid(logits[:, 0]) ** verifier_weight
            if self._config.regress:
                boxes = decode_boxes(centers, sizes[:, None], box_deltas)
        return Faces(boxes, scores)

    def __call__(self, pyramid: Pyramid, min_size: float, threshold: float) -> Faces:
        """Return candidates of about `min_size` pixels or more, before NMS. Some score under `threshold`."""
        gray_pyramid = convert_to_gray(pyramid)
        proposals = self._scanner.propose_faces(gray_pyramid, min_size, self._config.lowest_score)
        if not self._verifiers:
            return proposals
        # A verifier's score is at most 1, which bounds the final score.
        score_bounds = proposals.scores**self._config.first_weight
        proposals = proposals[score_bounds >= self._config.get_min_candidate_score(threshold)]
        starts = range(0, len(proposals), VERIFIER_BATCH_SIZE)
        batches = (proposals[start : start + VERIFIER_BATCH_SIZE] for start in starts)
        return Faces.concatenate([self._verify_proposals(gray_pyramid, batch) for batch in batches])
