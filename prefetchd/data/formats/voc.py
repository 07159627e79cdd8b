"""Pascal VOC: an XML file for each image."""

from __future__ import annotations

import math
import re
from typing import Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import XMLParser

from prefetchd.data.formats import cvat, shapes, text
from prefetchd.data.formats.plan import ImageAnnotation, LabelOf
from prefetchd.data.index.builder import Row
from prefetchd.data.index.cleaning import NO_BOX

NEEDS, LIMIT = "an <annotation>", 2**22
_MAX_DEPTH = 64
_DECLARATION = re.compile(r"\A\s*<\?xml[^>]*\?>")
_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["'](?!(?i:utf))([\w.-]+)""")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_ROTATED = ("cx", "cy", "w", "h", "angle")  # As roLabelImg writes them, in radians clockwise.


class _Tree(TreeBuilder):
    """Tags lose their case and namespace."""

    depth = 0

    def start(self, tag: str, attrs: dict[Any, Any], /) -> Element:
        self.depth += 1
        if self.depth > _MAX_DEPTH:
            raise ValueError("it is nested too deeply")
        return super().start(tag.rpartition("}")[2].lower(), attrs)

    def end(self, tag: str, /) -> Element:
        self.depth -= 1
        return super().end(tag.rpartition("}")[2].lower())


def recognises(name: str, head: str) -> bool:
    """Tell by its first bytes whether an XML file is Pascal VOC's.

    An empty file, or one with entities, is taken so that it is refused.
    """
    return bool(re.search(r"(?i)<annotation|<!entity|\A\s*\Z", head)) and not cvat.recognises(
        name, head
    )


def parse(file: str, data: bytes, label_of: LabelOf) -> ImageAnnotation:
    with text.Blame(file) as blame:
        root, rows = _tree(data), []
        of_many = any(one.attrib or root.tag == "annotations" for one in root.iterfind("image"))
        if root.tag not in ("annotation", "annotations") or of_many:
            raise ValueError("it is not a Pascal VOC file. Move it away, or pass its own format=")
        if root.find(".//object") is None and root.find(".//bndbox/*") is not None:
            raise ValueError("it has boxes, and no <object>. Put each in one, with its <name>")
        blame.place = "<size>"
        size = text.side(_text(root, "size/width")), text.side(_text(root, "size/height"))
        for number, element in enumerate(root.iterfind(".//object"), 1):
            blame.place = f"object {number}"
            if _text(element, "deleted") != "1":  # MIT's LabelMe keeps what was erased.
                rows.append(_row(element, label_of, (file, blame.place)))
    return ImageAnnotation(rows, _text(root, "filename") or _text(root, "path"), size)


def _tree(data: bytes) -> Element:
    declared, parser = _ENCODING.match(data), XMLParser(target=_Tree())
    try:
        # Tools on Windows write <path> in the local code page, so only names must be readable.
        content = text.decode(data, "replace", declared[1].decode() if declared else None)
        parser.feed(_DECLARATION.sub("", content))
        root: Element = parser.close()
    except DefusedXmlException:
        raise ValueError("its XML entities are not expanded. Remove its <!DOCTYPE>") from None
    except (ParseError, LookupError) as error:
        raise ValueError(f"it is not valid XML: {error}") from None
    return root


def _row(element: Element, label_of: LabelOf, place: tuple[str, str]) -> Row:
    name = _text(element, "name")
    if not name:
        raise ValueError("it has no <name>")
    if "\ufffd" in name:
        raise ValueError(f"the name {name!r} is not in the file's encoding. Save it as UTF-8")
    points = element.iterfind("polygon//*")
    polygon = [text.number((e.text or "").strip()) for e in points if e.tag.startswith(("x", "y"))]
    corners = [_text(element, f"bndbox/{corner}") for corner in _CORNERS]
    if any(corners) and not all(corners):
        raise ValueError(f"its <bndbox> has no <{_CORNERS[corners.index('')]}>")
    if len(element.findall("bndbox")) > 1:
        raise ValueError("it has more than one <bndbox>. Give each an <object> of its own")
    box = list(map(text.number, corners)) if any(corners) else NO_BOX
    difficult = abs(text.optional_number(_text(element, "difficult"))) > 0
    if element.find("robndbox") is not None:
        values = [_text(element, f"robndbox/{part}") for part in _ROTATED]
        if not all(values):
            raise ValueError(f"its <robndbox> has no <{_ROTATED[values.index('')]}>")
        x, y, w, h, angle = map(text.number, values)
        turned = shapes.turned((x - w / 2, y - h / 2, x + w / 2, y + h / 2), angle)
        return shapes.oriented(label_of(name), turned, place, difficult)
    for attribute in element.iterfind("attributes/attribute"):  # CVAT's, in degrees clockwise.
        rotation = _text(attribute, "value") if _text(attribute, "name") == "rotation" else ""
        if rotation and any(corners) and (angle := math.radians(text.number(rotation))):
            return shapes.oriented(label_of(name), shapes.turned(box, angle), place, difficult)
    return Row(label_of(name), box, place, difficult, [polygon] if polygon else None)


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()
