"""The lines of a mask file: conversion between JSON objects and mask plans, with validation.

Each `parse_*` function raises `ValueError` with the cause. The caller adds the location.
"""

import json
import re
from collections.abc import Collection
from typing import Any

import numpy as np

from denseface.anonymization.mask_entry import MaskEntry
from denseface.anonymization.plan import MaskPlan, MaskTrack

type JsonObject = dict[str, Any]

FORMAT_NAME = "denseface-masks"
FORMAT_VERSION = 1
HEADER = {"format": FORMAT_NAME, "version": FORMAT_VERSION}
MAX_INTEGER = 2**53 - 1  # the largest that JavaScript reads exactly
MAX_COORDINATE = 10**6
MIN_DRAWN_BOX_SIZE = 1
MAX_QUOTED_LENGTH = 60


def _build_error(name: str, expected: str, value: object) -> ValueError:
    text = json.dumps(value, ensure_ascii=False)
    quoted = text if len(text) <= MAX_QUOTED_LENGTH else f"{text[:MAX_QUOTED_LENGTH]}..."
    return ValueError(f"{name} must be {expected}, got {quoted}")


def validate_keys(name: str, value: object, required: Collection[str], optional: Collection[str] = ()) -> JsonObject:
    """Return `value` if it is an object with all `required` keys, and no others except `optional` ones."""
    if not isinstance(value, dict):
        raise _build_error(name, "a JSON object", value)
    for key in value:
        if key not in required and key not in optional:
            raise ValueError(f'{name} has the unknown key "{key}"; valid keys: {", ".join([*required, *optional])}')
    for key in required:
        if key not in value:
            raise ValueError(f'{name} lacks the key "{key}"')
    return value


def parse_integer(name: str, value: object, minimum: int = 0, maximum: int = MAX_INTEGER) -> int:
    """Return `value` as an integer in [minimum, maximum]. A whole float, such as 3.0, is accepted."""
    if isinstance(value, bool) or not isinstance(value, int | float) or value % 1 or not minimum <= value <= maximum:
        bounds = f">= {minimum}" if maximum == MAX_INTEGER else f"from {minimum} to {maximum}"
        raise _build_error(name, f"an integer {bounds}", value)
    return int(value)


def parse_boolean(name: str, value: object) -> bool:
    """Return `value` if it is a boolean."""
    if not isinstance(value, bool):
        raise _build_error(name, "true or false", value)
    return value


def parse_list(name: str, value: object) -> list[Any]:
    """Return `value` if it is a list."""
    if not isinstance(value, list):
        raise _build_error(name, "a list", value)
    return value


def parse_path(line: JsonObject) -> str:
    """Return the input name of a track line or an input line."""
    name = line.get("path")
    if not isinstance(name, str) or not name or "\0" in name:
        raise _build_error("path", "the name of an input", name)
    return name


def validate_header(line: JsonObject) -> None:
    """Check the format name and version of the header line."""
    if line["format"] != FORMAT_NAME:
        raise _build_error("format", f'"{FORMAT_NAME}"', line["format"])
    if line.get("version") != FORMAT_VERSION:
        raise _build_error("version", f"{FORMAT_VERSION} for this release of denseface", line.get("version"))


def parse_box(value: object, min_size: float) -> list[float]:
    """Return `value` if it is [x1, y1, x2, y2] with both sides at least `min_size` pixels."""
    box = parse_list("box", value)
    if len(box) != 4 or not all(type(item) in (int, float) and abs(item) <= MAX_COORDINATE for item in box):
        raise _build_error("box", f"4 numbers [x1, y1, x2, y2] of magnitude <= {MAX_COORDINATE}", box)
    if min(box[2] - box[0], box[3] - box[1]) < min_size:
        raise _build_error("box", f"[x1, y1, x2, y2] in pixels, with x2 - x1 and y2 - y1 >= {min_size}", box)
    return box


def _parse_gap(value: object, max_frame: int) -> tuple[int, int]:
    if not isinstance(value, list) or len(value) != 2:
        raise _build_error("each gap", "[first frame, last frame]", value)
    first_frame = parse_integer("the first frame of a gap", value[0], 0, max_frame)
    return first_frame, parse_integer("the last frame of a gap", value[1], first_frame, max_frame)


def parse_track(value: object, plan: MaskPlan) -> MaskTrack:
    """Return the track of a track line, checked against the size and frame count of `plan`."""
    line = validate_keys("the track", value, ("track", "hide", "boxes"), ("path", "score", "suggestion", "gaps"))
    hide = parse_boolean("hide", line["hide"])
    score = line.get("score")
    if score is not None and not (type(score) in (int, float) and 0 <= score <= 1):
        raise _build_error("score", "a number from 0 to 1", score)
    max_frame = plan.frame_count - 1
    boxes_by_frame: dict[int, list[float]] = {}
    for item in parse_list("boxes", line["boxes"]):
        keyframe = validate_keys("an item of boxes", item, ("frame", "box"))
        frame_index = parse_integer("frame", keyframe["frame"], 0, max_frame)
        if frame_index in boxes_by_frame:
            raise ValueError(f"frame {frame_index} is listed twice in boxes")
        # The minimum size rejects coordinates typed as fractions of the image, which would hide nothing.
        boxes_by_frame[frame_index] = parse_box(keyframe["box"], MIN_DRAWN_BOX_SIZE if score is None else 0)
    if not boxes_by_frame:
        raise _build_error("boxes", "a list of at least one box", [])
    frame_indices = sorted(boxes_by_frame)
    boxes = np.array([boxes_by_frame[frame_index] for frame_index in frame_indices], np.float64)
    # With shots, the input may be a document whose pages are larger than its first.
    if score is None and not plan.shot_starts:
        is_outside = (boxes[:, 2:] < 0).all(axis=0) | (boxes[:, :2] > (plan.width, plan.height)).all(axis=0)
        if is_outside.any():
            raise ValueError(f"the track lies outside the {plan.width}x{plan.height} image, and would hide nothing")
    return MaskTrack(
        track_id=parse_integer("track", line["track"]),
        frame_indices=np.array(frame_indices, np.int64),
        boxes=boxes,
        hide=hide,
        score=score,
        is_suggestion=parse_boolean("suggestion", line.get("suggestion", False)) and not hide,
        gaps=tuple(_parse_gap(gap, max_frame) for gap in parse_list("gaps", line.get("gaps", []))),
    )


def parse_input(line: JsonObject) -> MaskEntry:
    """Return the entry of an input line, without tracks."""
    required = ("path", "size", "sha256", "width", "height", "frame_count")
    validate_keys("the input line", line, required, ("shot_starts", "reviewed"))
    sha256 = line["sha256"]
    if not isinstance(sha256, str) or not re.fullmatch("[0-9a-fA-F]{64}", sha256):
        raise _build_error("sha256", "64 hexadecimal digits", sha256)
    frame_count = parse_integer("frame_count", line["frame_count"], 1)
    shot_starts = parse_list("shot_starts", line.get("shot_starts", []))
    plan = MaskPlan(
        tracks=(),
        width=parse_integer("width", line["width"], 1),
        height=parse_integer("height", line["height"], 1),
        frame_count=frame_count,
        shot_starts=tuple(sorted(parse_integer("a shot start", start, 0, frame_count - 1) for start in shot_starts)),
    )
    is_reviewed = parse_boolean("reviewed", line.get("reviewed", False))
    return MaskEntry(parse_path(line), parse_integer("size", line["size"]), sha256.lower(), plan, is_reviewed)


def serialize_track(track: MaskTrack) -> JsonObject:
    """Return a track line without its `path`. Keys with default values are omitted."""
    line: JsonObject = {"track": int(track.track_id), "hide": bool(track.hide)}
    if track.score is not None:
        line["score"] = float(track.score)
    if track.is_suggestion:
        line["suggestion"] = True
    if track.gaps:
        line["gaps"] = [[int(first_frame), int(last_frame)] for first_frame, last_frame in track.gaps]
    keyframes = zip(track.frame_indices.tolist(), track.boxes.tolist(), strict=True)
    line["boxes"] = [{"frame": frame_index, "box": box} for frame_index, box in keyframes]
    return line


def serialize_input(entry: MaskEntry) -> JsonObject:
    """Return the input line of an entry. Keys with default values are omitted."""
    line: JsonObject = {
        "path": entry.name,
        "size": entry.size_bytes,
        "sha256": entry.sha256,
        "width": entry.plan.width,
        "height": entry.plan.height,
        "frame_count": entry.plan.frame_count,
    }
    if entry.plan.shot_starts:
        line["shot_starts"] = list(map(int, entry.plan.shot_starts))
    if entry.is_reviewed:
        line["reviewed"] = True
    return line


def encode_line(line: JsonObject) -> bytes:
    """Return a line as UTF-8. The undecodable bytes of a file name become JSON escapes, which read back unchanged."""
    return json.dumps(line, ensure_ascii=False).encode("utf-8", "backslashreplace") + b"\n"
