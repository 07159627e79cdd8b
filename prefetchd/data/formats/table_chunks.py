"""Some thousands of a table's rows, and the boxes and numbers that their cells hold."""

import contextlib
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefetchd.data.formats import text
from prefetchd.data.formats.table_rows import RowSource
from prefetchd_client.errors import DataError
from prefetchd_client.text import brief

NO_BOX_CELLS = frozenset(
    ("", "0", "0.0", "NA", "N/A", "#N/A", "nan", "NaN", "null", "NULL", "None")
)
BOX = "first", "second", "third", "fourth"  # The roles of a box's four numbers.
_NUMERIC = *BOX, "width", "height"
_DECIMAL_COMMA = re.compile(r"-?[\d.]+,\d+")
_THOUSANDS_POINT = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_UNDECODED = re.compile("[\udc80-\udcff]")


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
        if NO_BOX_CELLS.isdisjoint(self.cells[BOX[2]]):
            return [True] * len(self.numbers)
        return [not NO_BOX_CELLS.issuperset(box) for box in self.of(*BOX)]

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
        """Return a role's cells as numbers. An empty cell is NaN."""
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


def split_of(cell: str) -> str:
    """Return the split that a cell names, however it is typed."""
    return cell and unicodedata.normalize("NFKC", cell).strip().rstrip(".").lower()
