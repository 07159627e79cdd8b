"""COCO's JSON: images, categories, and annotations that are objects, segments or image classes."""

import re
from collections.abc import Iterator

import msgspec
import numpy as np
from msgspec import Raw, Struct

from prefetchd.data.file_names import composed
from prefetchd.data.formats import shapes, text
from prefetchd.data.formats.coco_extras import CocoExtras
from prefetchd.data.formats.coco_objects import Annotation, AnnotationChunk, Id, id_key, written_id
from prefetchd.data.formats.large_json import LargeJson
from prefetchd.data.formats.plan import DataPlan, Guide
from prefetchd.data.index.box_signs import BoxSigns
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.cleaning import LEFT_OUT
from prefetchd.data.index.findings import Kind
from prefetchd.data.storage.path import DataPath, ahead
from prefetchd.data.targets.keypoints import mirror_of
from prefetchd.images import HEAD_BYTES
from prefetchd.images.image_file import BadImage, ImageFile
from prefetchd_client.errors import DataError
from prefetchd_client.text import brief

NEEDS = 'an object with "images" and "annotations"'
_KEYS = ('"file_name"', '"image_id"', '"images"', '"annotations"')
_USUAL_NAME = re.compile("coco|instances|annotation|train|val|test", re.IGNORECASE)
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


class _Segment(Annotation, gc=False, kw_only=True):
    id: int
    image_id: Id | None = None


class _Segments(Struct, gc=False):
    """A panoptic file's annotation: an image's segments, and a PNG of their ids."""

    image_id: Id
    segments_info: list[_Segment]
    file_name: str = ""


def recognises(name: str, head: str) -> bool:
    """Tell by its first bytes whether a JSON file is COCO's.

    A list is a model's results. An export that broke off is taken, so that it is refused.
    """
    unended = not head.rstrip().endswith("}")
    cut = _USUAL_NAME.search(name) if len(head) < HEAD_BYTES // 4 else '"categories"' in head
    return (any(key in head for key in _KEYS) or bool(unended and cut)) and head.lstrip()[:1] != "["


def read(plan: DataPlan, builder: Builder, guide: Guide) -> None:
    file, title = plan.files[0], f"Indexing {plan.files[0].name}"
    builder.report(title, 0)
    builder.watch(file)
    if "images" not in (document := LargeJson(file)):
        raise DataError(f'{file} has no "images" list, so it is not a COCO file.')
    categories = _read_categories(document, plan.others, builder)
    labels: dict[Id | None, int] = {id_key(one.id): label for label, one in enumerate(categories)}
    counts = _read_poses(categories, builder)

    def chunks(positions: dict[Id | None, int]) -> Iterator[AnnotationChunk]:
        first = 0
        for records, done in _annotations(document, builder):
            yield AnnotationChunk(file, first, records, positions, labels, counts)
            first += len(records)
            builder.report(title, _IMAGES_PART + done * (1 - _IMAGES_PART))

    def images() -> Iterator[_Image]:
        for some, done in document.records("images", _Image):
            yield from some
            builder.report(title, done * _IMAGES_PART)

    guide.choose_split([""])
    guide.locate(image.name for image in images())
    builder.has_boxes, classes = _has_shapes(document), dict[int, int]()
    listed = () if builder.has_boxes else enumerate(images())
    numbers: dict[Id | None, int] = {id_key(image.id): number for number, image in listed}
    for chunk in chunks(numbers) if numbers else ():
        for number, label in chunk.classes():
            if number >= 0 and classes.setdefault(number, label) != label:
                raise DataError(f"In {file}, images[{number}] has several classes, and no boxes.")
    extras = CocoExtras(
        document,
        builder,
        builder.has_boxes and "annotations" in document and not _is_panoptic(document),
    )
    positions: dict[Id | None, int] = {}
    with text.Blame(file) as blame:
        for number, image in enumerate(images()):
            blame.place = f"images[{number}]"
            if not image.name:
                raise ValueError('it has no "file_name"')
            if (key := id_key(image.id)) in positions:
                raise ValueError(
                    f"two images have the id {brief(image.id)}, so their annotations are mixed "
                    "up. If files were merged, give them as a list of paths instead"
                )
            size, positions[key] = (text.side(image.width), text.side(image.height)), LEFT_OUT
            if (found := guide.find(image.name)) and (builder.has_boxes or number in classes):
                label, more = classes.get(number, -1), extras.of("extra", number)
                positions[key] = builder.add_image(
                    written_id(image.id), found, size, label, more=more
                )
            elif found:
                builder.note(Kind.NO_CLASS, found)
    if "annotations" not in document:
        for position in range(len(builder)):
            builder.note(Kind.NO_LABELS, position, f'{file.name} has no "annotations"')
    elif builder.has_boxes:
        signs = BoxSigns()
        for chunk in chunks(positions):
            builder.add_objects(chunk.read(signs, builder.sizes(), extras))
        signs.refuse_corners(file)


def _is_panoptic(document: LargeJson) -> bool:
    return b'"segments_info"' in document.head("annotations", 2**12)


def _has_shapes(document: LargeJson) -> bool:
    """Tell whether annotations are objects. iNaturalist's have only a category, and are not."""
    if "annotations" not in document or _is_panoptic(document):
        return True
    first = next(document.records("annotations", Annotation))[0]
    return not first or any(record.has_shape() for record in first)


def _annotations(document: LargeJson, builder: Builder) -> Iterator[tuple[list[Annotation], float]]:
    """Yield lists of annotations, each with the fraction of the file that has been read.

    A panoptic file's things and stuff become ordinary records. Its PNGs are read for masks.
    """
    if not _is_panoptic(document):
        yield from document.records("annotations", Annotation)
        return

    def png(image: _Segments) -> DataPath | None:
        folder = document.path.parent / document.path.stem
        return folder / text.local_path(image.file_name) if builder.origin.masks else None

    for images, done in document.records("annotations", _Segments):
        for image in ahead(images, lambda image: [png(image)]):
            for segment in image.segments_info:
                segment.image_id = image.image_id
            if file := png(image):
                builder.watch(file)
                _outline_segments(image.segments_info, file)
        yield [segment for image in images for segment in image.segments_info], done


def _outline_segments(segments: list[_Segment], file: DataPath) -> None:
    try:
        ids = ImageFile(str(file), file.storage).decode(1, False) @ np.array([1, 2**8, 2**16])
    except BadImage as error:
        raise DataError(f"Cannot read panoptic segments from {file}: {error}") from None
    for segment in segments:
        counts = shapes.runs_of(ids == segment.id, 0, 0, (ids.shape[1], ids.shape[0])).counts
        segment.segmentation = Raw(
            msgspec.json.encode({"size": ids.shape, "counts": counts.tolist()})
        )


def _read_categories(
    document: LargeJson, others: tuple[DataPath, ...], builder: Builder
) -> list[_Category]:
    """Return those of all splits, in the order of their ids, which is that of their labels."""
    kind, found = _Posed if builder.origin.keypoints else _Category, dict[int | str, _Category]()
    for other in others:
        builder.watch(other)
    for file in (document, *map(LargeJson, others)):
        for some, _ in file.records("categories", kind) if "categories" in file else ():
            for category in some:
                name = found.setdefault(id_key(category.id), category).name
                if composed(str(name)) != composed(str(category.name)):
                    raise DataError(
                        f"Two categories have the id {brief(category.id)}: {brief(name)}, and in "
                        f"{file.path} {brief(category.name)}. Give each its own. If splits number "
                        "them differently, pass classes=[...] to number them by name."
                    )
    keys = sorted(found, key=lambda key: (isinstance(key, str), key))
    builder.classes = [str(key if found[key].name is None else found[key].name) for key in keys]
    builder.category_ids = [written_id(found[key].id) for key in keys]
    return [found[key] for key in keys]


def _read_poses(categories: list[_Category], builder: Builder) -> list[int]:
    """Return how many keypoints each category names. They mirror only if all do so alike."""
    posed = [one for one in categories if isinstance(one, _Posed) and one.keypoints]
    mirrors = [mirror_of([str(name) for name in one.keypoints or ()]) for one in posed]
    if posed and all(mirror == mirrors[0] for mirror in mirrors):
        builder.mirrored_keypoints = mirrors[0]
    if posed and all(one.skeleton == posed[0].skeleton for one in posed):
        links = [link for link in posed[0].skeleton or () if len(link) == 2]
        first = 0 if any(0 in link for link in links) else 1  # Not all tools count from 1.
        builder.skeleton = [(a - first, b - first) for a, b in links]
    return [len(one.keypoints or ()) if isinstance(one, _Posed) else 0 for one in categories]
