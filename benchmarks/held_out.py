"""On images held out of training: landmark error, masked faces, and false positives on pets and scenes."""

import argparse
from collections.abc import Sequence

import cv2
import numpy as np

from benchmarks.baselines import BaselineDetector
from benchmarks.common import build_parser, print_table
from benchmarks.intervals import compute_percentage, format_estimate
from denseface import Detector
from denseface.datasets.formats import read_dataset
from denseface.datasets.image_index import read_background_images
from denseface.datasets.sample import Sample
from denseface.datasets.splits import build_exclusion_filter, split_train_val
from denseface.evaluation import SCORE_THRESHOLD, DetectFn, InputTransform, detect_all, evaluate_samples
from denseface.ops import box_ops
from denseface.utils.arrays import Array

VAL_FRACTION = 0.05
MIN_EYE_DISTANCE = 10
BACKGROUND_DIRECTORIES = (
    "unlabelled/dogs-cats",
    "negatives/pets",
    "negatives/monkeys",
    "negatives/flowers",
    "unlabelled/imagenet",
    "backgrounds/houses",
    "backgrounds/grey",
)


def build_detectors(args: argparse.Namespace, threshold: float | None = None) -> dict[str, DetectFn]:
    """Return the models and YuNet-n, at `threshold` or else each at its own."""
    detectors: dict[str, DetectFn] = {name: Detector(name, threshold=threshold, threads=1) for name in args.models}
    return detectors | {"YuNet-n": BaselineDetector("YuNet-n", args.peers, threshold or args.baseline_threshold)}


def measure_landmark_errors(detect: DetectFn, samples: Sequence[Sample], rotation_degrees: float) -> list[Array]:
    """Return, for each image, each face's mean landmark error over its eye distance; NaN for a missed face."""
    detections = detect_all(detect, [sample.path for sample in samples], InputTransform(rotation_degrees))
    errors = []
    for sample, faces in zip(samples, detections, strict=True):
        eye_distances = np.linalg.norm(sample.landmarks[:, 0] - sample.landmarks[:, 1], axis=1)
        image_errors = np.full(len(sample.boxes), np.nan)
        for gt_index in np.flatnonzero(eye_distances >= MIN_EYE_DISTANCE):
            ious = box_ops.compute_pairwise_iou(sample.boxes[gt_index][None], faces.boxes)[0]
            if ious.max(initial=0) >= 0.5:
                distances = np.linalg.norm(faces.landmarks[ious.argmax()] - sample.landmarks[gt_index], axis=1)
                image_errors[gt_index] = distances.mean() / eye_distances[gt_index]
        errors.append(image_errors)
    return errors


def build_landmark_row(detectors: Sequence[DetectFn], samples: Sequence[Sample], rotation_degrees: float) -> list[str]:
    """Return the table row of landmark errors, on the faces that all `detectors` detect."""
    errors = [measure_landmark_errors(detect, samples, rotation_degrees) for detect in detectors]
    counts = np.zeros((len(detectors), len(samples), 2))
    for image_index, image_errors in enumerate(map(np.array, zip(*errors, strict=True))):
        common_mask = np.isfinite(image_errors).all(axis=0)
        counts[:, image_index, 0] = image_errors[:, common_mask].sum(axis=1)
        counts[:, image_index, 1] = common_mask.sum()
    row_name = f"Landmark error at {rotation_degrees}°, % of eye distance ({counts[0, :, 1].sum():.0f} faces)"
    return [row_name, *(format_estimate(compute_percentage, detector_counts) for detector_counts in counts)]


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--exclude", default="recipes/photos-with-people.txt")
    parser.add_argument("--baseline-threshold", type=float, required=True, help="YuNet-n's, from benchmarks.groups")
    args = parser.parse_args()
    cv2.setNumThreads(1)
    detectors = build_detectors(args)

    wider_samples = split_train_val(read_dataset(args.data / "wider"), VAL_FRACTION)[1]
    rows = [build_landmark_row(list(detectors.values()), wider_samples, 0)]
    # YuNet-n detects too few rotated faces to be compared on them.
    models = [detectors[name] for name in args.models]
    rows += [[*build_landmark_row(models, wider_samples, degrees), ""] for degrees in (90, 180)]

    mafa_samples = split_train_val(read_dataset(args.data / "mafa"), VAL_FRACTION)[1]
    reports = [evaluate_samples(mafa_samples, detect) for detect in build_detectors(args, SCORE_THRESHOLD).values()]
    rows.append([f"AP on masked faces ({len(mafa_samples)} images)", *(report.scores["AP"] for report in reports)])

    is_excluded = build_exclusion_filter(args.exclude)
    for directory in BACKGROUND_DIRECTORIES:
        samples = split_train_val(read_background_images(args.data / directory), VAL_FRACTION)[1]
        paths = [sample.path for sample in samples if not is_excluded(sample)]
        face_counts = [np.array(list(map(len, detect_all(detect, paths)))) for detect in detectors.values()]
        cells = [format_estimate(float, counts, decimals=0) if counts.any() else "0" for counts in face_counts]
        rows.append([f"Detections in `{directory}` ({len(paths)} images)", *cells])
    print_table(["", *detectors], rows)


if __name__ == "__main__":
    main()
