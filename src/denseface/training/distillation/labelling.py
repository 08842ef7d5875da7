"""The two passes over all images that precede the students' training. A resumed run reads their stored results."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from torch import nn

from denseface.detector import Detector
from denseface.detectors.cascade import PROPOSAL_NETWORK, REFINEMENT_NETWORK, ProposalStage, RefinementStage
from denseface.evaluation import SCORE_THRESHOLD
from denseface.models.sessions import SessionFactory
from denseface.ops.pyramid import Pyramid
from denseface.structures import Faces
from denseface.training.context import TrainContext
from denseface.training.data.image_cache import CachedSample
from denseface.training.data.mining import MinedProposals, match_proposals
from denseface.training.data.proposers import propose_at_random_scale, rescore_proposals
from denseface.training.distillation.fusion import detect_fused
from denseface.training.distillation.pseudo_labels import (
    PseudoLabelConfig,
    add_pseudo_labels,
    needs_pseudo_labels,
    pack_detections,
    unpack_detections,
)
from denseface.training.distillation.teacher_inference import detect_with_teacher
from denseface.utils.arrays import Array
from denseface.utils.threads import count_available_cores, map_ordered

logger = logging.getLogger(__name__)

PSEUDO_LABELS_FILE = "pseudo-labels.npz"
MINED_FILE = "starting-model.mined.npz"


def _detect_faces(teacher: nn.Module | str, pyramids: Sequence[Pyramid], score_threshold: float) -> list[Faces]:
    if not isinstance(teacher, str):
        return detect_with_teacher(teacher, pyramids, score_threshold)
    detect = partial(detect_fused, Detector(teacher, score_threshold, threads=1))
    return [faces[faces.scores >= score_threshold] for faces in map_ordered(detect, pyramids, count_available_cores())]


def log_teacher_scores(teacher: nn.Module | str, context: TrainContext) -> None:
    """Log the teacher's validation scores, unless the run has stored its pseudo-labels already."""
    if (context.run_directory / PSEUDO_LABELS_FILE).exists():
        return
    logger.info("scoring the teacher")
    if isinstance(teacher, str):
        detector = Detector(teacher, SCORE_THRESHOLD, threads=1)
        metrics = context.evaluate(lambda image: detect_fused(detector, Pyramid(image)))
    else:
        metrics = context.evaluate(lambda image: detect_with_teacher(teacher, [Pyramid(image)], SCORE_THRESHOLD)[0])
    for name, value in metrics.items():
        logger.info("teacher %s: %.2f", name, value)


def label_samples(
    teacher: nn.Module | str,
    config: PseudoLabelConfig,
    context: TrainContext,
    is_selected: Callable[[CachedSample], bool] = needs_pseudo_labels,
) -> list[CachedSample]:
    """Return all of the run's samples. Those for which `is_selected` holds are completed by `teacher`.

    The teacher is a network, or the name or path of a cascade, which is fused.
    """
    samples = list(context.samples)
    indices = [index for index, sample in enumerate(samples) if is_selected(sample)]

    def label_all_images() -> list[Array]:
        logger.info("labelling %d images with the teacher", len(indices))
        pyramids = [samples[index].pyramid for index in indices]
        return pack_detections(_detect_faces(teacher, pyramids, config.ignore_score))

    arrays = context.cache_arrays(PSEUDO_LABELS_FILE, label_all_images)
    for index, detections in zip(indices, unpack_detections(arrays), strict=True):
        samples[index] = add_pseudo_labels(samples[index], detections, config)
    return samples


def mine_with_model(
    sessions: SessionFactory, samples: Sequence[CachedSample], context: TrainContext
) -> tuple[MinedProposals, MinedProposals]:
    """Return a cascade's proposals on every sample, as scored by its proposal stage and as rescored by both stages."""
    proposal_stage = ProposalStage(sessions.open(PROPOSAL_NETWORK))
    refinement_stage = RefinementStage(sessions.open(REFINEMENT_NETWORK))

    def mine_image(image_index: int) -> list[tuple[MinedProposals, MinedProposals]]:
        sample = samples[image_index]
        rng = np.random.default_rng([context.config.seed, image_index])
        passes = []
        for _ in range(sample.source.mining_passes):
            proposals = propose_at_random_scale(proposal_stage, sample.pyramid, rng)
            rescored = rescore_proposals(refinement_stage, sample.pyramid, proposals)
            passes.append(
                (match_proposals(proposals, sample, image_index), match_proposals(rescored, sample, image_index))
            )
        return passes

    def mine_all_images() -> list[Array]:
        logger.info("mining hard examples in %d images", len(samples))
        results = map_ordered(mine_image, range(len(samples)), count_available_cores())
        proposals, rescored = zip(*(pair for passes in results for pair in passes), strict=True)
        return [*MinedProposals.concatenate(proposals), *MinedProposals.concatenate(rescored)]

    arrays = context.cache_arrays(MINED_FILE, mine_all_images)
    field_count = len(MinedProposals._fields)
    return MinedProposals(*arrays[:field_count]), MinedProposals(*arrays[field_count:])
