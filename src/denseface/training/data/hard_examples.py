"""Sampling weights from a model's errors, so that further training sees those errors more often."""

from dataclasses import dataclass

import numpy as np

from denseface.ops import box_ops
from denseface.training.data.mining import MinedProposals
from denseface.training.data.samplers import FaceSampler, WeightedSampler
from denseface.training.hyperparameters import Hyperparameters
from denseface.utils.arrays import Array

HARDNESS_SCORE_RANGE = (0.2, 0.7)  # a face's weight falls from missed_face_weight to 1 over this range
FACE_CENTER_MARGIN = -0.25  # brightness is measured in the central half of the box
MAX_WEIGHTED_PROPOSAL_SIZE = 60  # in pixels; a larger size adds no weight
TRUE_POSITIVE_SCORE_OFFSET = 1.1  # a true positive's weight is this minus its score


@dataclass(frozen=True, kw_only=True)
class HardExampleConfig(Hyperparameters):
    """How much more often hard examples are sampled.

    Attributes:
        missed_face_weight: The weight of a face that the model misses, relative to one that it finds.
        dark_face_weight: The weight of a face that is dark by skin or by light. Such faces are rare in the data.
        dark_true_positive_weight: The weight of a true positive on such a face.
        dark_face_level: The mean level, from 0 to 255, under which a face is dark.
        max_false_positive_score: A higher score adds no weight: such a proposal is often a face without a label.
        false_positive_score_exponent: A false positive's weight is its score to this power.
        proposal_size_exponent: A proposal's weight is multiplied by its size to this power. Most proposals are small.
    """

    missed_face_weight: float = 3.0
    dark_face_weight: float = 2.2
    dark_true_positive_weight: float = 2.2
    dark_face_level: float = 75.0
    max_false_positive_score: float = 0.45
    false_positive_score_exponent: float = 2.5
    proposal_size_exponent: float = 0.0


def _find_matched_faces(sampler: FaceSampler, mined: MinedProposals) -> Array:
    """Return, for each true positive of `mined`, the index of its face in `sampler`."""
    first_face_offsets = np.cumsum([0, *(len(sample.boxes) for sample in sampler.samples)])
    sampler_indices = np.zeros(first_face_offsets[-1], int)
    sampler_indices[first_face_offsets[sampler.image_indices] + sampler.face_indices] = np.arange(len(sampler.sizes))
    return sampler_indices[(first_face_offsets[mined.image_indices] + mined.face_indices)[mined.face_indices >= 0]]


def _compute_miss_weights(sampler: FaceSampler, mined: MinedProposals, config: HardExampleConfig) -> Array:
    """Return a weight for each face: the middle of the range where its image was not mined."""
    face_scores = np.zeros(len(sampler.sizes))
    np.maximum.at(face_scores, _find_matched_faces(sampler, mined), mined.scores[mined.face_indices >= 0])
    weights = np.interp(face_scores, HARDNESS_SCORE_RANGE, (config.missed_face_weight, 1))
    return np.where(np.isin(sampler.image_indices, mined.image_indices), weights, (config.missed_face_weight + 1) / 2)


def _compute_mean_levels(sampler: FaceSampler) -> Array:
    """Return the mean level, from 0 to 255, of each face's center."""
    mean_levels = np.empty(len(sampler.sizes))
    for index in range(len(mean_levels)):
        sample, face_index = sampler.get_face(index)
        center_box = box_ops.expand_boxes(sample.boxes[face_index], FACE_CENTER_MARGIN)
        center_box = box_ops.clip_boxes(center_box, sample.pyramid.width - 1, sample.pyramid.height - 1)
        left, top, right, bottom = center_box.astype(int).tolist()
        mean_levels[index] = sample.pyramid[0][top : bottom + 1, left : right + 1].mean()
    return mean_levels


class HardExamples:
    """Samplers that favor a model's errors.

    Attributes:
        face_sampler: Favors missed faces and dark faces.
        mined: The model's proposals.
        true_positives: Samples indices into `mined`, favoring low scores and dark faces.
        false_positives: Samples indices into `mined`, favoring high scores.
    """

    def __init__(self, face_sampler: FaceSampler, mined: MinedProposals, config: HardExampleConfig) -> None:
        miss_weights = _compute_miss_weights(face_sampler, mined, config)
        is_dark = _compute_mean_levels(face_sampler) < config.dark_face_level
        self.face_sampler = face_sampler.with_weights(miss_weights * np.where(is_dark, config.dark_face_weight, 1))
        self.mined = mined
        sizes = np.minimum(box_ops.compute_sqrt_areas(mined.boxes), MAX_WEIGHTED_PROPOSAL_SIZE)
        weights = mined.compute_crowding_weights() * sizes**config.proposal_size_exponent
        is_true_positive = mined.face_indices >= 0
        is_match_dark = is_dark[_find_matched_faces(face_sampler, mined)]
        weights[is_true_positive] *= np.where(is_match_dark, config.dark_true_positive_weight, 1)
        capped_scores = np.minimum(mined.scores, config.max_false_positive_score)
        self.true_positives = WeightedSampler(is_true_positive * weights * (TRUE_POSITIVE_SCORE_OFFSET - mined.scores))
        self.false_positives = WeightedSampler(
            ~is_true_positive * weights * capped_scores**config.false_positive_score_exponent
        )
