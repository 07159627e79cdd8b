"""Bytes by name, wherever they lie. A name is a local path, or a URL whose scheme picks a storage.

Readers handle names as `path.DataPath`, which carries the storages that it is read through.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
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


Storages = Callable[[str], Storage]
"""Gives the storage for a name: `storage_of`, or a `reader.Reader` with its caches."""

_AHEAD = 128
_HOST = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*://[^/]*")


def host_of(name: str) -> str:
    """Return the `s3://bucket` of a URL, or "" for a local path."""
    match = None if name.startswith("/") else _HOST.match(name)
    return match[0] if match else ""


def storage_of(name: str) -> Storage:
    """Return the storage that holds a name. Raises `DataError` for a scheme that has none."""
    scheme = "" if name.startswith("/") else host_of(name).partition(":")[0].lower()
    if scheme not in STORAGES:
        known = ", ".join(f"{name}://" for name in STORAGES if name)
        raise DataError(f"{scheme}:// URLs cannot be read. Give a local path, or a {known} URL.")
    return STORAGES[scheme]


def announced(items: Iterable[T], announce: Callable[[T], None]) -> Iterator[T]:
    """Yield the items in turn, calling `announce` on each some while before its turn."""
    coming: deque[T] = deque()
    for item in items:
        announce(item)
        coming.append(item)
        if len(coming) > _AHEAD:
            yield coming.popleft()
    yield from coming


def join(folder: str, name: str) -> str:
    """Join a folder and a name.

    Unlike `os.path.join`, it stays in the folder's storage: a dataset cannot name another host.
    """
    host = host_of(folder)
    if name.startswith("/"):
        return host + name
    if host and name.startswith(f"{host}/"):
        return name
    return folder + name if folder.endswith("/") else f"{folder}/{name}"
