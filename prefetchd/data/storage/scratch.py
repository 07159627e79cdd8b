"""Files without a name, for what is too large for memory. A killed process leaves none behind."""

from __future__ import annotations

import contextlib
import logging
import mmap
import os
import tempfile
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import IO, BinaryIO, TypeVar

from prefetchd_client.errors import DataError
from prefetchd_client.protocol.address import cache_directory

log = logging.getLogger("prefetchd")

T = TypeVar("T")

_COPIED_AT_ONCE = 2**23
_in_cache = ContextVar("in_cache", default=True)


class NoRoom(Exception):
    """Prefetchd's own files cannot be written. Not a `DataError`, which sources may pass over."""


@contextlib.contextmanager
def writing() -> Iterator[None]:
    """Tells a failure to write prefetchd's own files from a failure to read the dataset's."""
    try:
        yield
    except OSError as error:
        raise NoRoom(error.strerror) from None


def wherever_there_is_room(work: Callable[[bool], T]) -> T:
    """`work(True)` in the cache folder, or failing that, `work(False)` in the temporary folder.

    That one comes second because it may be memory.
    """
    try:
        return work(True)
    except NoRoom as error:
        problem = f"Cannot write an index in {cache_directory()}: {error}"
    advice = "Set XDG_CACHE_HOME, for the daemon, to a writable folder with free space."
    log.warning("%s. The temporary folder is used, and nothing is kept. %s", problem, advice)
    token = _in_cache.set(False)
    try:
        return work(False)
    except NoRoom as error:
        raise DataError(f"{problem}, nor in the temporary folder: {error}. {advice}") from None
    finally:
        _in_cache.reset(token)


def unnamed_file() -> BinaryIO:
    if not _in_cache.get():
        return tempfile.TemporaryFile()
    cache_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=cache_directory())


def map_file(file: IO[bytes]) -> bytes | mmap.mmap:
    """The whole file, read-only. The map outlives `file`."""
    empty = not os.fstat(file.fileno()).st_size
    return b"" if empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def mapped_copy(file: IO[bytes]) -> bytes | mmap.mmap:
    """The rest of a stream, mapped from a scratch file."""
    copy = ScratchFile()
    while data := file.read(_COPIED_AT_ONCE):
        copy.write(data)
    return copy.map()


class ScratchFile:
    """Bytes that are appended on disk and then mapped. Every failure is `NoRoom`."""

    def __init__(self) -> None:
        with writing():
            self._file = unnamed_file()

    def write(self, data: bytes | bytearray) -> None:
        with writing():
            self._file.write(data)

    def map(self) -> bytes | mmap.mmap:
        with writing():
            self._file.flush()
            os.close(os.dup(self._file.fileno()))  # NFS reports a full disk only on a close.
            return map_file(self._file)

    def __del__(self) -> None:
        with contextlib.suppress(OSError, AttributeError):
            self._file.close()
