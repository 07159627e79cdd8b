"""Folders of images: top/class/image.jpg, top/split/class/image.jpg, or with no classes at all."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from prefetchd.data.file_names import as_text, composed
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.origin import Origin
from prefetchd.data.sources.files import (
    IMAGE_SUFFIXES,
    files_in,
    folded,
    holds_images,
    is_image,
    subfolders,
    walk,
)
from prefetchd.data.sources.source import reporting
from prefetchd.data.sources.splits import choose_split, is_split_name, split_in
from prefetchd.data.storage.path import DataPath
from prefetchd.producer import Report
from prefetchd_client.errors import DataError

# Folders with these names belong to a detection layout, which must not pass for classes.
_ANNOTATIONS = {"labels", "annotations", "jpegimages"}
_LAYOUT = re.compile(
    r"(.*[-_ ])?(images|imgs|masks|labels|annotations|gt|ground[-_ ]?truths?)|image_\d+"
    r"|(img|ann)_dir|calib|velodyne|gtfine|leftimg8bit|labeltxt|segmentation\w*|runs"
    r"|checkpoints|outputs?|hr|lr|depth",
    re.IGNORECASE,
)
_UNLABELLED = re.compile(
    r"(.*[-_ ])?(pred|predict(ions?)?|infer(ence)?|unlabell?ed|submission)([-_ ].*)?", re.IGNORECASE
)


def has_classes(top: DataPath) -> bool:
    """Whether it, or a split of it, plainly holds class folders."""
    for place in (top, *(own for own in subfolders(top) if split_in(own.name))):
        inner = subfolders(_unwrapped(place))
        names = [own for own in inner if not (_is_layout(own.name) or split_in(own.name))]
        if 2 * len(names) > len(inner) and sum(map(holds_images, names[:4])) > 1:
            return True
    return False


def find(origin: Origin, top: DataPath) -> Folders | PlainImages | None:
    if not top.is_dir():
        return None
    splits = _splits(origin, top) or {"": top}
    if origin.format is None:
        splits = {name: _unwrapped(split) for name, split in splits.items()}
    root = choose_split(origin, splits)
    classes = subfolders(root)
    if origin.format is None and classes:
        names = {folder.name.lower() for folder in classes}
        inner = {folder.name.lower() for folder in subfolders(classes[0])}
        if _ANNOTATIONS & (names | inner) or ("images" in names and len(names) > 1):
            return None
        if (root / f"{classes[0].name}_stats.json").exists():  # img2dataset's folders are shards.
            return find_plain(origin, root, chosen=True)
    if not any(map(holds_images, classes)):
        return find_plain(origin, root, chosen=True) if files_in(root, *IMAGE_SUFFIXES) else None
    _refuse_images(origin)
    others = subfolders(top) if origin.split is None and "" not in splits else []
    return Folders(
        root,
        _siblings(root, splits.values()),
        tuple(own for own in others if own.name not in splits and holds_images(own)),
        recognised=origin.format is None,
        numbered=origin.classes is not None,
    )


def _is_layout(name: str) -> bool:
    return bool(_LAYOUT.fullmatch(name) or _UNLABELLED.fullmatch(name))


def _splits(origin: Origin, top: DataPath) -> dict[str, DataPath]:
    """A lone "train" beside other folders is a class, like "car", unless a split is asked for
    or the others are such as "predict".

    So is "bullet_train", unless most folders are named like it, as "seg_train" and "seg_test" are.
    """
    folders = subfolders(top)
    named = [folder for folder in folders if is_split_name(folder.name)]
    worded = [folder for folder in folders if folder in named or split_in(folder.name)]
    if 2 * len(worded) > len(folders) and len({split_in(folder.name) for folder in worded}) > 1:
        named = worded
    elif origin.split is None and len(named) < min(2, len(folders)):
        others = (folder for folder in folders if folder not in named)
        if not named or not all(_is_layout(own.name) or not holds_images(own) for own in others):
            return {}
    return {f.name: f for f in folders if f in named or (named and f.name == origin.split)}


def _unwrapped(split: DataPath) -> DataPath:
    """Unpacking leaves train/train/, and exports have train/images/. Neither is a class."""
    inner = subfolders(split)
    if len(inner) != 1:
        return split
    name = inner[0].name.lower()
    return inner[0] if name in (split.name.lower(), "images", "data") else split


def _siblings(root: DataPath, splits: Iterable[DataPath]) -> tuple[DataPath, ...]:
    """A split that shares no class, such as test/unknown, is laid out some other way."""
    own, siblings = _class_folders(root).keys(), []
    for split in splits:
        theirs = _class_folders(split).keys()
        spellings = {folded(name): name for name in theirs - own}
        if twin := next((name for name in sorted(own - theirs) if folded(name) in spellings), None):
            raise DataError(
                f"{root} has the class {twin!r}, and {split} has {spellings[folded(twin)]!r}. "
                "Give the two folders one name, so that they get one label."
            )
        if own & theirs:
            siblings.append(split)
    return tuple(siblings)


def find_plain(origin: Origin, top: DataPath, chosen: bool = False) -> PlainImages | None:
    """Every image below a folder, when `format="images"` says that subfolders are no classes."""
    if not top.is_dir() or not (chosen or origin.format):
        return None
    _refuse_images(origin)
    if origin.split is not None and not chosen:
        top = choose_split(origin, {f.name: f for f in subfolders(top)} or {"": top})
    return PlainImages(top)


@dataclass(frozen=True)
class Folders:
    """The source for images whose class is the folder that holds them."""

    root: DataPath
    splits: tuple[DataPath, ...]  # All of them give their classes, so that labels agree.
    left_out: tuple[DataPath, ...] = ()
    recognised: bool = True  # The user has not said that these are classes.
    numbered: bool = False  # The user has given their order.

    def read(self, builder: Builder, report: Report) -> None:
        builder.root = self.root
        names: dict[str, str] = {}
        for split in dict.fromkeys((*self.splits, self.root)):
            builder.watch(split)
            for key, folders in _class_folders(split).items():
                names.setdefault(key, as_text(folders[0]))
        builder.classes = sorted(names.values())
        builder.category_ids = list(range(len(names)))
        for file in files_in(self.root, *IMAGE_SUFFIXES):
            builder.note(Kind.NO_CLASS, file)
        own = _class_folders(self.root)
        labelled = [
            (folder, label)
            for label, name in enumerate(builder.classes)
            for folder in own.get(composed(name), ())
        ]
        title = f"Indexing {self.root.name}"
        for folder, label in reporting(labelled, title, report, lambda f: [self.root / f[0]]):
            before = len(builder)
            _add_images(builder, f"{folder}/", label)
            if len(builder) == before:
                builder.note(Kind.EMPTY_CLASS, folder, "remove it if it is no class")
            elif self.recognised and len(own) > 1:
                self._doubt(folder, builder)
        for other in self.left_out:
            builder.note(Kind.OTHER_FOLDER, other, f"read it with split={other.name!r}")
        if not self.numbered:
            doubt_order(builder, builder.classes, self.root)

    def _doubt(self, folder: str, builder: Builder) -> None:
        if _is_layout(folder):
            advice = 'move it, or pass format="folders" if it is a class'
        elif is_split_name(folder) and len(subfolders(self.root / folder)) > 1:
            advice = f'pass split={folder!r} for its subfolders, or format="folders" if it is one'
        else:
            return
        builder.note(Kind.NOT_A_CLASS, folder, advice)


def doubt_order(builder: Builder, names: list[str], place: DataPath) -> None:
    """Sorted as text, as torchvision sorts them, "10" comes before "2"."""
    if all(name.isdecimal() and len(name) < 19 for name in names):
        ordered = sorted(names, key=int)
        if moved := [(n, name) for n, name in enumerate(names) if name != ordered[n]]:
            detail = f"{moved[0][1]!r} is label {moved[0][0]}. Pass classes= to give the order"
            builder.note(Kind.CLASS_ORDER, place, detail)


@dataclass(frozen=True)
class PlainImages:
    """The source for images with no labels."""

    root: DataPath

    def read(self, builder: Builder, report: Report) -> None:
        report(f"Indexing {self.root.name}", 0)
        builder.root = self.root
        _add_images(builder, "", -1)


def _add_images(builder: Builder, prefix: str, label: int) -> None:
    for name, entry in walk(builder.root / prefix, builder.watch):
        if not is_image(name):
            builder.note(Kind.NOT_AN_IMAGE, prefix + name)
        elif entry.is_file():
            builder.add_image(prefix + name, prefix + name, label=label)
        else:
            builder.note(Kind.MISSING_IMAGE, prefix + name)


def _class_folders(split: DataPath) -> dict[str, list[str]]:
    classes: dict[str, list[str]] = {}
    for folder in subfolders(split):
        classes.setdefault(composed(folder.name), []).append(folder.name)
    return classes


def _refuse_images(origin: Origin) -> None:
    if origin.images is not None:
        raise DataError(f"{origin.path} holds images and no annotations, so leave out images=.")
