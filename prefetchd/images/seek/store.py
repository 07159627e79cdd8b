"""Keeps seek points on disk, up to a cap, for all of a user's processes."""

from __future__ import annotations

import functools
import os
from pathlib import Path

from prefetchd.images.disk_cache import DiskCache
from prefetchd.system import disks
from prefetchd_client.protocol.address import cache_directory
from prefetchd_client.text import parse_size

VERSION = 3
"""Part of every key: raise it when the meaning of a point or of a key changes."""
SIZE_VARIABLE = "PREFETCHD_SEEK_POINTS_SIZE"
MOST_IN_MEMORY = 32 * 2**20
OVERHEAD = 200
"""The most bytes that an entry takes beside its points, with its share of a thinly filled table."""

_USUAL_ENTRY = 2**13


def seek_folder() -> Path:
    return cache_directory() / "seek"


def size_cap() -> int:
    """Return the most disk space that seek points may take. The default holds ImageNet's."""
    return parse_size(os.environ.get(SIZE_VARIABLE) or "8G")


class Store:
    """The seek points of images, by key. Once it is full, the oldest make room for new ones."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._size = folder, size_cap()

    @functools.cached_property
    def _files(self) -> DiskCache:
        nearest = next(
            path for path in (self._folder, *self._folder.parents) if os.path.exists(path)
        )
        size = min(self._size, MOST_IN_MEMORY) if disks.is_memory(nearest) else self._size
        return DiskCache(self._folder, size, lambda file: disks.has_room(file), keeps_hits=True)

    def get(self, key: bytes) -> bytes | None:
        return self._files.get(key + bytes([VERSION]))

    def has_room(self) -> bool:
        return self._files.admits(_USUAL_ENTRY)

    def put(self, key: bytes, points: bytes) -> None:
        self._files.put(key + bytes([VERSION]), points)
