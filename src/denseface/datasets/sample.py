"""The validated `Sample` that training and evaluation consume, and the raw records that readers produce."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from denseface.utils.arrays import Array

FACE_CLASS = "face"
IGNORE_CLASS = "ignore"  # the class of ignored regions, in every format


@dataclass(frozen=True, eq=False)
class Sample:
    """An image and its faces, in pixels of the image as displayed.

    Attributes:
        path: The image file.
        name: The image's path relative to the data set, with forward slashes.
        size: Width and height.
        boxes: (N, 4) x1, y1, x2, y2, clipped to the image and not empty.
        landmarks: (N, 5, 2) in the order of `Faces.landmarks`; NaN where unknown.
        ignore_mask: (N,) true for regions that count neither as faces nor as background.
        has_pseudo_boxes: Whether the boxes are estimated from landmarks.
        is_fully_annotated: Whether every face in the image has a box.
        image_id: The id that a COCO file gives the image.
    """

    path: Path
    name: str
    size: tuple[int, int]
    boxes: Array = field(default_factory=lambda: np.zeros((0, 4)))
    landmarks: Array = field(default_factory=lambda: np.zeros((0, 5, 2)))
    ignore_mask: Array = field(default_factory=lambda: np.zeros(0, bool))
    has_pseudo_boxes: bool = False
    is_fully_annotated: bool = True
    image_id: str | None = None


class Annotation(NamedTuple):
    """One object as a label file gives it.

    Attributes:
        location: The file and line, for error messages.
        box: x1, y1, x2, y2.
        landmarks: (5, 2), NaN where unknown.
        is_ignored: Whether the format's own flag marks it as an ignored region.
        class_name: As written, in formats that have several classes.
    """

    location: str
    box: Sequence[float] | Array
    landmarks: Array | None = None
    is_ignored: bool = False
    class_name: str = FACE_CLASS


@dataclass(frozen=True)
class ImageRecord:
    """One image as a label file gives it. Fields that `Sample` also has mean the same.

    Attributes:
        location: The file and line, for error messages.
        stated_size: Width and height according to the label file; zeros if it gives none.
        is_normalized: Whether coordinates are fractions of the image's size instead of pixels.
    """

    location: str
    path: Path
    name: str
    annotations: list[Annotation]
    stated_size: Sequence[float] = (0, 0)
    is_normalized: bool = False
    has_pseudo_boxes: bool = False
    is_fully_annotated: bool = True
    image_id: str | None = None


@dataclass(frozen=True)
class RawDataset:
    """A reader's result. `class_names` maps each class id that the files declare to its name."""

    records: list[ImageRecord]
    class_names: Mapping[str, str] = field(default_factory=dict)
