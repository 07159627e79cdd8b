"""Reads every image of a dataset, and sums up what it holds and what is amiss in it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from prefetchd.data.catalog.catalog import Catalog
from prefetchd.data.catalog.part import IndexedImage, Part
from prefetchd.data.index.findings import Finding, Kind
from prefetchd.data.origin import Origin
from prefetchd.data.storage import announced
from prefetchd.images.image_file import BadImage
from prefetchd.producer import Report
from prefetchd_client.errors import DataError

_IMAGES_A_TASK = 16
_TASKS_AHEAD = 1024


@dataclass(frozen=True)
class ClassCount:
    """How many images and objects one class has."""

    label: int
    name: str
    category_id: int | str
    images: int
    objects: int | None


@dataclass(frozen=True)
class Sizes:
    """The sizes of the images that can be loaded. A side has its least, median and greatest."""

    widths: list[int]
    heights: list[int]
    distinct: int
    commonest: list[tuple[int, int, int]]  # Width, height and count.


@dataclass(frozen=True)
class Survey:
    """What `check` reports of one split. Counts of objects are None for data without boxes."""

    split: str | None
    format: str
    call: str  # The `ImageData(...)` that reads it this way, with nothing left to detect.
    images: int
    objects: int | None
    crowds: int | None
    images_without_objects: int | None
    classes: list[ClassCount]
    sizes: Sizes | None
    findings: list[Finding]


def survey(origin: Origin, threads: int, report: Report) -> Survey:
    catalog = Catalog(replace(origin, skip_missing=True), report)
    findings = list(catalog.findings())
    if catalog.has_boxes and not origin.masks:
        findings += _bad_outlines(catalog, report)
    size = catalog.info.size
    sizes = np.zeros((size, 2), np.int64)
    shown: dict[int, NDArray[Any]] = {}
    label = f"Reading {size:,} images" + (f" of {origin.split}" if origin.split else "")
    for done, found in _read_all(catalog, sizes, shown, threads):
        findings += found
        report(label, done / size)
    starts, labels, iscrowd = catalog.annotations()
    boxed = catalog.has_boxes
    return Survey(
        origin.split,
        catalog.formats[0],
        pinned_call(catalog.parts[0]),
        size,
        len(labels) if boxed else None,
        int(iscrowd.sum()) if boxed else None,
        int((np.diff(starts) == 0).sum()) if boxed else None,
        _map_counts(catalog, shown) if shown else _class_counts(catalog, starts, labels),
        _sizes(sizes[sizes.all(axis=1)]),
        findings,
    )


def pinned_call(part: Part) -> str:
    """Write the plan as the call that reads the same samples, whatever else the folder gains."""
    origin, plan = part.origin, part.plan
    keywords: dict[str, object] = {
        "format": plan.format,
        "split": origin.split,
        "images": origin.images,
    }
    if plan.format in ("coco", "cvat", "table"):
        keywords["images"] = part.summary.root
    if plan.format == "table":
        lacking = {role: None for role, names in (origin.columns or {}).items() if not names}
        keywords["columns"] = lacking | plan.files[0].columns.as_keyword()
    keywords |= {
        name: getattr(origin, name)
        for name in ("masks", "keypoints", "oriented", "label_maps", "value_range")
    }
    given = [f"{name}={value!r}" for name, value in keywords.items() if value]
    given += ["exif=False"] * (not origin.exif) + ["skip_missing=True"] * bool(part.summary.missing)
    return f"ImageData({origin.path!r}, recipe, {', '.join(given)})"


def _bad_outlines(catalog: Catalog, report: Report) -> list[Finding]:
    """Return the outlines that `masks=True` would drop."""
    origin = catalog.parts[0].origin
    try:
        with catalog.reader.visit(rest=True):
            findings = Part(replace(origin, masks=True), catalog.reader, report).findings()
    except DataError as error:
        return [Finding(Kind.BAD_POLYGON, origin.path, str(error))]
    return [found for found in findings if found.kind in (Kind.BAD_POLYGON, Kind.BAD_RUNS)]


def _read_all(
    catalog: Catalog, sizes: NDArray[np.int64], shown: dict[int, NDArray[Any]], threads: int
) -> Iterator[tuple[int, list[Finding]]]:
    """Decode every image on threads, and yield how many are done and what was found amiss.

    It fills `sizes` with each image's size, and `shown` with each label map's values.
    """

    @catalog.reader.visit()
    def read(start: int) -> tuple[int, list[Finding]]:
        end, findings = min(start + _IMAGES_A_TASK, len(sizes)), []
        entries = announced(map(catalog.__getitem__, range(start, end)), IndexedImage.expect)
        for position, entry in enumerate(entries, start):
            try:
                image = entry.open()
                image.decode(8 if image.is_ordinary_jpeg else 1, bgr=False)  # Still reads it all.
                if label_map := entry.targets.get("label_maps"):
                    shown[position] = np.unique(label_map.values(image.size))
            except (BadImage, OSError) as error:
                cause = error.strerror if isinstance(error, OSError) else error.args[0]
                findings.append(Finding(Kind.UNREADABLE_IMAGE, entry.file, str(cause)))
                continue
            sizes[position] = image.size
            if image.lacks_end:
                findings.append(Finding(Kind.NO_END_MARKER, entry.file))
        return end, findings

    tasks = range(0, len(sizes), _IMAGES_A_TASK)
    pool = ThreadPoolExecutor(threads)
    try:
        for first in range(0, len(tasks), _TASKS_AHEAD):
            yield from pool.map(read, tasks[first : first + _TASKS_AHEAD])
    finally:
        pool.shutdown(cancel_futures=True)
        catalog.reader.rest()


def _class_counts(
    catalog: Catalog, starts: NDArray[np.int64], labels: NDArray[np.int64]
) -> list[ClassCount]:
    names, ids = catalog.info.classes, catalog.info.category_ids
    if not names or (labels < 0).all():
        return []
    owners = np.repeat(np.arange(catalog.info.size), np.diff(starts))[labels >= 0]
    labels = labels[labels >= 0]
    objects = np.bincount(labels, minlength=len(names)).tolist()
    images = np.bincount(np.unique(owners * len(names) + labels) % len(names), minlength=len(names))
    return [
        ClassCount(n, name, ids[n], int(images[n]), objects[n] if catalog.has_boxes else None)
        for n, name in enumerate(names)
    ]


def _map_counts(catalog: Catalog, shown: dict[int, NDArray[Any]]) -> list[ClassCount]:
    """Count the images of each value that is named or used, such as 255 for what is ignored."""
    names = dict(enumerate(catalog.info.classes))
    images = Counter(value for values in shown.values() for value in values.tolist())
    return [ClassCount(n, names.get(n, ""), n, images[n], None) for n in sorted({*names, *images})]


def _sizes(sizes: NDArray[np.int64]) -> Sizes | None:
    if not len(sizes):
        return None
    widths, heights = np.percentile(sizes, [0, 50, 100], axis=0, method="lower").T.tolist()
    distinct, counts = np.unique(sizes, axis=0, return_counts=True)
    rows = np.column_stack([distinct, counts])[np.argsort(-counts, kind="stable")[:5]]
    return Sizes(widths, heights, len(distinct), [tuple(row) for row in rows.tolist()])
