"""Works out from a table's first lines how it is written: its separator, header and columns."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence

from prefetchd.data.formats import table_rows, text
from prefetchd.data.formats.table import TableReader
from prefetchd.data.formats.table_columns import IMAGES, columns_of, plain
from prefetchd.data.formats.table_rows import SAMPLED, TextTable
from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError

_Named = Mapping[str, list[str]]
_Rows = list[tuple[int, Sequence[str]]]
_MOST_TITLES = 20
_BOX = ["box1", "box2", "box3", "box4"]  # With no header, only the numbers tell corners from sizes.


def sniff(path: DataPath, head: str, named: _Named) -> tuple[TableReader | None, list[str]]:
    """Return the first reading that has labels, or else that has images, with some of those."""
    lines = head.splitlines(keepends=True)
    if len(head) > 2**15 and lines[1:]:
        lines.pop()  # It may be cut.
    del lines[8 * SAMPLED :]
    first = None
    for rows, given in _readings(path, lines, named):
        sample = [row for _, row in _first_rows(rows, lines)]
        if columns := columns_of(rows.header, sample, given):
            names = [text.local_path(row[columns.roles["image"]].strip()) for row in sample]
            found = TableReader(rows, columns), list(filter(None, names))
            if columns.is_labelled:
                return found
            first = first or found
    return first or (None, [])


def _first_rows(rows: TextTable, lines: list[str]) -> _Rows:
    """Return as many as can be read. Reading the table reports the rest."""
    found: _Rows = []
    with contextlib.suppress(DataError):
        found.extend(itertools.islice(rows.parse(lines), SAMPLED))
    return found


def _readings(
    path: DataPath, lines: list[str], named: _Named
) -> Iterator[tuple[TextTable, _Named]]:
    """Yield each way in which the first lines could be a table, with the columns that it names."""
    if any(line.lstrip().startswith("{") for line in lines[:2]):
        yield TextTable(path, "json", _json_keys(lines)), named
        return
    known = {*IMAGES, *map(plain, itertools.chain(*named.values()))}
    unheaded: list[tuple[str, _Rows, _Rows]] = []
    for separator in "\t;|, ":
        rows = _first_rows(TextTable(path, separator, ()), lines)
        rows = [(line, row) for line, row in rows if sum(map(bool, map(str.strip, row))) > 1]
        # A header lies above the first row that names an image.
        above = list(itertools.takewhile(lambda row: not _image_places(row[1]), rows))
        headers = [(n, row) for n, row in above[:_MOST_TITLES] if known & set(map(plain, row))]
        for line, row in reversed(headers):
            yield TextTable(path, separator, tuple(row), line + 1), named
        if rows[len(above) :] and not headers:
            unheaded.append((separator, above, rows[len(above) :]))
    # These come second, since a mark in a few cells can pass for the separator.
    for separator, above, below in sorted(unheaded, key=lambda one: -len(one[2])):
        data = [row for _, row in below]
        if above and len(above[-1][1]) == len(data[0]) and separator != " ":
            yield TextTable(path, separator, tuple(above[-1][1]), above[-1][0] + 1), named
        elif header := _header_for(data, separator, named):
            box = {"box": _BOX} if _BOX[0] in header and named.keys() <= {"image", "label"} else {}
            yield TextTable(path, separator, header, below[0][0]), {**box, **named}
    matches = [table_rows.LISTED.fullmatch(line.strip()) for line in lines]
    rests = [match[2] for match in matches if match and match[2]]
    if rests and 2 * sum(map(bool, matches)) >= sum(map(bool, map(str.strip, lines))) - 3:
        first = next(number for number, match in enumerate(matches, 1) if match)
        if table_rows.CORNERS_AND_CLASS.match(rests[0]):
            header = "image", "xmin", "ymin", "xmax", "ymax", "class"
            yield TextTable(path, "list", header, first), named
        elif not any(text.is_image(rest) or len(rest.split()) > 3 for rest in rests):
            yield TextTable(path, "list", ("image", "class"), first), named


def _json_keys(lines: list[str]) -> tuple[str, ...]:
    """Once some keys show it to be a table, reading it reports the bad lines."""
    keys: dict[str, None] = {}
    for number, line in enumerate(lines, 1):
        try:
            keys |= {key: None for row in table_rows.flattened(json.loads(line)) for key in row}
        except (ValueError, RecursionError) as error:
            if not (keys or isinstance(error, json.JSONDecodeError)):
                raise ValueError(f"line {number}: {error}") from None
    return tuple(keys)


def _image_places(row: Sequence[str]) -> list[int]:
    return [at for at, cell in enumerate(row) if text.is_image(cell.strip())]


def _header_for(rows: list[Sequence[str]], separator: str, named: _Named) -> tuple[str, ...]:
    """Name the columns of a table that has no header: an image and a class, and perhaps a box."""
    images, width = _image_places(rows[0]), max(at for at, c in enumerate(rows[0], 1) if c.strip())
    if any(map(str.isdecimal, itertools.chain(*named.values()))):  # The user gave their numbers.
        return tuple(map(str, range(len(rows[0]))))
    if width == 2 and len(images) == 1:
        others = [row[1 - images[0]].strip() for row in rows]
        # A caption is no class, and nor is a row's number. Names may have spaces in them.
        if others[0].count(" ") > 3 or len(set(others)) == len(others) > 20:
            return ()
        if images == [1] and (separator != " " or all(map(str.isdecimal, others))):
            return "class", "image"
        return () if separator == " " else ("image", "class")
    if width != 6 or images != [0] or separator == " ":
        return ()
    seconds, lasts = ([r[at].strip() for r in rows if r[5:] and r[at].strip()] for at in (1, 5))
    if all(re.fullmatch(r"[-\d.]+", last) for last in lasts) and _may_be_classes(seconds, lasts):
        raise ValueError("a line's class could be its second value or its last. Pass columns=")
    return "image", *_BOX, "class"


def _may_be_classes(seconds: list[str], lasts: list[str]) -> bool:
    """A class at a line's end is a whole number that stays below the boxes' left edges."""
    if not all(map(str.isdecimal, seconds)):
        return any(map(str.isalpha, seconds))
    return not all(map(str.isdecimal, lasts)) or max(map(int, lasts)) >= max(map(int, seconds))
