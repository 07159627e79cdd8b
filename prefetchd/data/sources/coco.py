"""COCO's JSON: images, categories and annotations."""

from __future__ import annotations

import re
from dataclasses import dataclass

from msgspec import Struct

from prefetchd.data.file_names import composed
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.cleaning import LEFT_OUT
from prefetchd.data.index.findings import Kind
from prefetchd.data.origin import Origin
from prefetchd.data.sources import coco_panoptic, text
from prefetchd.data.sources.box_signs import BoxSigns
from prefetchd.data.sources.coco_objects import Annotation, AnnotationChunk, Id, id_key, own_id
from prefetchd.data.sources.files import files_near
from prefetchd.data.sources.large_json import LargeJson
from prefetchd.data.sources.locator import ImageLocator, local_path
from prefetchd.data.sources.source import collector_paused
from prefetchd.data.sources.splits import choose_split, is_split_name
from prefetchd.data.storage.path import DataPath
from prefetchd.data.targets.keypoints import mirror_of
from prefetchd.producer import Report
from prefetchd_client.errors import DataError

_KEYS = (b'"file_name"', b'"image_id"', b'"images"', b'"annotations"')
_USUAL_NAME = re.compile("coco|instances|annotation|train|val|test", re.IGNORECASE)
_PEEK_BYTES = 2**20
_IMAGES_PART = 0.1  # Of the progress bar.


class _Image(Struct, gc=False):
    id: Id
    file_name: str | None = None
    coco_url: str | None = None  # LVIS has only this.
    width: float | str | None = None
    height: float | str | None = None

    @property
    def name(self) -> str:
        return self.file_name or self.coco_url or ""


class _Category(Struct, gc=False):
    id: Id
    name: str | int | None = None


class _Posed(_Category, gc=False):
    keypoints: list[str | int] | None = None
    skeleton: list[list[int]] | None = None


def find(origin: Origin, path: DataPath) -> Coco | None:
    images = DataPath(origin.images) if origin.images else None
    if path.is_file():
        if origin.format is None and path.suffix.lower() != ".json":
            return None
        return Coco(choose_split(origin, {f"{path.parent.name}/{path.stem}": path}), images)
    if not path.is_dir():
        return None
    files = [file for file in files_near(path, ".json") if _looks_like_coco(file)]
    # COCO's own download has captions and keypoints beside the boxes.
    for prefix in ("person_keypoints", "instances") if origin.keypoints else ("instances",):
        if preferred := [file for file in files if file.name.startswith(prefix)]:
            taken = {file.parent for file in preferred}
            apart = [f for f in files if f.parent not in taken and is_split_name(f.parent.name)]
            files = sorted(preferred + apart)
    splits = {str(file.relative_to(path).with_suffix("")): file for file in files}
    if not splits:
        return None
    chosen = choose_split(origin, splits)
    others = [file for file in files if file != chosen and origin.classes is None]
    return Coco(chosen, images, tuple(others))


@dataclass(frozen=True)
class Coco:
    """The source for one COCO file and its images."""

    file: DataPath
    images: DataPath | None
    others: tuple[DataPath, ...] = ()  # Other splits give their categories, so that labels agree.

    @collector_paused()
    def read(self, builder: Builder, report: Report) -> None:
        label = f"Indexing {self.file.name}"
        report(label, 0)
        builder.watch(self.file)
        builder.has_boxes = True
        document = LargeJson(self.file)
        if "images" not in document:
            raise DataError(
                f'{self.file} has no "images" list, so it is not a COCO file. docs/formats.md '
                "lists what can be read."
            )
        categories = self._read_categories(document, builder)
        labels: dict[Id | None, int] = {key: label for label, key in enumerate(categories)}
        counts = _read_poses(list(categories.values()), builder)
        positions: dict[Id | None, int] = {}
        locator = self._locate(document, builder)
        for images, done in document.records("images", _Image):
            for image in images:
                self._add_image(image, locator, positions, builder)
            report(label, done * _IMAGES_PART)
        if "annotations" not in document:
            for position in range(len(builder)):
                builder.note(Kind.NO_LABELS, position, f'{self.file.name} has no "annotations"')
            return
        first, signs = 0, BoxSigns()
        chunks = document.records("annotations", Annotation)
        if coco_panoptic.is_panoptic(document):
            chunks = coco_panoptic.records(document, builder)
        for records, done in chunks:
            chunk = AnnotationChunk(self.file, first, records, positions, labels, counts)
            builder.add_objects(chunk.read(signs, builder.sizes()))
            first += len(records)
            report(label, _IMAGES_PART + done * (1 - _IMAGES_PART))
        if reason := signs.against_sizes():
            raise DataError(
                f"In {self.file}, each bbox seems to be two corners, [x0, y0, x1, y1]: {reason}. "
                "COCO's is [x, y, width, height], so subtract the first corner from the second."
            )

    def _read_categories(self, document: LargeJson, builder: Builder) -> dict[int | str, _Category]:
        """By id, in the order of their labels."""
        kind = _Posed if builder.keypoints else _Category
        found = _categories(document, kind)
        for other in self.others:
            builder.watch(other)
            for key, category in _categories(LargeJson(other), kind).items():
                name = found.setdefault(key, category).name
                if composed(str(name)) != composed(str(category.name)):
                    raise DataError(
                        f"Category {key!r} is {name!r} in one split and "
                        f"{category.name!r} in {other}. Pass classes=[...] to number them by name."
                    )
        keys = sorted(found, key=lambda key: (isinstance(key, str), key))
        builder.classes = [str(key if found[key].name is None else found[key].name) for key in keys]
        builder.category_ids = [own_id(found[key].id) for key in keys]
        return {key: found[key] for key in keys}

    def _add_image(
        self,
        image: _Image,
        locator: ImageLocator,
        positions: dict[Id | None, int],
        builder: Builder,
    ) -> None:
        if not image.name:
            raise DataError(f'In {self.file}, the image {image.id!r} has no "file_name".')
        if (key := id_key(image.id)) in positions:
            raise DataError(
                f"In {self.file}, two images have the id {image.id!r} (one is "
                f"{image.name!r}), so their annotations cannot be told apart. If files were "
                "merged, give them as a list of paths instead."
            )
        file = locator.find(image.name)
        try:
            size = text.side(image.width), text.side(image.height)
        except ValueError as error:
            raise DataError(f"In {self.file}, the size of image {image.id!r}: {error}.") from None
        positions[key] = builder.add_image(own_id(image.id), file, size) if file else LEFT_OUT

    def _locate(self, document: LargeJson, builder: Builder) -> ImageLocator:
        some = next(document.records("images", _Image))[0]
        names = [local_path(image.name) for image in some[:: len(some) // 64 + 1]]
        builder.root = self.images or self._image_folder(names)
        chunks = document.records("images", _Image)
        return ImageLocator(
            builder, (image.name for chunk, _ in chunks for image in chunk), self.file
        )

    def _image_folder(self, names: list[str]) -> DataPath:
        """Of the usual places, the one that has the most of these files."""
        here, above = self.file.parent, self.file.parent.parent
        tag = self.file.stem.rpartition("_")[2]  # instances_train2017.json goes with train2017/
        first = self.file.stem.split("_")[0]
        places = [tag, f"images/{tag}", f"{tag}/images", "images", "", "data", first]
        usual = [top / sub for top in (here, above) for sub in places]
        if here.is_unlisted():  # Each guess takes a request.
            usual, names = list(dict.fromkeys(usual)), names[:2]
        else:
            usual = [folder for folder in dict.fromkeys(usual) if folder.probe() == "folder"]
        for parts in (0, 2, 1):  # The whole path, and then ever less of its end.
            tails = ["/".join(name.split("/")[-parts:]) for name in names]
            hits = [sum((folder / tail).probe() == "file" for tail in tails) for folder in usual]
            if any(hits):
                return usual[hits.index(max(hits))]
        return above if here.name.lower() == "annotations" else here


def _categories(document: LargeJson, kind: type[_Category]) -> dict[int | str, _Category]:
    found: dict[int | str, _Category] = {}
    if "categories" in document:
        for category in (c for chunk, _ in document.records("categories", kind) for c in chunk):
            if found.setdefault(id_key(category.id), category).name != category.name:
                raise DataError(
                    f"In {document.path}, two categories have the id {category.id!r}. Give each "
                    "its own."
                )
    return found


def _read_poses(categories: list[_Category], builder: Builder) -> list[int]:
    """Returns how many keypoints each category names. They mirror only if all do so alike."""
    posed = [own for own in categories if isinstance(own, _Posed) and own.keypoints]
    mirrors = [mirror_of([str(name) for name in own.keypoints or ()]) for own in posed]
    if posed and all(mirror == mirrors[0] for mirror in mirrors):
        builder.mirrored_keypoints = mirrors[0]
    if posed and all(own.skeleton == posed[0].skeleton for own in posed):
        links = [link for link in posed[0].skeleton or () if len(link) == 2]
        first = (
            0 if any(0 in link for link in links) else 1
        )  # COCO counts from 1; not all tools do.
        builder.skeleton = [(a - first, b - first) for a, b in links]
    return [len(own.keypoints or ()) if isinstance(own, _Posed) else 0 for own in categories]


def _looks_like_coco(file: DataPath) -> bool:
    """A list is a model's results. An export that broke off is taken, so that it is refused."""
    head = file.head(_PEEK_BYTES).replace(b"\0", b"")
    broken = len(head) < _PEEK_BYTES // 4 and not head.rstrip().endswith(b"}")
    likely = any(key in head for key in _KEYS) or (broken and bool(_USUAL_NAME.search(file.stem)))
    return likely and not head.lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n").startswith(b"[")
