"""Layouts with an annotation file for each image, in which an image without one is left out."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from prefetchd.data.detect import pairs, tree
from prefetchd.data.detect.pairs import Pair
from prefetchd.data.detect.splits import choose_split
from prefetchd.data.detect.tree import Folder, Search, folded, stem
from prefetchd.data.detect.walk import files_below, images_below
from prefetchd.data.formats import text
from prefetchd.data.formats.plan import DataPlan, ImageAnnotation, Parse
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError


class PerImage(NamedTuple):
    """One such format: its files' suffix, its folders' names, and its reader."""

    suffix: str
    roles: pairs.Roles
    recognises: Callable[[str, str], bool]
    parse: Parse
    limit: int  # The most bytes that one file may have.

    def find(self, search: Search) -> DataPlan | None:
        def holds(images: Folder, labels: Folder) -> bool:
            """Files beside images in subfolders do not count unasked: those may be classes."""
            heads = tree.some_heads(labels, self.suffix, search.insists or labels is not images)
            return any(search.insists or self.recognises(name, head) for _, name, head in heads)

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
        others = tuple(f[1].path for f in found.values() if f != chosen and not origin.classes)
        plan = DataPlan(top.path, (Pair(images.path, labels.path),), others)
        image_set = choose_split(origin, lists) if lists else None
        return replace(plan, names=tree.names_file(labels, top), image_set=image_set)

    def read(self, plan: DataPlan, builder: Builder) -> None:
        builder.root, labels = plan.files[0]
        tree.list_names(plan.names, builder, optional=True)
        files = {stem(name): name for name in files_below(labels, self.suffix, builder)}
        images = _ImageClaims(builder, files, labels)
        keys = pairs.listed(plan.image_set, files, builder) if plan.image_set else list(files)

        def parse(file: DataPath) -> ImageAnnotation:
            builder.watch(file)
            return self.parse(str(file), text.read_bytes(file, self.limit), builder.label_of)

        def needs(key: str) -> list[DataPath]:
            # A text file does not state its image's size, so the image is measured.
            measured = images.claims.get(key, []) if self.suffix == ".txt" else []
            return [labels / files.get(key, ""), *(builder.root / name for name in measured)]

        turns = builder.progress(keys, f"Indexing {labels.name}", needs)
        parsed = ((key, parse(labels / files[key]) if key in files else None) for key in turns)
        first = list(itertools.islice(parsed, 64))
        some = [annotation for _, annotation in first if annotation]
        builder.has_boxes = any(one.rows for one in some) or not any(one.flags for one in some)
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
        for other in plan.others:
            rest += [other / name for name in files_below(other, self.suffix, builder)]
        for file in builder.progress(rest, "Reading other splits' classes", lambda file: [file]):
            if (flags := parse(file).flags) and not builder.has_boxes:
                builder.label_of(flags[0])


def _add(
    key: str, image: str, found: ImageAnnotation | None, file: object, builder: Builder
) -> None:
    if builder.has_boxes:
        annotation = found or ImageAnnotation([])
        measured = None if annotation.size else builder.measure(image)
        position = builder.add_image(key, image, annotation.size or (0, 0), measured=measured)
        builder.add_rows(position, annotation.rows)
        for place in annotation.no_area:
            builder.note(Kind.NO_AREA, *place)
        if not found:
            builder.note(Kind.NO_LABELS, position)
    elif found and (found.rows or len(found.flags) > 1):
        what = "has shapes" if found.rows else f"sets {found.flags[0]!r} and {found.flags[1]!r}"
        raise DataError(f"{file} {what}, and the dataset has flags for one class of each image.")
    elif found and found.flags:
        builder.add_image(key, image, label=builder.label_of(found.flags[0]))
    else:
        builder.note(Kind.NO_CLASS, image)


class _ImageClaims:
    """Gives each annotation file its image: by its name first, as the one in it may be stale."""

    def __init__(self, builder: Builder, files: dict[str, str], labels: DataPath) -> None:
        self._all = list(images_below(builder.root, builder, None))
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
        names = key.rpartition("/")[2], stem(stated), stated
        spare = (self._spare.get(folded(name)) for name in names)
        options = self.claims.get(key) or next(filter(None, spare), [])
        options = [image for image in options if stem(image) == key] or options
        options = [image for image in options if image.rpartition("/")[2] == stated] or options
        if len(options) > 1:
            raise pairs.refuse_shared(lister, *options[:2])
        if options and (other := self._taken.setdefault(options[0], key)) != key:
            raise DataError(f"{options[0]!r} could be the image of {lister}, or of {other!r}.")
        return next(iter(options), None)

    def left(self) -> list[str]:
        return [image for image in self._all if image not in self._taken]
