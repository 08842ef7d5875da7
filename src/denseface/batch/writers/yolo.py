"""Results as a YOLO data set that Ultralytics loads as written."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from denseface.batch.inputs import InputFile
from denseface.batch.records import FileError, FileResult, FrameResult
from denseface.batch.writers.frames import export_images, list_foreign_files
from denseface.batch.writers.yolo_layout import IMAGE_DIRECTORY, InputPlan, YoloLayout
from denseface.datasets.readers.yolo import IN_PLACE_FRAME_DIRECTORY
from denseface.errors import UsageError
from denseface.ops import affine, box_ops
from denseface.utils.atomic import write_atomically

CONFIG_NAME = "data.yaml"
CLASS_LIST_NAME = "classes.txt"
CLASS_LIST = b"face\n"
# The first line of data.yaml says which files an export made, and so may replace.
CONFIG_HEADER = b"# Faces model-labelled by denseface."
COPY_CONFIG_HEADER = CONFIG_HEADER + b" The images are copies."
VISIBLE = 2


def _read_if_present(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def _write_if_changed(path: Path, content: bytes) -> None:
    if _read_if_present(path) != content:
        write_atomically(path, content)


def _has_copied_images(directory: Path) -> bool:
    return (_read_if_present(directory / CONFIG_NAME) or b"").startswith(COPY_CONFIG_HEADER)


def list_exported_image_directories(directory: Path) -> list[Path]:
    """Return the directories of images that an earlier export to `directory` made. They are not inputs."""
    names = [IN_PLACE_FRAME_DIRECTORY, IMAGE_DIRECTORY] if _has_copied_images(directory) else [IN_PLACE_FRAME_DIRECTORY]
    return [directory / name for name in names]


def _format_labels(frame: FrameResult, has_keypoints: bool) -> bytes:
    """Return one line for each face: class 0, the normalized box, and optionally five x, y, visibility triples."""
    size = (frame.width, frame.height)
    boxes = box_ops.clip_boxes(frame.faces.boxes / (size * 2), 1, 1)
    line_format = "0" + " {:.6f}" * 4
    columns = [box_ops.get_centers(boxes), box_ops.get_box_wh(boxes)]
    if has_keypoints:
        keypoints = np.zeros((len(boxes), 5, 3))
        if frame.faces.landmarks is not None:
            landmarks = frame.faces.landmarks / size
            # Ultralytics rejects the whole image for one coordinate outside it.
            is_visible = ((landmarks >= 0) & (landmarks <= 1)).all(axis=2)
            keypoints[is_visible, :2] = landmarks[is_visible]
            keypoints[is_visible, 2] = VISIBLE
        line_format += " {:.6f} {:.6f} {:.0f}" * 5
        columns.append(keypoints.reshape(-1, 15))
    return "".join(line_format.format(*row) + "\n" for row in np.hstack(columns).tolist()).encode()


def _format_config(layout: YoloLayout, has_exports: bool, has_keypoints: bool) -> bytes:
    """There is no `path` key: Ultralytics then resolves the splits from the file, so the data set can be moved."""
    directories = layout.list_image_directories(has_exports)
    split = json.dumps(directories[0] if len(directories) == 1 else directories, ensure_ascii=False)
    lines = [
        "# Ultralytics requires both splits. Point val at other images before you rely on its scores.",
        f"train: {split}",
        f"val: {split}",
        "names:",
        "  0: face",
    ]
    if has_keypoints:
        lines += ["kpt_shape: [5, 3]", f"flip_idx: {list(affine.LANDMARK_FLIP_INDICES)}"]
    header = CONFIG_HEADER if layout.is_in_place else COPY_CONFIG_HEADER
    return header + "".join(f"\n{line}" for line in lines).encode(errors="surrogateescape") + b"\n"


class YoloWriter:
    """A `ResultWriter` for a YOLO data set: data.yaml, classes.txt, and a label file for each image or frame.

    Args:
        path: The output directory.
        files: The inputs, to check before any detection that no file of the user's would be replaced.
        has_keypoints: Whether each line also holds the landmarks.
        worker_count: The threads that copy images and encode frames.

    Raises:
        UsageError: The directory holds labels or images that no export wrote, under the names of this export's.
    """

    def __init__(
        self, path: Path, files: Sequence[InputFile], has_keypoints: bool = False, worker_count: int = 1
    ) -> None:
        self.path = path
        self._has_keypoints = has_keypoints
        self._worker_count = worker_count
        if path.exists():
            layout = YoloLayout(path, files)
            self._validate_targets(layout, layout.plan_images({file: [0] for file in files if not file.error}))

    @staticmethod
    def _validate_targets(layout: YoloLayout, plans: Mapping[InputFile, InputPlan]) -> None:
        config_path = layout.directory / CONFIG_NAME
        class_list_path = layout.directory / CLASS_LIST_NAME
        config = _read_if_present(config_path)
        has_own_config = config is not None and config.startswith(CONFIG_HEADER)
        has_own_class_list = _read_if_present(class_list_path) == CLASS_LIST
        foreign_paths = [] if has_own_config else [config_path]
        if not has_own_class_list:
            foreign_paths.append(class_list_path)
        if not (has_own_config or has_own_class_list):
            foreign_paths += (
                layout.get_label_path(path) for plan in plans.values() for path in plan.image_paths.values()
            )
        if not layout.is_in_place and not _has_copied_images(layout.directory):
            # The new data.yaml would claim every file in there as a copy.
            foreign_paths += list_foreign_files(layout.export_directory, plans)
        if path := next(filter(Path.exists, foreign_paths), None):
            raise UsageError(f"{path}: is not from an earlier export, and could be lost; choose another --output")

    def describe_options(self) -> dict[str, object]:
        return {"keypoints": self._has_keypoints}

    def write(self, results: Iterable[FileResult]) -> Iterator[Path | FileError]:
        frame_indices = {result.input_file: [frame.frame_index for frame in result.frames] for result in results}
        frame_indices = {file: indices for file, indices in frame_indices.items() if indices}
        if not frame_indices:
            return
        layout = YoloLayout(self.path, frame_indices)
        plans = layout.plan_images(frame_indices)
        self._validate_targets(layout, plans)
        exports = [plan.export for plan in plans.values() if plan.export.paths]
        # These two come first, so that the next run recognizes an interrupted export as its own.
        _write_if_changed(layout.directory / CONFIG_NAME, _format_config(layout, bool(exports), self._has_keypoints))
        _write_if_changed(layout.directory / CLASS_LIST_NAME, CLASS_LIST)
        yield from (layout.directory / name for name in (CONFIG_NAME, CLASS_LIST_NAME))
        errors = export_images(exports, self._worker_count)
        yield from errors.values()

        owners = {layout.directory / CLASS_LIST_NAME: "the class list"}
        for result in results:
            file = result.input_file
            if file not in plans or file.path in errors:
                continue
            yield from plans[file].export.paths.values()
            for frame in result.frames:
                label_path = layout.get_label_path(plans[file].image_paths[frame.frame_index])
                # Only images that are labelled in place can collide, because they cannot be renamed.
                if label_path in owners:
                    cause = f"{label_path} already belongs to {owners[label_path]}; rename the image"
                    yield FileError(file.name, f"{file.name}: {cause}")
                    continue
                owners[label_path] = file.name
                _write_if_changed(label_path, _format_labels(frame, self._has_keypoints))
                yield label_path
