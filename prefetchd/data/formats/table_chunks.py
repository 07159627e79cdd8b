"""Some thousands of a table's rows, and what their cells hold: boxes, numbers and extras."""

import contextlib
import json
import math
import re
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefetchd.data.file_names import composed
from prefetchd.data.formats import text
from prefetchd.data.formats.table_rows import RowSource
from prefetchd.data.targets.extras import refuse_reserved
from prefetchd_client.errors import DataError

NO_BOX = frozenset(("", "0", "0.0", "NA", "N/A", "#N/A", "nan", "NaN", "null", "NULL", "None"))
BOX = "first", "second", "third", "fourth"  # The roles of a box's four numbers.
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")  # An id such as 007 is text.
_DECIMAL = re.compile(
    r"|NA|nan|-?inf|-?(0|[1-9]\d{0,14}|(?=\.\d))(\.\d*)?([eE][-+]?\d{1,2})?", re.I
)


class TableChunk(NamedTuple):
    """Some rows of a table, as the cells of each role."""

    table: RowSource
    numbers: Sequence[int]
    cells: dict[str, Sequence[str]]

    def of(self, *roles: str) -> Iterator[tuple[str, ...]]:
        """Yield each row's cells for these roles. A role that the table lacks is blank."""
        blank = [""] * len(self.numbers)
        return zip(*(self.cells.get(role, blank) for role in roles), strict=True)

    def only(self, keep: list[bool]) -> "TableChunk":
        cells = {role: list(compress(column, keep)) for role, column in self.cells.items()}
        return TableChunk(self.table, list(compress(self.numbers, keep)), dict(cells))

    def boxed(self) -> list[bool]:
        if NO_BOX.isdisjoint(self.cells[BOX[2]]):
            return [True] * len(self.numbers)
        return [not NO_BOX.issuperset(box) for box in self.of(*BOX)]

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


class ExtraColumns:
    """The extras of a table's images, or of its objects. A first pass learns their types."""

    def __init__(self, table: RowSource, places: Sequence[int], of_objects: bool = False) -> None:
        self.roles = [f"extra {at}" for at in places]
        self._typed = bool(table.types)
        self._types = {
            table.header[at].strip(): table.types[at] if table.types else "int" for at in places
        }
        refuse_reserved(self._types if of_objects else (), table.name)

    def meet(self, chunk: TableChunk) -> None:
        """Whole numbers become floats if one is missing, and numbers text if one is none."""
        for role, name in zip(self.roles, self._types, strict=True):
            cells = set(map(str.strip, chunk.cells[role]))
            if self._types[name] == "int" and not all(map(_INTEGER.fullmatch, cells)):
                self._types[name] = "text" if self._typed and "" not in cells else "float"
            guessed = self._types[name] == "float" and not self._typed
            if guessed and not all(map(_DECIMAL.fullmatch, cells)):
                self._types[name] = "text"

    def fields(self) -> dict[str, Any]:
        """Return the fields of the kind of target that holds them."""
        plain = {name: t if t in ("int", "float") else "text" for name, t in self._types.items()}
        return {"types": plain}

    def parse(self, cells: Sequence[str]) -> dict[str, Any]:
        """Return one row's extras, from its cells for `roles`."""
        pairs = zip(self._types.items(), cells, strict=True)
        return {name: _value(cell, stated) for (name, stated), cell in pairs}


def _value(cell: str, stated: str) -> object:
    if stated == "int":
        return int(cell)
    if stated == "float":
        return math.nan if cell.strip().lower() in ("", "na") else float(cell)
    return cell if stated == "text" else json.loads(cell or "null")


def split_of(cell: str) -> str:
    """Return the split that a cell names, however it is typed."""
    return cell and composed(cell.strip().lower())
