"""The formats that `ImageData` reads, and how a path is matched to one."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from prefetchd.data.file_names import on_disk
from prefetchd.data.origin import Origin
from prefetchd.data.sources import (
    coco,
    cvat,
    dota,
    folders,
    kitti,
    label_maps,
    labelme,
    shards,
    table,
    unread,
    voc,
    yolo,
)
from prefetchd.data.sources.files import is_image, is_litter, subfolders
from prefetchd.data.sources.source import Source
from prefetchd.data.sources.splits import NoSuchSplit, is_split_name
from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError

FORMATS: dict[str, Callable[[Origin, DataPath], Source | None]] = {
    "coco": coco.find,
    "voc": voc.Voc.find,
    "kitti": kitti.Kitti.find,
    "dota": dota.Dota.find,
    "yolo": yolo.find,
    "webdataset": shards.find,
    "labelme": labelme.LabelMe.find,
    "cvat": cvat.find,
    "table": table.find,
    "label_maps": label_maps.find,
    "folders": folders.find,
    "images": folders.find_plain,
}
"""Tried in this order."""

_UNANNOTATED = ("folders", "images")
_LAST = ("labelme", "cvat", "table", "label_maps")
"""These yield to formats that a program adds, and to a split that has no annotations."""


def find_source(origin: Origin) -> tuple[str, Source]:
    """The format's name, and what reads it."""
    if origin.format is not None and origin.format not in FORMATS:
        raise DataError(f"format is {origin.format!r}. It must be one of: {', '.join(FORMATS)}.")
    origin = replace(
        origin,
        path=on_disk(origin.path),
        images=origin.images and on_disk(origin.images),
        split=origin.split and on_disk(origin.split),
    )
    try:
        for path in filter(None, (origin.path, origin.images)):
            unlisted = path != origin.path and DataPath(path).is_unlisted()
            if not (shards.is_pattern(path) or unlisted):
                DataPath(path).stat()
        name, source = _recognise(origin)
    except OSError as error:
        raise DataError(f"Cannot read {error.filename or origin.path}: {error.strerror}.") from None
    name = "images" if isinstance(source, folders.PlainImages) else name
    return name, unread.Accounted.of(source, name, origin)


def _recognise(origin: Origin) -> tuple[str, Source]:
    no_split = None
    for name, place, insist in _attempts(origin):
        try:
            if source := FORMATS[name](origin if insist else replace(origin, format=None), place):
                return name, source
        except NoSuchSplit as error:
            if name not in (*_LAST, "kitti", "dota"):
                raise no_split or error from None
            no_split = no_split or error
    raise no_split or DataError(
        f"{origin.path} is not a dataset in a format that can be read"
        f"{f' as {origin.format!r}' if origin.format else ''}. {unread.summary(origin)}Give an "
        "annotation file, tar shards, or the top folder of one dataset. format= is one of "
        f"{', '.join(FORMATS)}. To join several datasets, give a list of their paths."
    )


def _attempts(origin: Origin) -> Iterator[tuple[str, DataPath, bool]]:
    """Each format to try, where, and whether it is to take what it would not recognise.

    Unpacking leaves a dataset inside folders that hold nothing else, so those are entered.
    """
    places = [DataPath(origin.path)]
    if origin.format in _UNANNOTATED:
        yield origin.format, places[0], True
        return
    while places[-1].is_dir() and len(places) < 5:
        inner = subfolders(places[-1])
        if len(inner) != 1 or is_split_name(inner[0].name) or inner[0].name == origin.split:
            break
        places += inner
    if origin.format:
        yield from ((origin.format, place, False) for place in places)
        yield origin.format, places[0], True
        return
    if origin.label_maps:
        yield from (("label_maps", place, False) for place in places)
    first = [name for name in FORMATS if name not in _UNANNOTATED + _LAST]
    yield from ((name, place, False) for place in places for name in first)
    # A folder with images of its own is a class, not a wrapper.
    bare = list(itertools.takewhile(lambda place: not _has_own_images(place), places)) or places[:1]
    classed = bare[-1].is_dir() and not origin.images and folders.has_classes(bare[-1])
    last = [name for name in _LAST if name in FORMATS and (name == "cvat" or not classed)]
    yield from ((name, place, False) for place in places for name in last)
    yield "folders", bare[-1], False


def _has_own_images(place: DataPath) -> bool:
    found = place.listing() if place.is_dir() else ()
    return any(is_image(e.name) and e.is_file() and not is_litter(e.name) for e in found)
