"""Pascal VOC: one XML file for each image, with boxes in 1-based, inclusive pixel indices."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

import numpy as np

from denseface.datasets.image_index import find_sibling_image_index, list_files
from denseface.datasets.pairing import LabelPairing
from denseface.datasets.readers.text import parse_floats
from denseface.datasets.sample import Annotation, ImageRecord, RawDataset
from denseface.errors import LabelError

BOX_TAGS = ("xmin", "ymin", "xmax", "ymax")
LANDMARK_TAGS = tuple(f"{axis}{number}" for number in range(1, 6) for axis in "xy")


@dataclass
class _Element:
    """An XML element with its line number, which ElementTree drops."""

    tag: str
    location: str
    text: str = ""
    children: list[_Element] = field(default_factory=list)

    def find_child(self, tag: str) -> _Element | None:
        return next((child for child in self.children if child.tag == tag), None)

    def get_child(self, tag: str) -> _Element:
        child = self.find_child(tag)
        if child is None:
            raise LabelError(f"{self.location}: <{self.tag}> has no <{tag}>")
        return child

    def get_child_text(self, tag: str) -> str:
        child = self.find_child(tag)
        return child.text.strip() if child else ""

    def parse_children(self, tags: Iterable[str]) -> list[float]:
        return [parse_floats(child.location, [child.text.strip()])[0] for child in map(self.get_child, tags)]


def _parse_xml(path: Path) -> _Element:
    parser = expat.ParserCreate()
    parser.buffer_text = True
    stack = [_Element("", str(path))]

    def open_element(tag: str, _attributes: dict[str, str]) -> None:
        element = _Element(tag.lower(), f"{path}, line {parser.CurrentLineNumber}")
        stack[-1].children.append(element)
        stack.append(element)

    def append_text(text: str) -> None:
        stack[-1].text += text

    parser.StartElementHandler = open_element
    parser.CharacterDataHandler = append_text
    parser.EndElementHandler = lambda _tag: stack.pop()
    try:
        # XML allows nothing before its declaration. Without a declaration, blank lines stay and keep their numbers.
        parser.Parse(re.sub(rb"\A\s+(?=<\?xml)", b"", path.read_bytes()), True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise LabelError(f"{path}: not valid XML: {error}") from error
    except OSError as error:
        raise LabelError(f"{path}: {error.strerror}") from error
    return stack[0].children[0]


def _convert_to_interval(first_pixel: float, last_pixel: float) -> tuple[float, float]:
    """Convert 1-based, inclusive pixel indices, which may be swapped, to continuous coordinates."""
    if first_pixel - 1 > last_pixel:
        return last_pixel - 1, first_pixel
    return first_pixel - 1, last_pixel


def _parse_annotation(element: _Element) -> Annotation:
    box_element = element.get_child("bndbox")
    xmin, ymin, xmax, ymax = box_element.parse_children(BOX_TAGS)
    x1, x2 = _convert_to_interval(xmin, xmax)
    y1, y2 = _convert_to_interval(ymin, ymax)
    if not any((xmin, ymin, xmax, ymax)):  # a placeholder for "no box"
        x1 = x2
    landmarks = None
    if landmark_element := element.find_child("lm"):
        values = landmark_element.parse_children(LANDMARK_TAGS)
        landmarks = None if set(values) == {-1} else np.reshape(values, (5, 2))
    is_ignored = element.get_child_text("difficult").lower() in ("1", "true")
    return Annotation(box_element.location, (x1, y1, x2, y2), landmarks, is_ignored, element.get_child_text("name"))


def read_voc(root: Path) -> RawDataset:
    """Read the XML files under `root`. If `root` holds no images, they are looked for under its parent."""
    index = find_sibling_image_index(root)
    pairing = LabelPairing(index.root, index.paths)
    records = []
    for path in list_files(root, {".xml"}):
        document = _parse_xml(path)
        if document.tag != "annotation":
            raise LabelError(f"{document.location}: expected <annotation>, found <{document.tag}>")
        image_path = pairing.get_image(path, document.get_child_text("filename"))
        stated_size = [0.0, 0.0]
        if size := document.find_child("size"):
            stated_size = parse_floats(size.location, [size.get_child_text(tag) or 0 for tag in ("width", "height")])
        annotations = [_parse_annotation(child) for child in document.children if child.tag == "object"]
        records.append(ImageRecord(str(path), image_path, index.get_name(image_path), annotations, stated_size))
    return RawDataset(records)
