"""Counts a storage's reads, for the daemon's statistics."""

from __future__ import annotations

import time

from prefetchd.data.storage.interface import Layer, Stat, Storage
from prefetchd.system.cache_counts import Counters


class Counted(Layer):
    """Tells the daemon how much is read, and how long that takes."""

    def __init__(self, inner: Storage, counters: Counters) -> None:
        super().__init__(inner)
        self._counters = counters

    def read(self, name: str, offset: int = 0, size: int | None = None) -> tuple[bytes, Stat]:
        begun = time.monotonic_ns()
        data, found = self.inner.read(name, offset, size)
        self._counters.add("reads")
        self._counters.add("read_bytes", len(data))
        self._counters.add("read_nanoseconds", time.monotonic_ns() - begun)
        return data, found
