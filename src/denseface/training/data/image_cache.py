"""Training images, decoded once into a memory-mapped file of pyramids that runs and workers share."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from denseface.datasets.sample import Sample
from denseface.media.images import read_rgb
from denseface.ops import affine, box_ops
from denseface.ops.pyramid import Pyramid
from denseface.training.data.sources import DataSource
from denseface.utils.arrays import Array, RgbImage
from denseface.utils.atomic import atomic_output_path
from denseface.utils.threads import count_available_cores, map_ordered

# An image is reduced until its smallest face has this size, since training rarely shows a face larger.
MAX_CACHED_FACE_SIZE = 64
# It is reduced to this size too, unless its smallest face would fall under MIN_CACHED_FACE_SIZE.
MAX_CACHED_IMAGE_SIZE = 2048
MIN_CACHED_FACE_SIZE = 16
MAX_BACKGROUND_IMAGE_SIZE = 512
UPRIGHT_ROLL_VECTOR = (0, 1)
MIN_EYE_DISTANCE_TO_BOX_HEIGHT = 0.2


@dataclass(frozen=True, eq=False)
class CachedSample:
    """A cached image and its F faces, in pixels of the cached image."""

    pyramid: Pyramid
    boxes: Array  # (F, 4)
    landmarks: Array  # (F, 5, 2), NaN where unknown
    roll_vectors: Array  # (F, 2) unit vectors from brow to chin
    has_roll: Array  # (F,) whether the roll vector comes from annotated landmarks, and is not assumed
    ignore_mask: Array  # (F,)
    has_pseudo_boxes: bool = False
    is_fully_annotated: bool = True
    source: DataSource = field(default_factory=DataSource)

    def overlaps_annotation(self, box: Array, iou_threshold: float) -> bool:
        """Return whether a (4,) box reaches this IoU with a face, or has this fraction inside an ignored region."""
        iou = box_ops.compute_paired_iou(box, self.boxes)
        ioa = box_ops.compute_paired_ioa(box, self.boxes)
        return bool((np.where(self.ignore_mask, ioa, iou) >= iou_threshold).any())


def estimate_roll_vectors(landmarks: Array, boxes: Array) -> tuple[Array, Array]:
    """Return the (F, 2) roll vectors of faces, upright where unknown, and the (F,) mask of the known ones.

    Without mouth corners, the roll is that of the eye line, unless the eyes are as close together as in a profile.

    Args:
        landmarks: (F, 5, 2), NaN where unknown.
        boxes: (F, 4), in the same unit.
    """
    roll_vectors = affine.compute_roll_vectors(landmarks)
    eye_lines = landmarks[:, 1] - landmarks[:, 0]
    eye_distances = np.hypot(*eye_lines.T)
    is_frontal = eye_distances > MIN_EYE_DISTANCE_TO_BOX_HEIGHT * box_ops.get_box_wh(boxes)[:, 1]
    use_eye_line = np.isnan(roll_vectors).any(axis=1) & is_frontal
    roll_vectors[use_eye_line] = eye_lines[use_eye_line, ::-1] * (-1, 1) / eye_distances[use_eye_line, None]
    # The length is 1, or NaN for missing landmarks, or 0 for coinciding ones.
    has_roll = np.hypot(*roll_vectors.T) > 0.5
    roll_vectors[~has_roll] = UPRIGHT_ROLL_VECTOR
    return roll_vectors, has_roll


def _compute_cached_size(sample: Sample, source: DataSource) -> tuple[int, int]:
    longer_side = max(sample.size)
    face_sizes = box_ops.compute_sqrt_areas(sample.boxes[~sample.ignore_mask])
    if len(face_sizes):
        min_face_size = face_sizes.min()
        image_size_scale = max(MAX_CACHED_IMAGE_SIZE / longer_side, MIN_CACHED_FACE_SIZE / min_face_size)
        scale = min(MAX_CACHED_FACE_SIZE / min_face_size, image_size_scale)
    else:
        scale = MAX_BACKGROUND_IMAGE_SIZE / longer_side if source.has_annotations else 1
    scale = min(scale, source.max_image_size / longer_side, 1)
    width, height = np.maximum(np.round(np.array(sample.size) * scale), 1).astype(int).tolist()
    return width, height


def _list_level_shapes(width: int, height: int) -> list[tuple[int, int, int]]:
    return [(height >> level, width >> level, 3) for level in range(min(width, height).bit_length())]


def _write_cache(path: Path, samples: Sequence[Sample], sizes: Sequence[tuple[int, int]]) -> None:
    def decode_levels(index: int) -> list[RgbImage]:
        image = cv2.resize(read_rgb(samples[index].path), sizes[index], interpolation=cv2.INTER_AREA)
        pyramid = Pyramid(np.asarray(image))
        return [pyramid[level] for level in range(pyramid.depth)]

    with atomic_output_path(path) as temporary_path, temporary_path.open("wb") as file:
        for levels in map_ordered(decode_levels, range(len(samples)), count_available_cores()):
            file.writelines(level.tobytes() for level in levels)


def _create_cached_sample(sample: Sample, pyramid: Pyramid, source: DataSource) -> CachedSample:
    scale_xy = np.array([pyramid.width, pyramid.height]) / sample.size
    boxes = sample.boxes * np.tile(scale_xy, 2)
    landmarks = sample.landmarks * scale_xy
    roll_vectors, has_roll = estimate_roll_vectors(landmarks, boxes)
    return CachedSample(
        pyramid=pyramid,
        boxes=boxes,
        landmarks=landmarks,
        roll_vectors=roll_vectors,
        has_roll=has_roll,
        ignore_mask=sample.ignore_mask,
        has_pseudo_boxes=sample.has_pseudo_boxes,
        is_fully_annotated=sample.is_fully_annotated,
        source=source,
    )


def load_cached_samples(
    samples: Sequence[Sample], cache_directory: Path, source: DataSource | None = None
) -> list[CachedSample]:
    """Decode one data set into `cache_directory`, unless the same files are cached there, and map it into memory."""
    source = source or DataSource()
    sizes = [_compute_cached_size(sample, source) for sample in samples]
    file_versions = [(sample.path.absolute(), sample.path.stat().st_mtime_ns) for sample in samples]
    digest = hashlib.sha256(ascii((file_versions, sizes)).encode()).hexdigest()
    path = cache_directory / f"{digest[:24]}.pixels"
    if not path.exists():
        _write_cache(path, samples, sizes)
    buffer = np.asarray(np.memmap(path, np.uint8, "r"))
    offset = 0
    cached_samples = []
    for sample, size in zip(samples, sizes, strict=True):
        levels = []
        for shape in _list_level_shapes(*size):
            byte_count = math.prod(shape)
            levels.append(buffer[offset : offset + byte_count].reshape(shape))
            offset += byte_count
        cached_samples.append(_create_cached_sample(sample, Pyramid(*levels), source))
    return cached_samples
