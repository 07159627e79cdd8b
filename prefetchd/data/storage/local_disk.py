"""The storage for plain paths: whatever this machine has mounted."""

from __future__ import annotations

import contextlib
import errno
import mmap
import os
import resource
import time
from collections.abc import Iterator
from stat import S_IFDIR, S_IFMT, S_IFREG
from typing import IO

from prefetchd.data.storage.interface import (
    FileType,
    Listed,
    PassingFault,
    Stat,
    Storage,
    with_retries,
)
from prefetchd.data.storage.scratch import map_file

_TYPES: dict[int, FileType] = {S_IFREG: "file", S_IFDIR: "folder"}
_PASSING = errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN  # As network mounts give them.
_LONGEST_COUNTED = 2e-3  # So that one stall, such as a wait for a CPU, proves nothing.
_SLOW_FROM = 0.4e-3
_SLOW_FOR = 5.0


class LocalDisk(Storage):
    """Times its own calls, since only that tells a slow mount from a warm one."""

    def __init__(self) -> None:
        self._lag = self._slow_until = 0.0
        self._switches = 0, 0

    def list(self, folder: str) -> Iterator[Listed]:
        """Follow links until they prove slow, since even a quick folder's may lead to a mount."""
        with os.scandir(folder) as scan:
            for entry in scan:
                if not self.slow and is_visible_link(entry):
                    begun = time.monotonic()
                    follow(entry)
                    self._timed(begun)
                yield entry

    def stat(self, name: str) -> Stat:
        begun = time.monotonic()
        try:
            return _described(os.stat(name))
        finally:
            self._timed(begun)

    def read(self, name: str, offset: int = 0, size: int | None = None) -> tuple[bytes, Stat]:
        return with_retries(self._read, name, offset, size)

    def _read(self, name: str, offset: int, size: int | None) -> tuple[bytes, Stat]:
        begun, descriptor = time.monotonic(), -1
        try:
            descriptor = os.open(name, os.O_RDONLY)
            found = _described(os.fstat(descriptor))
            if found.type == "folder":
                raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
            data, end = b"", found.size if size is None else min(found.size, offset + size)
            while offset < end and (more := os.pread(descriptor, end - offset, offset)):
                data, offset = data + more, offset + len(more)
            return data, found
        except OSError as error:
            kind = PassingFault if error.errno in _PASSING else OSError
            raise kind(error.errno, error.strerror, name) from None
        finally:
            if descriptor >= 0:
                os.close(descriptor)
            self._timed(begun)

    def open(self, name: str) -> IO[bytes]:
        return open(name, "rb", buffering=4096)  # Mostly, only headers are read.

    def map(self, name: str) -> bytes | mmap.mmap:
        with self.open(name) as file:
            return map_file(file)

    def resolve(self, name: str) -> str:
        return os.path.realpath(name)

    def _timed(self, begun: float) -> None:
        """While threads read, their times show their contention. So each verdict lapses."""
        if begun < self._slow_until:
            return
        took = time.monotonic() - begun
        if took > _SLOW_FROM and self._was_preempted():
            return
        self._lag += (min(took, _LONGEST_COUNTED) - self._lag) / 8
        self.slow = self._lag > _SLOW_FROM
        if self.slow:
            self._slow_until, self._lag = begun + _SLOW_FOR, 0.0

    def _was_preempted(self) -> bool:
        """Whether, since the last long call, this thread has lost its CPU but never slept."""
        usage = resource.getrusage(resource.RUSAGE_THREAD)
        (slept, lost), self._switches = self._switches, (usage.ru_nvcsw, usage.ru_nivcsw)
        return usage.ru_nvcsw == slept and usage.ru_nivcsw > lost


def is_visible_link(entry: Listed) -> bool:
    """Tell whether an entry is a link that a dataset may use. A hidden one is never followed."""
    return getattr(entry, "is_symlink", bool)() and not entry.name.startswith(".")


def follow(link: Listed) -> None:
    """Have an entry learn what it links to, which it then remembers."""
    with contextlib.suppress(OSError):
        link.is_file()


def _described(found: os.stat_result) -> Stat:
    return Stat(
        _TYPES.get(S_IFMT(found.st_mode), "other"),
        found.st_size,
        f"{found.st_mtime_ns} {found.st_ctime_ns}",
        (found.st_dev, found.st_ino),
    )
