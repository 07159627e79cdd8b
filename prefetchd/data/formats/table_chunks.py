"""Some thousands of a table's rows, and what their cells hold: boxes, numbers and extras."""

import contextlib
import json
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefetchd.data.formats import text
from prefetchd.data.formats.table_rows import RowSource
from prefetchd.data.targets.extras import needs_float64, refuse_reserved
from prefetchd_client.errors import DataError
from prefetchd_client.text import brief

NO_BOX = frozenset(("", "0", "0.0", "NA", "N/A", "#N/A", "nan", "NaN", "null", "NULL", "None"))
BOX = "first", "second", "third", "fourth"  # The roles of a box's four numbers.
_NUMERIC = *BOX, "width", "height"
_DECIMAL_COMMA = re.compile(r"-?[\d.]+,\d+")
_THOUSANDS_POINT = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_UNDECODED = re.compile("[\udc80-\udcff]")
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")  # An id such as 007 is text.
_DECIMAL = re.compile(
    r"|#?N/?A|nan|-?inf|-?(0|[1-9]\d{0,14}|(?=\.\d))(\.\d*)?([eE][-+]?\d{1,2})?", re.I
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

    def refuse_undecoded(self) -> None:
        """Refuse bytes that are not UTF-8. Those in columns that are not read do no harm."""
        for cells in (self.cells[role] for role in self.cells if role not in _NUMERIC):
            if not (joined := "".join(cells)).isascii() and _UNDECODED.search(joined):
                row = next(row for row, cell in enumerate(cells) if _UNDECODED.search(cell))
                raise self.wrong(row, f"{brief(cells[row])} is not UTF-8. Save it as UTF-8")

    def refuse_thousands_points(self) -> None:
        """Refuse a number such as 1.500, where others have a decimal comma."""
        columns = [self.cells[role] for role in self.cells if role not in ("image", "label")]
        for cells in columns if any(map(_DECIMAL_COMMA.fullmatch, chain(*columns))) else ():
            if cell := next(filter(_THOUSANDS_POINT.fullmatch, cells), None):
                problem = f"{cell!r} could have a decimal point or a thousands separator"
                raise self.wrong(cells.index(cell), f"{problem}. Write it as the other numbers")

    def values(self, role: str) -> NDArray[np.float64]:
        """An empty cell is NaN."""
        cells, values = self.cells.get(role, ()), np.full(len(self.numbers), np.nan)
        with contextlib.suppress(ValueError):  # To Python, "_" separates thousands.
            if cells and "_" not in "".join(cells):
                return np.fromiter(map(float, cells), float, len(cells))
        for row, cell in enumerate(text.with_decimal_points(cells)):
            try:
                values[row] = text.optional_number(cell)
            except ValueError as error:
                raise self.wrong(row, error) from None
        return values


class ExtraColumns:
    """The extras of a table's images, or of its objects. A first pass learns their types."""

    def __init__(
        self, table: RowSource, names: Sequence[str], places: Sequence[int], of_objects: bool
    ) -> None:
        self.roles = [f"extra {at}" for at in places]
        self._typed = bool(table.types)
        self._commas = table.has_decimal_commas
        self._types = {names[at]: table.types[at] if table.types else "int" for at in places}
        self._large: set[str] = set()
        refuse_reserved(self._types if of_objects else (), table.name)

    def meet(self, chunk: TableChunk) -> None:
        """Whole numbers become floats if one is missing, and numbers text if one is none."""
        for role, name in zip(self.roles, self._types, strict=True):
            cells = {self._pointed(cell.strip()) for cell in set(chunk.cells[role])}
            if self._types[name] == "int" and not all(map(_INTEGER.fullmatch, cells)):
                self._types[name] = "text" if self._typed and "" not in cells else "float"
            guessed = self._types[name] == "float" and not self._typed
            if guessed and not all(map(_DECIMAL.fullmatch, cells)):
                self._types[name] = "text"
            if self._types[name] in ("int", "float") and needs_float64(map(_float, cells)):
                self._large.add(name)

    def fields(self) -> dict[str, Any]:
        """Return the fields of the kind of target that holds them."""
        types = {name: t if t in ("int", "float") else "text" for name, t in self._types.items()}
        return {"types": types | {name: "double" for name in self._large if types[name] == "float"}}

    def parse(self, cells: Sequence[str]) -> dict[str, Any]:
        """Return one row's extras, from its cells for `roles`."""
        pairs = zip(self._types.items(), cells, strict=True)
        return {name: self._value(cell, stated) for (name, stated), cell in pairs}

    def _value(self, cell: str, stated: str) -> object:
        if stated == "int":
            return int(cell)
        if stated == "float":
            return _float(self._pointed(cell.strip()))
        return cell if stated == "text" else json.loads(cell or "null")

    def _pointed(self, cell: str) -> str:
        return cell.replace(",", ".") if self._commas else cell


def _float(cell: str) -> float:
    return math.nan if not cell or cell.endswith(("a", "A")) else float(cell)  # As NA does.


def split_of(cell: str) -> str:
    """Return the split that a cell names, however it is typed."""
    return cell and unicodedata.normalize("NFKC", cell).strip().rstrip(".").lower()
