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

IMAGE_FOLDERS: tuple[str, ...] = ("images", "jpegimages", "imgs", "img", "image")
IMAGE_FOLDERS += ("image_2", "leftimg8bit", "img_dir")  # KITTI's, Cityscapes' and MMSegmentation's.
_SUFFIXES = (*text.IMAGE_SUFFIXES, ".xml", ".json", ".txt")  # Which a split's list may give.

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
        twins = _counterparts(top, roles, IMAGE_FOLDERS, False)  # The path is of the annotations.
        top = next((folder for folder in twins if folder.parent is not top), top)
    for name, images in _image_folders(search.images or top, wanted, roles).items():
        if not labels:
            found[name] = images, labels_of(images, roles, holds, flat)
            continue
        split = name or (images.name if is_split_name(images.name) else wanted or "")
        below = [split] if split else []
        options = list(_mirrors(labels, below, roles, True))
        if inner := _descend(labels, below):
            options += [*_mirrors(inner, [], roles, True), inner]
        elif _is_flat(labels):
            options.append(labels)
        chosen = next((option for option in options if holds(images, option)), None)
        apart = chosen and split_in(chosen.path.seen_from(labels.path))
        found[split if apart or is_split_name(images.name) else name] = images, chosen
    return found


def labels_of(images: Folder, roles: Roles, holds: Holds, flat: bool) -> Folder | None:
    options = (*_counterparts(images, IMAGE_FOLDERS, roles, flat), images)
    return next((option for option in options if holds(images, option)), None)


def _image_folders(top: Folder, wanted: str | None, roles: Roles) -> dict[str, Folder]:
    def is_split(folder: Folder) -> bool:
        named = bool(split_in(folder.name)) or folder.name == wanted
        return named and _without_role(folder.name, roles) is None

    inner = top.child(*IMAGE_FOLDERS)
    if inner and any(map(is_split, inner.folders)):
        return {folder.name: folder for folder in inner.folders}
    # Beside the data itself, a folder such as test_results/ is a split only if laid out like one.
    beside = inner or (wanted is None and top.images)
    splits = [f for f in top.folders if is_split(f) and (not beside or f.child(*IMAGE_FOLDERS))]
    if not splits:
        return {"": inner or top}
    laid_out = {folder: folder.child(*IMAGE_FOLDERS) for folder in top.folders}
    return {f.name: images or f for f, images in laid_out.items() if images or f in splits}


def _counterparts(folder: Folder, these: Roles, those: Roles, flat: bool) -> Iterator[Folder]:
    """Yield what a/labels/b is to a/images/b, labels/valid to images/val, b_labels to b_images."""
    below: list[str] = []
    while True:
        yield from _mirrors(folder, below, those, flat)
        rest = _without_role(folder.name, these)
        of_split = is_split_name(folder.name) or (not below and split_in(folder.name))
        if rest is None and not (of_split or any(p.lower() in these for p in folder.path.parts)):
            return
        below = below if rest == "" else [rest or folder.name, *below]
        folder = folder.parent


def _mirrors(base: Folder, below: list[str], roles: Roles, flat: bool) -> Iterator[Folder]:
    """Yield the folders of these roles in `base`, each followed down by the names `below`."""
    for twin in filter(None, map(base.child, roles)):
        if found := _descend(twin, below):
            yield from filter(None, [None if found.images else found.child(*roles), found])
        if flat and below and all(map(split_in, below)) and _is_flat(twin):
            yield twin
    for twin in base.folders if below else ():
        if (split := _without_role(twin.name, roles)) and same_split(split, below[0]):
            yield from filter(None, [_descend(twin, below[1:])])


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
    role = "|".join(map(re.escape, roles))
    match = re.fullmatch(rf"(?:(.*)[-_ ]|(train|val|test))?(?:{role})(?:[-_ ](.*))?", name.lower())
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
                raise DataError(f"Both {options[0]!r} and {options[1]!r} annotate {image!r}.")
            found[image] = options[0]
    return found


def refuse_shared(file: object, one: str, other: str) -> DataError:
    return DataError(f"{file} fits either of two images, both {one} and {other}. Rename one.")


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
        bare = [stem(name) if name.lower().endswith(_SUFFIXES) else name for name in names]
        loose = list(map(folded, bare))
        spellings = *names, *bare, *loose, *(name.rpartition("/")[2] for name in loose)
        found.append(next((known[name] for name in spellings if name in known), bare[-1]))
    return found
