"""The storage for plain paths: whatever this machine has mounted."""

from __future__ import annotations

import errno
import mmap
import os
from collections.abc import Iterator
from stat import S_IFDIR, S_IFMT, S_IFREG
from typing import IO

from prefetchd.data.storage.interface import FileType, Listed, Stat, Storage
from prefetchd.data.storage.scratch import map_file

_TYPES: dict[int, FileType] = {S_IFREG: "file", S_IFDIR: "folder"}


class LocalDisk(Storage):
    def list(self, folder: str) -> Iterator[Listed]:
        with os.scandir(folder) as scan:
            yield from scan

    def stat(self, name: str) -> Stat:
        return _described(os.stat(name))

    def read(self, name: str, offset: int = 0, size: int | None = None) -> tuple[bytes, Stat]:
        descriptor = os.open(name, os.O_RDONLY)
        try:
            found = _described(os.fstat(descriptor))
            if found.type == "folder":
                raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
            data, end = b"", found.size if size is None else min(found.size, offset + size)
            while offset < end and (more := os.pread(descriptor, end - offset, offset)):
                data, offset = data + more, offset + len(more)
            return data, found
        except OSError as error:
            error.filename = name
            raise
        finally:
            os.close(descriptor)

    def open(self, name: str) -> IO[bytes]:
        return open(name, "rb", buffering=4096)  # Mostly, only headers are read.

    def map(self, name: str) -> bytes | mmap.mmap:
        with self.open(name) as file:
            return map_file(file)

    def resolve(self, name: str) -> str:
        return os.path.realpath(name)


def _described(found: os.stat_result) -> Stat:
    return Stat(
        _TYPES.get(S_IFMT(found.st_mode), "other"),
        found.st_size,
        f"{found.st_mtime_ns} {found.st_ctime_ns}",
        (found.st_dev, found.st_ino),
    )
