"""LabelMe's JSON: a file of shapes, or of flags for classes, for each image."""

from __future__ import annotations

import base64
import io
import json
import math
import re
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from PIL import Image

from prefetchd.data import outlines
from prefetchd.data.formats import shapes, text
from prefetchd.data.formats.plan import ImageAnnotation, LabelOf
from prefetchd.data.index.builder import Row
from prefetchd.data.outlines import Runs
from prefetchd.images.image_file import MAX_PIXELS

NEEDS, LIMIT = '"shapes"', 2**26  # The image itself is often in the file.
_KEYS = re.compile(r'"shapes"\s*:\s*\[\s*[]{]|"imagePath"')
_NO_AREA = ("point", "points", "line", "linestrip")
_IGNORED = "__ignore__"


class _Shape(Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None
    mask: str | None = None
    difficult: bool | None = None

    def __post_init__(self) -> None:
        self.shape_type = (self.shape_type or "polygon").strip().lower()


class _Sheet(Struct, rename="camel"):
    shapes: list[_Shape]
    flags: dict[str, Any] | None = None
    image_path: str | None = None
    image_width: float | str | None = None
    image_height: float | str | None = None


def recognises(name: str, head: str) -> bool:
    return bool(_KEYS.search(head))


def parse(file: str, data: bytes, label_of: LabelOf) -> ImageAnnotation:
    rows: list[Row] = []
    groups: dict[tuple[str | int, int | str], int] = {}  # Each one's place in `rows`.
    no_area = []
    with text.Blame(file) as blame:
        sheet = msgspec.convert(json.loads(text.decode(data)), _Sheet, strict=False)
        size = text.side(sheet.image_width), text.side(sheet.image_height)
        flags = [name for name, on in (sheet.flags or {}).items() if on and not sheet.shapes]
        for number, shape in enumerate(sheet.shapes):
            blame.place = f"shapes[{number}]"
            if shape.shape_type in _NO_AREA:
                no_area.append((file, f"{blame.place}, a {shape.shape_type}"))
                continue
            row, at = _row(shape, size, (file, blame.place), label_of), len(rows)
            if shape.group_id is not None and isinstance(row.outline, list):
                at = groups.setdefault((shape.label, shape.group_id), at)
            rows[at : at + 1] = [_joined(rows[at], row) if at < len(rows) else row]
    flags = [flag for flag in flags if flag != _IGNORED]
    return ImageAnnotation(rows, sheet.image_path or "", size, no_area, flags)


def _row(shape: _Shape, size: tuple[int, int], place: tuple[str, str], label_of: LabelOf) -> Row:
    kind, name = shape.shape_type or "polygon", str(shape.label).strip()
    if not name:
        raise ValueError("it has no label")
    points = [value for point in shape.points for value in point]
    label, crowd = (-1, True) if name == _IGNORED else (label_of(name), bool(shape.difficult))
    if kind == "polygon":
        return Row(label, shapes.bounds(points), place, crowd, [points])
    if kind == "rectangle" and len(points) in (4, 8):
        return Row(label, shapes.bounds(points), place, crowd)
    if kind in ("rotation", "oriented_rectangle") and len(points) == 8:
        return shapes.oriented(label, points, place, crowd)
    if kind == "circle" and len(points) == 4:
        (x, y), radius = shape.points[0], math.dist(*shape.points)
        box = x - radius, y - radius, x + radius, y + radius
        return Row(label, box, place, crowd, [shapes.ellipse(box)])
    if kind == "mask" and len(points) == 4:
        runs = _runs(shape.mask or "", shapes.bounds(points), size)
        return Row(label, outlines.box_of(runs), place, crowd, runs)
    raise ValueError(f"a {kind[:40]!r} of {len(shape.points)} points is no shape that can be read")


def _joined(first: Row, second: Row) -> Row:
    """Outlines of one label and group are the parts of one object."""
    assert isinstance(first.outline, list)
    assert isinstance(second.outline, list)
    first.outline.extend(second.outline)
    return first._replace(box=shapes.bounds([*first.box, *second.box]), more={})


def _runs(encoded: str, box: Sequence[float], size: tuple[int, int]) -> Runs:
    if not 0 < size[0] * size[1] <= MAX_PIXELS or not all(abs(value) < 2**31 for value in box):
        raise ValueError("a mask needs its own place, and imageWidth and imageHeight")
    try:
        with Image.open(io.BytesIO(base64.b64decode(encoded)), formats=["PNG"]) as image:
            if image.width > 2 * size[0] or image.height > 2 * size[1]:
                raise ValueError("it is larger than its image")
            patch = np.asarray(image.convert("L")) > 0
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"its mask is not a PNG that can be read: {error}") from None
    return shapes.runs_of(patch, int(box[0]), int(box[1]), size)
