"""Running a detector over a test set's images, optionally rotated or downscaled."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from denseface.detector import Detector
from denseface.errors import UsageError
from denseface.media.images import read_frame, read_rgb
from denseface.ops import affine
from denseface.ops.pyramid import Pyramid
from denseface.structures import Faces
from denseface.utils.arrays import RgbImage
from denseface.utils.progress import track_progress
from denseface.utils.threads import count_available_cores, map_ordered

SCORE_THRESHOLD = 0.02  # low, so that the curves reach their full recall

type DetectFn = Callable[[RgbImage], Faces]
type Model = str | os.PathLike[str] | DetectFn


@dataclass(frozen=True)
class InputTransform:
    """How each image is changed before detection.

    Attributes:
        rotation_degrees: Counter-clockwise.
        longest_side: In pixels. Larger images are downscaled to it.
    """

    rotation_degrees: float = 0
    longest_side: int | None = None

    def __post_init__(self) -> None:
        if not math.isfinite(self.rotation_degrees):
            raise UsageError(f"turn must be a finite number of degrees, got {self.rotation_degrees}")
        if self.longest_side is not None and self.longest_side < 1:
            raise UsageError(f"longest_side must be >= 1, got {self.longest_side}")

    def detect_faces(self, detect: DetectFn, path: Path) -> Faces:
        """Run `detect` on the transformed image, and return its faces in the original image's pixels."""
        image = read_rgb(path)
        original_size = np.array(image.shape[1::-1])
        size = original_size
        if self.longest_side and original_size.max() > self.longest_side:
            size = np.maximum(np.rint(original_size * self.longest_side / original_size.max()), 1).astype(int)
            image = np.asarray(cv2.resize(image, size.tolist(), interpolation=cv2.INTER_AREA))
        radians = math.radians(self.rotation_degrees)
        rotated_size = abs(math.cos(radians)) * size + abs(math.sin(radians)) * size[::-1]
        width, height = np.rint(rotated_size).astype(int).tolist()
        angles = np.array([-self.rotation_degrees])
        rotated_to_image = affine.build_patch_transforms(size[None] / 2, np.ones(1), angles, (width, height))
        if self.rotation_degrees % 360:
            image = Pyramid(image).warp_patches(rotated_to_image, (width, height))[0]
        faces = detect(image)
        to_original = rotated_to_image[0] * (original_size / size)[:, None]
        landmarks = None if faces.landmarks is None else affine.transform_points(to_original, faces.landmarks)
        return Faces(affine.transform_boxes(to_original, faces.boxes), faces.scores, landmarks)


def _detect_rgb(detector: Detector, image: RgbImage) -> Faces:
    """Detect on an RGB array, whatever `channel_order` the detector expects of its caller's arrays."""
    return detector.detect_frame(read_frame(image))


def detect_all(
    model: Model, paths: Sequence[Path], transform: InputTransform | None = None, worker_count: int | None = None
) -> list[Faces]:
    """Return the faces of each image.

    Args:
        model: A model's name or directory, which runs at `SCORE_THRESHOLD`, or a function from an RGB array to `Faces`.
        paths: The image files.
        transform: Applied to each image before detection.
        worker_count: The number of threads; by default one for each core.
    """
    detect: DetectFn = model if callable(model) else Detector(model, threshold=SCORE_THRESHOLD, threads=1)
    if isinstance(detect, Detector):
        detect = partial(_detect_rgb, detect)
    detect_file = partial((transform or InputTransform()).detect_faces, detect)
    detections = map_ordered(detect_file, paths, worker_count or count_available_cores())
    return list(track_progress(([faces] for faces in detections), len(paths), "evaluating"))
