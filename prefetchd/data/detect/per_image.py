"""Layouts with an annotation file for each image, in which an image without one is left out."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from prefetchd.data.detect import pairs
from prefetchd.data.detect.pairs import Pair
from prefetchd.data.detect.splits import choose_split
from prefetchd.data.detect.tree import (
    NAMES_FILES,
    File,
    Folder,
    Search,
    folded,
    images_below,
    is_read_me,
    list_names,
    names_file,
    stem,
    walk,
    with_heads,
)
from prefetchd.data.formats import text
from prefetchd.data.formats.plan import DataPlan, ImageAnnotation, Parse
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError


def is_annotation(name: str, suffix: str) -> bool:
    listing = name.rpartition("/")[2].lower() in NAMES_FILES
    return name.lower().endswith(suffix) and not (listing or is_read_me(name))


def some_files(folder: Folder, suffix: str, deep: bool) -> list[File]:
    folders = folder.tree() if deep else [folder]
    files = ((f, name) for f in folders for name in f.files(suffix) if is_annotation(name, suffix))
    return list(itertools.islice(files, 20))


def files_below(folder: DataPath, suffix: str, builder: Builder, deep: bool = True) -> list[str]:
    return [
        n
        for n, entry in walk(folder, builder, deep)
        if is_annotation(n, suffix) and entry.is_file()
    ]


class PerImage(NamedTuple):
    """One such format: its files' suffix, its folders' names, and its reader."""

    suffix: str
    roles: pairs.Roles
    recognises: Callable[[str, str], bool]
    parse: Parse
    limit: int = 2**24

    def find(self, search: Search) -> DataPlan | None:
        def holds(images: Folder, labels: Folder) -> bool:
            """Files beside images in subfolders do not count unasked: those may be classes."""
            files = some_files(labels, self.suffix, search.insists or labels is not images)
            return any(
                search.insists or self.recognises(n, head) for _, n, head in with_heads(files)
            )

        origin, top = search.origin, search.folder
        splits = {} if search.file else pairs.find_pairs(search, self.roles, holds)
        found = {name: (images, labels) for name, (images, labels) in splits.items() if labels}
        if splits and not found and (images := top.child(*pairs.IMAGE_FOLDERS)):
            # Where only the images lie in split folders, the files make one dataset of them all.
            labels = pairs.labels_of(images, self.roles, holds, False)
            found = {"": (images, labels)} if labels else {}
        if not found:
            return None
        (name, chosen), *more = found.items()
        lists = {}  # KITTI's lie beside training/, which is then no split.
        if origin.split not in (None, name) and not more and (not name or top.child("ImageSets")):
            lists = pairs.split_lists(top, chosen[1], "Main", origin.split or "")
        images, labels = chosen = chosen if lists else choose_split(origin, found)
        return DataPlan(
            top.path,
            (Pair(images.path, labels.path),),
            tuple(
                other[1].path for other in found.values() if other != chosen and not origin.classes
            ),
            names=names_file(labels, top),
            image_set=choose_split(origin, lists) if lists else None,
        )

    def read(self, plan: DataPlan, builder: Builder) -> None:
        builder.root, labels = plan.files[0]
        list_names(plan.names, builder, optional=True)
        files = {stem(name): name for name in files_below(labels, self.suffix, builder)}
        images = _Images(builder, files, labels)
        keys = pairs.listed(plan.image_set, files, builder) if plan.image_set else list(files)

        def parse(file: DataPath) -> ImageAnnotation:
            builder.watch(file)
            return self.parse(str(file), text.read_bytes(file, self.limit), builder.label_of)

        def needs(key: str) -> list[DataPath]:
            measured = images.claims.get(key, []) if self.suffix == ".txt" else []
            return (
                [labels / files[key], *(builder.root / n for n in measured)] if key in files else []
            )

        turns = builder.progress(keys, f"Indexing {labels.name}", needs)
        parsed = ((key, parse(labels / files[key]) if key in files else None) for key in turns)
        first = list(itertools.islice(parsed, 64))
        builder.has_boxes = any(a and a.rows for _, a in first) or not any(
            a and a.flags for _, a in first
        )
        for key, annotation in itertools.chain(first, parsed):
            lister = labels / files[key] if annotation else plan.image_set
            stated = text.local_path(annotation.image).rpartition("/")[2] if annotation else ""
            if image := images.take(key, stated, lister):
                _add(key, image, annotation, lister, builder)
            else:
                builder.note(Kind.MISSING_IMAGE, stated or key, f"named by {lister}")
        for image in () if plan.image_set else images.left():
            builder.note(Kind.NOT_ANNOTATED, image)
        rest = [labels / files[key] for key in sorted(files.keys() - set(keys))]
        rest += [
            other / n for other in plan.others for n in files_below(other, self.suffix, builder)
        ]
        for file in builder.progress(
            rest, "Reading the classes of other splits", lambda file: [file]
        ):
            for flag in parse(file).flags[: not builder.has_boxes]:
                builder.label_of(flag)


def _add(
    key: str, image: str, found: ImageAnnotation | None, file: object, builder: Builder
) -> None:
    if builder.has_boxes:
        size = found and found.size
        position = builder.add_image(
            key, image, size or (0, 0), measured=None if size else builder.measure(image)
        )
        builder.add_rows(position, found.rows) if found else builder.note(Kind.NO_LABELS, position)
        for place in found.no_area if found else ():
            builder.note(Kind.NO_AREA, *place)
    elif found and (found.rows or len(found.flags) > 1):
        what = "has shapes" if found.rows else f"sets {found.flags[0]!r} and {found.flags[1]!r}"
        raise DataError(f"{file} {what}, and the dataset has flags for one class of each image.")
    elif found and found.flags:
        builder.add_image(key, image, label=builder.label_of(found.flags[0]))
    else:
        builder.note(Kind.NO_CLASS, image)


class _Images:
    """Gives each annotation file its image: by its name first, as the one in it may be stale."""

    def __init__(self, builder: Builder, files: dict[str, str], labels: DataPath) -> None:
        self._all = list(images_below(builder.root, builder, ("",)))
        claimed = pairs.matched(self._all, files.values(), labels != builder.root)
        self.claims: dict[str, list[str]] = defaultdict(list)
        self._spare: dict[str, list[str]] = defaultdict(list)
        self._taken: dict[str, str] = {}
        for image in self._all:
            if image in claimed:
                self.claims[stem(claimed[image])].append(image)
            else:
                self._spare[folded(stem(image.rpartition("/")[2]))].append(image)

    def take(self, key: str, stated: str, lister: object) -> str | None:
        spare = (
            self._spare.get(folded(name)) for name in (key.rpartition("/")[2], stem(stated), stated)
        )
        options = self.claims.get(key) or next(filter(None, spare), [])
        options = [image for image in options if stem(image) == key] or options
        options = [image for image in options if image.rpartition("/")[2] == stated] or options
        if len(options) > 1:
            raise pairs.refuse_shared(lister, *options[:2])
        if options and (other := self._taken.setdefault(options[0], key)) != key:
            raise DataError(
                f"{options[0]!r} could be the image of {lister} or of {other!r}. Rename one."
            )
        return next(iter(options), None)

    def left(self) -> list[str]:
        return [image for image in self._all if image not in self._taken]
