"""Streams CVAT's XML of any size into plain records: labels, images and shapes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from xml.parsers import expat

from prefetchd.data.formats import text
from prefetchd.data.index.spool import Journal
from prefetchd.data.storage.path import DataPath

_CHUNK, _MAX_ELEMENT, _MAX_DEPTH = 2**20, 2**24, 64
_CROWD = ("iscrowd", "is_crowd", "crowd", "difficult", "ignore")

CvatShape = tuple[str, int, dict[str, str], list[Any]]
"""An element's tag, line and attributes, and the shapes in it."""


@dataclass
class CvatFile:
    """What a file holds. `records` has (image's name or frame's number, subset, shapes)."""

    labels: list[dict[str, str]] = field(default_factory=list)  # Each with name, type and parent.
    images: Journal = field(default_factory=Journal)  # Name, subset, width and height.
    records: Journal = field(default_factory=Journal)
    subsets: set[str] = field(default_factory=set)
    drawn: set[tuple[str, str]] = field(default_factory=set)  # Each shape's tag and label.
    frames: set[tuple[int, str]] = field(default_factory=set)  # Those with tracks, by subset.
    gaps: Journal = field(default_factory=Journal)  # Subset, a key frame's shape, and the next.
    only_key_frames: bool = True
    starts_at_zero: bool = True


def parse(file: DataPath, report: Callable[[float], None]) -> CvatFile:
    parser = expat.ParserCreate("utf-8")
    handler, size, fed = _Handler(parser), file.stat().size, 0
    with text.Blame(file) as blame, text.decoded(file.stream()) as content:
        try:
            while data := content.read(_CHUNK).rstrip("\x1a"):
                parser.Parse(encoded := (data if fed else data.lstrip()).encode())
                if (fed := fed + len(encoded)) - handler.mark > _MAX_ELEMENT:
                    raise ValueError("an element is too large: the limit is 16 MiB")
                report(min(1, fed / size))
            parser.Parse(b"", True)
        except expat.ExpatError as error:
            raise ValueError(f"it is not valid XML: {error}") from None
        finally:
            blame.place = f"line {parser.CurrentLineNumber}"
    return handler.found


class _Handler:
    """Takes expat's events. It holds one image, or one shape of a track, at a time."""

    def __init__(self, parser: expat.XMLParserType) -> None:
        self.found, self.mark = CvatFile(), 0
        self._parser = parser
        self._open: list[CvatShape] = []
        self._text: list[str] = []
        self._shown: CvatShape | None = None  # The open track's latest shape, unless it left there.
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.EntityDeclHandler = self._refuse

    def _refuse(self, *_: object) -> None:
        raise ValueError("it declares XML entities, which are not expanded. Remove its <!DOCTYPE>")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        opened, parser = self._open, self._parser
        if not opened and tag != "annotations":
            raise ValueError(f"it opens with <{tag[:40]}>, and a CVAT file with <annotations>")
        if len(opened) >= _MAX_DEPTH:
            raise ValueError("it is nested too deeply")
        if len(opened) == 1 or (len(opened) == 2 and opened[1][0] == "track"):
            self.mark = parser.CurrentByteIndex
        elif tag in ("name", "type", "parent", "attribute", "start_frame"):
            self._text = []
            parser.CharacterDataHandler = self._text.append
        opened.append((tag, parser.CurrentLineNumber, attributes, []))

    def _end(self, tag: str) -> None:
        opened = self._open
        element = _, _, attributes, _ = opened.pop()
        if not opened:
            return
        if len(opened) == 1:
            self._end_top(element)
            return
        self._parser.CharacterDataHandler = None
        above = opened[-1]
        if opened[1][0] == "meta":
            if above[0] == "label" and tag in ("name", "type", "parent"):
                above[2][tag] = "".join(self._text).strip()
            elif tag == "label" and attributes.get("name"):
                self.found.labels.append(attributes)
            elif tag == "start_frame":
                self.found.starts_at_zero &= not "".join(self._text).strip().strip("0")
        elif tag == "attribute":
            if attributes.get("name", "").lower() in _CROWD:
                on = "".join(self._text).strip().lower() in ("true", "1", "yes")
                above[2]["crowd"] = above[2].get("crowd") or "1" * on
        elif above[0] != "track":
            above[3].append(element)
        elif tag != "track":
            attributes["label"] = above[2].get("label", "")
            self._end_tracked(element, opened[1][2].get("subset", ""))

    def _end_tracked(self, shape: CvatShape, subset: str) -> None:
        given, outside = shape[2].get("frame", ""), shape[2].get("outside") == "1"
        if not (given.isdecimal() and len(given) < 10):
            raise ValueError(f"the frame {given[:40]!r} is not a whole number")
        frame, before = int(given), self._shown
        if before and frame > int(before[2]["frame"]) + 1:
            self.found.gaps.log((subset, before, shape))
        self._shown = None if outside else shape
        self.found.only_key_frames &= shape[2].get("keyframe") != "0"
        if not outside:
            self.found.frames.add((frame, subset))
            self._log(frame, subset, [shape])

    def _end_top(self, element: CvatShape) -> None:
        tag, _, attributes, shapes = element
        subset, last, self._shown = attributes.get("subset", ""), self._shown, None
        if last and last[2].get("keyframe") == "1" and "task_id" not in attributes:
            self.found.gaps.log((subset, last, None))  # It stays until the video ends.
        if tag == "image":
            if not (name := attributes.get("name")):
                raise ValueError("an <image> has no name")
            size = text.side(attributes.get("width")), text.side(attributes.get("height"))
            self.found.images.log((name, subset, *size))
            self._log(name, subset, shapes)
        elif tag == "tag":
            raise ValueError('tags of frames are not read. Export "CVAT for images"')
        elif tag not in ("version", "meta", "track"):
            raise ValueError(f"<{tag[:40]}> is no part of a CVAT file")

    def _log(self, image: str | int, subset: str, shapes: list[CvatShape]) -> None:
        self.found.subsets.add(subset)
        self.found.drawn.update((shape[0], shape[2].get("label", "")) for shape in shapes)
        self.found.records.log((image, subset, shapes))
