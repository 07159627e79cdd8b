"""Reads one Pascal VOC annotation file."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable
from typing import Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import XMLParser

from prefetchd.data.index.builder import Row
from prefetchd.data.index.cleaning import NO_BOX
from prefetchd.data.sources import shapes, text
from prefetchd.data.sources.per_image import ImageAnnotation
from prefetchd_client.errors import DataError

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


def read_annotation(
    file: str, label_of: Callable[[str], int], data: bytes | None = None
) -> ImageAnnotation:
    """`data` is the file's content, if it is at hand."""
    root = _parse(file, text.read_bytes(file, limit=2**22) if data is None else data)
    of_many = any(own.attrib or root.tag == "annotations" for own in root.iterfind("image"))
    if root.tag not in ("annotation", "annotations") or of_many:
        raise DataError(
            f"{file} is not a Pascal VOC file, which has objects in an <annotation>. Move it away, "
            "or pass format= for its own format."
        )
    if root.find(".//object") is None and root.find(".//bndbox/*") is not None:
        raise DataError(f"{file} has boxes, and no <object>. Put each in one, with its <name>.")
    place = "<size>"
    try:
        size = text.side(_text(root, "size/width")), text.side(_text(root, "size/height"))
        rows = []
        for number, element in enumerate(root.iterfind(".//object"), 1):
            place = f"object {number}"
            if _text(element, "deleted") != "1":  # MIT's LabelMe keeps what was erased.
                rows.append(_row(element, label_of, (file, place)))
    except ValueError as error:
        raise DataError(f"In {file}, {place}: {error}.") from None
    return ImageAnnotation(_text(root, "filename") or _text(root, "path"), size, rows)


def _parse(file: str, data: bytes) -> Element:
    declared = _ENCODING.match(data)
    try:
        # Tools on Windows write <path> in the local code page, so only names must be readable.
        encoding = declared[1].decode() if declared else json.detect_encoding(data)
        content = _DECLARATION.sub("", data.decode(encoding, "replace"))
        parser = XMLParser(target=_Tree())
        parser.feed(content.rstrip("\0\x1a"))
        root: Element = parser.close()
    except DefusedXmlException:
        raise DataError(
            f"{file} declares XML entities, which are not expanded. Remove its <!DOCTYPE>."
        ) from None
    except (ParseError, ValueError, LookupError) as error:
        raise DataError(f"{file} is not valid XML: {error}.") from None
    return root


def _row(element: Element, label_of: Callable[[str], int], place: tuple[str, str]) -> Row:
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
