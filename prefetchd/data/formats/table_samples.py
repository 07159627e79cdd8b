"""Tables without boxes in which each row is a sample: a class, several, or numbers, and extras."""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefetchd.data.formats.plan import Guide
from prefetchd.data.formats.table import TableReader
from prefetchd.data.formats.table_chunks import ExtraColumns, TableChunk, split_of
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.classes import MAX_CLASSES
from prefetchd.data.index.findings import Kind
from prefetchd.data.targets.labels import PAIR
from prefetchd_client.errors import DataError
from prefetchd_client.text import brief

NO_CLASS = "-"
"""The cell of a row that is meant to have no class, as -1 is in a column of numbers."""
SEVERAL = 'For several, put them in one cell and pass columns={"multi_label": ...}'
_MARKS = re.compile(r"[|;,]")


class _OneClass:
    """Reads a column of classes. The first pass calls `meet`, and the second `labels`."""

    def __init__(self, reader: TableReader, builder: Builder) -> None:
        self.reader, self.builder = reader, builder
        self._classes: dict[str, dict[str, str]] = defaultdict(dict)  # By split and by image.

    def meet(self, chunk: TableChunk, reader: TableReader) -> None:
        reader.meet_classes(chunk, self.builder)
        rows = chunk.of("split", "image", "label") if reader is self.reader else ()
        for row, (split, name, cell) in enumerate(rows):
            if (above := self._classes[split].setdefault(name, cell)) != cell:
                both = f"{brief(name)} is {brief(cell)}, and above {brief(above)}"
                raise chunk.wrong(row, f"{both}. An image has one class. {SEVERAL}")

    def settle(self, split: str) -> None:
        builder, ours = self.builder, set[str]()
        for name, classes in self._classes.items():
            ours.update(classes.values() if split_of(name) == split else ())
        self._classes.clear()
        self._final = builder.names.settle()[2]
        self._labelled = any(self._final[builder.label_of(cell)] >= 0 for cell in ours)
        if self.reader.columns.is_labelled and not self._labelled:
            builder.note(Kind.UNLABELLED_SPLIT, str(self.reader.table.name), "no row has a class")

    def labels(self, chunk: TableChunk) -> Sequence[Any]:
        """Return what the builder takes for each row, or None for a row to leave out."""
        labels: list[int | None] = []
        for row, (cell,) in enumerate(chunk.of("label")):
            label = self.builder.label_of(cell)
            classless = self._labelled and self._final[label] < 0
            if classless and chunk.table.types and cell not in (NO_CLASS, "-1"):
                shown = brief(cell) if cell.strip() else "missing or NaN"
                raise chunk.wrong(row, f"its label is {shown}. Fill it in, or drop the row")
            labels.append(None if classless else label)
        return labels


class _SeveralClasses(_OneClass):
    """Reads a column that lists each image's classes, between marks or else between spaces."""

    def __init__(self, reader: TableReader, builder: Builder) -> None:
        super().__init__(reader, builder)
        self._cells: dict[str, Any] = {}  # Each different one, and later what is stored for it.

    def meet(self, chunk: TableChunk, reader: TableReader) -> None:
        self._cells |= dict.fromkeys(chunk.cells["label"])

    def settle(self, split: str) -> None:
        builder, name = self.builder, self.reader.table.name
        marked = any(map(_MARKS.search, self._cells))
        lists = {cell: _listed(cell, marked) for cell in self._cells}
        lengths, names = set(map(len, lists.values())), {n for one in lists.values() for n in one}
        if names == {"0", "1"} and len(lengths) == 1 and min(lengths) > 1:
            raise DataError(
                f"In {name}, every row lists as many zeros and ones, which could be flags or "
                'classes. For flags, pass columns={"values": ...}.'
            )
        if len(names) > MAX_CLASSES:
            raise DataError(f"{name} has over {MAX_CLASSES:,} classes. Pass columns=.")
        met = {name: builder.label_of(name) for name in sorted(names)}
        final = builder.names.settle()[2]
        for cell, listed in lists.items():
            labels = sorted({final[met[name]] for name in listed})
            pairs = np.array([(label, 1) for label in labels], PAIR)
            self._cells[cell] = None if -1 in labels else pairs.tobytes()
        if self.reader.table.types and any(lists.values()):
            self._cells[""] = None  # A missing list, where an empty one is "[]".
        builder.fields["labels"] = {"form": "several"}

    def labels(self, chunk: TableChunk) -> Sequence[Any]:
        labels = [self._cells[cell] for cell in chunk.cells["label"]]
        if None in labels:
            raise chunk.wrong(labels.index(None), "a label is missing or NaN. For none, list none")
        return labels


class _Numbers(_OneClass):
    """Reads a column for each of an image's numbers, or one column of lists of them."""

    def __init__(self, reader: TableReader, builder: Builder) -> None:
        super().__init__(reader, builder)
        self._names = [reader.table.header[at].strip() for at in reader.columns.values]
        self._roles = [f"value {at}" for at in reader.columns.values]
        self._listed: bool | None = None
        self._flags = True

    def meet(self, chunk: TableChunk, reader: TableReader) -> None:
        if reader is not self.reader:
            return
        if self._listed is None:
            first = next(filter(None, chunk.cells[self._roles[0]]), "")
            self._listed = len(self._roles) == 1 and first.lstrip().startswith("[")
            if self._listed:
                self._names = list(map(str, range(len(_listed(first, "," in first)))))
        self._flags &= bool(np.isin(np.nan_to_num(self._values(chunk)), (0, 1)).all())

    def settle(self, split: str) -> None:
        builder, single = self.builder, len(self._names) == 1 and not self._listed
        builder.names.listed = []
        builder.number_classes(len(self._names))
        if not self._listed:
            builder.classes, builder.named = self._names, True
        form = "number" if single else "several" if self._flags else "numbers"
        builder.fields["labels"] = {"form": form}

    def labels(self, chunk: TableChunk) -> Sequence[Any]:
        with np.errstate(over="ignore"):
            values = self._values(chunk).astype(np.float32)
        if len(wrong := np.argwhere(~np.isfinite(values))):
            row, column = wrong[0].tolist()
            what = "missing or NaN" if np.isnan(values[row, column]) else "infinite"
            label = f"its label {brief(self._names[column])}"
            raise chunk.wrong(row, f"{label} is {what}. Fill it in, or drop the row")
        rows, columns = np.nonzero(values)
        pairs = np.empty(len(rows), PAIR)
        pairs["label"], pairs["value"] = columns, values[rows, columns]
        ends = (np.searchsorted(rows, np.arange(len(values) + 1)) * PAIR.itemsize).tolist()
        data = pairs.tobytes()
        return [data[start:end] for start, end in pairwise(ends)]

    def _values(self, chunk: TableChunk) -> NDArray[np.float64]:
        if not self._listed:
            return np.column_stack(list(map(chunk.values, self._roles)))
        lists = [_listed(cell, "," in cell) for cell in chunk.cells[self._roles[0]]]
        for row, listed in enumerate(lists):
            if len(listed) != len(self._names):
                counts = f"{len(listed)} numbers, and the first row's {len(self._names)}"
                raise chunk.wrong(row, f"its label has {counts}")
        cells = dict(zip(self._names, zip(*lists, strict=True), strict=True))
        return np.column_stack(list(map(chunk._replace(cells=dict(cells)).values, self._names)))


def read(
    reader: TableReader, others: Sequence[TableReader], builder: Builder, guide: Guide
) -> None:
    """Add the rows of the wanted split. The `others` give their classes, so that labels agree."""
    table, columns = reader
    kind = _Numbers if columns.values else _SeveralClasses if columns.several else _OneClass
    labels, extras = kind(reader, builder), ExtraColumns(table, columns.image_extras)
    by_split: dict[str, list[str]] = defaultdict(list)
    for chunk in reader.chunks(builder, "Listing the images of"):
        for row, (name, split) in enumerate(chunk.of("image", "split")):
            if not (name := name.strip()):
                raise chunk.wrong(row, "it names no image. Fill it in, or drop the row")
            by_split[split_of(split)].append(name)
        labels.meet(chunk, reader)
        extras.meet(chunk)
    for other in others:
        with contextlib.suppress(DataError):  # It is reported when its own split is read.
            for chunk in other.chunks(builder, "Reading the classes of"):
                labels.meet(chunk, other)
    guide.locate(by_split.get(split := guide.choose_split(by_split), []))
    by_split.clear()
    labels.settle(split)
    builder.fields |= {"extra": extras.fields()} if extras.roles else {}
    row_of = reader.row_finder(builder)
    for chunk in _of_split(reader, split, builder):
        rows = zip(chunk.of("image", *extras.roles), labels.labels(chunk), strict=True)
        for (name, *cells), label in rows:
            file = guide.find(name := name.strip(), False, row_of)
            if file and label is None:
                builder.note(Kind.NO_CLASS, file)
            elif file:
                more = {"labels": label, "extra": extras.parse(cells) if cells else {}}
                builder.add_image(table.image_id(name), file, more=more, member=table.member(name))


def _of_split(reader: TableReader, split: str, builder: Builder) -> Iterator[TableChunk]:
    for chunk in reader.chunks(builder, "Indexing"):
        if "split" in chunk.cells:
            chunk = chunk.only([split_of(cell) == split for cell in chunk.cells["split"]])
        if chunk.numbers:
            yield chunk


def _listed(cell: str, marked: bool) -> list[str]:
    """Return the items of a cell such as `["a", "b"]`, `['a', 'b']`, `a|b` or `a b`."""
    with contextlib.suppress(ValueError):
        if cell.startswith("["):
            return ["nan" if item is None else str(item) for item in json.loads(cell)]
    inner = cell.strip().removeprefix("[").removesuffix("]")
    quoted = re.findall(r"'([^']*)'", inner) if inner.startswith("'") else []
    items = quoted or (_MARKS.split(inner) if marked else inner.split())
    return [item.strip() for item in items if item.strip()]
