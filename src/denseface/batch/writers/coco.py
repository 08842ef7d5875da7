"""Results as one COCO JSON file, with the landmarks as keypoints."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from denseface.batch.outputs import build_output_path, plan_output_paths
from denseface.batch.records import FileError, FileResult
from denseface.batch.writers.base import open_text_output
from denseface.batch.writers.frames import ImageExport, export_images
from denseface.datasets.names import FRAME_DIRECTORY_SUFFIX
from denseface.datasets.readers.coco import IMAGE_ROOT_KEY
from denseface.utils.atomic import is_special_file, wrap_output_errors

# COCO names the person's own sides, so the eye on the left of an upright face is its right eye.
KEYPOINT_NAMES = ("right_eye", "left_eye", "nose", "right_mouth_corner", "left_mouth_corner")
FACE_CATEGORY = {"id": 1, "name": "face", "supercategory": "person", "keypoints": KEYPOINT_NAMES, "skeleton": []}
VISIBLE = 2

type Entry = dict[str, Any]


def get_frame_directory(path: Path) -> Path:
    """Return the directory for the extracted frames of the COCO file `path`: `faces.frames` for `faces.json`."""
    return Path(os.path.abspath(path.with_name(path.stem + FRAME_DIRECTORY_SUFFIX)))


def _generate_annotations(results: Iterable[FileResult]) -> Iterator[Entry]:
    frames = (frame for result in results for frame in result.frames)
    faces = ((image_id, face) for image_id, frame in enumerate(frames, 1) for face in frame.faces.to_dicts())
    for annotation_id, (image_id, face) in enumerate(faces, 1):
        x1, y1, x2, y2 = face["box"]
        width = round(x2 - x1, 2)
        height = round(y2 - y1, 2)
        annotation = {"id": annotation_id, "image_id": image_id, "category_id": 1, "bbox": [x1, y1, width, height]}
        annotation |= {"area": round(width * height, 2), "iscrowd": 0, "segmentation": [], "score": face["score"]}
        if face["landmarks"]:
            annotation["keypoints"] = [value for point in face["landmarks"] for value in (*point, VISIBLE)]
            annotation["num_keypoints"] = len(KEYPOINT_NAMES)
        if "track" in face:
            annotation["track_id"] = face["track"]
        yield annotation


def _write_list(file: IO[str], key: str, entries: Iterable[Entry]) -> None:
    """Stream a list, so that memory does not grow with it."""
    file.write(f',\n"{key}": [')
    separator = "\n"
    for entry in entries:
        file.write(separator + json.dumps(entry))
        separator = ",\n"
    file.write("\n]")


class CocoWriter:
    """A `ResultWriter` for COCO JSON. Video frames and later pages are extracted to `get_frame_directory(path)`.

    Args:
        path: The JSON file; None for standard output, for which no frames are extracted.
        worker_count: The threads that encode frames.
    """

    def __init__(self, path: Path | None, worker_count: int = 1) -> None:
        self.path = path
        self._worker_count = worker_count
        self._frame_directory = None if path is None or is_special_file(path) else get_frame_directory(path)

    def describe_options(self) -> dict[str, object]:
        return {}

    def write(self, results: Iterable[FileResult]) -> list[Path | FileError]:
        exports = self._plan_exports(results)
        errors = export_images(exports.values(), self._worker_count)
        results = [result for result in results if result.input_file.path not in errors]
        info = {"description": "Faces model-labelled by denseface"} | self._describe_image_root(results, bool(exports))
        header = json.dumps({"info": info, "licenses": [], "categories": [FACE_CATEGORY]})
        with wrap_output_errors(self.path or Path("standard output")), open_text_output(self.path) as file:
            file.write(header.removesuffix("}"))
            _write_list(file, "images", self._generate_images(results, exports))
            _write_list(file, "annotations", _generate_annotations(results))
            file.write("}\n")
        return [*errors.values(), *(path for export in exports.values() for path in export.paths.values())]

    def _plan_exports(self, results: Iterable[FileResult]) -> dict[str, ImageExport]:
        """Return the frames to extract, by absolute input path. The first page of an image is the file itself."""
        if self._frame_directory is None:
            return {}
        indices_by_file = {}
        for result in results:
            is_video = result.input_file.is_video
            if indices := [frame.frame_index for frame in result.frames if is_video or frame.frame_index]:
                indices_by_file[result.input_file] = indices
        if not indices_by_file:
            return {}
        files = list(indices_by_file)
        base_paths = plan_output_paths(files, self._frame_directory, lambda file: f"{file.relative_path}.jpg")
        return {
            file.path: ImageExport(
                file, {index: build_output_path(base_path, index) for index in indices_by_file[file]}
            )
            for file, base_path in zip(files, base_paths, strict=True)
        }

    def _describe_image_root(self, results: list[FileResult], has_frames: bool) -> dict[str, str]:
        """Record where the images are, unless that is where readers look anyway: beside the file, or in `images`."""
        if self._frame_directory is None or not results:
            return {}
        input_root = Path(results[0].input_file.base_directory)
        try:
            image_root = Path(os.path.relpath(input_root.resolve(), self._frame_directory.parent.resolve()))
        except ValueError:  # on another Windows drive
            image_root = input_root
        if image_root.as_posix() in (".", "images") and not has_frames:
            return {}
        return {IMAGE_ROOT_KEY: image_root.as_posix()}

    def _generate_images(self, results: Iterable[FileResult], exports: Mapping[str, ImageExport]) -> Iterator[Entry]:
        frames = ((result.input_file, frame) for result in results for frame in result.frames)
        for image_id, (input_file, frame) in enumerate(frames, 1):
            name = input_file.relative_path.replace(os.sep, "/")
            image = {"id": image_id, "file_name": name, "width": frame.width, "height": frame.height}
            image["frame"] = frame.frame_index
            if frame.time_seconds is not None:
                image["time"] = round(frame.time_seconds, 6)
            export = exports.get(input_file.path)
            if self._frame_directory and export and frame.frame_index in export.paths:
                frame_name = export.paths[frame.frame_index].relative_to(self._frame_directory.parent).as_posix()
                image |= {"file_name": frame_name, "source": name}
            yield image
