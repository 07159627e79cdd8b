"""Bytes by name, wherever they lie. A name is a local path, or a URL whose scheme picks a storage.

Sources handle names as `path.DataPath`, and leave all reading to the `interface.Storage`.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from prefetchd.data.storage.interface import Storage
from prefetchd.data.storage.local_disk import LocalDisk
from prefetchd_client.wire.errors import DataError

T = TypeVar("T")

STORAGES: dict[str, Storage] = {
    "": LocalDisk(),
}
"""By scheme, such as "s3". Ranks import this, so a storage loads its library on first use."""

HEAD_BYTES = 2**18
"""A file's first read: the whole of most training images, and the header of nearly all others."""

_AHEAD = 64
_HOST = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*://[^/]*")


def host_of(name: str) -> str:
    """The `s3://bucket` of a URL, or "" for a local path."""
    match = None if name.startswith("/") else _HOST.match(name)
    return match[0] if match else ""


def storage_of(name: str) -> Storage:
    """The storage that holds a name. Raises `DataError` for a scheme that has none."""
    scheme = "" if name.startswith("/") else host_of(name).partition(":")[0].lower()
    if scheme not in STORAGES:
        known = "".join(f", or a {own}:// URL" for own in STORAGES if own)
        raise DataError(f"{scheme}:// URLs cannot be read. Give a local path{known}.")
    return STORAGES[scheme]


def ahead(items: Iterable[T], needs: Callable[[T], Iterable[object]]) -> Iterator[T]:
    """The items in turn, while storages may fetch what the next ones need.

    `needs` gives an item's paths: folders that will be listed, and files that will be read.
    """
    rest = iter(items)
    ready: list[T] = []
    while (coming := list(itertools.islice(rest, _AHEAD))) or ready:
        for name in [str(path) for item in coming for path in needs(item) if path]:
            storage_of(name).expect(name, 0, HEAD_BYTES)
        yield from ready
        ready = coming


def join(folder: str, name: str) -> str:
    """As `os.path.join`, but within the folder's storage: a dataset cannot name another host."""
    host = host_of(folder)
    if name.startswith("/"):
        return host + name
    if host and name.startswith(f"{host}/"):
        return name
    return folder + name if folder.endswith("/") else f"{folder}/{name}"
