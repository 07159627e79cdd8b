"""The samples of tar shards: a class for each, or objects as YOLO, VOC or a table has them."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import IO, NamedTuple

from prefetchd.data.formats import text, voc, yolo
from prefetchd.data.formats.table import TableReader
from prefetchd.data.formats.table_columns import columns_of
from prefetchd.data.formats.table_rows import RecordTable
from prefetchd.data.formats.tar import Span
from prefetchd.data.index.builder import Builder, Row
from prefetchd.data.index.findings import Kind
from prefetchd.data.storage.path import DataPath
from prefetchd.images.image_file import Member
from prefetchd_client.errors import DataError

_LABELS = (".cls", ".cls2", ".class", ".label", ".json")
_LABEL_KEYS = ("label", "cls", "class", "class_id", "class_name")
_BOXES = re.compile(rb'"(b?box(es)?(_xy\w\w)?|xmin)"\s*:|"(objects|annotations)"\s*:\s*\[\s*\]')
_LIMIT = 2**24


class Sample(NamedTuple):
    """One image in a shard."""

    shard: str
    key: str
    name: str
    span: Span
    label: str | None
    objects: tuple[str, bytes] | None  # The member that has them, and its content.


Samples = Callable[[], Iterable[Sample]]


def content(stream: IO[bytes], name: str, span: Span | None) -> bytes:
    """Return a member's bytes, if it is of a kind that may hold labels."""
    if not span or not name.lower().endswith((*_LABELS, ".txt", ".xml", ".csv", ".jsonl")):
        return b""
    stream.seek(span[0])
    return stream.read(min(span[1], _LIMIT))


def has_objects(name: str, data: bytes) -> bool:
    if name.lower().endswith(".txt"):  # A caption may open with a number.
        head = text.decode(data[:4096], "replace")
        worded = re.search("(?i)[a-df-z]", head[:64])
        return not head.strip() or (yolo.recognises(name, head) and not worded)
    if name.lower().endswith(".xml"):
        return b"<annotation" in data[:4096]
    return bool(_BOXES.search(data))


def label_in(name: str, data: bytes) -> str | None:
    """Return the class that a member gives, as a number or a name, or None if it gives none."""
    if not name.lower().endswith(_LABELS):
        return None
    with text.Blame(name):
        given: object = text.decode(data)
        if name.lower().endswith(".json"):
            fields = record if isinstance(record := json.loads(str(given)), dict) else {}
            given = next((fields[key] for key in _LABEL_KEYS if fields.get(key) is not None), "")
        label = str(int(given) if isinstance(given, bool) else given).strip()
        if isinstance(given, list | dict) or not label.isprintable():
            raise ValueError("its class is not one number or name")
    return label or None


def read(samples: Samples, everyone: Samples, builder: Builder) -> None:
    """Add a split's samples. Those of all splits give their classes, so that labels agree."""
    builder.has_boxes = any(sample.objects for sample in samples())
    for sample in everyone():
        if builder.has_boxes:
            _rows(sample, (1, 1), builder)
        elif sample.label is not None:
            builder.label_of(sample.label)
    final = builder.names.settle()[2]
    labelled = max(final, default=-1) >= 0 and any(s.label not in (None, "-1") for s in samples())
    for sample in samples():
        member = Member(sample.shard, *sample.span)
        file = f"{DataPath(sample.shard).seen_from(builder.root)}/{sample.name}"
        label = -1 if sample.label is None or builder.has_boxes else builder.label_of(sample.label)
        if builder.has_boxes:
            size = builder.measure(file, member)
            position = builder.add_image(sample.key, file, measured=size, member=member)
            builder.add_rows(position, _rows(sample, (abs(size[0]), abs(size[1])), builder))
            if not sample.objects:
                builder.note(Kind.NO_LABELS, position)
        elif labelled and (label < 0 or final[label] < 0):
            builder.note(Kind.NO_CLASS, file)
        else:
            builder.add_image(sample.key, file, label=label, member=member)
    if builder.has_boxes and (reader := _table(everyone, builder)):
        for chunk in reader.chunks(builder, "Reading the classes of"):
            reader.meet_classes(chunk, builder)
        if reader := _table(samples, builder):
            reader.add_boxes(builder, lambda chunk: chunk.numbers)


def _rows(sample: Sample, size: tuple[int, int], builder: Builder) -> list[Row]:
    name, data = sample.objects or ("", b"")
    if name.lower().endswith(".xml"):
        return voc.parse(f"{sample.shard}/{name}", data, builder.label_of).rows
    reader = yolo.LabelReader(None, None)
    rows = (
        reader.read(f"{sample.shard}/{name}", data, size) if name.lower().endswith(".txt") else []
    )
    return [row._replace(label=builder.label_of(str(row.label))) for row in rows]


def _table(samples: Samples, builder: Builder) -> TableReader | None:
    """Return the samples' JSON as a table, whose rows are numbered by their image's position."""

    def records() -> Iterator[tuple[int, object]]:
        for position, sample in enumerate(samples()):
            name, data = sample.objects or ("", b"")
            if name and not name.lower().endswith((".xml", ".txt")):
                with text.Blame(f"{sample.shard}/{name}"):
                    given = json.loads(text.decode(data))
                record = given if isinstance(given, dict) else {"objects": given}
                yield position, record | {"filename": ""}

    table = RecordTable(builder.origin.path, records)
    with text.Blame(table.name):
        columns = columns_of(table.header, table.sample(), builder.origin.columns)
    if any("box" in key for key in table.header) and not (columns and columns.form):
        raise DataError(f"The boxes in {table.name} are not named bbox or xmin. Pass columns=.")
    return TableReader(table, columns) if columns and columns.form else None
