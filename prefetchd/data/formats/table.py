"""Tables of images with their classes or boxes, as Roboflow, Kaggle and Hugging Face have them."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefetchd.data.file_names import composed
from prefetchd.data.formats import text
from prefetchd.data.formats.plan import DataPlan, Guide
from prefetchd.data.formats.table_columns import Columns
from prefetchd.data.formats.table_rows import RowSource
from prefetchd.data.index.box_signs import BoxSigns
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.classes import MAX_CLASSES, whole
from prefetchd.data.index.findings import Kind
from prefetchd.data.storage.path import DataPath
from prefetchd.data.targets.given import Annotations
from prefetchd_client.errors import DataError
from prefetchd_client.text import brief

_UNNAMED = "object"  # The class of boxes that are given none.
_NO_BOX = frozenset(("", "0", "0.0", "NA", "N/A", "#N/A", "nan", "NaN", "null", "NULL", "None"))
_BOX = "first", "second", "third", "fourth"  # The roles of a box's four numbers.
_BETWEEN = re.compile(r"[\s,;]+")


class _Chunk(NamedTuple):
    """Some rows of a table, as the cells of each role."""

    table: RowSource
    numbers: Sequence[int]
    cells: dict[str, Sequence[str]]

    def of(self, *roles: str) -> Iterator[tuple[str, ...]]:
        """Yield each row's cells for these roles. A role that the table lacks is blank."""
        blank = [""] * len(self.numbers)
        return zip(*(self.cells.get(role, blank) for role in roles), strict=True)

    def only(self, keep: list[bool]) -> "_Chunk":
        cells = {role: list(compress(column, keep)) for role, column in self.cells.items()}
        return _Chunk(self.table, list(compress(self.numbers, keep)), dict(cells))

    def boxed(self) -> list[bool]:
        if _NO_BOX.isdisjoint(self.cells[_BOX[2]]):
            return [True] * len(self.numbers)
        return [not _NO_BOX.issuperset(box) for box in self.of(*_BOX)]

    def place(self, row: int) -> tuple[str, str]:
        return self.table.place(self.numbers[row])

    def wrong(self, row: int, problem: object) -> DataError:
        return DataError("In {}, {}: {}.".format(*self.place(row), problem))

    def values(self, role: str) -> NDArray[np.float64]:
        """An empty cell is NaN."""
        cells, values = self.cells.get(role, ()), np.full(len(self.numbers), np.nan)
        with contextlib.suppress(ValueError):  # To Python, "_" separates thousands.
            if cells and "_" not in "".join(cells):
                return np.fromiter(map(float, cells), float, len(cells))
        for row, cell in enumerate(cells):
            try:
                values[row] = text.optional_number(cell)
            except ValueError as error:
                raise self.wrong(row, error) from None
        return values


_Objects = tuple[_Chunk, NDArray[np.int64], NDArray[np.float64]]
"""Rows that have objects, with the position of each one's image, and its four numbers."""
_Images = dict[str, tuple[str, ...]]
"""Images by name, each with the cells of its width and height, or else of its class."""


class TableReader(NamedTuple):
    """Reads one table, whatever its rows come from."""

    table: RowSource
    columns: Columns

    def chunks(self, builder: Builder, doing: str) -> Iterator[_Chunk]:
        """Yield the rows, with a box in four cells and a class in one, however they are written."""
        table, columns = self
        roles = columns.roles | dict(zip(_BOX, columns.box, strict=False))
        roles |= {f"hot {at}": at for at in columns.one_hot}
        title = f"{doing} {str(table.name).rpartition('/')[2]}"
        for numbers, cells in table.chunks([*roles.values()], lambda x: builder.report(title, x)):
            chunk = _Chunk(table, numbers, dict(zip(roles, cells, strict=True)))
            if "confidence" in roles:  # Open Images gives 0 to a class that the image lacks.
                chunk = chunk.only([whole(cell.strip()) != 0 for cell in chunk.cells["confidence"]])
            if not chunk.numbers:
                continue
            if len(columns.box) == 1:
                chunk.cells.update(zip(_BOX, zip(*_unpacked(chunk), strict=True), strict=True))
            if columns.one_hot:
                chunk.cells["label"] = self._hot_labels(chunk)
            elif columns.form and "label" not in roles:
                chunk.cells["label"] = [_UNNAMED] * len(chunk.numbers)
            yield chunk

    def _hot_labels(self, chunk: _Chunk) -> list[str]:
        names = [self.table.header[at].strip() for at in self.columns.one_hot]
        flags = np.nan_to_num([chunk.values(f"hot {at}") for at in self.columns.one_hot]).T
        if (wrong := ~np.isin(flags, (0, 1)).all(axis=1) | (flags.sum(axis=1) > 1)).any():
            row = int(wrong.argmax())
            both = " and ".join(brief(names[at]) for at in np.flatnonzero(flags[row])[:2])
            what = f"it sets both {both}" if flags[row].max() == 1 else f"{both} is not 0 or 1"
            raise chunk.wrong(row, f"{what}. An image has one class. Name theirs with columns=")
        return [names[at] if flags[row, at] else "" for row, at in enumerate(flags.argmax(axis=1))]

    def meet_classes(self, chunk: _Chunk, builder: Builder) -> None:
        """In a table of boxes, a row with no box names no class, as "No finding" does not."""
        labels = chunk.of("label", "number")
        for name, number in set(compress(labels, chunk.boxed()) if self.columns.form else labels):
            builder.label_of(name)
            if name.strip() and (stated := whole(number.strip())) is not None:
                builder.names.state_number(name, stated)
        for at in self.columns.one_hot:
            builder.label_of(self.table.header[at])
        if len(builder.names.met) > MAX_CLASSES:
            raise DataError(f"{self.table.name} has over {MAX_CLASSES:,} classes. Pass columns=.")

    def add_boxes(self, builder: Builder, owners_of: Callable[[_Chunk], Sequence[int]]) -> None:
        """`owners_of` gives the position of each row's image, or -1 for a row to pass over."""

        def objects(noting: bool) -> Iterator[_Objects]:
            for chunk in self.chunks(builder, "Reading the boxes of"):
                owners, boxed = np.array(owners_of(chunk)), np.array(chunk.boxed())
                for row in np.flatnonzero((owners >= 0) & ~boxed).tolist() if noting else ():
                    name = chunk.cells["label"][row].strip()
                    if name in builder.names.met and name not in ("", _UNNAMED):
                        builder.note(Kind.EMPTY_BOX, *chunk.place(row))
                if (keep := (owners >= 0) & boxed).any():
                    chunk = chunk if keep.all() else chunk.only(keep.tolist())
                    yield chunk, owners[keep], np.column_stack([*map(chunk.values, _BOX)])

        form = self.columns.form
        form = self._settled_form(objects(False), builder) if form == "box" else form
        # In fractions, x and y beside a size could be a corner or the centre.
        fractions = False if form == "xywh" and form not in (builder.origin.columns or ()) else None
        final = np.array(builder.names.settle()[2], np.int64)
        for chunk, owners, boxes in objects(True):
            labels = np.array(list(map(builder.label_of, chunk.cells["label"])))
            if (classless := final[labels] < 0).any():
                raise chunk.wrong(int(classless.argmax()), "the box has no class. Fill it in")
            far, sizes = (abs(boxes) > 1.5).any(axis=1), builder.sizes()[owners]
            fractions = not far.any() if fractions is None else fractions
            if fractions and far.any():
                raise chunk.wrong(int(far.argmax()), "the box is in pixels, others in fractions")
            with np.errstate(over="ignore", invalid="ignore"):
                boxes[:, :2] -= boxes[:, 2:] / 2 if form == "cxcywh" else 0
                boxes[:, 2:] += boxes[:, :2] if form != "xyxy" else 0
                boxes *= np.tile(abs(sizes), 2) if fractions else 1
            if form == "xyxy":
                builder.corner_signs.add(boxes, sizes)
            crowds = chunk.values("crowd") > 0
            _add_distinct(chunk, np.column_stack([owners, labels, crowds, boxes]), builder)

    def _settled_form(self, objects: Iterator[_Objects], builder: Builder) -> str:
        signs = BoxSigns()
        for chunk, owners, boxes in objects:
            signs.add(boxes, builder.sizes()[owners], chunk.values("area"))
        if (corners := signs.are_corners()) is None:
            raise DataError(
                f"In {self.table.name}, the boxes could be corners or have sizes. Name them "
                'bbox_xyxy or bbox_xywh, or pass columns={"xyxy": ...} or {"xywh": ...}.'
            )
        return "xyxy" if corners else "xywh"


def read(plan: DataPlan, builder: Builder, guide: Guide) -> None:
    """Read the `TableReader` that is the plan's file. Images keep the order of their first rows."""
    reader: TableReader = plan.files[0]
    table, columns = reader
    if columns.doubt:
        raise DataError(
            f"{table.name} is not a table of images with classes or boxes as it stands: "
            f'{columns.doubt}. Name its columns, as in columns={{"label": "breed"}}, with None for '
            "a role that it lacks."
        )
    builder.has_boxes, builder.names.are_cells = bool(columns.form), True
    for source, _ in (reader, *plan.others):
        if isinstance(source.name, DataPath):
            builder.watch(source.name)
    for name in columns.unread:
        builder.note(Kind.UNREAD_ANNOTATIONS, str(table.name), f"the column {brief(name)}")
    by_split = _images(reader, builder)
    images = by_split.pop(split := guide.choose_split(by_split), {})
    elsewhere = set(chain(*by_split.values()) if columns.form else ())
    by_split.clear()
    for other in plan.others:
        with contextlib.suppress(DataError):  # It is reported when its own split is read.
            for chunk in other.chunks(builder, "Reading the classes of"):
                other.meet_classes(chunk, builder)
                elsewhere.update(chunk.cells["image"] if columns.form else ())
    guide.locate(images)
    if not columns.form:
        _add_classified(reader, images, builder, guide)
        return
    positions = _add_sized(reader, images, builder, guide)
    unlisted = guide.unlisted(elsewhere)
    for file in builder.progress(unlisted, "Measuring images", lambda file: [builder.root / file]):
        builder.note(Kind.NO_LABELS, builder.add_image(file, file, measured=builder.measure(file)))

    def owners_of(chunk: _Chunk) -> list[int]:
        rows = list(chunk.of("image", "split"))
        ours = {
            row: positions.get(row[0].strip(), -1) for row in set(rows) if _split(row[1]) == split
        }
        return [ours.get(row, -1) for row in rows]

    reader.add_boxes(builder, owners_of)


def _images(reader: TableReader, builder: Builder) -> dict[str, _Images]:
    """Return the images of each split, and meet the classes of all."""
    found: dict[str, _Images] = defaultdict(dict)
    shared: dict[tuple[str, ...], tuple[str, ...]] = {}  # Most images have the same few values.
    boxed = builder.has_boxes
    for chunk in reader.chunks(builder, "Listing the images of"):
        reader.meet_classes(chunk, builder)
        rows = list(chunk.of("image", "split", *(("width", "height") if boxed else ("label",))))
        for at, row in enumerate(dict.fromkeys(rows) if boxed else rows):
            name, images, cells = row[0].strip(), found[_split(row[1])], row[2:]
            if not name:
                at = rows.index(row) if boxed else at
                if chunk.boxed()[at] if boxed else cells[0].strip():
                    raise chunk.wrong(at, "it names no image. Fill in its name on every line")
            elif name not in images:
                images[name] = shared.setdefault(cells, cells)
            elif not boxed and images[name][0].strip() != cells[0].strip():
                both = f"{brief(name)} is {brief(cells[0])}, and above {brief(images[name][0])}"
                raise chunk.wrong(at, f"{both}. An image has one class, and boxes need columns")
            elif not boxed:
                builder.note(Kind.REPEATED_OBJECT, *chunk.place(at))
    return {split: images for split, images in found.items() if images}


def _add_classified(reader: TableReader, images: _Images, builder: Builder, guide: Guide) -> None:
    final = builder.names.settle()[2]
    labelled = any(final[builder.label_of(cell)] >= 0 for (cell,) in set(images.values()))
    if reader.columns.is_labelled and not labelled:
        builder.note(Kind.UNLABELLED_SPLIT, str(reader.table.name), "no row has a class")
    for name in builder.progress(list(images), f"Indexing {builder.root.name}"):
        file, label = guide.find(name), builder.label_of(images.pop(name)[0])
        if file and (final[label] >= 0 or not labelled):
            builder.add_image(name, file, label=label)
        elif file:
            builder.note(Kind.NO_CLASS, file)


def _add_sized(
    reader: TableReader, images: _Images, builder: Builder, guide: Guide
) -> dict[str, int]:
    """Add the images of a table of boxes, and return the position of each that is on disk."""
    stated, positions = {"width", "height"} <= reader.columns.roles.keys(), {}

    def needs(name: str) -> list[DataPath]:
        return [builder.root / file] if not stated and (file := guide.find(name, True)) else []

    with text.Blame(reader.table.name) as blame:
        for name in builder.progress(list(images), f"Indexing {builder.root.name}", needs):
            (width, height), blame.place = images.pop(name), f"the size of {name[:200]!r}"
            if (file := guide.find(name)) and stated:
                positions[name] = builder.add_image(
                    name, file, (text.side(width), text.side(height))
                )
            elif file:
                positions[name] = builder.add_image(name, file, measured=builder.measure(file))
    return positions


def _split(cell: str) -> str:
    return cell and composed(cell.strip().lower())


def _unpacked(chunk: _Chunk) -> Iterator[list[str]]:
    for row, cell in enumerate(chunk.cells[_BOX[0]]):
        inner = cell.strip("[]() ")
        if len(box := [""] * 4 if inner in _NO_BOX else _BETWEEN.split(inner)) != 4:
            raise chunk.wrong(row, f"{brief(cell)} is not one box of four numbers")
        yield box


def _add_distinct(chunk: _Chunk, rows: NDArray[np.float64], builder: Builder) -> None:
    """Add rows of owner, label, crowd and corners, without their exact repeats."""
    kept = np.sort(np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_index=True)[1])
    for row in np.delete(np.arange(len(rows)), kept).tolist():
        builder.note(Kind.REPEATED_OBJECT, *chunk.place(row))
    owners, labels, crowds = rows[kept, :3].T.astype(np.int64)
    boxes, area, place = rows[kept, 3:], chunk.values("area")[kept], chunk.place
    builder.add_objects(Annotations(owners, labels, boxes, crowds, area, lambda n: place(kept[n])))
