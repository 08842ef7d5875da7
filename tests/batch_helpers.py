"""Small inputs and output comparisons for the tests of the batch commands."""

import csv
import json
from pathlib import Path

from PIL import Image
from scenes import make_scene, save_image

FACE_POSITIONS = ((50, 50, 50), (150, 50, 56))


def make_faces_image(face_count):
    """Return a 200x100 RGB image with 0 to 2 faces, and their boxes."""
    return make_scene(200, 100, *FACE_POSITIONS[:face_count])


def save_faces_image(path, face_count=1, page_count=1):
    image = make_faces_image(face_count)[0]
    options = {"save_all": True, "append_images": [Image.fromarray(image)] * (page_count - 1)} if page_count > 1 else {}
    return save_image(Path(path), image, **options)


def read_tree(root):
    """Return the content of each file under `root` by relative path, and None for each directory."""
    return {
        path.relative_to(root).as_posix(): path.read_bytes() if path.is_file() else None
        for path in sorted(Path(root).rglob("*"))
    }


def read_csv_rows(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_result_names(path):
    """Return the `path` of each row of a CSV or JSON Lines results file."""
    if Path(path).suffix == ".csv":
        return [row["path"] for row in read_csv_rows(path)]
    return [json.loads(line)["path"] for line in Path(path).read_text().splitlines()]
