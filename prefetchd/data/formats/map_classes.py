"""The names and colours of a label map's classes, from the files in which tools list them."""

from __future__ import annotations

import re

from prefetchd.data.formats import text
from prefetchd.data.index.builder import Builder
from prefetchd.data.storage.path import DataPath

_COLOUR = r"(?P<r>\d{1,3})[,;\s]+(?P<g>\d{1,3})[,;\s]+(?P<b>\d{1,3})"
_LINES = {  # By the file's name: the form of a line, and an example.
    "_classes.csv": (r"(?P<value>\d{1,5})(?:\.0*)?\s*[,;\t]\s*(?P<name>[^,;\t]+).*", "1, road"),
    "labelmap.txt": (rf"(?P<name>[^:#]+):{_COLOUR}(?::.*)?", "road:128,64,128::"),
    "class_dict.csv": (rf"(?P<name>[^,;\t]+)[,;\s]+{_COLOUR}[,;\s]*", "road,128,64,128"),
    "label_colors.txt": (rf"{_COLOUR}\s+(?P<name>.+)", "128 64 128 road"),
    "objectinfo150.txt": (
        r"(?P<value>\d{1,5})(?:\s+[\d.]+){3}\s+(?P<name>[^,]+).*",
        "1 0.1 9 9 road",
    ),
}
FILES = (*_LINES, "class_names.txt")
_HEADER = re.compile(r"pixel.?value|name\W+r\W+g|idx", re.IGNORECASE)
VOC = (
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat"),
    *("chair", "cow", "diningtable", "dog", "horse", "motorbike", "person", "pottedplant"),
    *("sheep", "sofa", "train", "tvmonitor"),
)


def read(file: DataPath, builder: Builder) -> list[str]:
    """Return the names by value, and set the builder's colours. A title may come first."""
    builder.watch(file)
    if file.name.lower() not in _LINES:
        listed = text.read_names(file)
        return listed[listed[:1] == ["__ignore__"] :]  # LabelMe's list gives that no number.
    (pattern, example), names, headed = _LINES[file.name.lower()], dict[int, str](), False
    with text.Blame(file) as blame:
        for number, line in text.read_lines(file, limit=2**20):
            blame.place = f"line {number}"
            if not (match := re.fullmatch(pattern, line[:1000].replace('"', ""))):
                if (names or headed) and line.strip(",; ") and not re.match("#[^,;]*$|# ", line):
                    raise ValueError(f"it is not a class written like {example!r}")
                headed |= bool(_HEADER.search(line))
                continue
            row = match.groupdict()
            if (value := int(row.get("value", len(names)))) in names:
                raise ValueError(f"the value {value} stands twice")
            names[value] = row["name"].strip()
            if "r" in row:
                red, green, blue = (int(row[part]) for part in "rgb")
                if max(red, green, blue) > 255:
                    raise ValueError("a colour's parts run from 0 to 255")
                builder.map_colours.append((red, green, blue))
        if not names:
            raise ValueError(f"no class is written like {example!r}")
    return [names.get(value, str(value)) for value in range(max(names) + 1)]
