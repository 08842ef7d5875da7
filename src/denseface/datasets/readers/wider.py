"""WIDER FACE: the official text labels and RetinaFace's label.txt."""

from pathlib import Path

import numpy as np

from denseface.datasets.image_index import find_image_index
from denseface.datasets.readers.text import Block, Line, parse_counted_blocks, parse_floats, read_lines
from denseface.datasets.sample import Annotation, ImageRecord, RawDataset
from denseface.errors import LabelError

IMAGE_DIRECTORIES = ("images", "WIDER_train/images", "WIDER_val/images")
OFFICIAL_COLUMN_COUNT = 10
INVALID_FLAG_COLUMN = 7
RETINAFACE_COLUMN_COUNTS = (19, 20)


def _parse_retinaface_blocks(lines: list[Line]) -> list[Block]:
    blocks: list[Block] = []
    for line in lines:
        if line.text.startswith("#"):
            blocks.append(Block(Line(line.location, line.text[1:].strip()), []))
        else:
            blocks[-1].face_lines.append(line)
    return blocks


def _parse_annotation(line: Line) -> Annotation:
    values = parse_floats(line.location, line.text.split(), (4, OFFICIAL_COLUMN_COUNT, *RETINAFACE_COLUMN_COUNTS))
    x, y, width, height = values[:4]
    # The published labels have a few boxes of negative width. They are empty, and validation drops them.
    box = (x, y, x + width, y + height)
    if len(values) in RETINAFACE_COLUMN_COUNTS:
        landmarks = np.reshape(values[4:19], (5, 3))[:, :2]
        return Annotation(line.location, box, None if (landmarks == -1).all() else landmarks)
    is_ignored = len(values) == OFFICIAL_COLUMN_COUNT and values[INVALID_FLAG_COLUMN] == 1
    return Annotation(line.location, box, is_ignored=is_ignored)


def read_wider(path: Path) -> RawDataset:
    """Read either label file. Its images are looked for where the publishers put them."""
    lines = read_lines(path)
    if not lines:
        raise LabelError(f"{path}: the file is empty")
    blocks = _parse_retinaface_blocks(lines) if lines[0].text.startswith("#") else parse_counted_blocks(lines)
    index = find_image_index(path, [block.name.text for block in blocks], blocks[0].name.location, IMAGE_DIRECTORIES)
    records = []
    for name_line, face_lines in blocks:
        image_path = index.get_path(name_line.text, name_line.location)
        annotations = list(map(_parse_annotation, face_lines))
        records.append(ImageRecord(name_line.location, image_path, index.get_name(image_path), annotations))
    return RawDataset(records)
