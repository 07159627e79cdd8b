"""Pascal VOC: an XML file for each image, with splits as folders or as lists in ImageSets."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass

from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.origin import Origin
from prefetchd.data.sources import text
from prefetchd.data.sources.files import files_in, folded, is_image, stem, walk
from prefetchd.data.sources.locator import local_path
from prefetchd.data.sources.pairs import IMAGE_FOLDERS, FolderPair, child, find_pairs
from prefetchd.data.sources.source import reporting
from prefetchd.data.sources.splits import choose_split, split_in
from prefetchd.data.sources.voc_xml import read_annotation
from prefetchd.data.storage.path import DataPath
from prefetchd.producer import Report
from prefetchd_client.wire.errors import DataError

_LABEL_FOLDERS = ("Annotations", "annotation", "annots", "xmls", "xml", "labels")


def find(origin: Origin, top: DataPath) -> Voc | None:
    if not top.is_dir():
        return None
    pairs = find_pairs(origin, top, _LABEL_FOLDERS)
    pairs = {name: pair for name, pair in pairs.items() if _holds_voc(pair, bool(origin.format))}
    pairs = pairs or ({} if origin.images else _unsplit(top))
    if not pairs:
        return None
    if origin.split is not None and list(pairs) == [""] and (sets := _image_sets(pairs[""])):
        return Voc(pairs[""], choose_split(origin, sets), ())
    chosen = choose_split(origin, pairs)
    others = [pair.labels for pair in pairs.values() if pair != chosen and origin.classes is None]
    return Voc(chosen, None, tuple(others))


@dataclass(frozen=True)
class Voc:
    """The source for one split of a Pascal VOC dataset."""

    pair: FolderPair
    image_set: DataPath | None
    others: tuple[DataPath, ...]  # The other splits give their classes, so that labels agree.

    def read(self, builder: Builder, report: Report) -> None:
        builder.root, builder.has_boxes = self.pair.images, True
        xml_files, images = _xml_files(self.pair.labels, builder), _Images(builder)
        wanted = self._listed(xml_files, builder) if self.image_set else list(xml_files)
        images.reserve(list(xml_files))
        title = f"Indexing {self.pair.labels.name}"
        for key in reporting(wanted, title, report, lambda key: [xml_files.get(key)]):
            self._add(key, xml_files.get(key), images, builder)
        if not self.image_set:
            for file in images.unused():
                builder.note(Kind.NOT_ANNOTATED, file)
        rest = [xml_files[key] for key in xml_files.keys() - set(wanted)]
        rest += [file for other in self.others for file in _xml_files(other, builder).values()]
        title = "Reading the classes of other splits"
        for file in reporting(sorted(rest), title, report, lambda file: [file]):
            builder.watch(file)
            read_annotation(file, builder.label_of)

    def _add(self, key: str, file: str | None, images: _Images, builder: Builder) -> None:
        if file:
            builder.watch(file)
        annotation = read_annotation(file, builder.label_of) if file else None
        stated = local_path(annotation.image).rpartition("/")[2] if annotation else ""
        image = images.find(key, stated, file or self.image_set)
        if image is None:
            builder.note(Kind.MISSING_IMAGE, stated or key, f"named by {file or self.image_set}")
        elif annotation:
            builder.add_rows(builder.add_image(key, image, annotation.size), annotation.rows)
        else:
            position = builder.add_image(key, image, measured=builder.measure(image))
            builder.note(Kind.NO_LABELS, position)

    def _listed(self, xml_files: dict[str, str], builder: Builder) -> list[str]:
        assert self.image_set
        builder.watch(self.image_set)
        known = {folded(key): key for key in xml_files} | {key: key for key in xml_files}
        keys = []
        for _, line in text.read_lines(self.image_set, limit=2**30):
            if line.startswith("#"):
                continue
            # In one class's list, such as dog_train.txt, -1 marks the images that lack it.
            name, *flag = line.rsplit(None, 1)
            if line in known or flag not in (["1"], ["0"], ["-1"]):
                name = line
            elif flag == ["-1"]:
                continue
            name = local_path(name)
            bare = stem(name) if is_image(name) or name.lower().endswith(".xml") else name
            spellings = (name, bare, folded(bare), folded(bare).rpartition("/")[2])
            keys.append(next((known[own] for own in spellings if own in known), bare))
        return keys


class _Images:
    """Finds each XML file's image: by its own name first, since <filename> is often stale."""

    def __init__(self, builder: Builder) -> None:
        self._by_path: dict[str, list[str]] = defaultdict(list)
        self._by_name: dict[str, list[str]] = defaultdict(list)
        self._used: dict[str, str] = {}  # By which key.
        self._reserved: set[str] = set()
        for name, entry in walk(builder.root, builder.watch):
            if is_image(name) and entry.is_file():
                self._by_path[folded(stem(name))].append(name)
                self._by_name[folded(stem(entry.name))].append(name)

    def reserve(self, keys: list[str]) -> None:
        """An image that has an XML file of its own name is not another's."""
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
            raise DataError(f"The image of {lister} could be {files[0]!r} or {files[1]!r}.")
        if (other := self._used.setdefault(files[0], key)) != key:
            raise DataError(
                f"{files[0]!r} could be the image of {lister} or of {other!r}. Name each XML file "
                "after its image."
            )
        return files[0]

    def unused(self) -> list[str]:
        return [f for files in self._by_path.values() for f in files if f not in self._used]


def _xml_files(folder: DataPath, builder: Builder) -> dict[str, str]:
    found = walk(folder, builder.watch)
    return {
        stem(name): e.path for name, e in found if name.lower().endswith(".xml") and e.is_file()
    }


def _holds_voc(pair: FolderPair, named: bool) -> bool:
    for file in itertools.islice(pair.label_files(".xml", deep=named), 20):
        head = file.head(4096).replace(b"\0", b"").lower()
        if named or pair.labels != pair.images or b"annotation" in head or not head.strip():
            return True
    return False


def _unsplit(top: DataPath) -> dict[str, FolderPair]:
    """Where only the images lie in split folders, the XML files make one dataset of them all."""
    images, labels = child(top, IMAGE_FOLDERS), child(top, _LABEL_FOLDERS)
    return (
        {"": FolderPair(images, labels)} if images and labels and files_in(labels, ".xml") else {}
    )


def _image_sets(pair: FolderPair) -> dict[str, DataPath]:
    top = pair.labels if pair.labels == pair.images else pair.labels.parent
    sets = child(top, ["ImageSets"])
    folder = (child(sets, ["Main"]) or sets) if sets else top
    files = {file.stem: file for file in files_in(folder, ".txt")}
    return files if sets else {name: file for name, file in files.items() if split_in(name)}
