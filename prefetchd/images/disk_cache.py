"""Bytes by key, in two files that any number of processes share, and that never pass their size.

    entries   | key (16) | length (8) | checksum (4) | bytes ... |  written round and round
    table     | next offset | bytes ever written | entries ever written | level 0 | level 1 ...
    slot      | tag of the key (4) | length (4) | offset (8) | bytes written before it (8) |

Each level has four times the buckets of the last, and a key has one bucket of 16 slots in each.

An entry counts only if its own key, length and checksum are right. So a writer that is killed, a
loss of power, a full disk or an entry that is overwritten while it is read costs only a miss.

The oldest entries make room for new ones, but never for those of the same run. A dataset that is
larger than the cache would otherwise push out each of its files before the next epoch needs it.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import io
import logging
import os
import struct
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import xxhash

from prefetchd.system import disks

log = logging.getLogger("prefetchd")

VERSION = 1

_TOTALS = struct.Struct("<3Q")
_HEAD = struct.Struct("<16sQI")
_SLOT = struct.Struct("<4sIQQ")
_BUCKET_BYTES = 16 * _SLOT.size
_TABLE_SHARE = 64
_SLACK = 2**14  # For the folder, and for the file system's rounding.
_LONGEST = 2**31 - 2**13  # What one system call moves.
_LOCK_PATIENCE = 1.0
_PAUSE = 10.0  # Seconds without writing, after a failure.


class _Files(NamedTuple):
    table: io.FileIO
    entries: io.FileIO


class DiskCache:
    """Keeps up to `size` bytes of entries in `folder`, for every process that opens it.

    It raises nothing: a cache that cannot be read is empty, and one that cannot be written is full.
    A run begins when one is made, and takes in its forks. `problem` says why it did not open.
    """

    def __init__(
        self,
        folder: Path,
        size: int,
        has_room: Callable[[int], bool] = lambda _: True,
        keeps_hits: bool = False,
    ) -> None:
        """`has_room` says whether the file system of a descriptor may be filled further.

        With `keeps_hits`, an entry that is found joins this run. That suits a cache which is opened
        anew for each epoch.
        """
        self.used = self.count = 0
        self.problem: str | None = None
        self._has_room, self._keeps_hits = has_room, keeps_hits
        self._levels: list[tuple[int, int]] = []  # The start of each, and its number of buckets.
        end, buckets = _TOTALS.size, 16
        while not self._levels or end + buckets * _BUCKET_BYTES <= size // _TABLE_SHARE:
            self._levels.append((end, buckets))
            end, buckets = end + buckets * _BUCKET_BYTES, 4 * buckets
        self._capacity = max(0, size - end - _SLACK)
        self._locks: dict[int, threading.Lock] = {}  # By pid, since a fork may copy one held.
        self._paused_until = 0.0
        self._files: _Files | None = None
        try:
            disks.make_private_folder(folder)
            files = _Files(*(_open(folder / f"v{VERSION}.{name}") for name in _Files._fields))
            for file, most in zip(files, (end, self._capacity), strict=True):
                if file.writable() and os.fstat(file.fileno()).st_size > most:
                    file.truncate(most)  # An earlier daemon's was larger.
            self._run_began = self._totals(files)[1]
            self._files = files
        except OSError as error:
            self.problem = error.strerror

    def get(self, key: bytes) -> bytes | None:
        if not (files := self._files):
            return None
        key = _digest(key)
        with contextlib.suppress(OSError):
            for _, (tag, length, offset, born) in self._slots(files, key):
                if tag == key[:4] and offset + length <= self._capacity:
                    entries = files.entries.fileno()
                    head = os.pread(entries, _HEAD.size, offset)
                    if head[:-4] != _HEAD.pack(key, length, 0)[:-4]:
                        return None
                    data = os.pread(entries, length, offset + _HEAD.size)
                    if head != _head(key, data):
                        return None
                    if self._keeps_hits:
                        self._run_began = min(self._run_began, born)
                    return data
        return None

    def admits(self, length: int) -> bool:
        """Tell whether `put` would keep that many bytes."""
        if not (files := self._files) or length > _LONGEST or time.monotonic() < self._paused_until:
            return False
        with contextlib.suppress(OSError):
            return files.entries.writable() and self._place(files, length) is not None
        return False

    def put(self, key: bytes, *parts: bytes | memoryview) -> None:
        length = sum(map(len, parts))
        if not (files := self._files) or not self.admits(length) or self.get(key) is not None:
            return
        key = _digest(key)
        try:
            with self._turn(files):
                if (place := self._place(files, length)) is None:
                    return
                offset, written, count = place
                after = offset + _HEAD.size + length, written + _HEAD.size + length, count + 1
                os.pwrite(files.table.fileno(), _TOTALS.pack(*after), 0)
                slot = _SLOT.pack(key[:4], length, offset, written)
                os.pwrite(files.table.fileno(), slot, self._slot_for(files, key, written))
            self._totals(files)
            wrote = os.pwritev(files.entries.fileno(), [_head(key, *parts), *parts], offset)
            if wrote == _HEAD.size + length:
                return
        except OSError:
            pass
        self._paused_until = time.monotonic() + _PAUSE

    def _totals(self, files: _Files) -> tuple[int, int, int]:
        found = os.pread(files.table.fileno(), _TOTALS.size, 0).ljust(_TOTALS.size, b"\0")
        offset, written, count = _TOTALS.unpack(found)
        if not max(offset, count) <= written < 2**62:  # Damaged.
            offset = written = count = 0
        self.used = min(written, self._capacity)
        self.count = count * self.used // max(written, 1)
        return offset, written, count

    def _place(self, files: _Files, length: int) -> tuple[int, int, int] | None:
        """The totals as they are just before such an entry, or None if there is no room for it."""
        offset, written, count = self._totals(files)
        length += _HEAD.size
        if written < self._run_began:  # It was cleared.
            self._run_began = 0
        if offset + length > self._capacity:
            offset, written = 0, written + max(0, self._capacity - offset)
        if written + length - self._run_began > self._capacity:
            return None
        entries = files.entries.fileno()
        grows = offset + length > os.fstat(entries).st_size
        return None if grows and not self._has_room(entries) else (offset, written, count)

    def _slots(
        self, files: _Files, key: bytes
    ) -> Iterator[tuple[int, tuple[bytes, int, int, int]]]:
        """The key's slots and where they are, as far as the first that was never used."""
        number = int.from_bytes(key[4:], "little")
        for start, buckets in self._levels:
            at = start + number % buckets * _BUCKET_BYTES
            bucket = os.pread(files.table.fileno(), _BUCKET_BYTES, at).ljust(_BUCKET_BYTES, b"\0")
            for place, slot in enumerate(_SLOT.iter_unpack(bucket)):
                yield at + place * _SLOT.size, slot
                if slot[0] == b"\0\0\0\0":
                    return

    def _slot_for(self, files: _Files, key: bytes, written: int) -> int:
        """Its own, or one whose entry is overwritten, or an unused one, or else the oldest."""

        def fitness(found: tuple[int, tuple[bytes, int, int, int]]) -> tuple[bool, bool, bool, int]:
            tag, _, _, born = found[1]
            unused = tag == b"\0\0\0\0"
            gone = not unused and not 0 <= written - born <= self._capacity
            return tag == key[:4], gone, unused, -born

        return max(self._slots(files, key), key=fitness)[0]

    @contextlib.contextmanager
    def _turn(self, files: _Files) -> Iterator[None]:
        """The lock goes with its process. The wait is short, since its holder may be stopped."""
        deadline = time.monotonic() + _LOCK_PATIENCE
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            while True:
                try:
                    fcntl.lockf(files.table, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except (BlockingIOError, PermissionError):
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(0.0005)
                    continue
                except OSError:  # With no locks, writers that collide lose their entries.
                    pass
                break
            try:
                yield
            finally:
                with contextlib.suppress(OSError):
                    fcntl.lockf(files.table, fcntl.LOCK_UN)

    def __del__(self) -> None:
        for file in self._files or ():
            with contextlib.suppress(OSError):
                file.close()


def open_disk_cache(folder: Path | None, size: int, keeps_hits: bool = False) -> DiskCache | None:
    """Open the cache that the user's options ask for, if any, and log what is wrong with it."""
    if not (folder and size):
        return None
    cache = DiskCache(folder, size, disks.has_room, keeps_hits)
    if cache.problem:
        log.warning("Cannot keep a cache in %s: %s. Nothing is kept.", folder, cache.problem)
    elif disks.is_memory(folder):
        log.warning("The cache in %s takes memory outside --memory. Put it on a disk.", folder)
    return cache


def _open(path: Path) -> io.FileIO:
    """Open one of a cache's files, only for reading if it cannot be written."""
    try:
        return io.FileIO(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "r+")
    except OSError:
        if not path.exists():
            raise
    return io.FileIO(os.open(path, os.O_RDONLY | os.O_NOFOLLOW))


def _digest(key: bytes) -> bytes:
    return hashlib.blake2b(key, digest_size=16).digest()


def _head(key: bytes, *parts: bytes | memoryview) -> bytes:
    check = xxhash.xxh3_64()
    for part in parts:
        check.update(part)
    return _HEAD.pack(key, sum(map(len, parts)), check.intdigest() % 2**32)
