"""Reads a table's rows by their columns' roles, and its boxes, whatever the rows come from."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefetchd.data.formats.table_chunks import BOX, NO_BOX_CELLS, TableChunk
from prefetchd.data.formats.table_columns import Columns
from prefetchd.data.formats.table_extras import ExtraColumns
from prefetchd.data.formats.table_rows import RowSource
from prefetchd.data.index.box_signs import BoxSigns
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.classes import MAX_CLASSES, whole
from prefetchd.data.index.findings import Kind
from prefetchd.data.targets.given import Annotations
from prefetchd_client.errors import DataError
from prefetchd_client.text import brief

_UNNAMED = "object"  # The class of boxes that are given none.
_BETWEEN = re.compile(r"[\s,;]+")


_Objects = tuple[TableChunk, NDArray[np.int64], NDArray[np.float64]]
"""Rows that have objects, with the position of each one's image, and its four numbers."""


class TableReader(NamedTuple):
    """Reads one table, whatever its rows come from."""

    table: RowSource
    columns: Columns

    def chunks(self, builder: Builder, doing: str, noting: bool = False) -> Iterator[TableChunk]:
        """Yield the rows, with a box in four cells and a class in one, however they are written."""
        table, columns = self
        roles = columns.roles | dict(zip(BOX, columns.box, strict=False))
        roles |= {f"hot {at}": at for at in columns.one_hot}
        roles |= {f"value {at}": at for at in columns.values}
        roles |= {f"extra {at}": at for at in (*columns.extras, *columns.image_extras)}
        title = f"{doing} {str(table.name).rpartition('/')[2]}"
        for numbers, cells in table.chunks([*roles.values()], lambda x: builder.report(title, x)):
            chunk = TableChunk(table, numbers, dict(zip(roles, cells, strict=True)))
            if not table.types:
                chunk.refuse_undecoded()
            if noting and table.has_decimal_commas:
                chunk.refuse_thousands_points()
            if "confidence" in roles:  # Open Images gives 0 to a class that the image lacks.
                keep = [whole(cell.strip()) != 0 for cell in chunk.cells["confidence"]]
                for row in (row for row, kept in enumerate(keep) if noting and not kept):
                    builder.note(Kind.NO_CONFIDENCE, *chunk.place(row))
                chunk = chunk.only(keep)
            if not chunk.numbers:
                continue
            if len(columns.box) == 1:
                chunk.cells.update(zip(BOX, zip(*_unpacked(chunk), strict=True), strict=True))
            if columns.one_hot:
                chunk.cells["label"] = self._hot_labels(chunk)
            elif columns.form and "label" not in roles:
                chunk.cells["label"] = [_UNNAMED] * len(chunk.numbers)
            yield chunk

    def extras(self, of_objects: bool = False) -> ExtraColumns:
        places = self.columns.extras if of_objects else self.columns.image_extras
        return ExtraColumns(self.table, self.columns.names, places, of_objects)

    def _hot_labels(self, chunk: TableChunk) -> list[str]:
        names = [self.columns.names[at] for at in self.columns.one_hot]
        flags = np.nan_to_num([chunk.values(f"hot {at}") for at in self.columns.one_hot]).T
        if (wrong := ~np.isin(flags, (0, 1)).all(axis=1) | (flags.sum(axis=1) > 1)).any():
            row = int(wrong.argmax())
            both = " and ".join(brief(names[at]) for at in np.flatnonzero(flags[row])[:2])
            what = f"it sets both {both}" if flags[row].max() == 1 else f"{both} is not 0 or 1"
            advice = 'For several classes an image, list their columns in columns={"label": [...]}'
            raise chunk.wrong(row, f"{what}. {advice}")
        return [names[at] if flags[row, at] else "" for row, at in enumerate(flags.argmax(axis=1))]

    def row_finder(self, builder: Builder) -> Callable[[str], str]:
        """Return a way to an image's first row, which reads the table again if it is called."""
        firsts: dict[str, int] = {}

        def row_of(name: str) -> str:
            for chunk in () if firsts else self.chunks(builder, "Finding rows of"):
                for image, number in zip(chunk.cells["image"], chunk.numbers, strict=True):
                    firsts.setdefault(image.strip(), number)
            return self.table.place(firsts[name])[1]

        return row_of

    def meet_classes(self, chunk: TableChunk, builder: Builder) -> None:
        """Tell the builder of the classes that these rows name.

        In a table of boxes, a row with no box names no class, as "No finding" does not.
        """
        labels = chunk.of("label", "number")
        for name, number in set(compress(labels, chunk.boxed()) if self.columns.form else labels):
            builder.label_of(name)
            if name.strip() and (stated := whole(number.strip())) is not None:
                builder.names.state_number(name, stated)
        for at in self.columns.one_hot:
            builder.label_of(self.columns.names[at])
        if len(builder.names.met) > MAX_CLASSES:
            raise DataError(f"{self.table.name} has over {MAX_CLASSES:,} classes. Pass columns=.")

    def add_boxes(
        self,
        builder: Builder,
        owners_of: Callable[[TableChunk], Sequence[int]],
        extras: ExtraColumns | None = None,
    ) -> None:
        """Read the table again, and add its boxes to their images.

        `owners_of` gives the position of each row's image, or -1 for a row to pass over.
        """

        def objects(noting: bool) -> Iterator[_Objects]:
            for chunk in self.chunks(builder, "Reading the boxes of"):
                owners, boxed = np.array(owners_of(chunk), int), np.array(chunk.boxed(), bool)
                for row in np.flatnonzero((owners >= 0) & ~boxed).tolist() if noting else ():
                    name = chunk.cells["label"][row].strip()
                    if name in builder.names.met and name not in ("", _UNNAMED):
                        builder.note(Kind.EMPTY_BOX, *chunk.place(row))
                if (keep := (owners >= 0) & boxed).any():
                    chunk = chunk if keep.all() else chunk.only(keep.tolist())
                    yield chunk, owners[keep], np.column_stack([*map(chunk.values, BOX)])

        form = self.columns.form
        form = self._settled_form(objects(False), builder) if form == "box" else form
        # In fractions, x and y beside a size could be a corner or the centre.
        fractions = False if form == "xywh" and form not in (builder.origin.columns or ()) else None
        final = np.array(builder.names.settle()[2], np.int64)
        for chunk, owners, boxes in objects(True):
            met = {cell: builder.label_of(cell) for cell in set(chunk.cells["label"])}
            labels = np.fromiter(map(met.__getitem__, chunk.cells["label"]), np.int64)
            if (classless := final[labels] < 0).any():
                raise chunk.wrong(int(classless.argmax()), "the box has no class. Fill it in")
            if self.table.types and (absent := np.isnan(boxes).any(axis=1)).any():
                raise chunk.wrong(int(absent.argmax()), "a number of a box is missing or NaN")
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
            _add_distinct(chunk, np.column_stack([owners, labels, crowds, boxes]), extras, builder)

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


def _unpacked(chunk: TableChunk) -> Iterator[list[str]]:
    for row, cell in enumerate(chunk.cells[BOX[0]]):
        inner = cell.strip("[]() ")
        if len(box := [""] * 4 if inner in NO_BOX_CELLS else _BETWEEN.split(inner)) != 4:
            raise chunk.wrong(row, f"{brief(cell)} is not one box of four numbers")
        yield box


def _add_distinct(
    chunk: TableChunk, rows: NDArray[np.float64], extras: ExtraColumns | None, builder: Builder
) -> None:
    """Add rows of owner, label, crowd and corners, without their exact repeats."""
    kept = np.sort(np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_index=True)[1])
    for row in np.delete(np.arange(len(rows)), kept).tolist():
        builder.note(Kind.REPEATED_OBJECT, *chunk.place(row))
    owners, labels, crowds = rows[kept, :3].T.astype(np.int64)
    boxes, area, place = rows[kept, 3:], chunk.values("area")[kept], chunk.place

    def more(number: int) -> dict[str, object]:
        cells = [chunk.cells[role][kept[number]] for role in extras.roles] if extras else []
        return {"object_extra": extras.parse(cells)} if extras else {}

    builder.add_objects(
        Annotations(owners, labels, boxes, crowds, area, lambda n: place(kept[n]), more=more)
    )
