"""The formats that `ImageData` reads, and how a path is matched to one."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from msgspec.structs import replace

from prefetchd.data.file_names import on_disk
from prefetchd.data.origin import Origin
from prefetchd.data.sources import coco, folders, shards, voc, yolo
from prefetchd.data.sources.files import is_image, is_litter, subfolders
from prefetchd.data.sources.source import Source
from prefetchd.data.sources.splits import is_split_name
from prefetchd.data.storage.path import DataPath
from prefetchd_client.wire.errors import DataError

FORMATS: dict[str, Callable[[Origin, DataPath], Source | None]] = {
    "coco": coco.find,
    "voc": voc.find,
    "yolo": yolo.find,
    "webdataset": shards.find,
    "folders": folders.find,
    "images": folders.find_plain,
}
"""Tried in this order."""

_UNANNOTATED = ("folders", "images")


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
            if not shards.is_pattern(path):
                DataPath(path).stat()
        for name, place, insist in _attempts(origin):
            if source := FORMATS[name](origin if insist else replace(origin, format=None), place):
                return "images" if isinstance(source, folders.PlainImages) else name, source
    except OSError as error:
        raise DataError(f"Cannot read {error.filename or origin.path}: {error.strerror}.") from None
    raise DataError(
        f"{origin.path} is not a dataset in a format that can be read"
        f"{f' as {origin.format!r}' if origin.format else ''}. Give a COCO JSON file, a YOLO "
        "data.yaml, tar shards, or the top folder of one dataset: those, Pascal VOC, class "
        "folders or plain images. To join several, give a list of their paths."
    )


def _attempts(origin: Origin) -> list[tuple[str, DataPath, bool]]:
    """Each format to try, where, and whether it is to take what it would not recognise.

    Unpacking leaves a dataset inside folders that hold nothing else, so those are entered.
    """
    places = [DataPath(origin.path)]
    if origin.format in _UNANNOTATED:
        return [(origin.format, places[0], True)]
    while places[-1].is_dir() and len(places) < 5:
        inner = subfolders(places[-1])
        if len(inner) != 1 or is_split_name(inner[0].name) or inner[0].name == origin.split:
            break
        places += inner
    annotated = [n for n in FORMATS if n not in _UNANNOTATED and origin.format in (None, n)]
    attempts = [(name, place, False) for place in places for name in annotated]
    if origin.format:
        return [*attempts, (origin.format, places[0], True)]
    # A folder with images of its own is a class, not a wrapper.
    bare = list(itertools.takewhile(lambda place: not _has_own_images(place), places))
    return [*attempts, ("folders", bare[-1] if bare else places[0], False)]


def _has_own_images(place: DataPath) -> bool:
    found = place.listing() if place.is_dir() else ()
    return any(is_image(e.name) and e.is_file() and not is_litter(e.name) for e in found)
