"""Sets with landmarks but no boxes: Caltech Web Faces, and 68 iBUG landmarks in CSV or `.pts` files."""

import hashlib
from collections import defaultdict
from itertools import dropwhile
from pathlib import Path

import numpy as np

from denseface.datasets.image_index import ImageIndex, list_files
from denseface.datasets.pairing import LabelPairing
from denseface.datasets.readers.text import TableRow, is_number, parse_floats, read_lines, read_table
from denseface.datasets.sample import Annotation, ImageRecord, RawDataset
from denseface.errors import LabelError
from denseface.ops import box_ops
from denseface.utils.arrays import Array

IBUG_LANDMARK_COUNT = 68
IBUG_EYE_CONTOURS = (slice(36, 42), slice(42, 48))
IBUG_NOSE_AND_MOUTH_CORNERS = [30, 48, 54]
PTS_ORIGIN = 0.5  # in `.pts` files, the center of the first pixel is (1, 1)

# A least-squares fit of WIDER FACE's training boxes to their landmarks, good to about 13%.
NOSE_OFFSET_WEIGHTS = (-1.0, -0.35)
FACE_AXIS_WEIGHTS = (0.22, 0.11)
SIZE_WEIGHTS = np.array([[1.47, 0.72], [2.23, 0.41]])  # width and height, from face length and eye distance


def estimate_box(eyes: Array, nose: Array, mouth_center: Array) -> Array:
    """Estimate the (4,) box that WIDER FACE would give a face, from (2, 2) `eyes` and two (2,) points in pixels."""
    eye_center = eyes.mean(axis=0)
    face_axis = eye_center - mouth_center
    midpoint = (eye_center + mouth_center) / 2
    center = midpoint + (nose - midpoint) * NOSE_OFFSET_WEIGHTS + face_axis * FACE_AXIS_WEIGHTS
    distances = np.linalg.norm([face_axis, eyes[0] - eyes[1]], axis=1)
    return box_ops.convert_cxcywh_to_xyxy(center, SIZE_WEIGHTS @ distances)


def _build_record(index: ImageIndex, image_path: Path, annotations: list[Annotation]) -> ImageRecord:
    name = index.get_name(image_path)
    return ImageRecord(
        annotations[0].location, image_path, name, annotations, has_pseudo_boxes=True, is_fully_annotated=False
    )


def _convert_ibug_landmarks(location: str, ibug_landmarks: Array) -> Annotation:
    eyes = [ibug_landmarks[contour].mean(axis=0) for contour in IBUG_EYE_CONTOURS]
    landmarks = np.array([*eyes, *ibug_landmarks[IBUG_NOSE_AND_MOUTH_CORNERS]])
    return Annotation(location, estimate_box(landmarks[:2], landmarks[2], landmarks[3:].mean(axis=0)), landmarks)


def read_caltech(path: Path) -> RawDataset:
    """Read lines of a file name, two eyes, the nose and the mouth's center. Identical images are read once."""
    index = ImageIndex(path.parent)
    annotations: dict[Path, list[Annotation]] = defaultdict(list)
    for line in read_lines(path):
        name, *fields = line.text.split()
        points = np.reshape(parse_floats(line.location, fields, (8,)), (4, 2))
        eyes = points[:2][points[:2, 0].argsort()]
        nose, mouth_center = points[2:]
        landmarks = np.vstack([eyes, nose, np.full((2, 2), np.nan)])
        annotation = Annotation(line.location, estimate_box(eyes, nose, mouth_center), landmarks)
        annotations[index.get_path(name, line.location)].append(annotation)
    paths_by_digest = {hashlib.sha256(image_path.read_bytes()).digest(): image_path for image_path in annotations}
    return RawDataset([_build_record(index, path, annotations[path]) for path in paths_by_digest.values()])


def _is_header(row: TableRow) -> bool:
    """Return whether the row is a title, or holds column names or the column numbers that pandas writes."""
    cells = row.cells[1:]
    return 2 * sum(map(is_number, cells)) <= len(cells) or cells == [str(index) for index in range(len(cells))]


def read_landmark_csv(path: Path) -> RawDataset:
    """Read rows of a file name and 68 x, y pairs, after an optional header.

    The images of `training_frames.csv` are in the directory `training` beside it, or else anywhere beside it.
    """
    directory = path.with_name(path.stem.split("_")[0] or path.name)
    index = ImageIndex(directory if directory.is_dir() else path.parent)
    rows = read_table(path)
    data_rows = list(dropwhile(_is_header, rows))
    if rows and not data_rows:
        raise LabelError(f"{path}: a CSV label file needs rows of a name and {2 * IBUG_LANDMARK_COUNT} coordinates")
    records = []
    for location, (name, *cells) in data_rows:
        if len(cells) != 2 * IBUG_LANDMARK_COUNT:
            raise LabelError(
                f"{location}: a CSV label file needs a name and {2 * IBUG_LANDMARK_COUNT} coordinates in each row, "
                f"found {len(cells)} cells after the name"
            )
        annotation = _convert_ibug_landmarks(location, np.reshape(parse_floats(location, cells), (-1, 2)))
        records.append(_build_record(index, index.get_path(name, location), [annotation]))
    return RawDataset(records)


def _read_pts_file(path: Path) -> Array:
    lines = [line for line in read_lines(path) if line.text not in ("{", "}")]
    # The header, where there is one, is "version: 1" and "n_points: 68".
    points = [
        parse_floats(line.location, line.text.split(), (2,))
        for line in lines
        if is_number(line.text.split()[0]) or ":" not in line.text
    ]
    if len(points) != IBUG_LANDMARK_COUNT:
        raise LabelError(f"{path}: expected {IBUG_LANDMARK_COUNT} points, found {len(points)}")
    return np.array(points) - PTS_ORIGIN


def read_pts(root: Path) -> RawDataset:
    """Read the `.pts` files under `root`. Each holds one face of the image with the same stem."""
    index = ImageIndex(root)
    pairing = LabelPairing(root, index.paths)
    records = []
    for path in list_files(root, {".pts"}):
        annotation = _convert_ibug_landmarks(str(path), _read_pts_file(path))
        records.append(_build_record(index, pairing.get_image(path), [annotation]))
    return RawDataset(records)
