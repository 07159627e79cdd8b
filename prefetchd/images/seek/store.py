"""Keeps seek points on disk for every process, with no lock and nothing held in memory.

    entries   | key (16) | CRC-32 of the points (4) | points ... |  appended, never changed
    table     | level 0: 16 buckets | level 1: 64 buckets | level 2: 256 buckets ...
    bucket    16 slots of | tag of the key (4) | entry's length (4) | entry's offset (8) |

A key has one bucket in each level, and takes the first free slot in them, so the table grows with
what it holds and never moves. The table is only a hint: an entry counts if its own key and CRC are
right. So a lost race, a torn write or damage costs one more recording, and nothing else.

Nothing says when an image is gone for good. So each 30 days have their own pair of files, and the
first process to write in a period deletes the earlier ones.
"""

from __future__ import annotations

import contextlib
import io
import os
import struct
import time
import zlib
from pathlib import Path
from typing import NamedTuple

from prefetchd.system import disks
from prefetchd_client.protocol.address import cache_directory

VERSION = 2
"""Part of the files' names: raise it when the layout, or the meaning of a point or key, changes."""
MOST_IN_MEMORY = 32 * 2**20
PERIOD = 30 * 24 * 3600
OVERHEAD = 140
"""The most bytes that an entry takes beside its points, with its share of a thinly filled table."""

_HEAD = struct.Struct("<16sI")
_SLOT = struct.Struct("<4sIQ")
_BUCKET_BYTES = 16 * _SLOT.size
_LEVELS = 12  # Room for a thousand million entries.
_LONGEST, _FURTHEST = 2**24, 2**60
_REOPEN_EVERY = 60  # To notice a new period, a deleted cache, or space set free.


def seek_folder() -> Path:
    return cache_directory() / "seek"


class _StoreFiles(NamedTuple):
    table: io.FileIO
    entries: io.FileIO


class Store:
    """Raises nothing: a store that cannot be read is empty, and one that cannot be written full."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: _StoreFiles | None = None
        self._opened_for = 0, 0
        self._writable = self._in_memory = False

    def get(self, key: bytes) -> bytes | None:
        with contextlib.suppress(OSError):
            if files := self._open():
                _, length, offset = _find(files.table, key)
                if _HEAD.size <= length <= _LONGEST and offset < _FURTHEST:
                    entry = os.pread(files.entries.fileno(), length, offset)
                    points = entry[_HEAD.size :]
                    if len(entry) == length and entry.startswith(_head(key, points)):
                        return points
        return None

    def has_room(self) -> bool:
        with contextlib.suppress(OSError):
            if (files := self._open()) and self._writable:
                entries = files.entries.fileno()
                capped = self._in_memory and os.fstat(entries).st_size >= MOST_IN_MEMORY
                return not capped and disks.has_room(entries)
        return False

    def put(self, key: bytes, points: bytes) -> None:
        if not (files := self._open()):
            return
        entry = _head(key, points) + points
        try:
            self._writable = files.entries.write(entry) == len(entry)
            if self._writable:
                slot = _SLOT.pack(key[:4], len(entry), files.entries.tell() - len(entry))
                os.pwrite(files.table.fileno(), slot, _find(files.table, key)[0])
        except OSError:
            self._writable = False

    def close(self) -> None:
        for file in self._files or ():
            with contextlib.suppress(OSError):  # A network file system reports late writes here.
                file.close()
        self._files, self._opened_for = None, (0, 0)

    def _open(self) -> _StoreFiles | None:
        """Anew in each fork, since `put` learns where it wrote from its own file position."""
        now = int(time.time())
        if self._opened_for != (due := (os.getpid(), now // _REOPEN_EVERY)):
            self.close()
            self._opened_for = due
            self._writable = self._try_open(now // PERIOD, writing=True)
            if not self._writable:
                self._try_open(now // PERIOD, writing=False)
        return self._files

    def _try_open(self, period: int, writing: bool) -> bool:
        stem = self._folder / f"{period}.v{VERSION}"
        with contextlib.suppress(OSError), contextlib.ExitStack() as undo:
            if writing:
                disks.make_private_folder(self._folder)
                self._in_memory = disks.is_memory(self._folder)
                self._delete_before(period)
            flags = os.O_RDWR | os.O_CREAT if writing else os.O_RDONLY
            table = undo.enter_context(_open_file(f"{stem}.table", flags))
            entries = undo.enter_context(_open_file(f"{stem}.entries", flags | os.O_APPEND))
            undo.pop_all()
            self._files = _StoreFiles(table, entries)
        return self._files is not None

    def _delete_before(self, period: int) -> None:
        for path in self._folder.iterdir():
            number = path.name.partition(".")[0]
            if (
                path.suffix in (".table", ".entries")
                and number.isdecimal()
                and int(number) < period
            ):
                path.unlink(missing_ok=True)


def _open_file(path: str, flags: int) -> io.FileIO:
    file = io.FileIO(os.open(path, flags, 0o600), "r+" if flags & os.O_RDWR else "r")
    with contextlib.suppress(OSError):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
    return file


def _head(key: bytes, points: bytes) -> bytes:
    return _HEAD.pack(key, zlib.crc32(points))


def _find(table: io.FileIO, key: bytes) -> tuple[int, int, int]:
    """Where the key's slot is or would go, and the length and offset in it, which are 0 if free."""
    tag, number = key[:4], int.from_bytes(key[4:], "little")
    before, buckets = 0, 16
    for _ in range(_LEVELS):
        at = (before + number % buckets) * _BUCKET_BYTES
        bucket = os.pread(table.fileno(), _BUCKET_BYTES, at).ljust(_BUCKET_BYTES, b"\0")
        for place, (found, length, offset) in enumerate(_SLOT.iter_unpack(bucket)):
            if found == tag or not length:
                return at + place * _SLOT.size, length, offset
        before, buckets = before + buckets, 4 * buckets
    return at, 0, 0  # Only a table full of damage gets here, and then any slot will do.
