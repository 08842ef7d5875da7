"""The state of one review: the inputs, their masks in the mask file, and the edits that the page sends."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from denseface.anonymization import mask_format
from denseface.anonymization.mask_file import MaskEntry, MaskFile
from denseface.anonymization.mask_format import JsonObject
from denseface.batch.blur_job import build_mask_jobs
from denseface.batch.inputs import InputFile
from denseface.batch.jobs import FileJob
from denseface.errors import DensefaceError, MediaError

WEAK_SCORE = 0.5  # a masked track whose best score is below this is flagged as a possible false positive
MIN_GAP_FRAMES = 3  # over a shorter gap, an interpolated mask hardly leaves its face


class ConflictError(DensefaceError):
    """An edit is based on masks that have since been replaced."""


@dataclass(frozen=True)
class InputFailure:
    """Why an input has no usable masks.

    Attributes:
        message: Names the input and the cause.
        is_changed: The mask file has an entry, but for other content.
    """

    message: str
    is_changed: bool = False


class ReviewProject:
    """The inputs of a review and their masks. Inputs are identified by index. All methods are thread-safe."""

    def __init__(self, input_files: Sequence[InputFile], mask_file: MaskFile) -> None:
        self.input_files = input_files
        self.mask_file = mask_file
        self._states: dict[int, str | InputFailure] = {}  # the name of each input's entry, or its failure
        self._revisions: dict[str, int] = {}
        self._lock = threading.Lock()

    def find_saved_entry(self, index: int) -> MaskEntry | None:
        """Return what the mask file holds for an input, which may be for other content, or None."""
        with self._lock:
            return self.mask_file.find_entry(self.input_files[index].name)

    def build_jobs(self, output_paths: Sequence[Path]) -> list[FileJob]:
        """Return the jobs of `denseface blur --masks` for the current masks. An input without masks has an error."""
        input_files = list(self.input_files)
        with self._lock:
            self.mask_file.verify_unchanged()
            for index, input_file in enumerate(input_files):
                if failure := self.get_failure(index):
                    input_files[index] = replace(input_file, error=failure.message.removeprefix(f"{input_file.name}: "))
            return build_mask_jobs(input_files, output_paths, self.mask_file)

    def set_failure(self, index: int, failure: InputFailure) -> None:
        """Record that an input has no usable masks."""
        self._states[index] = failure

    def get_failure(self, index: int) -> InputFailure | None:
        """Return why an input has no usable masks, or None if it has."""
        state = self._states[index]
        return state if isinstance(state, InputFailure) else None

    def set_entry(self, index: int, entry: MaskEntry) -> None:
        """Use `entry` for an input, and save it unless it is the mask file's own."""
        with self._lock:
            if self.mask_file.find_entry(entry.name) is not entry:
                self.mask_file.save_entry(entry)
            self._states[index] = entry.name

    def get_entry(self, index: int) -> MaskEntry:
        """Return an input's current entry. Raises `MediaError` if it has none."""
        state = self._states[index]
        if isinstance(state, InputFailure):
            raise MediaError(state.message)
        return self.mask_file.get_entry(state)

    def summarize_file(self, index: int) -> JsonObject:
        """Return an input's row of the file list. Files with a lower `priority` need attention first."""
        input_file = self.input_files[index]
        summary = {"index": index, "name": input_file.name, "is_reviewed": False}
        if failure := self.get_failure(index):
            return summary | {"priority": 0, "error": failure.message, "is_changed": failure.is_changed}
        entry = self.get_entry(index)
        hidden_tracks = [track for track in entry.plan.tracks if track.hide]
        suggestion_count = sum(track.is_suggestion for track in entry.plan.tracks)
        counts = {
            "hidden_count": len(hidden_tracks),
            "visible_count": len(entry.plan.tracks) - len(hidden_tracks) - suggestion_count,
            "suggestion_count": suggestion_count,
            "weak_count": sum(track.score is not None and track.score < WEAK_SCORE for track in hidden_tracks),
            "gap_count": sum(
                last - first + 1 >= MIN_GAP_FRAMES for track in hidden_tracks for first, last in track.gaps
            ),
        }
        return summary | counts | {"is_reviewed": entry.is_reviewed, "priority": _compute_priority(entry, counts)}

    def describe_file(self, index: int) -> JsonObject:
        """Return an input's geometry and tracks, with the revision that an edit of them must quote."""
        with self._lock:
            entry = self.get_entry(index)
            return {
                "summary": self.summarize_file(index),
                "revision": self._revisions.get(entry.name, 0),
                "width": entry.plan.width,
                "height": entry.plan.height,
                "frame_count": entry.plan.frame_count,
                "shot_starts": entry.plan.shot_starts,
                "tracks": list(map(mask_format.serialize_track, entry.plan.tracks)),
            }

    def apply_edit(self, index: int, body: object) -> JsonObject:
        """Validate an edit, save it to the mask file, and return the new revision and summary.

        Args:
            index: The input.
            body: An object with `revision`, `changed` (track lines), `deleted` (track ids) and `is_reviewed`.

        Raises:
            ValueError: `body` is invalid.
            ConflictError: `revision` is not the current one.
        """
        edit = mask_format.validate_keys("the edit", body, ("revision", "changed", "deleted", "is_reviewed"))
        with self._lock:
            entry = self.get_entry(index)
            revision = self._revisions.get(entry.name, 0)
            if edit["revision"] != revision:
                raise ConflictError("This file was edited in another tab. Reload the page to continue.")
            tracks = {track.track_id: track for track in entry.plan.tracks}
            for track_id in mask_format.parse_list("deleted", edit["deleted"]):
                tracks.pop(mask_format.parse_integer("a deleted track id", track_id), None)
            for line in mask_format.parse_list("changed", edit["changed"]):
                track = mask_format.parse_track(line, entry.plan)
                tracks[track.track_id] = track
            plan = entry.plan  # an unchanged plan keeps its identity, by which an export skips the file
            if edit["changed"] or edit["deleted"]:
                plan = replace(plan, tracks=tuple(tracks[track_id] for track_id in sorted(tracks)))
            is_reviewed = mask_format.parse_boolean("is_reviewed", edit["is_reviewed"])
            self.mask_file.save_entry(replace(entry, plan=plan, is_reviewed=is_reviewed))
            self._revisions[entry.name] = revision + 1
            return {"revision": revision + 1, "summary": self.summarize_file(index)}


def _compute_priority(entry: MaskEntry, counts: dict[str, int]) -> int:
    """Rank a file by its risk of an exposed face: 1 is the highest risk, and 5 is a reviewed file."""
    if entry.is_reviewed:
        return 5
    if counts["hidden_count"] + counts["visible_count"] == 0:
        return 1
    if counts["suggestion_count"]:
        return 2
    return 3 if counts["weak_count"] or counts["gap_count"] else 4
