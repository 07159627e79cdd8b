"""Pairs images with their annotation files: folder with folder, and then name with name.

The folders lie as images/ beside labels/, with splits above those or below, or they are one.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from prefetchd.data.detect.splits import is_split_name, same_split, split_in
from prefetchd.data.detect.tree import Folder, Search, folded, stem
from prefetchd.data.formats import text
from prefetchd.data.index.builder import Builder
from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError

IMAGE_FOLDERS = (
    "images",
    "jpegimages",
    "imgs",
    "img",
    "image",
    "image_2",
    "leftimg8bit",
    "img_dir",
)

Roles = Sequence[str]
"""The names that a kind of folder may have, in lower case. The earlier wins."""
Holds = Callable[[Folder, Folder], bool]
"""Tells whether the second folder holds annotation files for the images in the first."""


class Pair(NamedTuple):
    """The folders of one split's images and annotation files, which may be the same."""

    images: DataPath
    labels: DataPath


def find_pairs(
    search: Search, roles: Roles, holds: Holds, flat: bool = False, labels: Folder | None = None
) -> dict[str, tuple[Folder, Folder | None]]:
    """Return each split's images, with its annotations if it has any.

    With `flat`, one folder of annotations may serve all splits. `labels` is theirs, if it is known.
    """
    top, wanted, found = search.folder, search.origin.split, {}
    labels = labels or (search.images and top)
    if not labels and any(_without_role(f.name, roles) is not None for f in (top, top.parent)):
        top = next(
            (f for f in _counterparts(top, roles, IMAGE_FOLDERS, False) if f.parent is not top), top
        )
    for name, images in _image_folders(search.images or top, wanted, roles).items():
        if not labels:
            found[name] = images, labels_of(images, roles, holds, flat)
            continue
        split = name or (images.name if is_split_name(images.name) else wanted or "")
        inner = _descend(labels, [split] * bool(split))
        options = [*_mirrors(labels, [split] * bool(split), roles, True)]
        options += (
            [*_mirrors(inner, [], roles, True), inner] if inner else [labels] * _is_flat(labels)
        )
        chosen = next((option for option in options if holds(images, option)), None)
        of_split = is_split_name(images.name) or (
            chosen and split_in(chosen.path.seen_from(labels.path))
        )
        found[split if of_split else name] = images, chosen
    return found


def labels_of(images: Folder, roles: Roles, holds: Holds, flat: bool) -> Folder | None:
    options = (*_counterparts(images, IMAGE_FOLDERS, roles, flat), images)
    return next((option for option in options if holds(images, option)), None)


def _image_folders(top: Folder, wanted: str | None, roles: Roles) -> dict[str, Folder]:
    def is_split(folder: Folder) -> bool:
        return (
            bool(split_in(folder.name) or folder.name == wanted)
            and _without_role(folder.name, roles) is None
        )

    inner = top.child(*IMAGE_FOLDERS)
    if inner and any(map(is_split, inner.folders)):
        return {folder.name: folder for folder in inner.folders}
    # Beside the data itself, a folder such as test_results/ is a split only if laid out like one.
    beside = inner or (wanted is None and top.images)
    splits = [f for f in top.folders if is_split(f) and (not beside or f.child(*IMAGE_FOLDERS))]
    if not splits:
        return {"": inner or top}
    return {
        f.name: f.child(*IMAGE_FOLDERS) or f
        for f in top.folders
        if f in splits or f.child(*IMAGE_FOLDERS)
    }


def _counterparts(folder: Folder, these: Roles, those: Roles, flat: bool) -> Iterator[Folder]:
    """Yield what a/labels/b is to a/images/b, labels/valid to images/val, b_labels to b_images."""
    below: list[str] = []
    while folder.name:
        yield from _mirrors(folder, below, those, flat)
        rest = _without_role(folder.name, these)
        inside = any(part.lower() in these for part in folder.path.parts[:-1])
        if rest is None and not (
            inside or is_split_name(folder.name) or (not below and split_in(folder.name))
        ):
            return
        below, folder = (
            [*filter(None, [folder.name if rest is None else rest]), *below],
            folder.parent,
        )
    yield from _mirrors(folder, below, those, flat)


def _mirrors(base: Folder, below: list[str], roles: Roles, flat: bool) -> Iterator[Folder]:
    """Yield the folders of these roles in `base`, each followed down by the names `below`."""
    exact = filter(None, map(base.child, roles))
    worded = (
        f
        for f in base.folders
        if below and same_split(_without_role(f.name, roles) or "/", below[0])
    )
    for twin in exact:
        if found := _descend(twin, below):
            yield from filter(None, [None if found.images else found.child(*roles), found])
        if flat and below and all(map(split_in, below)) and _is_flat(twin):
            yield twin
    yield from filter(None, (_descend(twin, below[1:]) for twin in worded))


def _descend(folder: Folder, names: list[str]) -> Folder | None:
    if not names:
        return folder
    alike = [inner for inner in folder.folders if same_split(inner.name, names[0])]
    inner = folder.child(names[0]) or (alike[0] if len(alike) == 1 else None)
    return inner and _descend(inner, names[1:])


def _is_flat(folder: Folder) -> bool:
    return not any(split_in(inner.name) for inner in folder.folders)


def _without_role(name: str, roles: Roles) -> str | None:
    """Return "" for labels, "val" for val_labels, labels_val or valannot, and None for photos."""
    pattern = (
        rf"(?:(.*)[-_ ]|(train|val|test))?(?:{'|'.join(map(re.escape, roles))})(?:[-_ ](.*?))??"
    )
    match = re.fullmatch(pattern, name.lower())
    return "" if name.lower() in roles else match and "_".join(filter(None, match.groups()))


def matched(
    images: Sequence[str], files: Collection[str], apart: bool, key: Callable[[str], str] = folded
) -> dict[str, str]:
    """Return each image's annotation file, as a.txt or a.jpg.txt is a.jpg's.

    Both are named from their own folders. Files that lie `apart` in one folder serve any depth.
    """
    by_key, found = defaultdict(list), {}
    for file in files:
        by_key[key(stem(file))].append(file)
    flat = apart and not any("/" in file for file in files)
    for image in images:
        name = image.rpartition("/")[2] if flat else image
        if options := by_key.get(key(stem(name))) or by_key.get(key(name)):
            options = [file for file in options if stem(file) == stem(name)] or options
            if len(options) > 1:
                raise DataError(
                    f"{options[0]!r} and {options[1]!r} could each annotate {image!r}. Remove one."
                )
            found[image] = options[0]
    return found


def refuse_shared(file: object, one: str, other: str) -> DataError:
    return DataError(
        f"{file} could annotate either of two images: both {one} and {other} fit. Rename one."
    )


def split_lists(top: Folder, labels: Folder, task: str, wanted: str) -> dict[str, DataPath]:
    """Return the lists in ImageSets, or else the text files that are named for splits."""
    near = [labels.parent, top] if labels.path != top.path else [top]
    for sets in filter(None, (folder.child("ImageSets") for folder in near)):
        sets = sets.child(task) or sets
        return {stem(name): sets.path / name for name in sets.files(".txt")}
    files = [(stem(name), folder.path / name) for folder in near for name in folder.files(".txt")]
    return {name: file for name, file in files if split_in(name) or name == wanted}


def listed(image_set: DataPath, keys: Collection[str], builder: Builder) -> list[str]:
    """Return the names in a split's list, spelt as in `keys` where they are there."""
    builder.watch(image_set)
    known, found = {folded(key): key for key in keys} | {key: key for key in keys}, []
    for _, line in text.read_lines(image_set):
        words = line.split()
        # In one class's list, such as dog_train.txt, -1 marks the images that lack it.
        if line.startswith("#") or (words[1:] == ["-1"] and line not in known):
            continue
        names = [text.local_path(name) for name in (line, line.rsplit(None, 1)[0], words[0])]
        bare = [
            stem(n) if text.is_image(n) or n.lower().endswith((".xml", ".json", ".txt")) else n
            for n in names
        ]
        spellings = (
            *names,
            *bare,
            *map(folded, bare),
            *(folded(n).rpartition("/")[2] for n in bare),
        )
        found.append(next((known[name] for name in spellings if name in known), bare[-1]))
    return found
