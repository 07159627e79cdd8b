"""The counters at the head of the decoded-image cache, which the daemon reads without NumPy.

Workers count without a lock, so a few counts may be lost.
"""

from __future__ import annotations

import io
import mmap
import os
import struct
from typing import NamedTuple

COUNTS_BYTES = 128
"""The size of the cache's file when it holds no images."""


class CacheCounts(NamedTuple):
    """The counts of decoded images, of reads from storage, and of the disk cache."""

    hits: int = 0
    misses: int = 0
    images: int = 0
    used: int = 0  # Bytes.
    reads: int = 0
    read_bytes: int = 0
    read_nanoseconds: int = 0
    disk_hits: int = 0
    disk_misses: int = 0
    disk_used: int = 0


LAYOUT = struct.Struct(f"{len(CacheCounts._fields)}Q")
_PLACES = {name: place for place, name in enumerate(CacheCounts._fields)}


class Counters:
    """Lets a worker change the counts. With no file, or an empty one, they are private."""

    def __init__(self, cache: io.FileIO | None = None) -> None:
        shared = cache and os.fstat(cache.fileno()).st_size
        memory = mmap.mmap(cache.fileno(), LAYOUT.size) if cache and shared else None
        self._words = memoryview(memory or bytearray(LAYOUT.size)).cast("Q")

    def add(self, name: str, amount: int = 1) -> None:
        self._words[_PLACES[name]] += amount

    def set(self, name: str, value: int) -> None:
        self._words[_PLACES[name]] = value


def read_counts(cache: io.FileIO) -> CacheCounts:
    head = os.pread(cache.fileno(), LAYOUT.size, 0)
    return CacheCounts(*LAYOUT.unpack(head)) if head else CacheCounts()
