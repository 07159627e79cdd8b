"""Where a dataset is, as the user described it. A rank imports this, so it reads no files."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from prefetchd.data.storage import host_of
from prefetchd.data.storage.access import split_query
from prefetchd.data.storage.python_tables import is_table, save_table
from prefetchd_client.protocol.encoding import Record
from prefetchd_client.text import brief

Location = str | os.PathLike[str]
NamedColumns = Mapping[str, str | int | Sequence[str | int] | None]
_ROLES = (
    *("image", "label", "multi_label", "values", "one_hot", "box", "xyxy", "xywh", "cxcywh"),
    *("split", "extra", "image_extra"),
)


class ChosenClasses(Record, frozen=True):
    """The classes that `ImageData.select` left, and the new label, or -1, of each in an index."""

    names: list[str]
    category_ids: list[int | str]
    labels: list[int]


class Origin(Record, frozen=True):
    """Where a dataset is and how to read it: the arguments of `ImageData`, but for the recipe.

    Paths are URLs or absolute, since the daemon has its own working directory.
    With `parts`, it is those datasets end to end, and `path` only names them in messages.
    `label_maps` is True if they are asked for, or their folder, which may be relative to `path`.
    """

    path: str
    images: str | None = None
    format: str | None = None
    split: str | None = None
    classes: list[str] | None = None
    masks: bool = False
    keypoints: bool = False
    skip_missing: bool = False
    exif: bool = True
    parts: tuple[Origin, ...] = ()
    label_maps: bool | str = False
    oriented: bool = False
    value_range: tuple[int, int] | None = None  # What is black and white in a 16-bit image.
    columns: dict[str, list[str]] | None = None  # A table's, by role.
    queries: tuple[tuple[str, str], ...] = ()  # By URL. Never shown, as they may be signed.
    table: str | None = None  # The copy of a table from Python, which `path` then only names.
    chosen: ChosenClasses | None = None
    samples: str = ""  # If images or classes were selected, the digest of those that it had then.


def describe(
    path: object,
    *,
    images: Location | None = None,
    format: str | None = None,
    split: str | None = None,
    classes: Iterable[str] | Mapping[int, str] | None = None,
    masks: bool = False,
    keypoints: bool = False,
    skip_missing: bool = False,
    exif: bool = True,
    label_maps: Location | bool | None = None,
    oriented: bool = False,
    max_value: int | None = None,
    value_range: Sequence[int] | None = None,
    columns: NamedColumns | None = None,
) -> Origin:
    """Check `ImageData`'s arguments, and make an `Origin` of them.

    A list joins datasets. A part that is already described keeps its own way of being found.
    """
    flags = {"masks": masks, "keypoints": keypoints, "skip_missing": skip_missing, "exif": exif}
    for name, flag in (flags | {"oriented": oriented}).items():
        if flag not in (True, False):
            raise TypeError(f"{name} must be True or False, not {brief(flag)}.")
    ends = _value_range(max_value, value_range)
    names = None if classes is None else _class_names(classes)
    maps = _maps_folder(label_maps)

    def one(part: object, names: list[str] | None) -> Origin:
        roles = None if columns is None else _columns(columns)
        name, table = save_table(part) if is_table(part) else (_absolute(part, "path"), None)
        folder = "." if table and images is None else images
        return Origin(
            name,
            None if folder is None else _absolute(folder, "images"),
            "parquet" if table else None if format is None else str(format).lower(),
            None if split is None else str(split),
            names,
            bool(masks),
            bool(keypoints),
            bool(skip_missing),
            bool(exif),
            label_maps=maps,
            oriented=bool(oriented),
            value_range=ends,
            columns=roles,
            queries=_queries(part, images, label_maps),
            table=table,
        )

    if isinstance(path, str | bytes) or not isinstance(path, Sequence) or is_table(path):
        return one(path, names)
    parts: list[Origin] = []
    for part in path:
        parts += (part.parts or [part]) if isinstance(part, Origin) else [one(part, None)]
    if not parts:
        raise ValueError("path is an empty list. Give at least one dataset.")
    # Every sample of a batch has the same fields.
    masks = bool(masks) or any(part.masks for part in parts)
    keypoints = bool(keypoints) or any(part.keypoints for part in parts)
    oriented = bool(oriented) or any(part.oriented for part in parts)
    mapped = bool(maps) or any(part.label_maps for part in parts)
    whole = Origin(
        " + ".join(part.path for part in parts), None, None, None, names, masks, keypoints
    )
    parts = [
        replace(
            part,
            masks=masks,
            keypoints=keypoints,
            skip_missing=part.skip_missing or bool(skip_missing),
            exif=part.exif and bool(exif),
            label_maps=part.label_maps or maps or mapped,
            oriented=oriented,
            value_range=part.value_range or ends,
        )
        for part in parts
    ]
    return replace(whole, parts=tuple(parts), label_maps=mapped, oriented=oriented)


def each_part(origin: Origin, change: Callable[[Origin], Origin]) -> Origin:
    """Apply a change to a dataset, and to each part if it is joined."""
    return replace(change(origin), parts=tuple(map(change, origin.parts)))


def with_needs(origin: Origin, needs: Collection[str]) -> Origin:
    """Ask for the kinds of target that a recipe needs."""
    flags = {"masks": "masks", "keypoints": "keypoints", "oriented_boxes": "oriented"}
    asked = {flag: True for need, flag in flags.items() if need in needs}
    maps = "label_maps" in needs
    return each_part(
        origin, lambda part: replace(part, label_maps=part.label_maps or maps, **asked)
    )


def with_extra(name: str, origin: Origin) -> Origin:
    """Ask for one more column as an extra of the images."""
    roles = origin.columns or {}
    return replace(origin, columns=roles | {"image_extra": [*roles.get("image_extra", ()), name]})


def _value_range(white: int | None, ends: Sequence[int] | None) -> tuple[int, int] | None:
    match (0, white) if ends is None else ends:
        case (0, None):
            return None
        case (int() as low, int() as high) if 0 <= low < high < 2**16:
            return low, high
    raise ValueError(
        "value_range must be two rising whole numbers up to 65535, and max_value the second of "
        f"those, not {brief(white if ends is None else ends)}."
    )


def _columns(given: NamedColumns) -> dict[str, list[str]]:
    if not isinstance(given, Mapping) or not set(given) <= set(_ROLES):
        raise ValueError(f"columns must be a dict with keys among {_ROLES}, not {brief(given)}.")
    return {
        role: [str(names)]
        if isinstance(names, str | int)
        else []
        if names is None
        else list(map(str, names))
        for role, names in given.items()
    }


def _class_names(classes: Iterable[str] | Mapping[int, str]) -> list[str]:
    if isinstance(classes, str | bytes | set | frozenset):
        what = "one string" if isinstance(classes, str | bytes) else "a set, which has no order"
        raise TypeError(f"classes must be a list of names, not {what}.")
    if not isinstance(classes, Mapping):
        return [str(name) for name in classes]
    if set(classes) != set(range(len(classes))):
        raise ValueError("classes must be a list of names, or a dict of them by label from 0.")
    return [str(classes[label]) for label in range(len(classes))]


def _maps_folder(given: object) -> bool | str:
    """A relative name is looked for in the dataset, unless it starts with a dot or a tilde."""
    if given is None or isinstance(given, bool):
        return bool(given)
    whole = _absolute(given, "label_maps")
    assert isinstance(given, str | bytes | os.PathLike)
    name = os.fsdecode(given)
    return whole if name.startswith((".", "~")) or host_of(name) else name


def _absolute(path: object, name: str) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        tables = ", or a DataFrame or a list of dicts" * (name == "path")
        raise TypeError(f"{name} must be the path of a file or folder{tables}, not {brief(path)}.")
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise ValueError(f"{name} is {brief(text)}, which is not a path.")
    return split_query(text)[0] if host_of(text) else os.path.abspath(os.path.expanduser(text))


def _queries(*paths: object) -> tuple[tuple[str, str], ...]:
    found = (split_query(path) for path in paths if isinstance(path, str) and host_of(path))
    return tuple((name, query) for name, query in found if query)
