"""Results as face regions in XMP sidecars. Images are never modified, and a sidecar only gains regions."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from denseface.batch.inputs import InputFile
from denseface.batch.records import FileError, FileResult, FrameResult, Sidecar
from denseface.batch.writers.base import SidecarWriter
from denseface.datasets.readers.xmp import read_sidecar
from denseface.datasets.xmp_document import XmpDocument, get_field_text, remove_field
from denseface.datasets.xmp_regions import merge_face_regions
from denseface.errors import DensefaceError, LabelError, OutputError, UsageError
from denseface.media.formats import VIDEO_SUFFIXES
from denseface.media.images import read_embedded_xmp, read_image_geometry
from denseface.media.orientation import unorient_boxes
from denseface.ops import box_ops
from denseface.utils.atomic import write_atomically

SIDECAR_SUFFIXES = (".xmp", ".XMP")
# Files with an image's stem that cannot own its sidecar: the video of a live photo, edit lists, and metadata.
COMPANION_SUFFIXES = VIDEO_SUFFIXES | {".xmp", ".aae", ".json", ".txt", ".xml"}


def _read_embedded_document(image_path: Path, orientation: int) -> XmpDocument:
    """Return the image's own XMP. Photo managers let a sidecar hide it, so a new sidecar starts as its copy."""
    packet = (read_embedded_xmp(image_path) or b"").strip(b"\0 \t\r\n")
    try:
        document = XmpDocument(packet)
    except LabelError:  # no packet, or one that no program reads
        return XmpDocument()
    for description in document.descriptions:
        # It refers to JPEG segments that a sidecar does not have.
        remove_field(description, "xmpNote:HasExtendedXMP")
        # Inside the image, EXIF overrides a stale value. In a sidecar, the stale value would rotate the image.
        if get_field_text(description, "tiff:Orientation") != str(orientation):
            remove_field(description, "tiff:Orientation")
    return document


class XmpWriter(SidecarWriter):
    """A `ResultWriter` that merges the faces of each image's first frame into its sidecar.

    Args:
        path: The directory under which the input tree is mirrored; None writes beside the images.
        region_name: The name for faces that have none; None leaves them unnamed.
    """

    def __init__(self, path: Path | None, region_name: str | None = None) -> None:
        if region_name is not None and not (region_name.strip() and region_name.isprintable()):
            raise UsageError(f"--region-name must be printable text that is not blank, got {region_name!r}")
        self.path = path
        self._region_name = region_name
        self._stem_counts: dict[Path, dict[str, int]] = {}

    def describe_options(self) -> dict[str, object]:
        return {"region_name": self._region_name}

    def write(self, results: Iterable[FileResult]) -> Iterator[Sidecar | FileError]:
        for result in results:
            input_file = result.input_file
            frame = None if input_file.is_video else next(result.frames, None)
            if frame is None or not len(frame.faces):
                continue
            try:
                yield Sidecar(input_file.path, self._write_sidecar(input_file, frame))
            except DensefaceError as error:
                message = f"{input_file.name}: no sidecar was written: {error}"
                yield FileError(input_file.name, message, isinstance(error, OutputError))

    def _count_stem_owners(self, image_path: Path) -> int:
        """Return the number of files beside the image, itself included, that `STEM.xmp` could describe."""
        directory = image_path.parent
        if directory not in self._stem_counts:
            counts = self._stem_counts[directory] = defaultdict(int)
            for stem, suffix in map(os.path.splitext, os.listdir(directory)):
                counts[stem.casefold()] += suffix.lower() not in COMPANION_SUFFIXES
        return self._stem_counts[directory][image_path.stem.casefold()]

    def _find_sidecar(self, image_path: Path, directory: Path) -> Path | None:
        """Return the image's sidecar in `directory`: `a.jpg.xmp`, or `a.xmp` unless `a.cr2` or the like shares it."""
        for stem in (image_path.name, image_path.stem):
            for suffix in SIDECAR_SUFFIXES:
                path = directory / f"{stem}{suffix}"
                if os.path.isfile(path) and (stem == image_path.name or self._count_stem_owners(image_path) <= 1):
                    return path
        return None

    def _write_sidecar(self, input_file: InputFile, frame: FrameResult) -> Path:
        image_path = Path(input_file.path)
        directory = image_path.parent if self.path is None else (self.path / input_file.relative_path).parent
        stored_width, stored_height, orientation = read_image_geometry(image_path)
        existing_path = self._find_sidecar(image_path, directory)
        source_path = existing_path or self._find_sidecar(image_path, image_path.parent)
        document = read_sidecar(source_path) if source_path else _read_embedded_document(image_path, orientation)

        normalized_boxes = box_ops.clip_boxes(frame.faces.boxes / ((frame.width, frame.height) * 2), 1, 1)
        stored_boxes = unorient_boxes(normalized_boxes, orientation)
        has_changed = merge_face_regions(document, stored_boxes, (stored_width, stored_height), self._region_name)
        path = existing_path or directory / f"{image_path.name}.xmp"
        if has_changed or existing_path is None:
            # A linked sidecar is updated where it lies, so that the link stays.
            write_atomically(path.resolve() if existing_path else path, document.serialize())
        return path
