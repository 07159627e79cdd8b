"""Which columns hold a table's images, labels, boxes and extras: by `columns=`, or by name."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from prefetchd.data.formats.text import is_image, numbers
from prefetchd.data.index.classes import whole
from prefetchd_client.text import brief

_Sample = Sequence[Sequence[str]]

# Names are in lower case, with only their letters and digits. The earlier wins.
IMAGES = (
    *("filename", "filepath", "filepaths", "file", "imagepath", "imagename", "imagefile", "image"),
    *("imageid", "images", "imgpath", "imgname", "imgid", "img", "path", "fname", "idcode", "id"),
    "name",
)
CLASSES = (
    *("classname", "labelname", "categoryname", "class", "label", "category", "labels", "classes"),
    *("categories", "classid", "labelid", "categoryid", "cls", "target", "species", "breed"),
    *("diagnosis", "dx", "choice"),
)
_PLAINLY_CLASSES = re.compile("class|label|cls|target")  # Such a name outranks "species".
PACKED = {"bboxxyxy": "xyxy", "bboxxywh": "xywh"} | dict.fromkeys(
    ("bbox", "box", "bboxes", "boxes"), "box"
)
_OTHERS = {
    "width": ("imagewidth", "imgwidth", "width"),
    "height": ("imageheight", "imgheight", "height"),
    "confidence": ("confidence",),
    "split": ("split", "subset", "set"),
}
_OF_BOXES = {"area": ("area",), "crowd": ("iscrowd", "crowd", "difficult", "ignore", "isgroupof")}
_STARTS = [("xmin", "ymin"), ("x0", "y0"), ("x1", "y1"), ("left", "top"), ("xtl", "ytl")]
_ENDS = [("xmax", "ymax"), ("x1", "y1"), ("x2", "y2"), ("right", "bottom"), ("xbr", "ybr")]
_CENTRES = [("cx", "cy"), ("xc", "yc"), ("xcenter", "ycenter"), ("centerx", "centery")]
_SIZES = [("bboxwidth", "bboxheight"), ("bboxw", "bboxh"), ("w", "h"), ("width", "height")]
_BOXES: dict[tuple[str, ...], str] = {
    **{(*start, *end): "xyxy" for start, end in zip(_STARTS, _ENDS, strict=True)},
    **{(*centre, *size): "cxcywh" for centre in _CENTRES for size in _SIZES},
    **{(*a, *b): "xywh" for a in (*_STARTS, ("bboxx", "bboxy"), ("x", "y")) for b in _SIZES},
    **{(name,): form for name, form in PACKED.items()},
}
_BOX_ROLES = "xyxy", "xywh", "cxcywh", "box"
_LABEL_ROLES = "label", "one_hot", "multi_label", "values"
_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*([eE]-?\d+)?")
_TURNS = {"x3", "angle", "theta", "rotation"}
_BOOKKEEPING = re.compile(
    r"(.*[\W_])?(id|index|k?fold|weight|notes?|comments?)|is[\W_].*|unnamed.*"
)
_SHAPES = re.compile(
    r"box|polygon|points|segm|encodedpixels|rle$|^(annotations?|detections|objects|shapes|masks?)$"
)


@dataclass(frozen=True)
class Columns:
    """The place of each role's column. A box has four columns, or one with all four numbers.

    `form` is "" without boxes, "xyxy", "xywh", "cxcywh", or "box" if the names do not say which.
    """

    names: tuple[str, ...]  # Of all columns, as `columns=` spells them if it does.
    roles: dict[str, int]
    box: tuple[int, ...] = ()
    form: str = ""
    one_hot: tuple[int, ...] = ()
    doubt: str = ""  # Why it cannot be read without `columns=`.
    unread: tuple[str, ...] = ()  # Columns that seem to hold shapes.
    values: tuple[int, ...] = ()  # Labels that are numbers: a column each, or one of lists.
    several: bool = False  # Whether a cell of the role "label" lists any number of classes.
    extras: tuple[int, ...] = ()  # Of objects.
    image_extras: tuple[int, ...] = ()

    @property
    def is_labelled(self) -> bool:
        return bool(self.form or self.one_hot or self.values or "label" in self.roles)

    def as_keyword(self) -> dict[str, object]:
        """Return the `columns=` that picks these."""
        names = self.names
        lists = {"one_hot": self.one_hot, "values": self.values}
        lists |= {"extra": self.extras, "image_extra": self.image_extras}
        named: dict[str, object] = {} if self.one_hot or self.values else {"label": None}
        named |= {role: [names[at] for at in places] for role, places in lists.items() if places}
        named |= {r: names[self.roles[r]] for r in ("image", "label", "split") if r in self.roles}
        if self.several:
            named["multi_label"] = named.pop("label")
        return named | ({self.form: [names[at] for at in self.box]} if self.box else {})


def plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.lower()) or name.strip()


def names_boxes(header: Sequence[str], named: Mapping[str, list[str]]) -> bool:
    """Tell whether some of these columns make a box."""
    names = {plain(part) for name in header for part in (name, name.rpartition(".")[2])}
    given = [map(plain, named[role]) for role in _BOX_ROLES if named.get(role)]
    return any(map(names.issuperset, given if named.keys() & _BOX_ROLES else _BOXES))


def columns_of(
    header: Sequence[str],
    rows: _Sample,
    named: Mapping[str, list[str]] | None,
    types: Sequence[str] = (),
    outer: Collection[int] = (),
) -> Columns | None:
    """Choose columns, given the first rows. Returns None if no column names images.

    `types` are as a `RowSource` has them. `outer` are the columns that lie outside any objects.
    """
    names, named = list(map(plain, header)), named or {}
    values = [[row[at].strip() for row in rows if row[at].strip()] for at in range(len(names))]
    given = {role: [_place(name, header) for name in some] for role, some in named.items()}
    spelt = [name.strip() for name in header]
    for role, some in named.items():
        for name, at in zip(some, given[role], strict=True):
            spelt[at] = name if plain(name) == names[at] else spelt[at]
    # A column that is named as an extra is still free for any role that its name gives it.
    extras, image_extras = given.pop("extra", []), given.pop("image_extra", [])
    if len(stated := [role for role in _LABEL_ROLES if given.get(role)]) > 1:
        raise ValueError(f"columns= has both {stated[0]} and {stated[1]}. Give one")
    label_role = stated[0] if stated else ""
    given |= {"label": given[label_role]} if label_role else {}
    taken = {at for places in given.values() for at in places}
    free = {name: at for at, name in enumerate(names) if name and at not in taken}

    def take(options: Sequence[str], role: str = "") -> list[int]:
        name = None if role in given else next((name for name in options if name in free), None)
        if name and names.count(name) > 1:
            raise ValueError(f"two columns are named {brief(header[free[name]])}. Rename one")
        return [free.pop(name)] if name else given.get(role, [])

    filed = sorted(name for name, at in free.items() if any(map(is_image, values[at][:1])))
    doubt = ""
    if len(filed) > 1 and "image" not in given and not {*filed} & {*IMAGES}:
        doubt = f"its images could be in {brief([header[free[name]] for name in filed])}"
    if not (image := take([*(name for name in IMAGES if name in filed), *filed, *IMAGES], "image")):
        return None
    form = next((role for role in _BOX_ROLES if role in given), "")
    known = next((parts for parts in _BOXES if set(parts) <= free.keys()), ())
    box = given[form] if form else [at for part in known for at in take([part])]
    if len(box) not in (0, 1, 4):
        raise ValueError("a box has four columns, or one")
    form = _BOXES.get(tuple(names[at] for at in box), "box") if form in ("", "box") else form
    known_roles = _OTHERS | (_OF_BOXES if box else {})
    roles = {role: at for role, options in known_roles.items() for at in take(options, role)}
    if "area" in roles and any(cell[:2].isalpha() for cell in values[roles["area"]][:1]):
        del roles["area"]  # It names a region.
    if len(box) == 4 and "width" in roles and _is_width_of_box(roles["width"], box, rows):
        del roles["width"]
    if types:  # Only Open Images' own files list the classes that an image lacks.
        roles.pop("confidence", None)
    candidates = [name for name in ([*CLASSES, "name"] if box else CLASSES) if name in free]
    candidates = [name for name in candidates if free[name] not in outer] or candidates
    candidates = [name for name in candidates if free[name] not in extras] or candidates
    rivals = [] if "label" in given else _rivals({name: free[name] for name in candidates}, rows)
    if len(rivals) > 1:
        doubt = f"its class could be in {brief([header[free[name]] for name in rivals])}"
    label = take(rivals or candidates, "label")
    unused = free.keys() - {*IMAGES, "unnamed0", "#"}
    unknown = [at for at, name in enumerate(names) if name in unused and at not in taken]
    carried = {*extras, *image_extras}
    if not (label or box or "label" in given):
        flags = _flags([at for at in unknown if at not in extras], header, values, len(rows))
        label = flags if len(flags) > 1 and not carried.issuperset(flags) else []
    unknown = [at for at in unknown if at not in carried]
    free = {name: at for name, at in free.items() if at not in carried or name in CLASSES}
    kind = _label_kind(label_role, label, values, types, bool(box))
    if len(label) == 1 and kind != "values":
        others = [free[name] for name in CLASSES if name in free and kind == "label"]
        roles |= _name_and_number(label[0], others, rows)
    if box and not named.keys() & {form, "box"} and free.keys() & _TURNS:
        doubt = "its boxes have an angle or four corners, which are read only from DOTA's format"
    elif not label and "label" not in given and (unknown or (free and not box)):
        doubt = f"its class could be in {brief([header[at] for at in free.values()])}, or in none"
    unread = tuple(header[at].strip() for name, at in free.items() if _SHAPES.search(name))
    roles["image"] = image[0]
    of_objects = [at for at in extras if box and at not in outer and at not in image_extras]
    of_images = [at for at in dict.fromkeys(extras + image_extras) if at not in of_objects]
    return Columns(
        tuple(spelt),
        roles,
        tuple(box),
        form if box else "",
        tuple(label) if kind == "one_hot" else (),
        doubt,
        unread,
        tuple(label) if kind == "values" else (),
        kind == "multi_label",
        tuple(of_objects),
        tuple(of_images),
    )


def _rivals(candidates: Mapping[str, int], rows: _Sample) -> list[str]:
    """Return the likeliest columns of classes, if the candidates do not group the rows alike."""

    def agree(names: Sequence[str]) -> bool:
        cells = {tuple(row[candidates[name]].strip() for name in names) for row in rows}
        filled = [row for row in cells if all(row)]
        return all(len({*column}) == len(filled) for column in zip(*filled, strict=True))

    names = [name for name in candidates if name != "name"]
    if agree(names):
        return []
    likeliest = list(filter(_PLAINLY_CLASSES.match, names)) or names
    return likeliest[:1] if agree(likeliest) else likeliest


def _label_kind(
    role: str, label: list[int], values: list[list[str]], types: Sequence[str], boxed: bool
) -> str:
    """Return which of `_LABEL_ROLES` the label's columns have, given any that the user named."""
    if len(label) > 1 and role == "multi_label":
        role = "values"
    elif len(label) > 1 and role != "one_hot":
        role = "values" if role and not boxed else "one_hot"
    elif len(label) == 1 and role in ("", "label") and not boxed:
        stated = types[label[0]] if types else ""
        fractions = role and not types and any(map(_FRACTION.fullmatch, values[label[0]]))
        if stated in ("float", "floats") or fractions:
            role = "values"
        elif stated == "list":
            role = "multi_label"
    if boxed and role in ("values", "multi_label"):
        raise ValueError(f'a box has one class, so name its other numbers as "extra", not "{role}"')
    return role or "label"


def _flags(
    places: list[int], header: Sequence[str], values: list[list[str]], count: int
) -> list[int]:
    """Return the columns of 0 and 1, given the cells that are filled in the first `count` rows.

    A few other values, such as a total, do not disprove it. Reading the table refuses them.
    """

    def are_flags(cells: list[str]) -> bool:
        flags = sum(whole(cell) in (0, 1) or cell.lower() in ("true", "false") for cell in cells)
        return flags > 0.7 * len(cells)

    places = [at for at in places if not _BOOKKEEPING.fullmatch(header[at].strip().lower())]
    found = [at for at in places if are_flags(values[at])]
    # Where zeros are left out, a class may have no image among these rows.
    sparse = found and sum(len(values[at]) for at in found) <= count
    return [at for at in places if at in found or (sparse and not values[at])]


def _is_width_of_box(width: int, box: list[int], rows: _Sample) -> bool:
    """Tell whether a column beside two corners has their distance, and not the image's width."""
    try:
        cells = [numbers([row[box[0]], row[box[2]], row[width]]) for row in rows if row[box[0]]]
    except ValueError:
        return False
    fits = all(abs(right - left - given) <= 1 for left, right, given in cells)
    return fits and any(left > 1 for left, _, _ in cells)


def _place(name: str, header: Sequence[str]) -> int:
    """Find a column by its name, or else by its number from 0."""
    for names in (list(header), list(map(plain, header)), list(map(str, range(len(header))))):
        if found := [at for at, other in enumerate(names) if other in (name, plain(name))]:
            return found[0]
    raise ValueError(f"columns= names {brief(name)}, and its columns are {brief(list(header))}")


def _name_and_number(label: int, others: list[int], rows: _Sample) -> dict[str, int]:
    """Pair a column of names with one of numbers if they agree, as class_name and class_id do."""
    for other in others:
        for name, number in ((label, other), (other, label)):
            cells = {(row[name].strip(), row[number].strip()) for row in rows}
            pairs = {(word, whole(digits)) for word, digits in cells if digits}
            words, numbers = {word for word, _ in pairs}, {number for _, number in pairs}
            worded = any(word and whole(word) is None for word in words)
            if worded and None not in numbers and len(pairs) == len(words) == len(numbers):
                return {"label": name, "number": number}
    return {"label": label}
