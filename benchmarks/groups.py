"""Recall by group of faces on WIDER FACE, beside YuNet-n's at the first model's number of false positives."""

import csv
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from benchmarks.baselines import BaselineDetector
from benchmarks.common import build_parser, print_table
from benchmarks.intervals import compute_percentage, format_estimate
from denseface import Detector
from denseface.datasets.readers.benchmarks import GroundTruth, read_wider_validation
from denseface.datasets.readers.text import read_counted_blocks
from denseface.evaluation import DetectFn, detect_all
from denseface.evaluation.matching import Matches, build_curve, match_detections
from denseface.ops import box_ops
from denseface.utils.arrays import Array

SIZE_EDGES = (0, 16, 32, 96, np.inf)
SIZE_STRATUM_EDGES = (16, 24, 32, 48, 64, 96)
# attribute: column in the annotation file, value names
ATTRIBUTES = {"occlusion": (8, ("none", "partial", "heavy")), "pose": (9, ("typical", "atypical"))}
COMPARED_GROUPS = {
    "Skin tone I minus VI": ("perceived skin: I", "perceived skin: VI"),
    "Female minus male": ("perceived gender: Female", "perceived gender: Male"),
    "Young adult minus senior": ("perceived age: Young Adult", "perceived age: Senior"),
}

type FaceMasks = list[Array]  # for each image, (face count,) booleans


def read_groups(data_directory: Path, ground_truths: list[GroundTruth]) -> dict[str, FaceMasks]:
    """Return the members of each group, among the faces that the hard setting counts."""
    groups: dict[str, FaceMasks] = defaultdict(lambda: [np.zeros(len(gt.regions), bool) for gt in ground_truths])
    image_indices = {Path(gt.name).name: index for index, gt in enumerate(ground_truths)}
    with (data_directory / "wider/demographics_val.csv").open() as file:
        for record in csv.DictReader(file):
            image_index = image_indices[Path(record["file"]).name]
            for attribute in ("skin", "age", "gender"):
                group_name = f"perceived {attribute}: {record[f'perceived_{attribute}']}"
                groups[group_name][image_index][int(record["face"])] = True
    for block in read_counted_blocks(data_directory / "wider/wider_face_split/wider_face_val_bbx_gt.txt"):
        image_index = image_indices[Path(block.name.text).name]
        table = np.array([line.text.split() for line in block.face_lines], int)
        for attribute, (column, value_names) in ATTRIBUTES.items():
            for code, value_name in enumerate(value_names):
                groups[f"{attribute}: {value_name}"][image_index][:] = table[:, column] == code
        sizes = box_ops.compute_sqrt_areas(ground_truths[image_index].regions)
        for min_size, max_size in pairwise(SIZE_EDGES):
            groups[f"size: from {min_size:2} px"][image_index][:] = (sizes >= min_size) & (sizes < max_size)
        groups["all"][image_index][:] = True
    return {
        name: [mask & gt.valid_masks["hard"] for mask, gt in zip(groups[name], ground_truths, strict=True)]
        for name in sorted(groups)
    }


def count_by_size(
    matches: list[Matches], min_score: float, group: FaceMasks, ground_truths: list[GroundTruth]
) -> Array:
    """Return (image count, 2, size stratum count): the group's detected faces, and all its faces."""
    stratum_count = len(SIZE_STRATUM_EDGES) + 1
    counts = np.zeros((len(matches), 2, stratum_count))
    for image_counts, image_matches, mask, gt in zip(counts, matches, group, ground_truths, strict=True):
        strata = np.digitize(box_ops.compute_sqrt_areas(gt.regions), SIZE_STRATUM_EDGES)
        gt_indices = image_matches.gt_indices[image_matches.is_true_positive & (image_matches.scores >= min_score)]
        image_counts[0] = np.bincount(strata[gt_indices], mask[gt_indices], stratum_count)
        image_counts[1] = np.bincount(strata, mask, stratum_count)
    return counts


def compute_gap(totals: Array) -> float:
    """Return the first group's recall minus the second's, in points, from (2 groups, 2, strata) totals."""
    return compute_percentage(totals[0].sum(axis=1)) - compute_percentage(totals[1].sum(axis=1))


def compute_size_adjusted_gap(totals: Array) -> float:
    """Like `compute_gap`, with the first group reweighted to the second's distribution of face sizes."""
    recalls = totals[:, 0] / np.maximum(totals[:, 1], 1)
    return 100 * float(np.average(recalls[0] - recalls[1], weights=totals[1, 1]))


def main() -> None:
    args = build_parser(__doc__).parse_args()
    cv2.setNumThreads(1)
    ground_truths = read_wider_validation(args.data / "wider")
    paths = [args.data / "wider/WIDER_val/images" / gt.name for gt in ground_truths]
    groups = read_groups(args.data, ground_truths)
    detectors: dict[str, DetectFn] = {name: Detector(name, threads=1) for name in args.models}
    detectors["YuNet-n"] = BaselineDetector("YuNet-n", args.peers, 0.3)

    columns: dict[str, dict[str, object]] = {}
    for name, detect in detectors.items():
        matches = [
            match_detections(faces.boxes, faces.scores, gt.regions)
            for faces, gt in zip(detect_all(detect, paths), ground_truths, strict=True)
        ]
        curve = build_curve(matches, groups["all"])
        max_false_positives = columns[args.models[0]]["False positives"] if name == "YuNet-n" else np.inf
        point_index = np.flatnonzero(curve.false_positives <= max_false_positives)[-1]
        min_score = curve.thresholds[point_index]
        counts = {key: count_by_size(matches, min_score, group, ground_truths) for key, group in groups.items()}
        column = {"Threshold": f"{min_score:.3f}", "False positives": int(curve.false_positives[point_index])}
        for key, group_counts in counts.items():
            row_name = f"{key} ({group_counts[:, 1].sum():,.0f} faces)"
            column[row_name] = format_estimate(compute_percentage, group_counts.sum(axis=2))
        for row_name, group_names in COMPARED_GROUPS.items():
            pair_counts = np.stack([counts[key] for key in group_names], axis=1)
            column[row_name] = format_estimate(compute_gap, pair_counts)
            column[f"{row_name}, at equal face size"] = format_estimate(compute_size_adjusted_gap, pair_counts)
        columns[name] = column
    rows = [[row_name, *(column[row_name] for column in columns.values())] for row_name in columns["YuNet-n"]]
    print_table(["Recall, %", *columns], rows)


if __name__ == "__main__":
    main()
