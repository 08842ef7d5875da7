"""Editing an XMP packet's RDF tree without disturbing what it already holds.

A DOM keeps prefixes, comments and unknown properties, which ElementTree does not. RDF has three spellings of a
structure: attributes on the property, `rdf:parseType="Resource"`, and a nested `rdf:Description`. All are read.
Names such as "mwg-rs:Area" use the prefixes of `NAMESPACES`, whatever prefixes the packet itself declares.
"""

from collections.abc import Iterator, Mapping
from xml.dom import XMLNS_NAMESPACE, minidom
from xml.dom.minidom import Element, Text
from xml.parsers.expat import ExpatError

from denseface.errors import LabelError

NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "mwg-rs": "http://www.metadataworkinggroup.com/schemas/regions/",
    "stArea": "http://ns.adobe.com/xmp/sType/Area#",
    "stDim": "http://ns.adobe.com/xap/1.0/sType/Dimensions#",
    "MP": "http://ns.microsoft.com/photo/1.2/",
    "MPRI": "http://ns.microsoft.com/photo/1.2/t/RegionInfo#",
    "MPReg": "http://ns.microsoft.com/photo/1.2/t/Region#",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "xmpNote": "http://ns.adobe.com/xmp/note/",
}
EMPTY_PACKET = (
    '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>'
    f'<x:xmpmeta xmlns:x="adobe:ns:meta/">\n <rdf:RDF xmlns:rdf="{NAMESPACES["rdf"]}">\n </rdf:RDF>\n</x:xmpmeta>'
    '<?xpacket end="w"?>'
).encode()


def _resolve_name(name: str) -> tuple[str, str]:
    prefix, local_name = name.split(":")
    return NAMESPACES[prefix], local_name


def _iterate_ancestors(element: Element) -> Iterator[Element]:
    """Yield `element`, then each element above it."""
    node: object = element
    while isinstance(node, Element):
        yield node
        node = node.parentNode


def list_children(parent: Element | None, name: str) -> list[Element]:
    """Return the child elements called `name`."""
    expected = _resolve_name(name)
    children = parent.childNodes if parent else ()
    return [node for node in children if isinstance(node, Element) and (node.namespaceURI, node.localName) == expected]


def _get_field_container(struct: Element) -> Element:
    return next(iter(list_children(struct, "rdf:Description")), struct)


def find_field(struct: Element | None, name: str) -> Element | None:
    """Return the element of a structure's field, or None if it is missing or written as an attribute."""
    return next(iter(list_children(_get_field_container(struct), name)), None) if struct else None


def get_field_text(struct: Element | None, name: str) -> str:
    """Return the value of a structure's simple field, or "" if it is missing."""
    if struct is None:
        return ""
    if field := find_field(struct, name):
        return "".join(node.data for node in field.childNodes if isinstance(node, Text)).strip()
    return _get_field_container(struct).getAttributeNS(*_resolve_name(name)).strip()


def remove_field(struct: Element, name: str) -> None:
    """Remove a structure's field, in either spelling, if it exists."""
    container = _get_field_container(struct)
    if field := find_field(struct, name):
        container.removeChild(field)
    if container.hasAttributeNS(*_resolve_name(name)):
        container.removeAttributeNS(*_resolve_name(name))


def find_array(array_property: Element | None) -> Element | None:
    """Return the `rdf:Bag` or `rdf:Seq` of a property."""
    return next(iter(list_children(array_property, "rdf:Bag") + list_children(array_property, "rdf:Seq")), None)


class XmpDocument:
    """A parsed XMP packet.

    Args:
        packet: The packet's bytes.
        location: The file that holds it, for error messages.

    Raises:
        LabelError: `packet` is not XMP.
    """

    def __init__(self, packet: bytes = EMPTY_PACKET, location: str = "") -> None:
        try:
            self._document = minidom.parseString(packet)
        except (ExpatError, ValueError, LookupError) as error:
            raise LabelError(f"{location}: not valid XML: {error}") from error
        rdf_elements = self._document.getElementsByTagNameNS(*_resolve_name("rdf:RDF"))
        if not rdf_elements:
            raise LabelError(f"{location}: not XMP, because it has no rdf:RDF element")
        self._rdf_element = rdf_elements[0]

    @property
    def descriptions(self) -> list[Element]:
        """The top-level `rdf:Description` elements, over which the image's properties are spread."""
        return list_children(self._rdf_element, "rdf:Description")

    def find_property(self, name: str) -> Element | None:
        """Return the element of a top-level structure or array."""
        return next(filter(None, (find_field(description, name) for description in self.descriptions)), None)

    def add_property(self, name: str) -> Element:
        """Add an empty top-level structure, in an `rdf:Description` of its own."""
        subjects = [description.getAttributeNS(*_resolve_name("rdf:about")) for description in self.descriptions]
        description = self.append_element(self._rdf_element, "rdf:Description")
        description.setAttributeNS(NAMESPACES["rdf"], "rdf:about", subjects[0] if subjects else "")
        return self.append_struct(description, name)

    def _declare_prefix(self, element: Element, prefix: str) -> None:
        """Bind `prefix` for `element`: on its top-level description, or on itself if the prefix is taken."""
        attribute = f"xmlns:{prefix}"
        ancestors = list(_iterate_ancestors(element))
        bound_uri = next(filter(None, (ancestor.getAttribute(attribute) for ancestor in ancestors)), None)
        if bound_uri != NAMESPACES[prefix]:
            description = ancestors[ancestors.index(self._rdf_element) - 1]
            (element if bound_uri else description).setAttributeNS(XMLNS_NAMESPACE, attribute, NAMESPACES[prefix])

    def append_element(self, parent: Element, name: str) -> Element:
        """Append an indented, empty element."""
        indent = "\n" + " " * len(list(_iterate_ancestors(parent)))
        last_node = parent.lastChild
        if not (isinstance(last_node, Text) and last_node.data.isspace()):
            last_node = parent.appendChild(self._document.createTextNode(indent[:-1]))
        element = self._document.createElementNS(_resolve_name(name)[0], name)
        parent.insertBefore(self._document.createTextNode(indent), last_node)
        parent.insertBefore(element, last_node)
        self._declare_prefix(element, name.split(":")[0])
        return element

    def open_struct(self, struct: Element) -> Element:
        """Return the element that takes a structure's new fields. A structure of attributes is respelled for that."""
        container = _get_field_container(struct)
        if container is not struct or struct.hasAttributeNS(*_resolve_name("rdf:parseType")):
            return container
        container = self.append_element(struct, "rdf:Description")
        for attribute in list(struct.attributes.values()):
            if attribute.namespaceURI != XMLNS_NAMESPACE:
                container.setAttributeNS(attribute.namespaceURI, attribute.name, attribute.value)
                struct.removeAttribute(attribute.name)
        return container

    def append_fields(self, container: Element, fields: Mapping[str, str]) -> None:
        """Append a simple field for each name and value."""
        for name, value in fields.items():
            self.append_element(container, name).appendChild(self._document.createTextNode(value))

    def append_struct(self, container: Element, name: str, fields: Mapping[str, str] | None = None) -> Element:
        """Append a structure with the simple `fields`."""
        struct = self.append_element(container, name)
        self._declare_prefix(struct, "rdf")
        struct.setAttributeNS(NAMESPACES["rdf"], "rdf:parseType", "Resource")
        self.append_fields(struct, fields or {})
        return struct

    def serialize(self) -> bytes:
        """Return the packet as UTF-8."""
        text = "".join(f"{node.toxml()}\n" for node in self._document.childNodes)
        # A literal carriage return would be read back as a line feed.
        return text.replace("\r", "&#xD;").encode()
