"""Finds the folders of formats that have one annotation file for each image.

They lie as images/ beside labels/, with splits above those or below, or all in one folder.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from prefetchd.data.origin import Origin
from prefetchd.data.sources.files import IMAGE_SUFFIXES, files_in, subfolders, walk
from prefetchd.data.sources.splits import same_split, split_in
from prefetchd.data.storage.path import DataPath

IMAGE_FOLDERS = (
    "images",
    "JPEGImages",
    "imgs",
    "img",
    "image",
    "image_2",
    "leftImg8bit",
    "img_dir",
)


class FolderPair(NamedTuple):
    """The folders of one split's images and annotation files, which may be the same."""

    images: DataPath
    labels: DataPath

    def label_files(self, suffix: str, deep: bool = False) -> Iterator[DataPath]:
        """Files beside images in subfolders count only if `deep`: those may be class folders."""
        if self.labels == self.images and not deep:
            return iter(files_in(self.labels, suffix))
        found = (entry for name, entry in walk(self.labels) if name.lower().endswith(suffix))
        return (DataPath(entry.path) for entry in found if entry.is_file())


def find_pairs(
    origin: Origin, top: DataPath, label_folders: Sequence[str]
) -> dict[str, FolderPair]:
    """Each split's folders. `top` may also be the images' folder, or the labels'."""
    if origin.images:
        images = DataPath(origin.images)
        found = _splits(origin, images, IMAGE_FOLDERS)
        return {
            name: FolderPair(found.get(name, images), labels)
            for name, labels in _splits(origin, top, label_folders).items()
        }
    top = counterpart(top, label_folders, IMAGE_FOLDERS) or top
    splits = _splits(origin, top, IMAGE_FOLDERS)
    pairs = {name: pair_of(images, label_folders) for name, images in splits.items()}
    taken = {labels for images, labels in pairs.values() if labels != images}
    return {name: pair for name, pair in pairs.items() if pair.images not in taken}


def pair_of(images: DataPath, label_folders: Sequence[str]) -> FolderPair:
    labels = counterpart(images, IMAGE_FOLDERS, label_folders) or child(images, label_folders)
    return FolderPair(images, labels or images)


def child(folder: DataPath, names: Sequence[str]) -> DataPath | None:
    places = (folder / own for own in dict.fromkeys(_spellings(names)))
    return next((place for place in places if place.probe() == "folder"), None)


def counterpart(folder: DataPath, these: Sequence[str], those: Sequence[str]) -> DataPath | None:
    """As a/labels/b is of a/images/b, labels/valid of images/val, and b_labels of b_images."""
    parts, known = folder.parts, [name.lower() for name in these]
    words = re.split("([-_ ])", folder.name)
    for at, word in enumerate(words):
        if word.lower() in known and len(words) > 1:
            names = ["".join([*words[:at], own, *words[at + 1 :]]) for own in _spellings(those)]
            if twin := child(folder.parent, names):
                return twin
    for at in reversed(range(len(parts))):
        other = parts[at].lower() in known and child(DataPath("/".join(parts[:at])), those)
        if other and (found := other.joinpath(*parts[at + 1 :])).probe() == "folder":
            return found
        if other and at == len(parts) - 2:
            twins = [own for own in subfolders(other) if same_split(own.name, folder.name)]
            if len(twins) == 1:
                return twins[0]
    return None


def _spellings(names: Sequence[str]) -> Iterator[str]:
    return (own for name in names for own in (name, name.lower(), name.title(), name.upper()))


def _splits(origin: Origin, top: DataPath, kinds: Sequence[str]) -> dict[str, DataPath]:
    def is_split(folder: DataPath) -> bool:
        return bool(split_in(folder.name)) or folder.name == origin.split

    inner = child(top, kinds)
    if inner and any(map(is_split, folders := subfolders(inner))):
        return {folder.name: folder for folder in folders}
    folders = subfolders(top)
    splits = [folder for folder in folders if is_split(folder)]
    # Beside the data itself, a folder such as test_results/ is a split only if laid out like one.
    if splits and (inner or (origin.split is None and files_in(top, *IMAGE_SUFFIXES))):
        splits = [folder for folder in splits if child(folder, kinds)]
    if not splits:
        return {"": inner or top}
    return {f.name: child(f, kinds) or f for f in folders if f in splits or child(f, kinds)}
