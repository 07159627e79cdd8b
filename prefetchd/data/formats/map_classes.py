"""The names and colours of a label map's classes, from the files in which tools list them."""

from __future__ import annotations

import csv
import re

from prefetchd.data.formats import text
from prefetchd.data.formats.class_lists import read_names
from prefetchd.data.formats.table_columns import plain
from prefetchd.data.index.builder import Builder
from prefetchd.data.storage.path import DataPath

_COLUMNS = {  # By the file's name. A header may give them in another order, and with others.
    "_classes.csv": ["value", "name"],  # Roboflow's.
    "labelmap.txt": ["name", "r", "g", "b"],  # CVAT's.
    "class_dict.csv": ["name", "r", "g", "b"],
    "label_colors.txt": ["r", "g", "b", "name"],  # CamVid's.
    "objectinfo150.txt": ["value", "", "", "", "name"],  # ADE20K's.
}
_ALIASES = dict.fromkeys(("pixelvalue", "idx", "id"), "value") | {
    "red": "r",
    "green": "g",
    "blue": "b",
}
_ALIASES |= dict.fromkeys(("class", "classname", "label"), "name")
FILES = (*_COLUMNS, "class_names.txt")
VOC = (
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat"),
    *("chair", "cow", "diningtable", "dog", "horse", "motorbike", "person", "pottedplant"),
    *("sheep", "sofa", "train", "tvmonitor"),
)


def read(file: DataPath, builder: Builder) -> list[str]:
    """Return the names by value, and set the builder's colours. A title may come first."""
    builder.watch(file)
    if not (columns := _COLUMNS.get(kind := file.name.lower())):
        listed = read_names(file)
        return listed[listed[:1] == ["__ignore__"] :]  # LabelMe's list gives that no number.
    needed, names = set(filter(None, columns)), dict[int, str]()
    with text.Blame(file) as blame:
        for number, line in text.read_lines(file, limit=2**20):
            blame.place, cells = f"line {number}", _cells(line[:1000], kind)
            header = [_ALIASES.get(name, name) for name in map(plain, cells)]
            filled = sum(map(bool, cells))
            if needed <= set(header):
                columns = header
            elif filled and not re.match("#[^,;]*$|# ", line) and (names or _is_row(cells, needed)):
                row = dict(zip(columns, cells, strict=False))
                if not all(map(row.get, needed)):
                    raise ValueError(f"a class needs its {', '.join(sorted(needed))}")
                value = text.class_number(row["value"]) if "value" in needed else len(names)
                if value in names:
                    raise ValueError(f"the value {value} stands twice")
                names[value] = row["name"].partition(", ")[0] if "150" in kind else row["name"]
                if "r" in needed:
                    red, green, blue = (text.class_number(row[part]) for part in "rgb")
                    if max(red, green, blue) > 255:
                        raise ValueError("a colour's parts run from 0 to 255")
                    builder.map_colours.append((red, green, blue))
        if not names:
            raise ValueError(f"it lists no class with its {', '.join(sorted(needed))}")
    return [names.get(value, str(value)) for value in range(max(names) + 1)]


def _is_row(cells: list[str], needed: set[str]) -> bool:
    """Tell the first row from a title, or a line of units."""
    return sum(map(bool, cells)) >= min(len(needed), 3) and any(
        cell[:1].isdigit() for cell in cells
    )


def _cells(line: str, kind: str) -> list[str]:
    if kind == "label_colors.txt":
        return re.split(r"[\s,;]+", line, maxsplit=3)
    if kind == "labelmap.txt":
        return [cell.strip('" ') for cell in re.split("[:,;\t]", line)]
    separator = next((mark for mark in "\t;|," if mark in line), " ")
    rows = csv.reader([line.replace("\0", "")], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(rows)]
