"""What formats with an annotation file for each image share: splits, and matching the two."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from prefetchd.data.index.builder import Builder, Row
from prefetchd.data.index.findings import Kind
from prefetchd.data.origin import Origin
from prefetchd.data.sources import text
from prefetchd.data.sources.files import folded, is_image, stem, walk
from prefetchd.data.sources.image_sets import image_sets, listed, sets_in
from prefetchd.data.sources.locator import local_path
from prefetchd.data.sources.pairs import IMAGE_FOLDERS, FolderPair, child, find_pairs
from prefetchd.data.sources.source import reporting
from prefetchd.data.sources.splits import choose_split
from prefetchd.data.storage import ahead
from prefetchd.data.storage.path import DataPath
from prefetchd.producer import Report
from prefetchd_client.errors import DataError


class ImageAnnotation(NamedTuple):
    """What one file says of its image. `size` is None in a format that never states it."""

    image: str
    size: tuple[int, int] | None
    rows: list[Row]
    no_area: Sequence[tuple[str, str]] = ()  # Where it has shapes that make no object.
    label: int = -1


@dataclass(frozen=True)
class PerImage:
    """The source for one split. A format's subclass says how its files are known and read."""

    suffix: ClassVar[str]
    label_folders: ClassVar[tuple[str, ...]]
    states_sizes: ClassVar[bool] = True

    pair: FolderPair
    image_set: DataPath | None
    others: tuple[DataPath, ...]  # The other splits give their classes, so that labels agree.

    @staticmethod
    def recognises(file: DataPath, apart: bool) -> bool:
        """`apart` says that the file lies in a folder for annotations, not among the images."""
        raise NotImplementedError

    def annotation(self, file: str, builder: Builder) -> ImageAnnotation:
        raise NotImplementedError

    def has_boxes(self) -> bool:
        return True

    @classmethod
    def find(cls, origin: Origin, top: DataPath) -> PerImage | None:
        if not top.is_dir():
            return None
        named = bool(origin.format)
        pairs = find_pairs(origin, top, cls.label_folders)
        pairs = {name: pair for name, pair in pairs.items() if cls._holds(pair, named)}
        if not pairs and not origin.images:
            # Where only the images lie in split folders, the files make one dataset of them all.
            images, labels = child(top, IMAGE_FOLDERS), child(top, cls.label_folders)
            if images and labels and cls._holds(FolderPair(labels, labels), named, apart=True):
                pairs = {"": FolderPair(images, labels)}
        if not pairs:
            return None
        (name, pair), *more = pairs.items()
        # KITTI's lists lie beside training/, which is then no split.
        own = not more and origin.split not in (None, name)
        if own and (sets := sets_in(top, "Main") if name else image_sets(pair, "Main")):
            return cls(pair, choose_split(origin, sets), ())
        chosen = choose_split(origin, pairs)
        others = [own.labels for own in pairs.values() if own != chosen and origin.classes is None]
        return cls(chosen, None, tuple(others))

    @classmethod
    def _holds(cls, pair: FolderPair, named: bool, apart: bool = False) -> bool:
        files = itertools.islice(pair.label_files(cls.suffix, deep=named and not apart), 20)
        apart = apart or pair.labels != pair.images
        return any(named or cls.recognises(file, apart) for file in ahead(files, lambda f: [f]))

    def _files(self, folder: DataPath, builder: Builder) -> dict[str, str]:
        found = walk(folder, builder.watch)
        return {
            stem(name): entry.path
            for name, entry in found
            if name.lower().endswith(self.suffix) and entry.is_file() and not text.is_prose(name)
        }

    def read(self, builder: Builder, report: Report) -> None:
        builder.root, builder.has_boxes = self.pair.images, self.has_boxes()
        files, images = self._files(self.pair.labels, builder), _Images(builder)
        wanted = listed(self.image_set, files, builder) if self.image_set else list(files)
        images.reserve(list(files))
        title = f"Indexing {self.pair.labels.name}"

        def needs(key: str) -> list[object]:
            return [files.get(key), None if self.states_sizes else images.named_like(key)]

        for key in reporting(wanted, title, report, needs):
            self._add(key, files.get(key), images, builder)
        if not self.image_set:
            for file in images.unused():
                builder.note(Kind.NOT_ANNOTATED, file)
        rest = [files[key] for key in files.keys() - set(wanted)]
        rest += [file for other in self.others for file in self._files(other, builder).values()]
        title = "Reading the classes of other splits"
        for file in reporting(sorted(rest), title, report, lambda file: [file]):
            builder.watch(file)
            self.annotation(file, builder)

    def _add(self, key: str, file: str | None, images: _Images, builder: Builder) -> None:
        if file:
            builder.watch(file)
        annotation = self.annotation(file, builder) if file else None
        stated = local_path(annotation.image).rpartition("/")[2] if annotation else ""
        image = images.find(key, stated, file or self.image_set)
        if image is None:
            builder.note(Kind.MISSING_IMAGE, stated or key, f"named by {file or self.image_set}")
        elif not builder.has_boxes:
            if annotation and annotation.label >= 0:
                builder.add_image(key, image, label=annotation.label)
            else:
                builder.note(Kind.NO_CLASS, image)
        elif annotation:
            measured = None if annotation.size else builder.measure(image)
            position = builder.add_image(key, image, annotation.size or (0, 0), measured=measured)
            builder.add_rows(position, annotation.rows)
            for place in annotation.no_area:
                builder.note(Kind.NO_AREA, *place)
        else:
            position = builder.add_image(key, image, measured=builder.measure(image))
            builder.note(Kind.NO_LABELS, position)


class _Images:
    """Finds each annotation file's image: by its own name first, as the one in it may be stale."""

    def __init__(self, builder: Builder) -> None:
        self._root = builder.root
        self._by_path: dict[str, list[str]] = defaultdict(list)
        self._by_name: dict[str, list[str]] = defaultdict(list)
        self._used: dict[str, str] = {}  # By which key.
        self._reserved: set[str] = set()
        for name, entry in walk(builder.root, builder.watch):
            if is_image(name) and entry.is_file():
                self._by_path[folded(stem(name))].append(name)
                self._by_name[folded(stem(entry.name))].append(name)

    def named_like(self, key: str) -> DataPath | None:
        return next((self._root / file for file in self._by_path.get(folded(key), ())), None)

    def reserve(self, keys: list[str]) -> None:
        """An image that has an annotation file of its own name is not another's."""
        self._reserved = {file for key in keys for file in self._by_path.get(folded(key), ())}

    def find(self, key: str, stated: str, lister: object) -> str | None:
        files = self._by_path.get(folded(key))
        own = key.rpartition("/")[2]
        for name in (own, stem(own) if is_image(own) else own, stem(stated), stated):
            named = self._by_name.get(folded(name), ())
            files = files or [file for file in named if file not in self._reserved]
        if not files:
            return None
        files = [file for file in files if stem(file) == key] or files
        files = [file for file in files if file.rpartition("/")[2] == stated] or files
        if len(files) > 1:
            raise DataError(
                f"The image of {lister} could be {files[0]!r} or {files[1]!r}. Remove or rename "
                "one."
            )
        if (other := self._used.setdefault(files[0], key)) != key:
            raise DataError(
                f"{files[0]!r} could be the image of {lister} or of {other!r}. Name each "
                "annotation file after its image."
            )
        return files[0]

    def unused(self) -> list[str]:
        return [f for files in self._by_path.values() for f in files if f not in self._used]
