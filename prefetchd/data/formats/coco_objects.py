"""Turns COCO's annotation records into objects. Outlines and keypoints stay text until needed."""

from __future__ import annotations

import functools
import math
import operator
import re
import struct
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Raw, Struct
from numpy.typing import NDArray

from prefetchd.data.formats import shapes, text
from prefetchd.data.formats.coco_extras import CocoExtras
from prefetchd.data.index.box_signs import BoxSigns
from prefetchd.data.index.cleaning import NO_BOX, UNLISTED
from prefetchd.data.outlines import Runs, Shape, decode_counts
from prefetchd.data.storage.path import DataPath
from prefetchd.data.targets.given import Annotations
from prefetchd_client.errors import DataError

Id = int | float | str
_Side = Annotated[int, Meta(ge=0, lt=2**31)]
_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,18})(?:\.0)?")
_NULL = Raw(b"null")


class Annotation(Struct, gc=False):
    image_id: Id | None
    category_id: Id
    bbox: list[float | str | None] | None = None
    iscrowd: bool | float | str | None = None
    area: float | str | None = None
    segmentation: Raw = _NULL
    keypoints: Raw = _NULL
    ignore: bool | float | str | None = None
    attributes: Raw = _NULL

    def has_shape(self) -> bool:
        return self.bbox is not None or self.segmentation != _NULL or self.keypoints != _NULL


class _Attributes(Struct, gc=False):
    rotation: float | None = None  # CVAT's, in degrees clockwise about the box's centre.


class _Rle(Struct, gc=False):
    size: tuple[_Side, _Side]
    counts: list[int] | str


_Value = float | None
_usual_outline = msgspec.json.Decoder(list[list[float]] | _Rle | None, strict=False)
_any_polygons = msgspec.json.Decoder(list[_Value | list[_Value | list[_Value]]], strict=False)
_attributes = msgspec.json.Decoder(_Attributes, strict=False)
_keypoints = msgspec.json.Decoder(list[_Value | list[_Value]] | None, strict=False)


class AnnotationChunk:
    """Some of a file's annotations, of which the first is number `first` in the file."""

    def __init__(
        self,
        file: DataPath,
        first: int,
        records: list[Annotation],
        positions: dict[Id | None, int],
        labels: dict[Id | None, int],
        keypoint_counts: list[int],
    ) -> None:
        self._file, self._first, self._records = file, first, records
        self._owners = _look_up([record.image_id for record in records], positions)
        self._labels = _look_up([record.category_id for record in records], labels)
        self._keypoint_counts = keypoint_counts
        self._corners: dict[int, list[float]] = {}
        if (unlisted := self._labels == UNLISTED).any():
            stray = records[number := int(unlisted.argmax())].category_id
            raise self._wrong(
                number, f'the category id {stray!r}, which "categories" does not list'
            )

    def classes(self) -> Iterator[tuple[int, int]]:
        """Yield (image's position, label), for a file whose annotations have no shapes."""
        for number, record in enumerate(self._records):
            if record.has_shape():
                raise self._wrong(number, "a box, and those before it have none. Put it first")
            yield int(self._owners[number]), int(self._labels[number])

    def read(self, signs: BoxSigns, sizes: NDArray[np.int32], extras: CocoExtras) -> Annotations:
        records = self._records
        rows = [record.bbox or NO_BOX for record in records]
        if set(map(len, rows)) - {4}:
            odd = next(number for number, row in enumerate(rows) if len(row) != 4)
            raise self._wrong(odd, f"a bbox of {len(rows[odd])} numbers, not [x, y, width, height]")
        boxes = self._numbers(functools.reduce(operator.iadd, rows, []), "bbox").reshape(-1, 4)
        area = self._numbers([record.area or 0.0 for record in records], "area")
        owned = self._owners >= 0
        signs.add(boxes[owned], sizes[self._owners[owned]], area[owned])
        with np.errstate(over="ignore", invalid="ignore"):
            boxes[:, 2:] += boxes[:, :2]
        for number, record in enumerate(records):
            if record.attributes is not _NULL and (angle := self._rotation(number)) is not None:
                self._corners[number] = shapes.turned(boxes[number].tolist(), math.radians(angle))
                boxes[number] = shapes.bounds(self._corners[number]) if angle else boxes[number]
        crowds = abs(self._numbers([record.iscrowd or 0.0 for record in records], "iscrowd")) > 0
        crowds |= abs(self._numbers([record.ignore or 0.0 for record in records], "ignore")) > 0

        def more(number: int) -> dict[str, Any]:
            corners = {"oriented_boxes": self._corners[number]} if number in self._corners else {}
            return corners | extras.of("object_extra", self._first + number)

        return Annotations(
            self._owners,
            self._labels,
            boxes,
            crowds,
            area,
            self._place,
            self._outline,
            self._points,
            more,
        )

    def _rotation(self, number: int) -> float | None:
        if b'"rotation"' not in (raw := bytes(self._records[number].attributes)) or raw[:1] != b"{":
            return None
        rotation: float | None = self._decode(_attributes, number, "attributes").rotation
        return rotation

    def _numbers(self, values: list[Any], field: str) -> NDArray[np.float64]:
        """Return a field's values as floats, with NaN for absent ones. Each record has as many."""
        numbers = np.empty(len(values))
        try:
            struct.pack_into(f"{len(values)}d", numbers.data, 0, *values)  # Faster than NumPy.
        except struct.error:
            for at, value in enumerate(values):
                try:
                    numbers[at] = text.optional_number(value)
                except ValueError as error:
                    number = at * len(self._records) // len(values)
                    raise self._wrong(number, f'a wrong "{field}": {error}') from None
        return numbers

    def _outline(self, number: int) -> Shape:
        raw = self._records[number].segmentation
        try:
            given = _usual_outline.decode(raw)
        except ValueError:
            if bytes(raw) in (b'""', b"{}"):
                return None
            given = self._decode(_any_polygons, number, "segmentation")
            if not all(isinstance(part, list) for part in given):
                given = [given]  # One polygon, without the list around it.
            given = [_flat(polygon) for polygon in given]
        if isinstance(given, _Rle):
            runs = given.counts
            counts = decode_counts(runs) if isinstance(runs, str) else runs
            if not counts or not 0 <= min(counts) <= max(counts) < 2**32:
                counts = []
            return Runs(given.size[1], given.size[0], np.array(counts, np.uint32))
        if given and all(len(part) == 2 for part in given):
            return [_flat(given)]  # One polygon, as points.
        if not given and number in self._corners and self._rotation(number):
            return [self._corners[number]]
        return given and [polygon for polygon in given if polygon]

    def _points(self, number: int) -> list[float]:
        values = _flat(self._decode(_keypoints, number, "keypoints") or ())
        count = self._keypoint_counts[self._labels[number]]
        if len(values) % 3 or (count and values and len(values) != 3 * count):
            wanted = f"each of its category's {count}" if count else "each"
            problem = f"{len(values)} numbers for keypoints, not x, y and visibility for {wanted}"
            raise self._wrong(number, problem)
        return values

    def _decode(self, decoder: msgspec.json.Decoder[Any], number: int, field: str) -> Any:
        try:
            return decoder.decode(getattr(self._records[number], field))
        except ValueError as error:
            raise self._wrong(number, f'a "{field}" that cannot be read: {error}') from None

    def _place(self, number: int) -> tuple[str | int, str]:
        place = f"annotations[{self._first + number}]"
        if self._owners[number] < 0:
            return str(self._file), f"{place}, image_id {self._records[number].image_id!r}"
        return int(self._owners[number]), f"{place} of {self._file.name}"

    def _wrong(self, number: int, problem: str) -> DataError:
        image = self._records[number].image_id
        place = f"annotations[{self._first + number}], of image {image!r},"
        return DataError(f"In {self._file}, {place} has {problem}.")


def written_id(value: Id) -> int | str:
    """Return an id as the file has it, but 7.0 as 7, and a huge number as text."""
    if isinstance(value, str):
        return value
    return int(value) if abs(value) < 2**63 and value == int(value) else str(value)


def id_key(value: Id) -> int | str:
    """Return the same key for 7, 7.0 and "7", which tools write for one id."""
    if isinstance(value, int) and abs(value) < 2**63:
        return value
    value = written_id(value)
    whole = _WHOLE.fullmatch(value) if isinstance(value, str) else None
    return int(whole[1]) if whole and abs(int(whole[1])) < 2**63 else value


def _look_up(ids: Sequence[Id | None], table: dict[Id | None, int]) -> NDArray[np.int64]:
    try:
        return np.fromiter(map(table.__getitem__, ids), np.int64, len(ids))
    except KeyError:
        keys = (None if given is None else id_key(given) for given in ids)
        return np.fromiter((table.get(key, UNLISTED) for key in keys), np.int64, len(ids))


def _flat(values: Sequence[Any]) -> list[float]:
    flat = [v for value in values for v in (value if isinstance(value, list) else [value])]
    return [math.nan if value is None else value for value in flat]
