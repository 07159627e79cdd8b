"""The node's cache of decoded images, for `ImageData` and for users' Datasets alike.

It lies in the daemon's shared memory or, with `--cache-dir`, on disk. Either holds arrays by key.
"""

from __future__ import annotations

import fcntl
import io
import mmap
import os
import struct
import threading
from typing import Any, Protocol

import numpy as np
import xxhash
from numpy.typing import NDArray

from prefetchd.images.disk_cache import DiskCache, open_disk_cache
from prefetchd.system.cache_counts import COUNTS_BYTES, LAYOUT, Counters
from prefetchd.system.disk_caches import DiskCaches

_HITS, _MISSES, _IMAGES, _USED = range(4)
_ALIGN = 64
_FORM = struct.Struct("<cB3I34x")  # An array's type code, number of dimensions and shape.
_KEY_BYTES = _ALIGN - _FORM.size
_BYTES_PER_SLOT = 2048


class DecodedCache(Protocol):
    """Arrays of up to three dimensions, by a key that names the file and how it was decoded."""

    def get(self, key: bytes) -> NDArray[Any] | None:
        """Return the array, read-only and contiguous, and count a hit or a miss."""

    def admits(self, size: int) -> bool:
        """Say whether there is room for an array of that many bytes."""

    def put(self, key: bytes, pixels: NDArray[Any]) -> None:
        """Keep a copy of the array, if that can be done."""


def open_decoded_cache(file: io.FileIO) -> DecodedCache | None:
    """Return the cache that the daemon was started with, if any. `file` is its shared memory."""
    disk = DiskCaches.from_variables()
    disk.note_folders()
    if files := open_disk_cache(disk.decoded_folder, disk.cache, keeps_hits=True):
        return LastingCache(files, Counters(file))
    return MemoryCache(file) if os.fstat(file.fileno()).st_size > COUNTS_BYTES else None


class MemoryCache:
    """A `DecodedCache` in memory that a node's workers share. It only grows, until it is full.

        | counts | slots: the offset of an entry, or 0 | key, form, pixels | key, form, pixels ...

    Readers take no lock. A writer fills in the slot last, so one that is killed leaves only a gap.
    """

    def __init__(self, file: io.FileIO) -> None:
        self._file = file
        memory = memoryview(mmap.mmap(file.fileno(), 0))
        self._memory = memory.toreadonly()
        words = memory[: COUNTS_BYTES + 8 * (len(memory) // _BYTES_PER_SLOT)].cast("Q")
        self._counts, self._slots = words[: LAYOUT.size // 8], words[COUNTS_BYTES // 8 :]
        self._start = _aligned(words.nbytes)
        self._writing = threading.Lock()  # A file's lock does not exclude this process's threads.

    def get(self, key: bytes) -> NDArray[Any] | None:
        _, offset = self._find(xxhash.xxh3_128_digest(key))
        self._counts[_HITS if offset else _MISSES] += 1
        return _array(self._memory, offset + _KEY_BYTES) if offset else None

    def admits(self, size: int) -> bool:
        end = self._start + self._counts[_USED] + _ALIGN + size
        return end <= len(self._memory) and self._counts[_IMAGES] < len(self._slots) * 3 // 4

    def put(self, key: bytes, pixels: NDArray[Any]) -> None:
        """The locks are not waited for, since their holder may be stopped."""
        parts = _entry(pixels)
        if not self._writing.acquire(blocking=False):
            return
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # It goes with its process.
            self._add(xxhash.xxh3_128_digest(key), *parts)
        except OSError:
            pass
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN)
            self._writing.release()

    def _find(self, digest: bytes) -> tuple[int, int]:
        """Return the key's slot, and its entry's offset or 0."""
        slot = int.from_bytes(digest[:8], "little") % len(self._slots)
        while (at := self._slots[slot]) and self._memory[at : at + _KEY_BYTES] != digest:
            slot = (slot + 1) % len(self._slots)
        return slot, at

    def _add(self, digest: bytes, form: bytes, pixels: memoryview) -> None:
        slot, found = self._find(digest)
        if found or not self.admits(len(pixels)):
            return
        offset = self._start + self._counts[_USED]
        self._counts[_USED] += _aligned(_ALIGN + len(pixels))
        self._counts[_IMAGES] += 1
        if os.pwritev(self._file.fileno(), [digest, form, pixels], offset) == _ALIGN + len(pixels):
            # On weakly ordered CPUs too, the kernel's locking puts those bytes before this store.
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._slots[slot] = offset


class LastingCache:
    """A `DecodedCache` in the files of `--cache-dir`, which outlast the daemon."""

    def __init__(self, files: DiskCache, counters: Counters) -> None:
        self._files, self._counters = files, counters

    def get(self, key: bytes) -> NDArray[Any] | None:
        entry = self._files.get(key)
        self._counters.add("misses" if entry is None else "hits")
        self._publish_totals()
        return None if entry is None else _array(memoryview(entry), 0)

    def admits(self, size: int) -> bool:
        return self._files.admits(_FORM.size + size)

    def put(self, key: bytes, pixels: NDArray[Any]) -> None:
        self._files.put(key, *_entry(pixels))
        self._publish_totals()

    def _publish_totals(self) -> None:
        self._counters.set("images", self._files.count)
        self._counters.set("used", self._files.used)


def _entry(pixels: NDArray[Any]) -> tuple[bytes, memoryview]:
    form = _FORM.pack(pixels.dtype.char.encode(), pixels.ndim, *(*pixels.shape, 0, 0)[:3])
    return form, np.ascontiguousarray(pixels).reshape(-1).view(np.uint8).data


def _array(memory: memoryview, offset: int) -> NDArray[Any]:
    code, dimensions, *shape = _FORM.unpack_from(memory, offset)
    return np.ndarray(shape[:dimensions], code.decode(), memory, offset + _FORM.size)


def _aligned(size: int) -> int:
    return -(-size // _ALIGN) * _ALIGN
