"""Hard example mining: a model's true and false positives on the training images."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from denseface.ops import box_ops
from denseface.ops.pyramid import Pyramid
from denseface.structures import Faces
from denseface.training.data.image_cache import CachedSample
from denseface.training.data.samplers import find_fully_annotated
from denseface.utils.arrays import Array
from denseface.utils.threads import count_available_cores, map_ordered

logger = logging.getLogger(__name__)

MATCH_IOU_THRESHOLD = 0.3
IGNORE_IOA_THRESHOLD = 0.5
CROWDING_EXPONENT = -0.25

type Proposer = Callable[[Pyramid, np.random.Generator], Faces]


class MinedProposals(NamedTuple):
    """P proposals, matched to annotations. The field order is the layout of a run's `.mined.npz` files."""

    image_indices: Array  # (P,)
    face_indices: Array  # (P,) within the image; -1 for a false positive
    boxes: Array  # (P, 4)
    scores: Array  # (P,)
    angles: Array  # (P,) roll in degrees

    @classmethod
    def concatenate(cls, parts: Iterable[MinedProposals]) -> MinedProposals:
        """Join one or more sets of proposals."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def compute_crowding_weights(self) -> Array:
        """Return (P,) weights that keep an image with many proposals from dominating."""
        return np.bincount(self.image_indices, minlength=1)[self.image_indices] ** CROWDING_EXPONENT


def match_proposals(proposals: Faces, sample: CachedSample, image_index: int) -> MinedProposals:
    """Match one image's proposals to its faces, and drop those that are neither true nor surely false positives."""
    # Column 0 stands for "no face", and wins where no face overlaps enough.
    no_face_column = np.full((len(proposals), 1), MATCH_IOU_THRESHOLD)
    iou = np.hstack([no_face_column, box_ops.compute_pairwise_iou(proposals.boxes, sample.boxes)])
    face_indices = iou.argmax(axis=1) - 1
    is_matched = face_indices >= 0
    is_matched_to_ignored = np.append(sample.ignore_mask, False)[face_indices]
    ignored_ioa = box_ops.compute_pairwise_ioa(proposals.boxes, sample.boxes[sample.ignore_mask])
    is_inside_ignored = (ignored_ioa > IGNORE_IOA_THRESHOLD).any(axis=1)
    keep_mask = np.where(is_matched, ~is_matched_to_ignored, ~is_inside_ignored & sample.is_fully_annotated)
    angles = np.zeros(len(proposals)) if proposals.angles is None else proposals.angles
    columns = (np.full(len(proposals), image_index), face_indices, proposals.boxes, proposals.scores, angles)
    return MinedProposals(*(column[keep_mask] for column in columns))


def mine_proposals(
    propose: Proposer, samples: Sequence[CachedSample], rng: np.random.Generator, max_images: int
) -> MinedProposals:
    """Run `propose` on up to `max_images` of the fully annotated samples, and match its proposals.

    `propose` is called from one thread per core. The result does not depend on the number of threads.
    """
    image_indices = sorted(rng.permutation(find_fully_annotated(samples))[:max_images].tolist())
    logger.info("mining hard examples in %d images", len(image_indices))
    image_rngs = dict(zip(image_indices, rng.spawn(len(image_indices)), strict=True))

    def mine_image(index: int) -> MinedProposals:
        return match_proposals(propose(samples[index].pyramid, image_rngs[index]), samples[index], index)

    return MinedProposals.concatenate(map_ordered(mine_image, image_indices, count_available_cores()))
