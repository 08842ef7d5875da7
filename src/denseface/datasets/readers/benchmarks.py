"""The test sets in their publishers' layouts. Labels are read without the images, and left as published."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from denseface.datasets.image_index import list_files
from denseface.datasets.readers.text import parse_floats, read_counted_blocks
from denseface.errors import LabelError
from denseface.ops import box_ops
from denseface.utils.arrays import Array

DIFFICULTIES = ("easy", "medium", "hard")
MATHIAS_MIN_FACE_SIZE = 30
MATHIAS_IGNORE_COLUMN = 5


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """The faces of one test image.

    Attributes:
        name: The image's path relative to the data set.
        regions: (N, 4) boxes, or FDDB's (N, 5) ellipses, in pixels.
        valid_masks: For each metric, (N,) true for the faces that count; the others are ignored.
    """

    name: str
    regions: Array
    valid_masks: dict[str, Array]


def _find_label_files(root: Path, suffix: str, name_fragment: str) -> list[Path]:
    candidates = [root] if root.is_file() else list_files(root, {suffix})
    paths = [path for path in candidates if name_fragment in path.name.lower()]
    if not paths:
        raise LabelError(f"{root}: no label file matches *{name_fragment}*{suffix}")
    return paths


@contextmanager
def _open_mat_file(path: Path) -> Iterator[dict[str, Any]]:
    """Yield a MATLAB file's variables. An unexpected structure inside the block is also the file's fault."""
    from scipy.io import loadmat

    try:
        yield loadmat(path)
    except Exception as error:  # SciPy raises nearly every type
        raise LabelError(f"{path}: not the published label file: {error!r}") from error


def read_wider_validation(root: Path) -> list[GroundTruth]:
    """Read `wider_easy_val.mat` and its two siblings. The result is sorted by name."""
    ground_truths: dict[str, GroundTruth] = {}
    for difficulty in DIFFICULTIES:
        with _open_mat_file(_find_label_files(root, ".mat", f"wider_{difficulty}_val")[0]) as variables:
            columns = (variables[key][:, 0] for key in ("event_list", "file_list", "face_bbx_list", "gt_list"))
            for event, *event_columns in zip(*columns, strict=True):
                for stem, xywh, valid_numbers in zip(*(column[:, 0] for column in event_columns), strict=True):
                    name = f"{event[0]}/{stem[0]}.jpg"
                    boxes = box_ops.convert_xywh_to_xyxy(xywh.astype(float).reshape(-1, 4))
                    ground_truth = ground_truths.setdefault(name, GroundTruth(name, boxes, {}))
                    ground_truth.valid_masks[difficulty] = np.isin(np.arange(1, len(boxes) + 1), valid_numbers)
    return [ground_truths[name] for name in sorted(ground_truths)]


def read_fddb(root: Path) -> list[GroundTruth]:
    """Read the ellipse lists. A region is major radius, minor radius, angle in radians, center x and center y."""
    ground_truths = []
    for path in _find_label_files(root, ".txt", "ellipselist"):
        for name_line, face_lines in read_counted_blocks(path):
            ellipses = [parse_floats(line.location, line.text.split(), (5, 6))[:5] for line in face_lines]
            ground_truths.append(GroundTruth(name_line.text, np.reshape(ellipses, (-1, 5)), {}))
    return ground_truths


def read_mathias(root: Path, dataset_name: str) -> list[GroundTruth]:
    """Read the corrected labels of Mathias et al. (2014) for `dataset_name`, "afw" or "pascal", sorted by name."""
    ground_truths = []
    with _open_mat_file(_find_label_files(root, ".mat", dataset_name)[0]) as variables:
        for image in variables["Annotations"].ravel():
            objects = image["objects"].astype(float).reshape(-1, 6)
            boxes = objects[:, :4]
            is_large = (np.abs(box_ops.get_box_wh(boxes)) >= MATHIAS_MIN_FACE_SIZE).all(axis=1)
            valid_mask = is_large & (objects[:, MATHIAS_IGNORE_COLUMN] == 0)
            ground_truths.append(GroundTruth(str(image["imgname"][0]), boxes, {"AP": valid_mask}))
    return sorted(ground_truths, key=lambda ground_truth: ground_truth.name)
