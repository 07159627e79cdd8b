"""Learns the types of a table's extra columns, and parses their cells."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

from prefetchd.data.formats.table_chunks import TableChunk
from prefetchd.data.formats.table_rows import RowSource
from prefetchd.data.targets.extras import LARGEST_EXACT, needs_float64, refuse_reserved

_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")  # An id such as 007 is text.
_LONG_INTEGER = re.compile(r"-?\d{16,20}")
_DECIMAL = re.compile(
    r"|#?N/?A|nan|-?inf|-?(0|[1-9]\d{0,14}|(?=\.\d))(\.\d*)?([eE][-+]?\d{1,2})?", re.I
)


class ExtraColumns:
    """The extras of a table's images, or of its objects. A first pass learns their types."""

    def __init__(
        self, table: RowSource, names: Sequence[str], places: Sequence[int], of_objects: bool
    ) -> None:
        self.roles = [f"extra {at}" for at in places]
        self._typed = bool(table.types)
        self._commas = table.has_decimal_commas
        self._types = {names[at]: table.types[at] if table.types else "int" for at in places}
        self._whole = {name for name, stated in self._types.items() if stated == "int"}  # At first.
        self._large: set[str] = set()
        self._inexact: set[str] = set()  # Those with a whole number that no float holds.
        refuse_reserved(self._types if of_objects else (), table.name)

    def meet(self, chunk: TableChunk) -> None:
        """Widen each column's type until it fits these rows.

        Whole numbers become floats if one is missing, unless that would round one. Then they
        become text, as do numbers if one is none.
        """
        for role, name in zip(self.roles, self._types, strict=True):
            cells = {self._pointed(cell.strip()) for cell in set(chunk.cells[role])}
            long = (abs(int(cell)) for cell in cells if _LONG_INTEGER.fullmatch(cell))
            if name in self._whole and max(long, default=0) > LARGEST_EXACT:
                self._inexact.add(name)
            if self._types[name] == "int" and not all(map(_INTEGER.fullmatch, cells)):
                self._types[name] = "text" if self._typed and "" not in cells else "float"
            guessed = self._types[name] == "float" and not self._typed
            if guessed and not all(map(_DECIMAL.fullmatch, cells)):
                self._types[name] = "text"
            if self._types[name] == "float" and name in self._inexact:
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
