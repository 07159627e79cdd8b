"""Files without a name, for what is too large for memory. A killed process leaves none behind."""

from __future__ import annotations

import contextlib
import functools
import logging
import mmap
import os
import tempfile
from typing import IO

from prefetchd_client.errors import PrefetchError
from prefetchd_client.protocol.directories import cache_directory

_COPIED_AT_ONCE = 2**23
_ADVICE = "Set XDG_CACHE_HOME, for the daemon, to a writable folder with free space."
_warn_once = functools.cache(logging.getLogger("prefetchd").warning)


class NoRoom(PrefetchError):
    """Prefetchd's own files cannot be written. Not a `DataError`, which readers may pass over."""


def warn_of_no_room(error: OSError) -> None:
    problem = f"Cannot write an index in {cache_directory()}: {error.strerror}"
    _warn_once("%s. The temporary folder is used. %s", problem, _ADVICE)


def map_file(file: IO[bytes]) -> bytes | mmap.mmap:
    """Return the whole file, read-only. The map outlives `file`."""
    empty = not os.fstat(file.fileno()).st_size
    return b"" if empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def mapped_copy(file: IO[bytes]) -> bytes | mmap.mmap:
    """Return the rest of a stream, mapped from a scratch file."""
    copy = ScratchFile()
    while data := file.read(_COPIED_AT_ONCE):
        copy.write(data)
    return copy.map()


class ScratchFile:
    """Bytes that are appended on disk and then mapped.

    They go to the cache folder. If that fails they move to the temporary one, which may be memory.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._size, self._in_cache = 0, True

    def tell(self) -> int:
        return self._size

    def write(self, data: bytes | bytearray | memoryview) -> None:
        try:
            if not self._file:
                cache_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
                self._file = tempfile.TemporaryFile(dir=cache_directory())  # noqa: SIM115
            self._file.write(data)
            self._file.flush()
            os.close(os.dup(self._file.fileno()))  # NFS reports a full disk only on a close.
            self._size += len(data)
        except OSError as error:
            self._move(error)
            self.write(data)

    def map(self) -> bytes | mmap.mmap:
        return map_file(self._file) if self._file else b""

    def _move(self, error: OSError) -> None:
        try:
            if not self._in_cache:
                raise error
            warn_of_no_room(error)
            written = memoryview(self.map() if self._size else b"")[: self._size]
            self.__del__()
            self._file, self._in_cache = tempfile.TemporaryFile(), False  # noqa: SIM115
            self._file.write(written)
        except OSError as second:
            raise NoRoom(
                f"Cannot write an index in {cache_directory()}, nor in the temporary folder: "
                f"{second.strerror}. {_ADVICE}"
            ) from None

    def __del__(self) -> None:
        with contextlib.suppress(OSError):
            if self._file:
                self._file.close()
