"""What a file processor reports, and what a result writer receives."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from denseface.batch.inputs import InputFile
from denseface.structures import Faces


class FrameResult(NamedTuple):
    """The faces of one image, page or video frame.

    Attributes:
        path: The input's name, as the user gave it.
        frame_index: From 0.
        width: In pixels, as displayed.
        height: In pixels, as displayed.
        faces: With `track_ids` in a video.
        time_seconds: The presentation time of a video frame; None for an image.
    """

    path: str
    frame_index: int
    width: int
    height: int
    faces: Faces
    time_seconds: float | None = None


class FileError(NamedTuple):
    """The last record of an input that failed.

    Attributes:
        path: The input's name, as the user gave it.
        message: The name and the cause.
        is_output_error: The input is fine, but an output could not be written.
        is_disk_full: That was for lack of space.
    """

    path: str
    message: str
    is_output_error: bool = False
    is_disk_full: bool = False


class OutputFile(NamedTuple):
    """A file that the processor has finished writing."""

    path: Path


class FileSummary(NamedTuple):
    """The result of an input whose frames are not reported one by one.

    Attributes:
        face_count: Summed over the frames.
        payload: Any JSON-serializable value for the processor's own result writer.
    """

    face_count: int
    payload: Any = None


class ImportedRows(NamedTuple):
    """Text of an existing results file that has no journal entry. It is written again unchanged."""

    text: str


type Record = FrameResult | FileError | OutputFile | FileSummary | ImportedRows


class FileResult(NamedTuple):
    """An input and its records, which can be iterated more than once."""

    input_file: InputFile
    records: Iterable[Record]

    @property
    def frames(self) -> Iterator[FrameResult]:
        return (record for record in self.records if isinstance(record, FrameResult))

    @property
    def error(self) -> FileError | None:
        return next((record for record in self.records if isinstance(record, FileError)), None)


class Sidecar(NamedTuple):
    """A file that holds the results of the input at the absolute path `source`. It is never deleted."""

    source: str
    path: Path


def add_face_count(face_count: int | None, record: Record) -> int | None:
    """Add a record's faces to a running count, which is None until a record reports faces."""
    if isinstance(record, FrameResult):
        return (face_count or 0) + len(record.faces)
    if isinstance(record, FileSummary):
        return (face_count or 0) + record.face_count
    return face_count
