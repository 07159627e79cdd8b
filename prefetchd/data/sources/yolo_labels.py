"""Reads one YOLO label file, whose rows are boxes, polygons or boxes with keypoints."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from prefetchd.data.index.builder import Row
from prefetchd.data.index.cleaning import NO_BOX
from prefetchd.data.sources import text
from prefetchd.data.sources.files import is_image
from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError

_BETWEEN = re.compile(r"\s*[;,]\s+|\s*;|\s+")
_FARTHEST = 1.5  # Tools let boxes overshoot a little. Past this, a value is no fraction.
_ENOUGH_ROWS = 1000
_ROUNDING = 0.003  # A pixel or two, as a fraction.


@dataclass(frozen=True)
class LabelReader:
    """Turns label files into rows.

    `labels` has the label of each class number; without it, a number is its own label.
    """

    labels: Mapping[int, int] | None
    kpt_shape: tuple[int, int] | None

    def read(
        self, file: str, size: tuple[int, int] = (1, 1), data: bytes | None = None
    ) -> list[Row]:
        """`data` is the file's content, if it is at hand."""
        rows = []
        for number, line in text.read_lines(file) if data is None else text.lines_of(data, file):
            if fields := _fields(line):
                try:
                    rows.append(self._row(fields, size, (file, f"line {number}")))
                except ValueError as error:
                    raise DataError(f"In {file}, line {number}: {error}.") from None
        return rows

    def _row(self, fields: list[str], size: tuple[int, int], place: tuple[str, str]) -> Row:
        label = text.class_number(fields[0])
        if self.labels is not None:
            if label not in self.labels:
                raise ValueError(
                    f"class {label} is not among the dataset's {len(self.labels)}, which count "
                    "from 0. Add it to the list of names, or correct the row"
                )
            label = self.labels[label]
        values = _numbers(fields[1:])
        count, depth = self.kpt_shape or (0, 2)
        if len(values) in (4, 4 + count * depth):
            x, y, w, h = _pixels(values[:4], size)
            box = x - w / 2, y - h / 2, x + w / 2, y + h / 2
            return Row(label, box, place, keypoints=_keypoints(values[4:], depth, size))
        if len(values) >= 6 and len(values) % 2 == 0 and not count:
            polygon = _pixels(values[4:] if _opens_with_its_box(values) else values, size)
            xs, ys = polygon[::2], polygon[1::2]
            box = (min(xs), min(ys), max(xs), max(ys)) if math.isfinite(sum(polygon)) else NO_BOX
            more = {"oriented_boxes": polygon} if len(polygon) == 8 else {}
            return Row(label, box, place, outline=[polygon], more=more)
        if count:
            raise ValueError(
                f"it has {len(fields)} values, and kpt_shape needs {5 + count * depth}"
            )
        raise ValueError(
            f"it has {len(fields)} values. A row is a class and then x y width height, or three or "
            "more points. Keypoints need kpt_shape in data.yaml, and scores must be removed"
        )


class PoseSigns:
    """Tells boxes with keypoints from polygons, which have as many numbers, over a whole dataset.

    All rows are then of one length. Their first four numbers make a box that holds the other
    points, but not the width and height, as it would if those were a point of an outline.
    """

    def __init__(self) -> None:
        self._lengths: set[int] = set()
        self._rows = self._holding = self._apart = 0
        self.place = ("", "")

    def add(self, rows: Sequence[Row], size: tuple[int, int]) -> None:
        for row in rows:
            if len(self._lengths) > 1 or self._rows >= _ENOUGH_ROWS:
                return
            values = row.outline[0] if isinstance(row.outline, list) else ()
            self._lengths.add(len(values))
            if values:
                self._count([value / size[at % 2] for at, value in enumerate(values)])
                self.place = row.place

    def _count(self, values: list[float]) -> None:
        x, y, w, h, *rest = values

        def holds(xs: list[float], ys: list[float]) -> bool:
            points = [point for point in zip(xs, ys, strict=True) if any(point)]
            return all(abs(px - x) <= 0.6 * w and abs(py - y) <= 0.6 * h for px, py in points)

        flagged = len(rest) % 3 == 0 and all(round(own, 6) in (0, 1) for own in rest[2::3])
        step = 3 if flagged else 2
        self._rows += 1
        self._holding += holds(rest[::step], rest[1::step])
        self._apart += not holds([w], [h])

    def likely_shape(self) -> int:
        """How many numbers follow the box, or 0 if these are polygons."""
        length = max(self._lengths) if len(self._lengths) == 1 else 0
        enough = length > 8 or self._rows >= 10
        posed = enough and self._holding >= 0.9 * self._rows and 2 * self._apart > self._rows
        return length - 4 if posed else 0


def _opens_with_its_box(values: list[float]) -> bool:
    """Some converters write a polygon's box before its points."""
    xs, ys = values[4::2], values[5::2]
    if len(xs) < 3 or not abs(max(xs) - min(xs) - values[2]) < _ROUNDING:
        return False
    box = (min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2, values[2], max(ys) - min(ys)
    return all(abs(own - given) < _ROUNDING for own, given in zip(box, values, strict=False))


def holds_rows(file: DataPath) -> bool | None:
    return opens_with_row(file.head(4096))


def opens_with_row(data: bytes) -> bool | None:
    """Whether it opens with numbers, unlike a caption or a read-me. None if it is empty."""
    head = data.replace(b"\0", b"").decode("ascii", "ignore")
    first = next(filter(None, map(_fields, head.splitlines())), None)
    if first is None:
        return None
    if any(map(is_image, first)):  # A table's row.
        return False
    numeric = [bool(re.fullmatch(r"[-+\d.,eE]+", field)) for field in first]
    if len(first) < 4:
        return len(first) > 1 and all(numeric)
    return all(numeric[1:4]) or all(numeric[-4:])  # The class may be a name, by mistake.


def _fields(line: str) -> list[str]:
    """Commas separate values only before a space, or if nothing else does."""
    line = line.partition("#")[0].strip().rstrip(",;")
    fields = _BETWEEN.split(line) if "," in line or ";" in line else line.split()
    return line.split(",") if len(fields) == 1 else fields


def _numbers(fields: list[str]) -> list[float]:
    """The usual spelling is tried first, for speed. In a fraction, any comma is a decimal one."""
    try:
        return list(map(float, fields))
    except ValueError:
        return [text.number(field.replace(",", ".")) for field in fields]


def _pixels(fractions: Sequence[float], size: tuple[int, int]) -> list[float]:
    if far := [value for value in fractions if _FARTHEST < abs(value) < math.inf]:
        raise ValueError(
            f"{far[0]:g} is not a fraction of the image's size. YOLO's values run from 0 to 1, so "
            "divide pixels by the width and the height. Keypoints need kpt_shape in data.yaml"
        )
    return [value * size[at % 2] for at, value in enumerate(fractions)]


def _keypoints(values: list[float], depth: int, size: tuple[int, int]) -> list[float]:
    points: list[float] = []
    for at in range(0, len(values), depth):
        x, y = values[at : at + 2]
        visibility = values[at + 2] if depth == 3 else 2.0 * (min(x, y) >= 0 and max(x, y) > 0)
        points += [*_pixels((x, y), size), visibility] if visibility > 0 else [0, 0, 0]
    return points
