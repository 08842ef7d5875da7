"""XMP sidecars with face regions, as photo managers and `denseface detect --format xmp` write them."""

from pathlib import Path

import numpy as np

from denseface.datasets.image_index import find_sibling_image_index, list_files
from denseface.datasets.pairing import LabelPairing
from denseface.datasets.sample import Annotation, ImageRecord, RawDataset
from denseface.datasets.xmp_document import XmpDocument
from denseface.datasets.xmp_regions import MICROSOFT_SCHEMA, MWG_SCHEMA, list_face_regions
from denseface.errors import LabelError
from denseface.media.images import read_image_geometry
from denseface.media.orientation import unorient_boxes

INVERSE_ORIENTATIONS = {6: 8, 8: 6}  # every other EXIF orientation is its own inverse


def read_sidecar(path: Path) -> XmpDocument:
    """Parse a sidecar. A blank file is an empty packet."""
    try:
        packet = path.read_bytes()
    except OSError as error:
        raise LabelError(f"{path}: {error.strerror}") from error
    return XmpDocument(packet, str(path)) if packet.strip() else XmpDocument()


def read_xmp(root: Path) -> RawDataset:
    """Read the sidecars under `root`. An image without face regions is left out, because it may be unexamined."""
    index = find_sibling_image_index(root)
    pairing = LabelPairing(index.root, index.paths)
    records = []
    for path in list_files(root, {".xmp"}):
        document = read_sidecar(path)
        regions = list_face_regions(document, MWG_SCHEMA) or list_face_regions(document, MICROSOFT_SCHEMA)
        if not regions:
            continue
        image_path = pairing.get_image(path)
        orientation = read_image_geometry(image_path).orientation
        stored_boxes = np.array([region.box for region in regions])
        boxes = unorient_boxes(stored_boxes, INVERSE_ORIENTATIONS.get(orientation, orientation))
        annotations = [Annotation(f"{path}, region {number}", box) for number, box in enumerate(boxes, 1)]
        records.append(ImageRecord(str(path), image_path, index.get_name(image_path), annotations, is_normalized=True))
    return RawDataset(records)
