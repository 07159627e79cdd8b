"""Tables without boxes in which each row is a sample: a class, several, or numbers, and extras."""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefetchd.data.formats.plan import Guide
from prefetchd.data.formats.table import TableReader
from prefetchd.data.formats.table_chunks import TableChunk, split_of
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.classes import MAX_CLASSES
from prefetchd.data.index.findings import Kind
from prefetchd.data.index.spool import Journal, replay
from prefetchd.data.targets.labels import PAIR
from prefetchd_client.errors import DataError
from prefetchd_client.text import brief

NO_CLASS = "-"
"""The cell of a row that is meant to have no class, as -1 is in a column of numbers."""
NAMELESS = "it names no image. Fill in its name, or drop the row"
_QUOTED = re.compile(r"""(['"])(.*?)\1""")
_ONE_CLASS = (
    "An image has one class, and boxes need columns. For several, put them in one cell and pass "
    'columns={"multi_label": ...}'
)
_Listed = dict[str, dict[str, str]]
"""By split and by image, the cell of its class."""


class _OneClass:
    """Reads a column of classes. The first pass calls `meet`, and the second `labels`."""

    def __init__(self, reader: TableReader, builder: Builder) -> None:
        self.reader, self.builder = reader, builder

    def meet(self, chunk: TableChunk, reader: TableReader) -> None:
        reader.meet_classes(chunk, self.builder)

    def settle(self, cells: Iterable[str]) -> None:
        """Number the classes, given the label cells of the wanted split."""
        builder = self.builder
        self._final = builder.names.settle()[2]
        self._labelled = any(self._final[builder.label_of(cell)] >= 0 for cell in set(cells))
        if self.reader.columns.is_labelled and not self._labelled:
            builder.note(Kind.UNLABELLED_SPLIT, str(self.reader.table.name), "no row has a class")

    def labels(self, chunk: TableChunk) -> Sequence[Any]:
        """Return what the builder takes for each row, or None for a row to leave out."""
        cells = chunk.cells.get("label") or [""] * len(chunk.numbers)
        labels: dict[str, int | None] = {}
        for cell in dict.fromkeys(cells):
            label = self.builder.label_of(cell)
            classless = self._labelled and self._final[label] < 0
            if classless and chunk.table.types and cell not in (NO_CLASS, "-1"):
                shown = brief(cell) if cell.strip() else "missing or NaN"
                problem = f"its label is {shown}. Fill it in, or drop the row"
                raise chunk.wrong(cells.index(cell), problem)
            labels[cell] = None if classless else label
        return list(map(labels.__getitem__, cells))


class _SeveralClasses(_OneClass):
    """Reads a column that lists each image's classes, between marks or else between spaces."""

    def __init__(self, reader: TableReader, builder: Builder) -> None:
        super().__init__(reader, builder)
        self._cells: dict[str, Any] = {}  # Each different one, and later what is stored for it.

    def meet(self, chunk: TableChunk, reader: TableReader) -> None:
        self._cells |= dict.fromkeys(chunk.cells["label"])

    def settle(self, cells: Iterable[str]) -> None:
        builder, name = self.builder, self.reader.table.name
        mark = next((mark for mark in "|;," if any(mark in cell for cell in self._cells)), None)
        lists = {cell: _listed(cell, mark) for cell in self._cells}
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
        self._names = [reader.columns.names[at] for at in reader.columns.values]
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
                self._names = list(
                    map(str, range(len(_listed(first, "," if "," in first else None))))
                )
        self._flags &= bool(np.isin(np.nan_to_num(self._values(chunk)), (0, 1)).all())

    def settle(self, cells: Iterable[str]) -> None:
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
        cells = chunk.cells[self._roles[0]]
        lists = [_listed(cell, "," if "," in cell else None) for cell in cells]
        for row, listed in enumerate(lists):
            if len(listed) != len(self._names):
                counts = f"{len(listed)} numbers, and the first row's {len(self._names)}"
                raise chunk.wrong(row, f"its label has {counts}")
        chunk = chunk._replace(cells=dict(zip(self._names, zip(*lists, strict=True), strict=True)))
        return np.column_stack(list(map(chunk.values, self._names)))


def read(
    reader: TableReader, others: Sequence[TableReader], builder: Builder, guide: Guide
) -> None:
    """Add the rows of the wanted split. The `others` give their classes, so that labels agree."""
    table, columns = reader
    kind = _Numbers if columns.values else _SeveralClasses if columns.several else _OneClass
    labels, extras = kind(reader, builder), reader.extras()
    listed: _Listed = defaultdict(dict)
    spooled = Journal()  # The rows wait for their classes' numbers on disk, to be parsed only once.
    repeated: dict[str, set[tuple[str, ...]]] = {}  # The different rows of each image with several.
    for chunk in _named_rows(reader.chunks(builder, "Listing the images of", noting=True)):
        repeated |= {name: set() for name in _list_images(chunk, listed, kind is _OneClass)}
        labels.meet(chunk, reader)
        extras.meet(chunk)
        spooled.log((chunk.numbers, chunk.cells))
    for other in others:
        with contextlib.suppress(DataError):  # It is reported when its own split is read.
            for chunk in other.chunks(builder, "Reading the classes of"):
                labels.meet(chunk, other)
    guide.locate(listed[split := guide.choose_split([*listed])])
    labels.settle(listed[split].values())
    count = max(1, len(listed[split]))
    listed.clear()
    builder.fields |= {"extra": extras.fields()} if extras.roles else {}
    row_of = reader.row_finder(builder)
    for numbers, cells in replay(spooled.array()):
        builder.report(f"Indexing {builder.root.name}", min(1, len(builder) / count))
        chunk = TableChunk(table, numbers, cells)
        if "split" in chunk.cells:
            chunk = chunk.only([split_of(cell) == split for cell in chunk.cells["split"]])
        if repeated and not table.types:  # In a table from Python, row i stays sample i.
            chunk = _without_repeats(chunk, repeated, builder)
        if not chunk.numbers:
            continue
        more = map(extras.parse, chunk.of(*extras.roles)) if extras.roles else repeat(None)
        for name, label, extra in zip(
            chunk.cells["image"], labels.labels(chunk), more, strict=False
        ):
            if (file := guide.find(name, False, row_of)) and label is None:
                builder.note(Kind.NO_CLASS, file)
            elif file:
                targets = {"labels": label, "extra": extra}
                builder.add_image(
                    table.image_id(name), file, more=targets, member=table.member(name)
                )


def _named_rows(chunks: Iterable[TableChunk]) -> Iterator[TableChunk]:
    """Yield the rows with their images' names stripped, and without a file's rows of remarks."""
    for chunk in chunks:
        names = chunk.cells["image"] = list(map(str.strip, chunk.cells["image"]))
        if not all(names):
            for row, cells in enumerate(chunk.of(*chunk.cells.keys() - {"split"})):
                if not names[row] and (chunk.table.types or any(map(str.strip, cells))):
                    raise chunk.wrong(row, NAMELESS)
            chunk = chunk.only(list(map(bool, names)))
        if chunk.numbers:
            yield chunk


def _list_images(chunk: TableChunk, listed: _Listed, one_class: bool) -> Iterator[str]:
    """Add the rows' images to those that are listed, and yield the ones that were there before."""
    shared: dict[str, str] = {}  # Most images have the same few classes.
    for row, (split, name, cell) in enumerate(chunk.of("split", "image", "label")):
        if name not in (images := listed[split and split_of(split)]):
            images[name] = shared.setdefault(cell, cell)
        elif one_class and images[name].strip() != cell.strip():
            both = f"{brief(name)} is {brief(cell)}, and above {brief(images[name])}"
            raise chunk.wrong(row, f"{both}. {_ONE_CLASS}")
        else:
            yield name


def _without_repeats(
    chunk: TableChunk, seen: dict[str, set[tuple[str, ...]]], builder: Builder
) -> TableChunk:
    keep = [True] * len(chunk.numbers)
    roles = [role for role in chunk.cells if role.startswith(("label", "value", "extra"))]
    for row, (name, *cells) in enumerate(chunk.of("image", *roles)):
        if name in seen and (stripped := tuple(map(str.strip, cells))) in seen[name]:
            builder.note(Kind.REPEATED_OBJECT, *chunk.place(row))
            keep[row] = False
        elif name in seen:
            seen[name].add(stripped)
    return chunk.only(keep)


def _listed(cell: str, mark: str | None) -> list[str]:
    """Return the items of a cell such as `["a", "b"]`, `['a', 'b']`, `a|b` or `a b`."""
    with contextlib.suppress(ValueError):
        if cell.startswith("["):
            return ["nan" if item is None else str(item) for item in json.loads(cell)]
    inner = cell.strip().removeprefix("[").removesuffix("]")
    quoted = _QUOTED.findall(inner) if inner.startswith(("'", '"')) else []
    items = [item for _, item in quoted] or inner.split(mark)
    return [item.strip() for item in items if item.strip()]
