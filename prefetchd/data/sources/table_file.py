"""Streams the rows of a table of any size: CSV and its kin, JSON lines, or a plain list."""

from __future__ import annotations

import csv
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import IO

from prefetchd.data.sources import text
from prefetchd.data.sources.files import IMAGE_SUFFIXES, is_image
from prefetchd.data.sources.table_columns import (
    IMAGES,
    Cells,
    Columns,
    columns_of,
    flattened,
    plain,
)
from prefetchd.data.storage import HEAD_BYTES
from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".lst")
_MAX_LINE, _CHUNK_ROWS, _CHUNK_BYTES, _MOST_TITLES, _SAMPLED = 2**20, 2**13, 2**22, 20, 200
_JSON, _LIST = "json", "list"
_IMAGE_NAME = re.compile("|".join(map(re.escape, IMAGE_SUFFIXES)), re.IGNORECASE)
_LISTED = re.compile(rf'"?(.+?(?:{_IMAGE_NAME.pattern}))"?(?:\s+(.*))?', re.IGNORECASE)
_CORNERS_AND_CLASS = re.compile(r"([-\d.]+),([-\d.]+),([-\d.]+),([-\d.]+),(\d+)")
_UNNAMED = {2: ("image", "class"), 6: ("image", "xmin", "ymin", "xmax", "ymax", "class")}

Numbered = Iterator[tuple[int, list[str]]]


@dataclass(frozen=True)
class TableFile:
    """A table whose form is known. `syntax` is its separator, "json" or "list"."""

    path: DataPath
    syntax: str
    header: tuple[str, ...]
    first: int  # The line at which its rows may start.
    columns: Columns

    def chunks(self) -> Iterator[tuple[list[Cells], list[int], float]]:
        """Some rows, the line of each, and how much of the file is now read."""
        convert, width = self.columns.converter(), len(self.header)
        size, header = max(1, self.path.stat().size), list(self.header)
        rows: list[Cells] = []
        lines: list[int] = []
        with self.path.stream() as stream, _decoded(stream) as content:
            line, start = 0, 0
            try:
                for line, row in _rows(self.path, _lines(content), self.syntax, self.header):
                    if line < self.first or not any(row) or row == header:
                        continue
                    if len(row) != width:
                        row = _fitted(row, width)
                    row.append("")
                    rows.append(convert(row))
                    lines.append(line)
                    full = len(rows) % 32 == 0 and stream.tell() - start > _CHUNK_BYTES
                    if full or len(rows) == _CHUNK_ROWS:
                        yield rows, lines, (start := stream.tell()) / size
                        rows, lines = [], []
            except ValueError as error:
                raise DataError(f"In {self.path}, line {line}: {error}.") from None
        if rows:
            yield rows, lines, 1.0

    def some_images(self) -> list[str]:
        rows = _first_rows(self.path, _head(self.path), self.syntax, self.header)
        at = self.columns.places[0]
        return [row[at].strip() for line, row in rows if line >= self.first and at < len(row)]


def sniff(path: DataPath) -> TableFile | None:
    """None if its first rows do not name images and give them classes or boxes."""
    lines = _head(path)
    try:
        if "".join(lines[:_MOST_TITLES]).lstrip().startswith("{"):
            return _json_table(path, lines)
        separated = (_separated(path, lines, separator) for separator in "\t;|, ")
        return next(filter(None, separated), None) or _list(path, lines)
    except ValueError as error:
        raise DataError(f"In {path}, {error}.") from None


def _json_table(path: DataPath, lines: list[str]) -> TableFile | None:
    records = []
    for number, line in enumerate(lines, 1):
        try:
            records += _records(line)
        except ValueError as error:  # Once this is known for a table, reading it reports that.
            if not records and _IMAGE_NAME.search(line) and line.rstrip().endswith("}"):
                raise ValueError(f"line {number}: {error}") from None
    header = tuple(dict.fromkeys(key for record in records for key in record))
    columns = columns_of(header, [[own.get(key, "") for key in header] for own in records])
    return TableFile(path, _JSON, header, 0, columns) if columns else None


def _separated(path: DataPath, lines: list[str], separator: str) -> TableFile | None:
    """The header is the last row above the first that names an image, or has a name for those."""
    rows = _first_rows(path, lines, separator, ())
    filled = [(line, row) for line, row in rows if sum(map(bool, map(str.strip, row))) > 1]
    first = next((n for n, (_, row) in enumerate(filled) if any(map(_names_image, row))), None)
    above = filled[: _MOST_TITLES if first is None else min(first, _MOST_TITLES)]
    options = [own for own in above if set(map(plain, own[1])) & set(IMAGES)][::-1]
    for line, header in options or (above[-1:] if first is not None else []):
        if separator == " " and len(header) < 3:
            break
        below = [[*row, *[""] * len(header)] for at, row in filled if at > line and row != header]
        if columns := columns_of(header, below):
            return TableFile(path, separator, tuple(header), line + 1, columns)
    if first is None or options or separator == " ":
        return None
    line, row = filled[first]
    width = max(at for at, cell in enumerate(row) if cell.strip()) + 1
    unnamed = _UNNAMED.get(width, ())
    if not unnamed or not _names_image(row[0]) or _names_image(row[1]) or row[1].count(" ") > 3:
        return None
    if above and len(above[-1][1]) == width:  # A header, whose names say that these are no labels.
        return None
    if width == 6 and _may_open_with_class([row for _, row in filled[first:] if len(row) > 5]):
        raise ValueError(
            "a line's class could be its second value or its last. Add a header, such as "
            "filename,class,xmin,ymin,xmax,ymax"
        )
    columns = columns_of(unnamed, [])
    assert columns
    # With no names, only the numbers can say whether a box ends in a corner.
    return TableFile(path, separator, unnamed, 0, replace(columns, form=columns.form and "open"))


def _may_open_with_class(rows: list[list[str]]) -> bool:
    """A class at the end is a name, or a whole number that stays below the boxes' left edges."""
    seconds, lasts = ([row[at].strip() for row in rows if row[at].strip()] for at in (1, 5))
    try:
        highest = max(map(text.number, lasts))
    except ValueError:
        return False
    if not all(own.isdecimal() for own in seconds):
        return any(map(str.isalpha, seconds))
    return highest >= max(map(float, seconds), default=0) or not all(map(str.isdecimal, lasts))


def _list(path: DataPath, lines: list[str]) -> TableFile | None:
    """Lines of "a.jpg 1", or as Keras' YOLO has them, of "a.jpg 40,30,60,50,0 ..."."""
    found = [(n, m) for n, own in enumerate(lines, 1) if (m := _LISTED.fullmatch(own.strip()))]
    rests = [match[2] for _, match in found if match[2]]
    titles = sum(bool(own.strip()) for own in lines[: found[0][0] - 1]) if found else 0
    if not rests or titles > 3 or 2 * len(found) < sum(map(bool, map(str.strip, lines))) - titles:
        return None
    boxed = _CORNERS_AND_CLASS.match(rests[0])
    if not boxed and any(is_image(own) or len(own.split()) > 3 for own in rests):
        return None
    header = _UNNAMED[6 if boxed else 2]
    columns = columns_of(header, [])
    return TableFile(path, _LIST, header, found[0][0], columns) if columns else None


def _names_image(cell: str) -> bool:
    return is_image(cell.strip())


def _head(path: DataPath) -> list[str]:
    data = path.head(HEAD_BYTES)
    content = data.decode(json.detect_encoding(data), "replace").rstrip("\x1a")
    lines = list(itertools.islice(io.StringIO(content, newline=""), 8 * _SAMPLED))
    return lines[:-1] if len(data) == HEAD_BYTES else lines


def _first_rows(
    path: DataPath, lines: list[str], syntax: str, header: tuple[str, ...]
) -> list[tuple[int, list[str]]]:
    """As many as can be read."""
    rows: list[tuple[int, list[str]]] = []
    try:
        filled = (own for own in _rows(path, lines, syntax, header) if any(own[1]))
        for row in itertools.islice(filled, _SAMPLED):
            rows.append(row)
    except DataError:
        pass
    return rows


def _decoded(stream: IO[bytes]) -> IO[str]:
    encoding = json.detect_encoding(stream.read(4))
    stream.seek(0)
    return io.TextIOWrapper(stream, encoding, newline="")


def _lines(content: IO[str]) -> Iterator[str]:
    while line := content.readline(_MAX_LINE):
        if len(line) == _MAX_LINE:
            raise csv.Error("a line is too long: the limit is 1 MiB")
        if line != "\x1a":
            yield line


def _rows(path: DataPath, lines: Iterable[str], syntax: str, header: tuple[str, ...]) -> Numbered:
    number = 0
    try:
        if len(syntax) == 1:
            reader = csv.reader(lines, delimiter=syntax, skipinitialspace=True, strict=True)
            for row in reader:
                yield (number := reader.line_num), row
            return
        for line in lines:
            if line.strip() and not line.startswith("#"):
                rows = _of_json(line, header) if syntax == _JSON else _of_list(line, len(header))
                yield from ((number + 1, row) for row in rows)
            number += 1
    except UnicodeDecodeError as error:
        raise text.bad_encoding(path, error) from None
    except (csv.Error, ValueError) as error:
        raise DataError(f"In {path}, line {number + 1}: {error}.") from None


def _records(line: str) -> list[dict[str, str]]:
    try:
        if not isinstance(record := json.loads(line), dict):
            raise ValueError("it is not a JSON object, in braces")
        return list(flattened(record))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON: {error.msg} at column {error.colno}") from None


def _of_json(line: str, header: tuple[str, ...]) -> list[list[str]]:
    records = _records(line)
    if any("box" in key and key not in header for key in records[0]):
        raise ValueError("it has boxes, and the first lines have none. Put it first")
    return [[record.get(key, "") for key in header] for record in records]


def _of_list(line: str, width: int) -> list[list[str]]:
    if not (match := _LISTED.fullmatch(line.strip())):
        return [[line.strip()]]  # A title, or else an image that will be missed.
    name, rest = match[1], match[2] or ""
    if width == 2:
        if re.fullmatch(r"[-\d.]+([\s,]+[-\d.]+)+", rest):
            raise ValueError(f"{rest[:40]!r} is several numbers. An image has one class")
        return [[name, rest]]
    boxes = [_CORNERS_AND_CLASS.fullmatch(own) for own in rest.split()]
    if not all(boxes):
        raise ValueError("its boxes are not each xmin,ymin,xmax,ymax,class")
    return [[name, *box.groups()] for box in boxes if box] or [[name]]


def _fitted(row: list[str], width: int) -> list[str]:
    if any(map(str.strip, row[width:])):
        raise ValueError(
            f"it has {len(row)} values for {width} columns. Put quotes around a value that has "
            "the separator in it"
        )
    return [*row, *[""] * width][:width]
