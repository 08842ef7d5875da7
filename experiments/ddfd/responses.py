"""Section 2.1: the classifier's score on the dev split's easy faces, by roll, occlusion, yaw and pitch."""

import itertools
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from denseface import Detector
from denseface.detectors.ddfd_scorer import WINDOW_SIZE, WindowScorer, get_patch_size, get_tile_size, open_window_scorer
from denseface.models.registry import find_model_directory
from denseface.models.sessions import SessionFactory
from denseface.ops import affine, box_ops
from denseface.ops.activations import sigmoid
from denseface.ops.pyramid import Pyramid
from denseface.training.data.poses import estimate_poses
from denseface.utils.arrays import Array, RgbImage
from experiments.bootstrap import Estimate, bootstrap_mean
from experiments.common import DevSplit, build_parser, print_table

UNCHANGED = "Unchanged"
ROLLS_DEGREES = (15, 30, 45, 60, 90, 180)
OCCLUDED_FRACTIONS = (0.25, 0.5, 0.75)
MAX_FACES_PER_IMAGE = 4
POSE_BIN_EDGES_DEGREES = {"pitch": (0, 10, 20, 90), "yaw": (0, 15, 30, 50, 91)}


class FaceScores(NamedTuple):
    """The window scores of N faces, in percent."""

    image_indices: Array  # (N,)
    by_condition: dict[str, Array]  # (N,) for each rotation and occlusion


def _select_faces(dev: DevSplit) -> list[Array]:
    return [truth.regions[truth.valid_masks["easy"]][:MAX_FACES_PER_IMAGE] for truth in dev.ground_truths]


def _score_face(scorer: WindowScorer, pyramid: Pyramid, box: Array, occluder: Pyramid) -> dict[str, float]:
    window_size = float(box_ops.compute_sqrt_areas(box))
    factor = scorer.get_upscale_factor(window_size)
    patch_size = get_patch_size(factor)
    tile_size = get_tile_size(1, factor)
    angles = np.array([0, *ROLLS_DEGREES])
    centers = np.tile(box_ops.get_centers(box), (len(angles), 1))
    scales = np.full(len(angles), window_size / WINDOW_SIZE * factor)
    transforms = affine.build_patch_transforms(centers, scales, angles, (patch_size, patch_size))
    names = [UNCHANGED, *(f"Roll {angle}°" for angle in ROLLS_DEGREES)]
    patches = dict(zip(names, pyramid.warp_patches(transforms, (tile_size, tile_size)), strict=True))
    # The window is covered from its bottom edge upward by the top left corner of another image.
    (texture,) = occluder.warp_patches(np.eye(2, 3)[None] * 0.4 * factor, (tile_size, tile_size))
    margin = round((patch_size - WINDOW_SIZE / factor) / 2)
    for fraction in OCCLUDED_FRACTIONS:
        region = np.s_[margin + round((1 - fraction) * WINDOW_SIZE / factor) :, margin:-margin]
        patch = patches[UNCHANGED].copy()
        patch[region] = texture[region]
        patches[f"{fraction:.0%} occluded"] = patch
    logits = {name: scorer.score_tile(patch, factor, -np.inf).logits for name, patch in patches.items()}
    return {name: 100 * sigmoid(value).item() for name, value in logits.items()}


def score_faces(model: str | Path, dev: DevSplit) -> FaceScores:
    """Score a window centered on each face, unchanged, rotated and occluded."""
    scorer = open_window_scorer(SessionFactory(find_model_directory(model)), screening=False)
    face_boxes = _select_faces(dev)
    scores = defaultdict(list)
    occluder = Pyramid(next(itertools.islice(dev.read_images(), 1, None)))
    for image, boxes in zip(dev.read_images(), face_boxes, strict=True):
        pyramid = Pyramid(image)
        for box in boxes:
            for name, score in _score_face(scorer, pyramid, box, occluder).items():
                scores[name].append(score)
        occluder = pyramid
    image_indices = np.repeat(np.arange(len(dev)), [len(boxes) for boxes in face_boxes])
    return FaceScores(image_indices, {name: np.array(values) for name, values in scores.items()})


def estimate_mean_scores(scores: FaceScores, image_count: int) -> dict[str, Estimate]:
    """Return the mean score under each condition."""
    conditions = scores.by_condition.items()
    return {name: bootstrap_mean(values, scores.image_indices, image_count) for name, values in conditions}


def _estimate_face_poses(detector: Detector, image: RgbImage, boxes: Array) -> Array:
    """Return (N, 3) poses from the landmarks that `detector` predicts; NaN for a face that it misses."""
    faces = detector(image)
    poses = np.full((len(boxes), 3), np.nan)
    if faces.landmarks is not None and len(faces):
        ious = box_ops.compute_pairwise_iou(boxes, faces.boxes)
        matched_mask = ious.max(axis=1) >= 0.5
        poses[matched_mask] = estimate_poses(faces.landmarks)[ious.argmax(axis=1)[matched_mask]]
    return poses


def _print_with_changes(title: str, estimates: dict[str, Estimate]) -> None:
    reference = next(iter(estimates.values()))
    rows = [[name, estimate, estimate - reference] for name, estimate in estimates.items()]
    print_table([title, "Mean score, %", "Change"], rows)


def main() -> None:
    args = build_parser(__doc__, "ddfd").parse_args()
    dev = DevSplit(args)
    scores = score_faces(args.model, dev)
    _print_with_changes(f"{len(scores.image_indices)} faces", estimate_mean_scores(scores, len(dev)))
    # The validation set has no landmark annotations, so the poses are model-labelled.
    detector = Detector(threshold=0.3, min_size=24, threads=1)
    pairs = zip(dev.read_images(), _select_faces(dev), strict=True)
    _, pitch, yaw = np.abs(np.concatenate([_estimate_face_poses(detector, *pair) for pair in pairs])).T
    for name, angles in (("pitch", pitch), ("yaw", yaw)):
        estimates = {}
        for low, high in itertools.pairwise(POSE_BIN_EDGES_DEGREES[name]):
            mask = (angles >= low) & (angles < high)
            estimate = bootstrap_mean(scores.by_condition[UNCHANGED][mask], scores.image_indices[mask], len(dev))
            estimates[f"{low}-{high}°, {mask.sum()} faces"] = estimate
        _print_with_changes(name, estimates)


if __name__ == "__main__":
    main()
