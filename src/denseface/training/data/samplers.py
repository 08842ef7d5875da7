"""Sampling faces, backgrounds and textures from the cached images."""

import copy
from collections.abc import Sequence

import numpy as np

from denseface.errors import LabelError
from denseface.ops import box_ops
from denseface.training.data.image_cache import CachedSample
from denseface.utils.arrays import Array, RgbImage

PSEUDO_BOX_WEIGHT = 0.12
CROWD_DISCOUNT_EXPONENT = 0.35
TEXTURE_SIZE = 64


class WeightedSampler:
    """Samples indices, with replacement, in proportion to (N,) `weights`."""

    def __init__(self, weights: Array) -> None:
        self._cumulative_weights = weights.cumsum()

    def sample_indices(self, rng: np.random.Generator, count: int) -> Array:
        """Return `count` indices, or none if all weights are zero."""
        if not len(self._cumulative_weights) or not self._cumulative_weights[-1]:
            return np.zeros(0, int)
        return self._cumulative_weights.searchsorted(rng.uniform(0, self._cumulative_weights[-1], count), "right")


def find_fully_annotated(samples: Sequence[CachedSample]) -> Array:
    """Return the indices of the samples in which every face is annotated or, if there are none, of all samples."""
    indices = np.flatnonzero([sample.is_fully_annotated for sample in samples])
    return indices if len(indices) else np.arange(len(samples))


class FaceSampler:
    """The F faces of `samples` that are not ignored, sorted by size. A face in a crowd has a lower weight.

    Attributes:
        sizes: (F,) square roots of the box areas, in cached pixels.
        weights: (F,) sampling weights.
        image_indices: (F,) each face's index into `samples`.
        face_indices: (F,) each face's index within its sample.
        image_short_sides: (F,) the shorter side of each face's image.
        fully_annotated_indices: The samples that negatives may be taken from.
    """

    def __init__(self, samples: Sequence[CachedSample]) -> None:
        self.samples = samples
        self.fully_annotated_indices = find_fully_annotated(samples)
        faces = []
        for image_index, sample in enumerate(samples):
            image_weight = PSEUDO_BOX_WEIGHT if sample.has_pseudo_boxes else 1
            for face_index, size in enumerate(box_ops.compute_sqrt_areas(sample.boxes)):
                if not sample.ignore_mask[face_index]:
                    weight = image_weight / len(sample.boxes) ** CROWD_DISCOUNT_EXPONENT
                    faces.append((size, image_index, face_index, weight))
        if not faces:
            raise LabelError("the training data has no labelled faces")
        self.sizes, image_indices, face_indices, weights = np.array(sorted(faces)).T
        self.image_indices = image_indices.astype(int)
        self.face_indices = face_indices.astype(int)
        short_sides = np.array([min(sample.pyramid.width, sample.pyramid.height) for sample in samples])
        self.image_short_sides = short_sides[self.image_indices]
        self._set_weights(weights)

    def _set_weights(self, weights: Array) -> None:
        self.weights = weights
        self._cumulative_weights = np.concatenate([[0], weights.cumsum()])

    def with_weights(self, factors: Array) -> FaceSampler:
        """Return a sampler whose weights are multiplied by (F,) `factors`."""
        sampler = copy.copy(self)
        sampler._set_weights(self.weights * factors)
        return sampler

    def with_source_weights(self) -> FaceSampler:
        """Return a sampler whose weights are multiplied by those of the faces' data sets."""
        return self.with_weights(np.array([sample.source.weight for sample in self.samples])[self.image_indices])

    def sample_faces(self, rng: np.random.Generator, min_sizes: Array) -> Array:
        """For each of `min_sizes`, return the index of a face at least that large, or else of the largest face."""
        first_indices = np.minimum(self.sizes.searchsorted(min_sizes), len(self.sizes) - 1)
        values = rng.uniform(self._cumulative_weights[first_indices], self._cumulative_weights[-1])
        return self._cumulative_weights.searchsorted(values, "right") - 1

    def get_face(self, index: int) -> tuple[CachedSample, int]:
        """Return a face's sample, and its index within that sample."""
        return self.samples[self.image_indices[index]], self.face_indices[index]

    def sample_background(self, rng: np.random.Generator) -> CachedSample:
        """Return a sample in which whatever is not annotated is no face."""
        return self.samples[int(self.fully_annotated_indices[rng.integers(len(self.fully_annotated_indices))])]

    def sample_texture(self, rng: np.random.Generator) -> RgbImage:
        """Return a square of at most `TEXTURE_SIZE` pixels from a random image, to occlude faces with."""
        image = self.sample_background(rng).pyramid[0]
        size = min(*image.shape[:2], TEXTURE_SIZE)
        top = rng.integers(image.shape[0] - size + 1)
        left = rng.integers(image.shape[1] - size + 1)
        return image[top : top + size, left : left + size]
