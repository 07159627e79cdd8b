"""Bytes by name, wherever they lie. A name is a local path, or a URL whose scheme picks a storage.

Sources handle names as `path.DataPath`, and leave all reading to the `interface.Storage`.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

from prefetchd.data.storage.access import PROVIDERS, WEB
from prefetchd.data.storage.interface import Storage
from prefetchd.data.storage.local_disk import LocalDisk
from prefetchd.data.storage.object_store import ObjectStorage
from prefetchd_client.errors import DataError

T = TypeVar("T")

STORAGES: dict[str, Storage] = {
    "": LocalDisk(),
    **dict.fromkeys((*PROVIDERS, *WEB), ObjectStorage()),
}
"""By scheme, such as "s3". Ranks import this, so a storage loads its library on first use."""

HEAD_BYTES = 2**18
"""A file's first read: the whole of most training images, and the header of nearly all others."""

IN_FRONT: ContextVar[Callable[[Storage], Storage] | None] = ContextVar("in_front", default=None)
"""During a `reader.Reader`'s visit, it gives the layers that stand in front of a storage."""

_AHEAD = 128
_HOST = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*://[^/]*")


def host_of(name: str) -> str:
    """The `s3://bucket` of a URL, or "" for a local path."""
    match = None if name.startswith("/") else _HOST.match(name)
    return match[0] if match else ""


def storage_of(name: str) -> Storage:
    """The storage that holds a name. Raises `DataError` for a scheme that has none."""
    scheme = "" if name.startswith("/") else host_of(name).partition(":")[0].lower()
    if scheme not in STORAGES:
        known = ", ".join(f"{own}://" for own in STORAGES if own)
        raise DataError(f"{scheme}:// URLs cannot be read. Give a local path, or a {known} URL.")
    in_front = IN_FRONT.get()
    return in_front(STORAGES[scheme]) if in_front else STORAGES[scheme]


def ahead(
    items: Iterable[T], needs: Callable[[T], Iterable[object]], size: int | None = HEAD_BYTES
) -> Iterator[T]:
    """The items in turn, while storages may fetch what the next ones need.

    `needs` gives an item's paths: folders that will be listed, and files of which `size` bytes
    will be read.
    """

    def announce(item: T) -> None:
        for name in map(str, filter(None, needs(item))):
            storage_of(name).expect(name, 0, size)

    return announced(items, announce)


def announced(items: Iterable[T], announce: Callable[[T], None]) -> Iterator[T]:
    """The items in turn, each of which was announced some while before."""
    coming: deque[T] = deque()
    for item in items:
        announce(item)
        coming.append(item)
        if len(coming) > _AHEAD:
            yield coming.popleft()
    yield from coming


def join(folder: str, name: str) -> str:
    """As `os.path.join`, but within the folder's storage: a dataset cannot name another host."""
    host = host_of(folder)
    if name.startswith("/"):
        return host + name
    if host and name.startswith(f"{host}/"):
        return name
    return folder + name if folder.endswith("/") else f"{folder}/{name}"
