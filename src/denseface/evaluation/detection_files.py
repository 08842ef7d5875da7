"""Parsing files of stored detections, whose format is detected from their content."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from denseface.datasets.readers import coco
from denseface.datasets.readers.text import (
    Line,
    parse_counted_blocks,
    parse_floats,
    read_json,
    read_lines,
    read_table,
)
from denseface.errors import LabelError

CSV_FACE_COLUMNS = ("x1", "y1", "x2", "y2", "score")
CSV_HEADER_SEARCH_LINES = 10  # spreadsheet users put titles above the header


class Detection(NamedTuple):
    """A box in pixels and its score."""

    x1: float
    y1: float
    x2: float
    y2: float
    score: float


class StoredImage(NamedTuple):
    """Detections that a file gives for one image. An image may have several such entries.

    Attributes:
        location: The file and line, for error messages.
        name: The image's path, or with `is_image_id` its COCO id.
        frame_index: Of a video or a multi-page image.
        size: The width and height that the file states; zeros if it gives none.
        error: Why detection failed for this image, if it did.
    """

    location: str
    name: str
    detections: list[Detection]
    frame_index: int = 0
    size: Sequence[float] = (0, 0)
    is_image_id: bool = False
    error: str = ""


def _build_detection(location: str, values: Sequence[float], expected_layout: str) -> Detection:
    detection = Detection(*values)
    if detection.x2 < detection.x1 or detection.y2 < detection.y1:
        raise LabelError(f"{location}: the box has a negative width or height; expected {expected_layout}")
    return detection


def _parse_jsonl_line(line: Line) -> StoredImage:
    location = line.location
    try:
        record = json.loads(line.text)
        name = str(record["path"])
        if "error" in record:
            return StoredImage(location, name, [], error=str(record["error"]))
        frame_index, *size = parse_floats(location, [record.get(key) or 0 for key in ("frame", "width", "height")])
        rows = [parse_floats(location, [*face["box"], face["score"]], (5,)) for face in record["faces"]]
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise LabelError(f"{location}: not a line that `denseface detect` writes: {error!r}") from error
    detections = [_build_detection(location, row, "x1, y1, x2, y2") for row in rows]
    return StoredImage(location, name, detections, int(frame_index), size)


def _parse_csv(path: Path) -> Iterator[StoredImage]:
    columns: list[str] = []
    for location, cells in read_table(path):
        names = [cell.lower() for cell in cells]
        if {"path", *CSV_FACE_COLUMNS} <= set(names):
            columns = names
        elif columns:
            row = dict(zip(columns, cells, strict=False))
            frame_index, *size = parse_floats(location, [row.get(key) or "0" for key in ("frame", "width", "height")])
            face_cells = [row.get(column, "") for column in CSV_FACE_COLUMNS]
            detections = []
            if any(face_cells):
                detections.append(_build_detection(location, parse_floats(location, face_cells), "x1, y1, x2, y2"))
            yield StoredImage(
                location, row.get("path", ""), detections, int(frame_index), size, error=row.get("error", "")
            )
    if not columns:
        raise LabelError(f"{path}: a CSV file of detections needs the columns path, {', '.join(CSV_FACE_COLUMNS)}")


def _parse_coco_results(
    entries: Sequence[tuple[str, Any]], is_face_category: Mapping[str, bool]
) -> Iterator[tuple[str, Any, Detection]]:
    """Yield the location, entry and detection of each result whose category is a face."""
    category_ids = [
        coco.get_id(entry, "category_id", location) if isinstance(entry, dict) and "category_id" in entry else ""
        for location, entry in entries
    ]
    # A detector with one class may number it in its own way.
    has_one_category = len(set(category_ids)) == 1
    for (location, entry), category_id in zip(entries, category_ids, strict=True):
        is_face = is_face_category.get(category_id)
        if is_face is None and not has_one_category:
            raise LabelError(f"{location}: the results have several categories, and no label declares {category_id}")
        if is_face is False and has_one_category:
            raise LabelError(f"{location}: all results have the category {category_id}, which is not a face class")
        if is_face is not False:
            (score,) = parse_floats(location, [coco.get_field(entry, "score", int | float | str, location)])
            yield location, entry, Detection(*coco.parse_bbox(entry, location), score)


def _parse_coco(path: Path, is_face_category: Mapping[str, bool]) -> Iterator[StoredImage]:
    """Parse a results list, whose ids are those of the labels, or a whole document, which lists its own images."""
    document = read_json(path)
    if isinstance(document, list):
        entries = [(f"{path}, entry {index}", entry) for index, entry in enumerate(document)]
        for location, entry, detection in _parse_coco_results(entries, is_face_category):
            yield StoredImage(location, coco.get_id(entry, "image_id", location), [detection], is_image_id=True)
        return
    images = {}
    for location, image in coco.iterate_entries(document, "images", path):
        name = coco.get_field(image, "file_name", str, location)
        frame_index, *size = parse_floats(location, [image.get(key) or 0 for key in ("frame", "width", "height")])
        if "source" in image:  # `file_name` is the extracted frame itself
            frame_index = 0
        images[coco.get_id(image, "id", location)] = StoredImage(location, name, [], int(frame_index), size)
    category_names = coco.read_category_names(document, path)
    own_categories = {key: "face" in name.lower() for key, name in category_names.items() if len(category_names) > 1}
    entries = list(coco.iterate_entries(document, "annotations", path))
    for location, entry, detection in _parse_coco_results(entries, own_categories):
        image_id = coco.get_id(entry, "image_id", location)
        if image_id not in images:
            raise LabelError(f"{location}: no image has the id {image_id}")
        images[image_id].detections.append(detection)
    yield from images.values()


def _parse_blocks(lines: Sequence[Line]) -> Iterator[StoredImage]:
    for name_line, face_lines in parse_counted_blocks(lines):
        detections = []
        for line in face_lines:
            x, y, width, height, score = parse_floats(line.location, line.text.split(), (5,))
            detections.append(Detection(x, y, x + width, y + height, score))
        yield StoredImage(name_line.location, name_line.text, detections)


def _parse_plain_line(line: Line) -> StoredImage:
    layout = "name, score, x1, y1, x2, y2"
    name, *fields = line.text.rsplit(maxsplit=5)
    if len(fields) != 5:
        raise LabelError(f"{line.location}: expected {layout}, separated by spaces; found {len(fields) + 1} fields")
    score, *box = parse_floats(line.location, fields)
    return StoredImage(line.location, name, [_build_detection(line.location, [*box, score], layout)])


def _is_jsonl(first_line: str) -> bool:
    return first_line.startswith("{") and '"path"' in first_line and '"images"' not in first_line


def _is_csv(path: Path, lines: Sequence[Line]) -> bool:
    texts = (line.text.lower() for line in lines[:CSV_HEADER_SEARCH_LINES])
    return path.suffix.lower() == ".csv" or any(all(name in text for name in CSV_FACE_COLUMNS) for text in texts)


def parse_detection_file(path: Path, is_face_category: Mapping[str, bool]) -> Iterator[StoredImage]:
    """Parse `path`. `is_face_category` says which category ids of a COCO results list are faces."""
    lines = read_lines(path)
    first_line = lines[0].text if lines else ""
    if _is_jsonl(first_line):
        return map(_parse_jsonl_line, lines)
    if first_line.startswith(("{", "[")) and (path.suffix.lower() == ".json" or first_line[1:2] in '{" ]'):
        return _parse_coco(path, is_face_category)
    if first_line.split()[:2] == ["score", "x1"] and first_line.endswith(" file"):
        raise LabelError(f"{path}: the table format is rounded, and cannot be scored; use jsonl, csv or coco")
    if _is_csv(path, lines):
        return _parse_csv(path)
    if len(lines) > 1 and lines[1].text.isdecimal():
        return _parse_blocks(lines)
    return map(_parse_plain_line, lines)
