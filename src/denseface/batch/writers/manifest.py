"""The manifest of a crop directory: one CSV row for each crop."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from denseface.batch.records import FileResult, FileSummary
from denseface.batch.writers.base import open_text_output, open_utf8
from denseface.batch.writers.text import BOX_COLUMNS, escape_spreadsheet_path, format_csv_rows
from denseface.errors import UsageError

MANIFEST_NAME = "manifest.csv"
MANIFEST_HEADER = ",".join(("crop", "source", "frame", "time", "track", "score", *BOX_COLUMNS)) + "\n"


class CropInfo(NamedTuple):
    """The origin of one crop. It is the payload of a `FileSummary`.

    Attributes:
        file_name: Without its directory.
        frame_index: From 0.
        time_seconds: None for an image.
        track_id: None for an image.
        score: The detection's confidence.
        box: x1, y1, x2, y2 in pixels of the source as displayed, before any margin.
    """

    file_name: str
    frame_index: int
    time_seconds: float | None
    track_id: int | None
    score: float
    box: list[float]


@dataclass(frozen=True)
class ManifestWriter:
    """A `ResultWriter` for `CropProcessor`. It also lists the crops that earlier runs left in `output_directory`."""

    output_directory: Path

    def __post_init__(self) -> None:
        if self.path.is_file():
            with open_utf8(self.path, "r") as file:
                header = file.readline(len(MANIFEST_HEADER) + 2).removeprefix("\ufeff").rstrip()
            if not MANIFEST_HEADER.startswith(header):
                raise UsageError(
                    f"{self.path}: is not a crop manifest, and would be overwritten; choose another output"
                )

    @property
    def path(self) -> Path:
        return self.output_directory / MANIFEST_NAME

    def describe_options(self) -> dict[str, object]:
        return {}

    def write(self, results: Iterable[FileResult]) -> Iterable[Path]:
        with open_text_output(self.path) as file:
            file.write(MANIFEST_HEADER)
            file.writelines(format_csv_rows(self._build_rows(result)) for result in results)
        return ()

    @staticmethod
    def _build_rows(result: FileResult) -> Iterator[list[object]]:
        directory = os.path.dirname(result.input_file.relative_path)
        source = escape_spreadsheet_path(result.input_file.name)
        for record in result.records:
            if isinstance(record, FileSummary) and record.payload is not None:
                crop = CropInfo(*record.payload)
                crop_path = escape_spreadsheet_path(os.path.join(directory, crop.file_name))
                yield [crop_path, source, crop.frame_index, crop.time_seconds, crop.track_id, crop.score, *crop.box]
