"""The node's cache of decoded images, for `ImageData` and for users' Datasets alike.

It lies in the daemon's shared memory or, with `--cache-dir`, on disk. Either holds arrays by key.
"""

from __future__ import annotations

import contextlib
import fcntl
import io
import mmap
import os
import struct
import threading
import time
from collections.abc import Iterator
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
_LOCK_TRIES, _LOCK_PAUSE = 8, 0.0005


class DecodedCache(Protocol):
    """Arrays of up to three dimensions, by a key that names the file and how it was decoded."""

    def get(self, key: bytes) -> NDArray[Any] | None:
        """Return the array, read-only and contiguous, and count a hit or a miss."""

    def copy(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Return a private copy of consecutive whole rows of an array that `get` returned."""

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
        self._address = np.frombuffer(memory, np.uint8).ctypes.data
        words = memory[: COUNTS_BYTES + 8 * (len(memory) // _BYTES_PER_SLOT)].cast("Q")
        self._counts, self._slots = words[: LAYOUT.size // 8], words[COUNTS_BYTES // 8 :]
        self._start = _aligned(words.nbytes)
        self._writing = threading.Lock()  # A file's lock does not exclude this process's threads.

    def get(self, key: bytes) -> NDArray[Any] | None:
        _, offset, form = self._find(xxhash.xxh3_128_digest(key))
        self._counts[_HITS if offset else _MISSES] += 1
        return _array(form, self._memory, offset + _ALIGN) if offset else None

    def copy(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Read the file and not its map: that spares a new worker page faults and page tables."""
        out = np.empty_like(rows)
        offset = rows.ctypes.data - self._address
        return (
            out if os.preadv(self._file.fileno(), [out.data], offset) == out.nbytes else rows.copy()
        )

    def admits(self, size: int) -> bool:
        end = self._start + self._counts[_USED] + _ALIGN + size
        return end <= len(self._memory) and self._counts[_IMAGES] < len(self._slots) * 3 // 4

    def put(self, key: bytes, pixels: NDArray[Any]) -> None:
        """Keep an array. The locks are held only to take the space and to fill in the slot."""
        digest, (form, data) = xxhash.xxh3_128_digest(key), _entry(pixels)
        with contextlib.suppress(OSError):
            with self._turn():
                if self._find(digest)[1] or not self.admits(len(data)):
                    return
                offset = self._start + self._counts[_USED]
                self._counts[_USED] += _aligned(_ALIGN + len(data))
                self._counts[_IMAGES] += 1
            if os.pwritev(self._file.fileno(), [digest, form, data], offset) == _ALIGN + len(data):
                # On weakly ordered CPUs too, the kernel's locking puts those bytes before the slot.
                with self._turn():
                    self._slots[self._find(digest)[0]] = offset

    def _find(self, digest: bytes) -> tuple[int, int, bytes]:
        """Return the key's slot, and its entry's offset and form, or 0 if it has no entry."""
        slot = int.from_bytes(digest[:8], "little") % len(self._slots)
        while offset := self._slots[slot]:
            if (head := os.pread(self._file.fileno(), _ALIGN, offset)).startswith(digest):
                return slot, offset, head[_KEY_BYTES:]
            slot = (slot + 1) % len(self._slots)
        return slot, 0, b""

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """Hold the locks, or soon raise an OSError, since their holder may be stopped."""
        if not self._writing.acquire(timeout=_LOCK_TRIES * _LOCK_PAUSE):
            raise TimeoutError
        try:
            for _ in range(_LOCK_TRIES):
                with contextlib.suppress(BlockingIOError, PermissionError):
                    fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # It dies with us.
                    break
                time.sleep(_LOCK_PAUSE)
            else:
                raise TimeoutError
            yield
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN)
            self._writing.release()


class LastingCache:
    """A `DecodedCache` in the files of `--cache-dir`, which outlast the daemon."""

    def __init__(self, files: DiskCache, counters: Counters) -> None:
        self._files, self._counters = files, counters

    def get(self, key: bytes) -> NDArray[Any] | None:
        entry = self._files.get(key)
        self._counters.add("misses" if entry is None else "hits")
        self._publish_totals()
        return None if entry is None else _array(entry[: _FORM.size], entry, _FORM.size)

    def copy(self, rows: NDArray[Any]) -> NDArray[Any]:
        return rows.copy()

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


def _array(form: bytes, memory: bytes | memoryview, offset: int) -> NDArray[Any]:
    code, dimensions, *shape = _FORM.unpack(form)
    return np.ndarray(shape[:dimensions], code.decode(), memory, offset)


def _aligned(size: int) -> int:
    return -(-size // _ALIGN) * _ALIGN
