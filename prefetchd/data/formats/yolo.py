"""YOLO's label files, whose rows are boxes, polygons or boxes with keypoints, as fractions."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from prefetchd.data.formats import shapes, text, yolo_config
from prefetchd.data.formats.plan import DataPlan
from prefetchd.data.index.builder import Builder, Row
from prefetchd.data.index.findings import Kind
from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError

_BETWEEN = re.compile(r"\s*[;,]\s+|\s*;|\s+")
_FARTHEST = 1.5  # Tools let boxes overshoot a little. Past this, a value is no fraction.
_ENOUGH_ROWS = 1000
_ROUNDING = 0.003  # A pixel or two, as a fraction.


def recognises(name: str, head: str) -> bool:
    """Tell whether a file opens with numbers, unlike a caption, a read-me or a table."""
    first = next(filter(None, map(_fields, head[:4096].splitlines())), [])
    numeric = [bool(re.fullmatch(r"[-+\u2212\d.,eE]+", field)) for field in first]
    if len(first) < 4 or any(map(text.is_image, first)):
        return len(first) > 1 and all(numeric)
    return all(numeric[1:4]) or all(numeric[-4:])  # The class may be a name, by mistake.


def read(
    plan: DataPlan,
    builder: Builder,
    images: Sequence[tuple[str, str | None]],
    of_other_splits: Callable[[], Sequence[str]],
) -> None:
    """Add images with their label files. Without names, other splits' files count the classes."""
    config = yolo_config.read_classes(plan.names, builder)
    labels = {int(number): label for label, number in enumerate(builder.category_ids)}
    reader, signs, highest = LabelReader(labels or None, config.kpt_shape), _PoseSigns(), -1
    root, builder.has_boxes = builder.root, True

    def at(file: str) -> DataPath:
        return DataPath(file, root.storages)

    def rows_of(file: str, size: tuple[int, int]) -> list[Row]:
        builder.watch(path := at(file))
        return reader.read(file, text.read_bytes(path), size)

    title = f"Indexing {plan.top.name}"
    for image, file in builder.progress(
        images, title, lambda i: (root / i[0], at(i[1]) if i[1] else None)
    ):
        position = builder.add_image(image, image, measured=(size := builder.measure(image)))
        if file is None:
            builder.note(Kind.NO_LABELS, position)
            continue
        size = abs(size[0]), abs(size[1])  # One that cannot be measured counts as one pixel.
        builder.add_rows(position, rows := rows_of(file, size))
        signs.add(rows, size)
        highest = max([highest, *(row.label for row in rows)])
    outlined = builder.origin.format and (builder.origin.masks or builder.origin.oriented)
    if (count := signs.likely_shape()) and not outlined:
        raise DataError(
            f"In {signs.place[0]}, each row, such as {signs.place[1]}, is like a box with {count} "
            "numbers of keypoints in it. Declare those with kpt_shape in data.yaml. If they are "
            'polygons, pass masks=True and format="yolo".'
        )
    if not labels:
        title = "Counting the classes of other splits"
        for file in builder.progress(of_other_splits(), title, lambda file: [at(file)]):
            with contextlib.suppress(DataError):  # It is reported when its own split is read.
                highest = max([highest, *(row.label for row in rows_of(file, (1, 1)))])
        builder.number_classes(highest + 1)


@dataclass(frozen=True)
class LabelReader:
    """Turns label files into rows.

    `labels` has the label of each class number; without it, a number is its own label.
    """

    labels: Mapping[int, int] | None
    kpt_shape: tuple[int, int] | None

    def read(self, file: str, data: bytes, size: tuple[int, int]) -> list[Row]:
        return text.rows_of(file, data, lambda line, place: self._row(_fields(line), size, place))

    def _row(self, fields: list[str], size: tuple[int, int], place: tuple[str, str]) -> Row | None:
        if not fields:
            return None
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
            more = {"oriented_boxes": polygon} if len(polygon) == 8 else {}
            return Row(label, shapes.bounds(polygon), place, outline=[polygon], more=more)
        if count:
            raise ValueError(
                f"it has {len(fields)} values, and kpt_shape needs {5 + count * depth}"
            )
        raise ValueError(
            f"it has {len(fields)} values. A row is a class and then x y width height, or three or "
            "more points. Keypoints need kpt_shape in data.yaml, and scores must be removed"
        )


class _PoseSigns:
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

        flagged = len(rest) % 3 == 0 and all(round(flag, 6) in (0, 1) for flag in rest[2::3])
        step = 3 if flagged else 2
        self._rows += 1
        self._holding += holds(rest[::step], rest[1::step])
        self._apart += not holds([w], [h])

    def likely_shape(self) -> int:
        """Return how many numbers follow the box, or 0 if these are polygons."""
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
    return all(abs(found - given) < _ROUNDING for found, given in zip(box, values, strict=False))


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
