"""Reading and rewriting the GPano XMP properties that mark a 360-degree image."""

import re

_PROPERTY_NAMES = (
    "ProjectionType",
    "UsePanoramaViewer",
    "FullPanoWidthPixels",
    "FullPanoHeightPixels",
    "CroppedAreaImageWidthPixels",
    "CroppedAreaImageHeightPixels",
    "CroppedAreaLeftPixels",
    "CroppedAreaTopPixels",
    "PoseHeadingDegrees",
    "PosePitchDegrees",
    "PoseRollDegrees",
    "InitialViewHeadingDegrees",
    "InitialViewPitchDegrees",
    "InitialViewRollDegrees",
    "InitialHorizontalFOVDegrees",
)
# XMP stores a property as an attribute or as an element. Only a number or a single word is accepted as its value.
_PROPERTY_PATTERN = rb"GPano:(\w+)\s*(?:=\s*[\"']|>)\s*([\w.+-]{1,32})\s*[\"'<]"
_PACKET_TEMPLATE = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description rdf:about="" xmlns:GPano="http://ns.google.com/photos/1.0/panorama/" {}/>'
    "</rdf:RDF></x:xmpmeta>"
)


def _parse_properties(xmp: bytes | None) -> dict[str, str]:
    if not xmp or b"GPano:" not in xmp:
        return {}
    properties = {name.decode(): value.decode() for name, value in re.findall(_PROPERTY_PATTERN, xmp)}
    return {name: properties[name] for name in _PROPERTY_NAMES if name in properties}


def is_equirectangular(xmp: bytes | None) -> bool:
    """Return whether an XMP packet describes an equirectangular projection that spans 360 degrees."""
    properties = _parse_properties(xmp)
    full_width = properties.get("FullPanoWidthPixels")
    is_full_circle = full_width is None or properties.get("CroppedAreaImageWidthPixels", full_width) == full_width
    return properties.get("ProjectionType", "").lower() == "equirectangular" and is_full_circle


def filter_xmp(xmp: bytes | None) -> bytes | None:
    """Return a new XMP packet with only the GPano properties of `xmp`, or None if it has none."""
    attributes = [f'GPano:{name}="{value}"' for name, value in _parse_properties(xmp).items()]
    return _PACKET_TEMPLATE.format(" ".join(attributes)).encode() if attributes else None
