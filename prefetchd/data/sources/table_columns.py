"""Which columns of a table hold an image's name, its class and its boxes."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from prefetchd.data.sources import text
from prefetchd.data.sources.files import is_image

Cells = tuple[str, ...]
"""A row as all tables give it. What a table lacks is ""."""
IMAGE, CLASS, BOX, WIDTH, HEIGHT, AREA, CROWD, SPLIT = 0, 1, slice(2, 6), 6, 7, 8, 9, 10

# Names are in lower case, with only their letters and digits. The earlier wins.
IMAGES = (
    *("filename", "filepath", "filepaths", "file", "imagepath", "imagename", "imagefile", "image"),
    *("imageid", "images", "imgpath", "imgname", "imgid", "img", "path", "fname", "idcode", "id"),
    "name",
)
CLASSES = (
    *("classname", "labelname", "categoryname", "class", "label", "category", "labels", "classes"),
    *("categories", "classid", "labelid", "categoryid", "cls", "target", "species", "breed"),
    *("diagnosis", "dx"),
)
_OTHERS = (
    ("imagewidth", "imgwidth", "width"),
    ("imageheight", "imgheight", "height"),
    ("area",),
    ("iscrowd", "crowd", "difficult", "ignore", "isgroupof"),
    ("split", "subset", "set"),
)
_STARTS = [("xmin", "ymin"), ("x0", "y0"), ("x1", "y1"), ("left", "top"), ("xtl", "ytl")]
_ENDS = [("xmax", "ymax"), ("x1", "y1"), ("x2", "y2"), ("right", "bottom"), ("xbr", "ybr")]
_CENTRES = [("cx", "cy"), ("xc", "yc"), ("xcenter", "ycenter"), ("centerx", "centery")]
_SIZES = [("bboxwidth", "bboxheight"), ("bboxw", "bboxh"), ("w", "h"), ("width", "height")]
_BOXES = [
    *(("corners", (*start, *end)) for start, end in zip(_STARTS, _ENDS, strict=True)),
    *(("centre", (*centre, *size)) for centre in _CENTRES for size in _SIZES),
    *(("sizes", (*a, *b)) for a in (*_STARTS, ("bboxx", "bboxy"), ("x", "y")) for b in _SIZES),
]
_PACKED = {"bboxxyxy": "corners", "bboxxywh": "sizes"}
_PACKED |= dict.fromkeys(("bbox", "box", "bboxes", "boxes"), "open")
_NOT_CLASSES = re.compile(r"text|caption|prompt|descr|sentence|url|path|file|mask|pixels|size|date")
_SHAPES = re.compile(
    r"box|polygon|points|segm|encodedpixels|rle$|mask|region|[xy](min|max|\d)|^x$|coord|landmark"
    r"|^(annotations?|detections|objects|instances|shapes|rects?|contours?)$"
)
_TURNS = re.compile(r"^angle|angle$|theta|rotation|orientation")
NO_NAME = re.compile(r"-?\d*[.,]\d*[1-9]\d*|[\[{].*[]}]|[-\d.]+([\s,;|]+[-\d.]+)+")
"""A measurement, a list or several numbers, which are seldom a class's name."""
_BETWEEN = re.compile(r"[\s,;]+")


@dataclass(frozen=True)
class Columns:
    """How to make `Cells` of a table's rows.

    `form` is "" without boxes, "corners", "sizes", "centre", or "open" if the names do not say.
    """

    places: tuple[int, ...]  # Each cell's column, or -1.
    form: str
    one_hot: tuple[tuple[int, str], ...] = ()
    unread: tuple[str, ...] = ()  # Columns that seem to hold shapes, or may hold the classes.

    def converter(self) -> Callable[[list[str]], Cells]:
        """For rows that end in an extra "". It raises ValueError, with the cause."""
        pick = operator.itemgetter(*self.places)

        def unpacked(row: list[str]) -> Cells:
            cells = pick(row)
            box = _BETWEEN.split(cells[2].strip("[]() ")) if cells[2].strip("[]() ") else [""] * 4
            if len(box) != 4:
                raise ValueError(f"{cells[2][:60]!r} is not one box of four numbers")
            return (*cells[:2], *box, *cells[BOX.stop :])

        def named(row: list[str]) -> Cells:
            cells = pick(row)
            return (cells[IMAGE], self._hot(row), *cells[2:])

        packed = self.form and self.places[3] < 0
        return named if self.one_hot else unpacked if packed else pick

    def _hot(self, row: list[str]) -> str:
        chosen = []
        for at, name in self.one_hot:
            if row[at] != "0" and (value := text.optional_number(row[at])) > 0:
                if value != 1:
                    raise ValueError(f"{name!r} is {row[at]!r}, and not 0 or 1")
                chosen.append(name)
        if len(chosen) > 1:
            raise ValueError(
                f"it sets both {chosen[0]!r} and {chosen[1]!r}. An image has one class, so several "
                "need a Dataset of your own"
            )
        return chosen[0] if chosen else ""


def plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.lower())


def columns_of(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Columns | None:
    """Given the first rows, each as long as the header. None if it has no images or no labels."""
    names = list(map(plain, header))
    free = {name: at for at, name in reversed(list(enumerate(names))) if name}
    values = [[row[at].strip() for row in rows if row[at].strip()] for at in range(len(names))]

    def take(options: Sequence[str]) -> int:
        name = next((name for name in options if name in free), None)
        if name and names.count(name) > 1:
            raise ValueError(f"two columns are named {header[free[name]].strip()!r}. Rename one")
        return free.pop(name) if name else -1

    filed = [n for n, at in free.items() if values[at] and is_image(values[at][0])]
    image = take(
        [*(name for name in IMAGES if name in filed), *sorted(filed, key=free.__getitem__), *IMAGES]
    )
    form, parts = next((own for own in _BOXES if set(own[1]) <= free.keys()), ("", ()))
    if form and {"x3", "y3"} <= free.keys():
        raise ValueError(
            "each box has four corners, which are not read from tables. Give its bounds as xmin, "
            "ymin, xmax and ymax, or write it in DOTA's format"
        )
    box = [take([name]) for name in parts] or [take(list(_PACKED)), -1, -1, -1]
    form = form or (_PACKED[names[box[0]]] if box[0] >= 0 else "")
    others = list(map(take, _OTHERS))
    rest = [at for name, at in free.items() if name not in IMAGES and name != "unnamed0"]
    hot = [] if form or not rows else [at for at in rest if all(map(_is_flag, values[at]))]
    if len(hot) > 1 and len(hot) == len(rest) and not {"label", "class", "target"} & free.keys():
        hot = [at for at, name in enumerate(header) if name.strip() and plain(name) in free]
        one_hot = tuple((at, header[at].strip()) for at in hot if free[names[at]] in rest)
        return Columns((image, -1, *box, *others), "", one_hot) if image >= 0 else None
    label = take([*CLASSES, "name"] if form else CLASSES)
    if (
        label < 0
        and not form
        and len(rest) == 1
        and _may_be_classes(names[rest[0]], values[rest[0]])
    ):
        label = free.pop(names[rest[0]])
    if image < 0 or (label < 0 and not form):
        return None
    lost = [
        at
        for name, at in free.items()
        if _SHAPES.search(name) or (form and _TURNS.search(name)) or (label < 0 and at in rest)
    ]
    unread = tuple(header[at].strip() for at in lost)
    return Columns((image, label, *box, *others), form, unread=unread)


def _is_flag(value: str) -> bool:
    return re.fullmatch(r"[01]([.,]0*)?(e\+0+)?|true|false", value.lower()) is not None


def _may_be_classes(name: str, values: list[str]) -> bool:
    measured = any(NO_NAME.fullmatch(value) or len(value) > 60 for value in values)
    return not (measured or _NOT_CLASSES.search(name) or _SHAPES.search(name))


def flattened(record: dict[str, Any]) -> Iterator[dict[str, str]]:
    """A JSON record as rows: one for each object in it, or else one for its image.

    Objects are a list of records, or lists side by side, as in Hugging Face's "objects".
    """
    own = {plain(key): value for key, value in record.items()}
    nested = own.pop("objects", None), own.pop("annotations", None)
    inner = next((value for value in nested if isinstance(value, list | dict)), None)
    boxes = next((own[key] for key in _PACKED if isinstance(own.get(key), list)), None)
    if inner is None and boxes is not None and all(isinstance(box, list) for box in boxes):
        inner = {key: own.pop(key) for key in (*_PACKED, *CLASSES, "area", "iscrowd") if key in own}
    if isinstance(inner, dict):
        lists = {key: value for key, value in inner.items() if isinstance(value, list)}
        if len(set(map(len, lists.values()))) > 1:
            raise ValueError(f"its lists {', '.join(map(repr, lists))} differ in length")
        shared = {key: value for key, value in inner.items() if key not in lists}
        inner = [
            shared | dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)
        ]
    if inner is not None and not all(isinstance(part, dict) for part in inner):
        raise ValueError("its objects are not records in braces")
    for part in inner or [{}]:
        parts = {plain(key): value for key, value in part.items() if key not in ("id", "image_id")}
        yield {key: _cell(key, value) for key, value in (own | parts).items()}


def _cell(key: str, value: object) -> str:
    if key in CLASSES and isinstance(value, list | dict):
        if len(value) > 1 or isinstance(value, dict) or (value and isinstance(value[0], dict)):
            raise ValueError(f'its {key} is not one number or name. Boxes go under "objects"')
        value = value[0] if value else None
    if key in _PACKED and isinstance(value, list):
        return " ".join(map(str, value))
    return "" if value is None else str(int(value) if isinstance(value, bool) else value)
