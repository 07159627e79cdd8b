"""Turns the cells of a table into labels and boxes, some thousands of rows at a time."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefetchd.data.file_names import composed
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.cleaning import Annotations
from prefetchd.data.index.findings import Kind
from prefetchd.data.sources import text
from prefetchd.data.sources.box_signs import BoxSigns
from prefetchd.data.sources.table_columns import AREA, BOX, CLASS, CROWD, NO_NAME, Cells
from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError

UNNAMED = "object"
"""The class of boxes that are given none."""
_WHOLE = re.compile(r"(\d{1,6})(?:[.,]0*)?(?:[eE]\+0+)?")
_NO_VALUE = re.compile(r"#.*[!?]|#?n/a|nan|null", re.IGNORECASE)
_NONE = re.compile(r"(-1(?:[.,]0*)?)?")


def labels_for(
    given: Collection[str], names: DataPath | None, place: object, builder: Builder
) -> dict[str, int]:
    """Sets the builder's classes. Returns each cell's label, which is -1 for "" and for -1."""
    labels = {cell: -1 for cell in given if _NONE.fullmatch(cell.strip())}
    rest = {cell: composed(cell.strip()) for cell in given if cell not in labels}
    wholes = {cell: int(m[1]) for cell, name in rest.items() if (m := _WHOLE.fullmatch(name))}
    highest = max(wholes.values(), default=-1)
    numbered = len(wholes) == len(rest) and highest < text.MAX_CLASSES
    listed = []
    if names:
        builder.watch(names)
        listed = text.read_names(names)
    if numbered and not set(rest.values()) <= set(listed):
        if highest >= len(listed) > 0:
            raise DataError(
                f"{place} has the class {highest}, and {names} names only 0 to {len(listed) - 1}. "
                "If the numbers start at 1, add a first line for 0."
            )
        builder.number_classes(len(listed) or highest + 1)
        builder.classes, builder.named = listed or builder.classes, bool(listed)
        return labels | wholes
    fits = set(rest.values()) <= set(map(composed, listed))
    builder.classes = listed if fits else sorted(set(rest.values()))
    builder.category_ids = list(range(len(builder.classes)))
    places = {composed(name): label for label, name in enumerate(builder.classes)}
    if not fits:
        builder.doubt_twins()
    for name in builder.classes:
        if _NO_VALUE.fullmatch(name):
            builder.note(Kind.NOT_A_CLASS, str(place), f"{name!r}. Leave such cells empty")
        elif not fits and NO_NAME.fullmatch(name):
            detail = f"{name[:60]!r}. A cell holds one name or number. Or list it in classes.txt"
            builder.note(Kind.NOT_A_CLASS, str(place), detail)
        elif len(words := re.split(r"[\s,;|]+", name)) > 1 and all(own in places for own in words):
            builder.note(Kind.NOT_A_CLASS, str(place), f"{name!r} is several. An image has one")
    return labels | {cell: places[name] for cell, name in rest.items()}


class Chunk(NamedTuple):
    """Rows that have objects, each with its image's position, and a way to say where one is."""

    rows: Sequence[Cells]
    owners: NDArray[np.int64]
    place: Callable[[int], tuple[str, str]]

    def numbers(self, columns: slice | int) -> NDArray[np.float64]:
        """An empty cell is NaN."""
        span = slice(columns, columns + 1) if isinstance(columns, int) else columns
        cells = [cell for row in self.rows for cell in row[span]]
        width = span.stop - span.start
        values = np.full(len(cells), np.nan)
        try:
            if "_" in "".join(cells):
                raise ValueError  # Python takes it for a separator of thousands.
            values[:] = list(map(float, cells)) if any(cells) else np.nan
        except ValueError:
            for at, cell in enumerate(cells):
                try:
                    values[at] = text.optional_number(cell)
                except ValueError as error:
                    raise DataError(
                        "In {}, {}: {}.".format(*self.place(at // width), error)
                    ) from None
        return values if isinstance(columns, int) else values.reshape(-1, width)

    def sizes(self, builder: Builder) -> NDArray[np.int32]:
        return builder.sizes()[self.owners]


def has_object(row: Cells) -> bool:
    return any(map(str.strip, row[CLASS : BOX.stop]))


def settled_form(chunks: Iterable[Chunk], place: object, builder: Builder) -> str:
    """Whether boxes that may be either are "corners" or "sizes"."""
    signs = BoxSigns()
    for chunk in chunks:
        signs.add(chunk.numbers(BOX), chunk.sizes(builder), chunk.numbers(AREA))
    if (corners := signs.are_corners()) is None:
        raise DataError(
            f"In {place}, the boxes could be corners, [x0, y0, x1, y1], or have sizes, [x, y, "
            "width, height]. Say which by naming them bbox_xyxy or bbox_xywh, or by a header "
            "such as xmin, ymin, xmax, ymax."
        )
    return "corners" if corners else "sizes"


class BoxAdder:
    """Hands chunks to the builder. The first says whether boxes are fractions of their image."""

    def __init__(self, form: str, labels: dict[str, int], builder: Builder) -> None:
        self._form, self._labels, self._builder = form, labels, builder
        self._fractions: bool | None = None

    def add(self, chunk: Chunk) -> None:
        rows, builder = chunk.rows, self._builder
        labels = np.array([self._labels[row[CLASS]] for row in rows], np.int64)
        if (labels < 0).any():
            file, where = chunk.place(int(labels.argmin()))
            raise DataError(
                f"In {file}, {where}: the box has no class. Fill it in, or empty the box's cells "
                "for a background image."
            )
        boxes, crowds = self._corners(chunk), abs(chunk.numbers(CROWD)) > 0
        whole = np.column_stack([chunk.owners, labels, crowds, boxes])
        keys = whole.view(f"V{whole.shape[1] * whole.itemsize}").ravel()
        kept = np.sort(np.unique(keys, return_index=True)[1])
        for number in np.delete(np.arange(len(rows)), kept).tolist():
            builder.note(Kind.REPEATED_OBJECT, *chunk.place(number))
        builder.add_objects(
            Annotations(
                chunk.owners[kept],
                labels[kept],
                boxes[kept],
                crowds[kept],
                chunk.numbers(AREA)[kept],
                lambda _: None,
                lambda _: (),
                lambda number: chunk.place(int(kept[number])),
            )
        )

    def _corners(self, chunk: Chunk) -> NDArray[np.float64]:
        boxes = chunk.numbers(BOX)
        far = (abs(boxes) > 1.5).any(axis=1)
        if self._fractions is None and not np.isnan(boxes).all():
            # In fractions, x and y beside a size could be a corner or the centre.
            self._fractions = not far.any() and self._form != "sizes"
        with np.errstate(over="ignore", invalid="ignore"):
            if self._form == "centre":
                boxes[:, :2] -= boxes[:, 2:] / 2
            if self._form != "corners":
                boxes[:, 2:] += boxes[:, :2]
            if not self._fractions:
                return boxes
            if far.any():
                file, where = chunk.place(int(far.argmax()))
                raise DataError(
                    f"In {file}, {where}: the box is in pixels, and others in fractions. Write all "
                    "in one unit."
                )
            return boxes * np.tile(abs(chunk.sizes(self._builder)), 2)
