"""Records as JSON objects: the lines of a JSON Lines results file, and of the journal."""

import json
from typing import Any

from denseface.batch.records import FileError, FileSummary, FrameResult, ImportedRows
from denseface.structures import Faces

type StoredRecord = FrameResult | FileError | FileSummary | ImportedRows


def convert_to_dict(record: StoredRecord) -> dict[str, Any]:
    """The record under the keys that docs/command.md lists."""
    match record:
        case FrameResult():
            fields = {"path": record.path, "frame": record.frame_index, "width": record.width, "height": record.height}
            if record.time_seconds is not None:
                fields["time"] = round(record.time_seconds, 6)
            return fields | {"faces": record.faces.to_dicts()}
        case FileError():
            return {"path": record.path, "error": record.message}
        case FileSummary():
            return {"face_count": record.face_count, "payload": record.payload}
        case ImportedRows():
            return {"text": record.text}


def encode_record(record: StoredRecord) -> str:
    """One line of ASCII JSON, without a line terminator."""
    return json.dumps(convert_to_dict(record))


def decode_record(line: str, name: str) -> StoredRecord:
    """The inverse of `encode_record`, for an input that is now called `name`."""
    fields = json.loads(line)
    if "faces" in fields:
        faces = Faces.from_dicts(fields["faces"])
        return FrameResult(name, fields["frame"], fields["width"], fields["height"], faces, fields.get("time"))
    if "error" in fields:
        return FileError(name, fields["error"])
    if "text" in fields:
        return ImportedRows(fields["text"])
    return FileSummary(fields["face_count"], fields["payload"])
