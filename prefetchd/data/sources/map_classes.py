"""The names and colours of a label map's classes, from the files in which tools list them."""

from __future__ import annotations

import re

from prefetchd.data.index.builder import Builder
from prefetchd.data.sources import text
from prefetchd.data.sources.files import files_in
from prefetchd.data.sources.pairs import FolderPair, child
from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError

_COLOUR = r"(?P<r>\d{1,3})[,;\s]+(?P<g>\d{1,3})[,;\s]+(?P<b>\d{1,3})"
_LINES = {
    "_classes.csv": r"(?P<value>\d{1,5})(?:\.0*)?\s*[,;\t]\s*(?P<name>[^,;\t]+).*",  # Roboflow's.
    "labelmap.txt": rf"(?P<name>[^:#]+):{_COLOUR}(?::.*)?",  # CVAT's.
    "class_dict.csv": rf"(?P<name>[^,;\t]+)[,;\s]+{_COLOUR}[,;\s]*",
    "label_colors.txt": rf"{_COLOUR}\s+(?P<name>.+)",  # CamVid's.
    "objectinfo150.txt": r"(?P<value>\d{1,5})(?:\s+[\d.]+){3}\s+(?P<name>[^,]+).*",  # ADE20K's.
}
_EXAMPLES = {
    "_classes.csv": "1, road",
    "labelmap.txt": "road:128,64,128::",
    "class_dict.csv": "road,128,64,128",
    "label_colors.txt": "128 64 128 road",
    "objectinfo150.txt": "1 0.15 11664 1172 road",
}
_HEADER = re.compile(r"pixel.?value|name\W+r\W+g|idx", re.IGNORECASE)
_VOC = (
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat"),
    *("chair", "cow", "diningtable", "dog", "horse", "motorbike", "person", "pottedplant"),
    *("sheep", "sofa", "train", "tvmonitor"),
)


def find(top: DataPath, pair: FolderPair) -> DataPath | None:
    """The file that lists the classes, if there is one."""
    folders = list(dict.fromkeys([pair.labels, pair.labels.parent, top]))
    folders = [own for own in folders if own != top.parent or pair.labels != top]
    known = (*_LINES, "class_names.txt")
    files = [f for own in folders for f in files_in(own, *known) if f.name.lower() in known]
    return files[0] if files else text.find_names(folders)


def read(
    file: DataPath | None, top: DataPath, pair: FolderPair, a_map: str, builder: Builder
) -> None:
    """Sets the builder's classes, `map_colours` and `map_layout`."""
    if re.search("_gt(Fine|Coarse)_", a_map):
        builder.map_layout = "cityscapes"
    elif pair.labels.name.startswith("SegmentationClass"):
        builder.map_layout = "voc"
    elif a_map.startswith("ADE_"):
        builder.map_layout = "ade20k"
    if file:
        builder.watch(file)
        pattern = _LINES.get(file.name.lower())
        builder.classes = _table(file, pattern, builder) if pattern else text.read_names(file)
        if builder.classes[:1] == ["__ignore__"]:  # LabelMe's list gives it no number.
            del builder.classes[0]
    elif re.fullmatch(r"VOC20\d\d", top.name) and child(top, ["SegmentationClass"]):
        builder.classes = list(_VOC)
    builder.category_ids = list(range(len(builder.classes)))


def _table(file: DataPath, pattern: str, builder: Builder) -> list[str]:
    """Titles and a header may come first. A value that no row has is named by its number."""
    names: dict[int, str] = {}
    headed, example = False, f"Write each like {_EXAMPLES[file.name.lower()]!r}."
    for number, line in text.read_lines(file, limit=2**20):
        match = re.fullmatch(pattern, line[:1000].replace('"', ""))
        if not match:
            if (names or headed) and line.strip(",; ") and not re.match("#[^,;]*$|# ", line):
                raise DataError(
                    f"In {file}, line {number} is not a class as such files have it. {example}"
                )
            headed |= bool(_HEADER.search(line))
            continue
        row = match.groupdict()
        if (value := int(row.get("value", len(names)))) in names:
            raise DataError(f"In {file}, line {number}: the value {value} stands twice.")
        names[value] = row["name"].strip()
        if "r" in row:
            red, green, blue = (int(row[part]) for part in "rgb")
            if max(red, green, blue) > 255:
                raise DataError(f"In {file}, line {number}: a colour's parts run from 0 to 255.")
            builder.map_colours.append((red, green, blue))
    if not names:
        raise DataError(
            f"{file} lists no classes of label maps in the usual form for its name. {example}"
        )
    return [names.get(value, str(value)) for value in range(max(names) + 1)]
