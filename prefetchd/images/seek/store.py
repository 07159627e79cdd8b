"""Keeps seek points on disk, up to a cap, for all of a user's processes."""

from __future__ import annotations

import functools
import os
import time
from pathlib import Path

from prefetchd.images.disk_cache import DiskCache
from prefetchd.system import disks
from prefetchd_client.protocol.directories import cache_directory
from prefetchd_client.text import parse_size

VERSION = 3
"""Part of every key: raise it when the meaning of a point or of a key changes."""
SIZE_VARIABLE = "PREFETCHD_SEEK_POINTS_SIZE"
MOST_IN_MEMORY = 32 * 2**20
OVERHEAD = 200
"""The most bytes that an entry takes beside its points, with its share of a thinly filled table."""

_USUAL_ENTRY = 2**13
_SECONDS_TO_RECORD = 5e-4, 1e-7  # Any points, and each byte of them.
_PATIENCE, _REST_SECONDS = 32, 60


def seek_folder() -> Path:
    return cache_directory() / "seek"


def size_cap() -> int:
    """Return the most disk space that seek points may take. The default holds ImageNet's."""
    try:
        return parse_size(os.environ.get(SIZE_VARIABLE) or "8G")
    except ValueError as error:
        raise ValueError(f"{SIZE_VARIABLE}: {error}") from None


class Store:
    """The seek points of images, by key. Once it is full, the oldest make room for new ones.

    Where using it is slower than recording the points again, as on some network file systems, it
    passes for empty and full for a while.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._size = folder, size_cap()
        self._slow_uses, self._rests_until = 0, 0.0

    @functools.cached_property
    def _files(self) -> DiskCache:
        nearest = next(
            path for path in (self._folder, *self._folder.parents) if os.path.exists(path)
        )
        size = min(self._size, MOST_IN_MEMORY) if disks.is_memory(nearest) else self._size
        return DiskCache(self._folder, size, disks.has_room, keeps_hits=True)

    def get(self, key: bytes) -> bytes | None:
        if (began := time.monotonic()) < self._rests_until:
            return None
        if (points := self._files.get(key + bytes([VERSION]))) is not None:
            self._judge(began, points)
        return points

    def has_room(self) -> bool:
        return time.monotonic() >= self._rests_until and self._files.admits(_USUAL_ENTRY)

    def put(self, key: bytes, points: bytes) -> None:
        began = time.monotonic()
        self._files.put(key + bytes([VERSION]), points)
        self._judge(began, points)

    def _judge(self, began: float, points: bytes) -> None:
        """Rest once slow uses are well ahead of quick ones. A busy processor slows only a few."""
        now, (fixed, each) = time.monotonic(), _SECONDS_TO_RECORD
        was_slow = now - began > fixed + each * len(points)
        self._slow_uses = max(0, self._slow_uses + (1 if was_slow else -1))
        if self._slow_uses > _PATIENCE:
            self._slow_uses, self._rests_until = 0, now + _REST_SECONDS
