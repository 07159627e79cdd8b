"""Keeps the bytes of a storage's slow reads in the `--disk-cache`."""

from __future__ import annotations

import time

from prefetchd.data.storage.interface import Layer, Stat, Storage
from prefetchd.images.disk_cache import DiskCache
from prefetchd.system.cache_counts import Counters

FIRST_BYTES = 2**19
"""A file is kept as these and the rest, so that a read of its head and of all of it share them."""

_WORTH_KEEPING = 1e-3  # Seconds that a read took.


class KeptFiles(Layer):
    """An entry goes by the file's size and version, so a file that is replaced is read again."""

    def __init__(
        self, inner: Storage, storage: Storage, cache: DiskCache, counters: Counters
    ) -> None:
        super().__init__(inner)
        self._storage, self._cache, self._counters = storage, cache, counters

    def read(self, name: str, offset: int = 0, size: int | None = None) -> tuple[bytes, Stat]:
        known = self.inner.stat(name)
        if known.type != "file":
            return self.inner.read(name, offset, size)
        if offset:
            return self._piece(name, known, offset, size)
        data, found = self._piece(name, known, 0, FIRST_BYTES)
        if found.size <= FIRST_BYTES or (size is not None and size <= FIRST_BYTES):
            return data[:size], found
        more, later = self._piece(name, found, FIRST_BYTES, size and size - FIRST_BYTES)
        return (data + more, found) if later == found else self.inner.read(name, 0, size)

    def _piece(self, name: str, known: Stat, offset: int, size: int | None) -> tuple[bytes, Stat]:
        if (data := self._cache.get(_key(name, known, offset, size))) is not None:
            self._counters.add("disk_hits")
            self._counters.set("disk_used", self._cache.used)
            return data, known
        begun = time.monotonic()
        data, found = self.inner.read(name, offset, size)
        if self._storage.slow or time.monotonic() - begun > _WORTH_KEEPING:
            self._counters.add("disk_misses")
            if len(data) == min(found.size - offset, size or found.size):
                self._cache.put(_key(name, found, offset, size), data)
                self._counters.set("disk_used", self._cache.used)
        return data, found


def _key(name: str, found: Stat, offset: int, size: int | None) -> bytes:
    return ascii((found.inode or name, found.size, found.version, offset, size)).encode()
