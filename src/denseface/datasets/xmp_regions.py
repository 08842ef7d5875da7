"""Face regions in XMP: the Metadata Working Group's (MWG) schema, and Microsoft's People tags.

Both give fractions of the image as stored, before its EXIF orientation is applied.
"""

from typing import NamedTuple
from xml.dom.minidom import Element

import numpy as np

from denseface.datasets.readers.text import is_number
from denseface.datasets.xmp_document import (
    XmpDocument,
    find_array,
    find_field,
    get_field_text,
    list_children,
    remove_field,
)
from denseface.ops import box_ops
from denseface.utils.arrays import Array

# Other tools' boxes may be much tighter or looser than a detection, but one mostly contains the other.
MIN_SAME_FACE_IOA = 0.5
MIN_SAME_FACE_IOU = 0.1


class RegionSchema(NamedTuple):
    """The property that holds a schema's regions, its field that lists them, and a region's field for the name."""

    property_name: str
    list_name: str
    name_field: str


MWG_SCHEMA = RegionSchema("mwg-rs:Regions", "mwg-rs:RegionList", "mwg-rs:Name")
MICROSOFT_SCHEMA = RegionSchema("MP:RegionInfo", "MPRI:Regions", "MPReg:PersonDisplayName")


class FaceRegion(NamedTuple):
    """A region's `rdf:li` element, and its (4,) normalized x1, y1, x2, y2."""

    element: Element
    box: Array


def _parse_numbers(texts: list[str]) -> Array | None:
    return np.array(list(map(float, texts))) if all(map(is_number, texts)) else None


def _parse_mwg_box(element: Element, dimensions: Element | None) -> Array | None:
    """Return the box of a rectangular or circular face region, or None for any other region."""
    if get_field_text(element, "mwg-rs:Type").lower() not in ("face", ""):
        return None
    area = find_field(element, "mwg-rs:Area")
    diameter = get_field_text(area, "stArea:d")
    center = [get_field_text(area, f"stArea:{axis}") for axis in "xy"]
    values = _parse_numbers([*center, *(get_field_text(area, f"stArea:{axis}") or diameter for axis in "wh")])
    if values is None:
        return None
    if get_field_text(area, "stArea:unit").lower() == "pixel":
        size = _parse_numbers([get_field_text(dimensions, f"stDim:{axis}") for axis in "whwh"])
        if size is None or not size.all():
            return None
        values /= size
    return box_ops.convert_cxcywh_to_xyxy(values[:2], values[2:])


def _parse_microsoft_box(element: Element) -> Array | None:
    values = _parse_numbers(get_field_text(element, "MPReg:Rectangle").split(","))
    return None if values is None or len(values) != 4 else box_ops.convert_xywh_to_xyxy(values)


def list_face_regions(document: XmpDocument, schema: RegionSchema) -> list[FaceRegion]:
    """Return the face regions of one schema that have a box."""
    region_info = document.find_property(schema.property_name)
    dimensions = find_field(region_info, "mwg-rs:AppliedToDimensions")
    regions = []
    for element in list_children(find_array(find_field(region_info, schema.list_name)), "rdf:li"):
        box = _parse_mwg_box(element, dimensions) if schema is MWG_SCHEMA else _parse_microsoft_box(element)
        if box is not None:
            regions.append(FaceRegion(element, box))
    return regions


def _match_regions(boxes: Array, regions: list[FaceRegion]) -> dict[int, FaceRegion]:
    """Match (N, 4) boxes to regions one to one, by descending IoU. Returns the region of each matched box index."""
    region_boxes = np.reshape([region.box for region in regions], (-1, 4))
    ious = box_ops.compute_pairwise_iou(boxes, region_boxes)
    ioas = np.maximum(
        box_ops.compute_pairwise_ioa(boxes, region_boxes), box_ops.compute_pairwise_ioa(region_boxes, boxes).T
    )
    pairs = np.argwhere((ioas >= MIN_SAME_FACE_IOA) & (ious >= MIN_SAME_FACE_IOU)).tolist()
    matches: dict[int, FaceRegion] = {}
    matched_region_indices = set()
    for box_index, region_index in sorted(pairs, key=lambda pair: -ious[*pair]):
        if box_index not in matches and region_index not in matched_region_indices:
            matches[box_index] = regions[region_index]
            matched_region_indices.add(region_index)
    return matches


def _open_region_list(document: XmpDocument, schema: RegionSchema, stored_size: tuple[int, int]) -> Element:
    """Return the schema's array of regions, after adding whichever of its enclosing elements are missing."""
    region_info = document.find_property(schema.property_name) or document.add_property(schema.property_name)
    if schema is MWG_SCHEMA and not find_field(region_info, "mwg-rs:AppliedToDimensions"):
        fields = {"stDim:w": str(stored_size[0]), "stDim:h": str(stored_size[1]), "stDim:unit": "pixel"}
        document.append_struct(document.open_struct(region_info), "mwg-rs:AppliedToDimensions", fields)
    region_list = find_field(region_info, schema.list_name)
    region_list = region_list or document.append_element(document.open_struct(region_info), schema.list_name)
    return find_array(region_list) or document.append_element(region_list, "rdf:Bag")


def _append_regions(document: XmpDocument, boxes: Array, stored_size: tuple[int, int], name: str | None) -> None:
    mwg_list = _open_region_list(document, MWG_SCHEMA, stored_size)
    microsoft_list = _open_region_list(document, MICROSOFT_SCHEMA, stored_size)
    for x1, y1, x2, y2 in boxes.tolist():
        values = ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1)
        area = {f"stArea:{axis}": f"{value:.6f}" for axis, value in zip("xywh", values, strict=True)}
        mwg_region = document.append_struct(mwg_list, "rdf:li", {"mwg-rs:Type": "Face"})
        document.append_struct(mwg_region, "mwg-rs:Area", area | {"stArea:unit": "normalized"})
        # digiKam skips MWG regions without a name, but imports such Microsoft regions as unknown faces.
        rectangle = ", ".join(f"{value:.6f}" for value in (x1, y1, *values[2:]))
        microsoft_region = document.append_struct(microsoft_list, "rdf:li", {"MPReg:Rectangle": rectangle})
        if name:
            document.append_fields(mwg_region, {MWG_SCHEMA.name_field: name})
            document.append_fields(microsoft_region, {MICROSOFT_SCHEMA.name_field: name})


def merge_face_regions(document: XmpDocument, boxes: Array, stored_size: tuple[int, int], name: str | None) -> bool:
    """Add a region for each face that has none in either schema. Existing regions keep their box and their name.

    Args:
        document: Modified in place.
        boxes: (N, 4) x1, y1, x2, y2 as fractions of the stored image.
        stored_size: The stored image's width and height.
        name: The name for new regions, and for the existing regions of these faces if none has a name yet.

    Returns:
        Whether the document has changed.
    """
    matches = {
        schema: _match_regions(boxes, list_face_regions(document, schema)) for schema in (MWG_SCHEMA, MICROSOFT_SCHEMA)
    }
    new_indices = []
    has_named_regions = False
    for index in range(len(boxes)):
        elements = {schema: regions[index].element for schema, regions in matches.items() if index in regions}
        if not elements:
            new_indices.append(index)
        elif name and not any(get_field_text(element, schema.name_field) for schema, element in elements.items()):
            for schema, element in elements.items():
                remove_field(element, schema.name_field)
                document.append_fields(document.open_struct(element), {schema.name_field: name})
            has_named_regions = True
    if new_indices:
        _append_regions(document, boxes[new_indices], stored_size, name)
    return has_named_regions or bool(new_indices)
