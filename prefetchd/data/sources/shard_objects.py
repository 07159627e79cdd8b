"""The objects of images in tar shards: YOLO's rows, VOC's XML, or JSON like a table's lines."""

from __future__ import annotations

import functools
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, NamedTuple

import numpy as np

from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.sources import text
from prefetchd.data.sources.files import is_image, stem
from prefetchd.data.sources.table_columns import CLASS, Cells, columns_of, flattened
from prefetchd.data.sources.table_objects import (
    UNNAMED,
    BoxAdder,
    Chunk,
    has_object,
    labels_for,
    settled_form,
)
from prefetchd.data.sources.tar import Span
from prefetchd.data.sources.voc_xml import read_annotation
from prefetchd.data.sources.yolo_labels import LabelReader, opens_with_row
from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError

_LIMIT, _CHUNK = 2**22, 1024
_FOLDERS = re.compile(r"(?<![^/])(images|jpegimages|labels|annotations)/", re.IGNORECASE)
_BOXES = re.compile(rb'"(b?box(es)?(_xy\w\w)?|xmin)"\s*:|"(objects|annotations)"\s*:\s*\[\s*\]')
_SHAPES = re.compile(rb'"(points|polygons?|segmentation|shapes|regions|bounding_?box\w*)"\s*:')


class Sample(NamedTuple):
    """One image in a shard. `span` is None if only its label is there."""

    shard: str
    key: str
    name: str
    span: Span | None
    label: int | str | None
    objects: tuple[str, bytes] | None  # The member that has them, and its content.


def find(
    stream: IO[bytes], members: Mapping[str, Span | None]
) -> tuple[dict[str, tuple[str, bytes]], list[tuple[Kind, str, str]]]:
    """The member with each image's objects, and what seems to be such and is not read."""
    images = {_FOLDERS.sub("", stem(name)): name for name in members if is_image(name)}
    found: dict[str, tuple[str, bytes]] = {}
    blank, unread = {}, []
    for name, span in members.items():
        suffix = name[len(stem(name)) :].lower()
        if not span or is_image(name) or suffix not in (".txt", ".xml", ".json", ".csv", ".jsonl"):
            continue
        image = images.get(_FOLDERS.sub("", stem(name)))
        stream.seek(span[0])
        data = stream.read(min(span[1], _LIMIT))
        if image and suffix == ".txt" and not data.strip():
            blank[image] = name, data
        elif image and span[1] <= _LIMIT and image not in found and _has_objects(suffix, data):
            found[image] = name, data
        elif _has_objects(suffix, data) or _SHAPES.search(data) or (not image and _lists(data)):
            unread.append((Kind.UNREAD_ANNOTATIONS, name, "unpack the archive to read it"))
    return blank | found if found else {}, unread


def _has_objects(suffix: str, data: bytes) -> bool:
    if suffix == ".txt":  # A caption may open with a number.
        return bool(opens_with_row(data[:4096])) and not re.search(rb"[a-df-zA-DF-Z]", data[:64])
    return b"<annotation" in data[:4096] if suffix == ".xml" else bool(_BOXES.search(data))


def _lists(data: bytes) -> bool:
    return bool(re.search(rb'(?i)\.(jpe?g|png)"? *[,;\t ] *"?\w', data[:4096]))


def add(
    samples: Callable[[], Iterator[Sample]],
    of_all_splits: Iterable[Sample],
    names: DataPath | None,
    builder: Builder,
) -> None:
    builder.has_boxes = True
    classes: set[str] = set()
    forms: dict[str, str] = {}  # With a member of each.
    for sample in filter(lambda own: own.objects, of_all_splits):
        form, own = _classes(sample)
        classes.update(own)
        forms.setdefault(form, _member(sample)[0])
    forms.pop("", None)
    if len(forms) > 1:
        raise DataError(
            f"{' and '.join(list(forms.values())[:2])} give boxes in different ways. Convert one, "
            "or read their shards apart."
        )
    form, place = next(iter(forms.items()), ("corners", str(builder.root)))
    labels = labels_for(classes, names, place, builder)
    for sample in samples():
        assert sample.span
        shard = DataPath(sample.shard).seen_from(builder.root)
        position = builder.add_member(sample.key, shard, sample.name, sample.span, -1)
        if not sample.objects:
            builder.note(Kind.NO_LABELS, position)
        elif form == ".xml":
            file, data = _member(sample)
            builder.add_rows(position, read_annotation(file, labels.__getitem__, data).rows)
        elif form == ".txt":
            (file, data), (w, h) = _member(sample), abs(builder.sizes()[position]).tolist()
            builder.add_rows(position, LabelReader(None, None).read(file, (w, h), data))
    if form not in (".xml", ".txt"):
        form = settled_form(_chunks(samples()), place, builder) if form == "open" else form
        adder = BoxAdder(form, labels, builder)
        for chunk in _chunks(samples()):
            adder.add(chunk)


def _member(sample: Sample) -> tuple[str, bytes]:
    assert sample.objects
    return f"{sample.shard}/{sample.objects[0]}", sample.objects[1]


def _classes(sample: Sample) -> tuple[str, list[str]]:
    """How its boxes are written, or "" if it has none, and their classes."""
    file, data = _member(sample)
    met: list[str] = []
    if file.lower().endswith(".xml"):
        read_annotation(file, lambda name: met.append(name) or 0, data)  # type: ignore[func-returns-value]
        return ".xml", met
    if file.lower().endswith(".txt"):
        return ".txt", [str(row.label) for row in LabelReader(None, None).read(file, data=data)]
    form, rows = _json_rows(file, data)
    return form, [row[CLASS] for row in rows]


def _json_rows(file: str, data: bytes) -> tuple[str, list[Cells]]:
    try:
        if not isinstance(given := json.loads(text.decode(data, file)), list | dict):
            raise ValueError("it is not a JSON object")
        records = list(flattened({"objects": given} if isinstance(given, list) else given))
        header = tuple(dict.fromkeys(["filename", *(key for own in records for key in own)]))
        columns = _columns(header)
        if not columns or not columns.form:
            if any("box" in key for key in header):
                raise ValueError("its boxes are not named bbox, or xmin, ymin, xmax and ymax")
            return "", []
        rows = map(
            columns.converter(), ([*(own.get(k, "") for k in header), ""] for own in records)
        )
        fill = UNNAMED * (columns.places[CLASS] < 0)
        return columns.form, [(r[0], r[CLASS] or fill, *r[2:]) for r in rows if has_object(r)]
    except (ValueError, RecursionError) as error:
        raise DataError(f"Cannot read boxes from {file}: {error}.") from None


_columns = functools.lru_cache(64)(lambda header: columns_of(header, []))


def _chunks(samples: Iterator[Sample]) -> Iterator[Chunk]:
    numbered = enumerate(samples)
    while some := list(itertools.islice(numbered, _CHUNK)):
        found = [
            (row, position, (_member(sample)[0], f"object {number}"))
            for position, sample in some
            if sample.objects
            for number, row in enumerate(_json_rows(*_member(sample))[1], 1)
        ]
        if found:
            rows, owners, places = zip(*found, strict=True)
            yield Chunk(rows, np.array(owners, np.int64), places.__getitem__)
