"""YOLO: a text file of labels for each image, with or without a data.yaml."""

from __future__ import annotations

import contextlib
import itertools
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass

from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.origin import Origin
from prefetchd.data.sources import text, yolo_config
from prefetchd.data.sources.files import (
    entries,
    files_in,
    folded,
    holds_images,
    is_image,
    stem,
    walk,
)
from prefetchd.data.sources.locator import ImageLocator, local_path
from prefetchd.data.sources.pairs import IMAGE_FOLDERS, FolderPair, child, find_pairs, pair_of
from prefetchd.data.sources.source import reporting
from prefetchd.data.sources.splits import choose_split, is_split_name, split_in
from prefetchd.data.sources.yolo_labels import LabelReader, PoseSigns, holds_rows
from prefetchd.data.storage import ahead, join
from prefetchd.data.storage.path import DataPath, common_folder
from prefetchd.images.image_file import UNMEASURED
from prefetchd.producer import Report
from prefetchd_client.errors import DataError

_LABEL_FOLDERS = ("labels", "label", "annotations")
_LAYOUT_FOLDERS = {name.lower() for name in IMAGE_FOLDERS + _LABEL_FOLDERS}

Split = tuple[FolderPair | DataPath, ...]
"""Folders, single images, and text files that list images."""


def find(origin: Origin, path: DataPath) -> Yolo | None:
    given = path.is_file()
    if not (path.suffix.lower() in (*yolo_config.SUFFIXES, ".txt") if given else path.is_dir()):
        return None
    top = path.parent if given else path
    above = list(_upwards(top))
    splits: dict[str, Split]
    if given and path.suffix.lower() == ".txt":
        if origin.format is None and _lists_labels(path):
            return None
        splits = {path.stem: (path,)}
    else:
        splits = {n: (pair,) for n, pair in find_pairs(origin, top, _LABEL_FOLDERS).items()}
    if given and path.suffix.lower() in yolo_config.SUFFIXES:
        config: DataPath | None = path
    else:
        config = next(filter(None, map(yolo_config.find_config, above)), None)
    if config and config in (path, path / config.name) and not origin.images:
        splits = _with_declared(splits, config)
    for name, split in splits.items():
        splits[name] = tuple(p if isinstance(p, DataPath) else _with_flat_labels(p) for p in split)
    described = bool(config or origin.format)
    deep = described or bool(text.find_names([top]) or _lists(top))
    places = [place for split in splits.values() for place in split]
    if not (given or any(_is_labelled(place, described, deep) for place in places)):
        return None
    lists = _lists(top) if origin.split is not None and list(splits) == [""] else {}
    chosen = choose_split(origin, lists or splits)
    others = [split for split in splits.values() if split != chosen and origin.classes is None]
    names = [text.find_names([*_label_folders(split), *above]) for split in (chosen, *others)]
    names_files = tuple(dict.fromkeys(filter(None, names)))
    if origin.images and isinstance(chosen[0], DataPath):
        top = DataPath(origin.images)
    elif config:
        top = config.parent
    return Yolo(top, chosen, tuple(others), config, names_files)


@dataclass(frozen=True)
class Yolo:
    """The source for one split of a YOLO dataset."""

    top: DataPath
    split: Split
    others: tuple[Split, ...]  # Read only to count the classes, where nothing else does.
    config: DataPath | None
    names: tuple[DataPath, ...]

    def read(self, builder: Builder, report: Report) -> None:
        folders = [place.images for place in self.split if isinstance(place, FolderPair)]
        builder.root = common_folder([self.top, *folders])
        builder.has_boxes = True
        reader = self._read_classes(builder)
        highest = -1
        images = list(_labelled_images(self.split, builder))
        _note_shared(images, builder)
        signs = PoseSigns()
        root, title = str(builder.root), f"Indexing {self.top.name}"
        for file, labels in reporting(images, title, report, lambda i: (join(root, i[0]), i[1])):
            size = builder.measure(file)
            position = builder.add_image(file, file, measured=size)
            if labels is None:
                builder.note(Kind.NO_LABELS, position)
                continue
            builder.watch(labels)
            rows = reader.read(labels, (1, 1) if size == UNMEASURED else size)
            builder.add_rows(position, rows)
            signs.add(rows, (1, 1) if size == UNMEASURED else size)
            highest = max([highest, *(row.label for row in rows)])
        _refuse_poses(signs, builder)
        if reader.labels is None:
            others = [file for split in self.others for file in _label_files(split, builder)]
            title = "Counting the classes of other splits"
            for other in reporting(others, title, report, lambda file: [file]):
                builder.watch(other)
                with contextlib.suppress(DataError):  # It is reported when its own split is read.
                    highest = max([highest, *(row.label for row in reader.read(str(other)))])
            builder.number_classes(highest + 1)

    def _read_classes(self, builder: Builder) -> LabelReader:
        config, names = yolo_config.YoloConfig(), {}
        if self.config:
            builder.watch(self.config)
            config = yolo_config.read_config(self.config)
            names = yolo_config.class_names(config, self.config)
        if names := names or self._listed_names(builder):
            builder.classes, builder.category_ids = list(names.values()), list(names)
        elif config.nc:
            builder.number_classes(config.nc)
        if builder.keypoints and (flips := config.flip_idx):
            if sorted(flips) != list(range(config.kpt_shape[0] if config.kpt_shape else 0)):
                raise DataError(f"In {self.config}, flip_idx must list each keypoint once, from 0.")
            builder.mirrored_keypoints = flips
        labels = {int(own): label for label, own in enumerate(builder.category_ids)}
        return LabelReader(labels or None, config.kpt_shape)

    def _listed_names(self, builder: Builder) -> dict[int, str]:
        """LabelImg keeps a list in each split's folder, and adds to it as classes are met."""
        longest: list[str] = []
        for file in self.names:
            builder.watch(file)
            shorter, longest = sorted([longest, text.read_names(file)], key=len)
            if longest[: len(shorter)] != shorter:
                raise DataError(
                    f"{file} and {self.names[0]} number the classes differently. Pass "
                    "classes=[...] to number them by name."
                )
        return dict(enumerate(longest))


def _refuse_poses(signs: PoseSigns, builder: Builder) -> None:
    """One who asks for outlines has said that they are such, and gets only a warning."""
    if count := signs.likely_shape():
        file, line = signs.place
        problem = (
            f"every row, such as {line}, reads as a box with {count} numbers of keypoints in it. "
            "Declare those with kpt_shape in data.yaml"
        )
        if not (builder.masks or "oriented_boxes" in builder.more):
            raise DataError(f"In {file}, {problem}, or pass masks=True if they are polygons.")
        builder.note(Kind.DOUBTFUL_SHAPES, file, problem)


def _note_shared(images: list[tuple[str, str | None]], builder: Builder) -> None:
    first: dict[str, str] = {}
    for image, labels in images:
        if labels and (other := first.setdefault(labels, image)) != image:
            detail = f"both {other} and {image} get its boxes. Rename or remove one"
            builder.note(Kind.SHARED_LABELS, labels, detail)


def _lists_labels(file: DataPath) -> bool:
    """Whether its lines have more than an image's name, as a table's do."""
    lines = [line.strip('"') for line in text.first_lines(file)[:20] if not line.startswith("#")]
    return any(lines) and not any(map(is_image, lines))


def _with_flat_labels(place: FolderPair) -> FolderPair:
    """One labels/ may serve images/train, train/images or train, and their like."""
    if place.labels == place.images and place.images.is_dir():
        for above in itertools.islice(_upwards(place.images), 1, None):
            flat = split_in(place.images.seen_from(above)) and child(above, _LABEL_FOLDERS)
            if flat and _has_rows(FolderPair(flat, flat)) and not _has_rows(place):
                return FolderPair(place.images, flat)
    return place


def _has_rows(place: FolderPair) -> bool:
    return any(map(holds_rows, _some_labels(place)))


def _some_labels(place: FolderPair, deep: bool = False) -> Iterator[DataPath]:
    return ahead(itertools.islice(place.label_files(".txt", deep), 200), lambda file: [file])


def _upwards(folder: DataPath) -> Iterator[DataPath]:
    """It, and those above it as far as the dataset's top."""
    yield folder
    for _ in range(2):
        if not (split_in(folder.name) or folder.name.lower() in _LAYOUT_FOLDERS):
            return
        folder = folder.parent
        yield folder


def _lists(top: DataPath) -> dict[str, Split]:
    """Darknet keeps all images together, and lists each split's in a file such as train.txt."""
    return {file.stem: (file,) for file in files_in(top, ".txt") if is_split_name(file.stem)}


def _with_declared(on_disk: dict[str, Split], file: DataPath) -> dict[str, Split]:
    config = yolo_config.read_config(file)
    declared: dict[str, Split] = {}
    for name, places in yolo_config.declared_splits(config, file).items():
        declared[name] = tuple(
            p if p.is_file() else pair_of(child(p, IMAGE_FOLDERS) or p, _LABEL_FOLDERS)
            for p in places
        )
    if not declared and config.train and not holds_images(file.parent):
        raise DataError(
            f"None of the splits in {file} is on disk, such as train: {config.train!r}. Correct "
            "their paths, which start from the file's folder or from its path:."
        )
    if not declared:
        return on_disk
    taken, used = {"", *map(split_in, declared)}, set(itertools.chain(*declared.values()))
    return declared | {
        name: split
        for name, split in on_disk.items()
        if split_in(name) not in taken and split[0] not in used
    }


def _is_labelled(place: FolderPair | DataPath, described: bool, deep: bool) -> bool:
    if isinstance(place, DataPath) or not place.images.is_dir():
        return True
    apart = place.labels != place.images
    if described and (apart or place.images.name.lower() in _LAYOUT_FOLDERS):
        return True
    verdicts = list(map(holds_rows, _some_labels(place, deep)))
    return any(verdicts) or (apart and (bool(verdicts) or not entries(place.labels)))


def _label_folders(split: Split) -> list[DataPath]:
    pairs = [place for place in split if isinstance(place, FolderPair) and place.images.is_dir()]
    return [folder for pair in pairs for folder in itertools.islice(_upwards(pair.labels), 2)]


def _label_files(split: Split, builder: Builder) -> Iterator[DataPath]:
    for place in split:
        if isinstance(place, DataPath):
            labels = _LabelFiles(builder, None)
            with contextlib.suppress(DataError):  # It is reported when its own split is read.
                names = _listed(place, builder)
                files = filter(None, map(ImageLocator(builder, names, place).where, names))
                yield from map(DataPath, filter(None, map(labels.of, files)))
        elif place.labels.is_dir():
            found = place.label_files(".txt", deep=True)
            yield from filter(holds_rows, ahead(found, lambda file: [file]))


def _labelled_images(split: Split, builder: Builder) -> Iterator[tuple[str, str | None]]:
    """Each image's path from the root, with its label file."""
    listed = _LabelFiles(builder, None)
    for place in split:
        if isinstance(place, FolderPair):
            labels = _LabelFiles(builder, place)
            yield from ((file, labels.of(file)) for file in _in_folder(place.images, builder))
            _note_strays(place, labels.used, builder)
        else:
            names = _listed(place, builder)
            if not is_image(place.name):
                names = list(filter(None, map(ImageLocator(builder, names, place).find, names)))
            yield from ((file, listed.of(file)) for file in names)


def _note_strays(place: FolderPair, used: set[str | None], builder: Builder) -> None:
    """In one folder for all splits, a file is stray only if no split has its image."""
    others: dict[str, str] = {}
    top = place.labels.parent
    flat = place.labels.name.lower() in _LABEL_FOLDERS and place.labels != place.images
    if (
        flat
        and place.images != top
        and str(place.images).startswith(f"{top}/")
        and split_in(place.images.seen_from(top))
    ):
        found = (e for _, e in walk(top) if not e.path.startswith(f"{place.images}/"))
        others = {folded(stem(e.name)): e.path for e in found if is_image(e.name)}
    for file in place.label_files(".txt", deep=True):
        other = others.get(folded(file.stem))
        if str(file) in used and other:
            builder.note(Kind.SHARED_LABELS, file, f"it may be of {other}, in another split")
        elif str(file) not in used and not other and holds_rows(file):
            builder.note(Kind.STRAY_LABELS, file)


def _in_folder(folder: DataPath, builder: Builder) -> Iterator[str]:
    prefix = folder.seen_from(builder.root)
    for name, entry in walk(folder, builder.watch):
        file = name if prefix == "." else f"{prefix}/{name}"
        if is_image(name) and entry.is_file():
            yield file
        elif is_image(name):
            builder.note(Kind.MISSING_IMAGE, file)
        elif not name.lower().endswith((".txt", ".names", ".labels", ".cache", ".npy", ".yaml")):
            builder.note(Kind.NOT_AN_IMAGE, file)


def _listed(listing: DataPath, builder: Builder) -> list[str]:
    if is_image(listing.name):
        return [listing.seen_from(builder.root)]
    builder.watch(listing)
    names = []
    for number, line in text.read_lines(listing, limit=2**30):
        if line.startswith("#"):
            continue
        if not is_image(name := local_path(line.strip('"'))):
            raise DataError(
                f"In {listing}, line {number}: {line[:80]!r} is not an image's path. Remove it, "
                'or pass format="table" if the lines have labels too.'
            )
        # As Ultralytics has it, ./ is the list's own folder.
        path = listing.parent / name if name.startswith("./") else DataPath(name)
        names.append(path.normalised().seen_from(builder.root))
    return names


class _LabelFiles:
    """Finds an image's labels in the labels' folder, or else beside it."""

    def __init__(self, builder: Builder, pair: FolderPair | None) -> None:
        self._builder, self._pair = builder, pair
        self._folders: dict[str, dict[str, str]] = {}
        self.used: set[str | None] = set()

    def of(self, image: str) -> str | None:
        folder, name = posixpath.split(image)
        if folder not in self._folders:
            self._folders[folder] = self._list(self._builder.root / folder)
        files = self._folders[folder]
        found = files.get(stem(name)) or files.get(folded(stem(name))) or files.get(name)
        self.used.add(found)
        return found

    def _list(self, images: DataPath) -> dict[str, str]:
        pair = _with_flat_labels(pair_of(images, _LABEL_FOLDERS))
        folders = [images, pair.labels]
        if self._pair and self._pair.labels != self._pair.images:
            folders.append(self._pair.labels / images.relative_to(self._pair.images))
        files: dict[str, str] = {}
        for folder in dict.fromkeys(folders):
            self._builder.watch(folder)
            found = entries(folder) if folder.is_dir() else []
            own = {stem(e.name): e.path for e in found if e.name.lower().endswith(".txt")}
            files |= {folded(name): path for name, path in own.items()} | own
        return files
