"""The name of a file or folder in any storage, with the parts of pathlib that readers need.

Indexing makes several paths for each image. universal-pathlib's were measured to take 3 times as
long to join and take apart, and 13 times for a URL. They would also bypass the read-ahead.
"""

from __future__ import annotations

import errno
import functools
import mmap
import os
import posixpath
from collections.abc import Callable, Iterable, Iterator
from typing import IO, TypeVar

from prefetchd.data.storage import Storages, announced, host_of, join, storage_of
from prefetchd.data.storage.access import WEB, scheme_of
from prefetchd.data.storage.interface import FileType, Listed, Stat, Storage
from prefetchd.images import HEAD_BYTES

T = TypeVar("T")

_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EACCES, errno.EPERM)


@functools.total_ordering
class DataPath:
    """A local path or a URL. Methods with pathlib's names do as pathlib's, through `storages`.

    >>> (DataPath("s3://bucket/coco") / "train/a.jpg").parent
    DataPath('s3://bucket/coco/train')
    """

    __slots__ = ("_host", "_path", "storages")

    def __init__(self, name: str | os.PathLike[str] = "", storages: Storages = storage_of) -> None:
        name, self.storages = os.fspath(name), storages
        self._host = host_of(name)
        path = name[len(self._host) :]
        if not path or "//" in path or "/." in path or path[0] == "." or path[-1] == "/":
            parts = "/".join([part for part in path.split("/") if part not in ("", ".")])
            path = f"/{parts}" if self._host or path.startswith("/") else parts or "."
        self._path = path

    def __str__(self) -> str:
        return self._host + self._path

    def __repr__(self) -> str:
        return f"DataPath({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DataPath) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __lt__(self, other: DataPath) -> bool:
        return str(self).split("/") < str(other).split("/")

    def __truediv__(self, name: str) -> DataPath:
        return DataPath(join(str(self), name), self.storages)

    @property
    def name(self) -> str:
        return self._path.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1]

    @property
    def stem(self) -> str:
        return posixpath.splitext(self.name)[0]

    @property
    def parent(self) -> DataPath:
        return DataPath(self._host + posixpath.dirname(self._path), self.storages)

    @property
    def parts(self) -> tuple[str, ...]:
        """The first is the top, such as "/" or "s3://bucket/", unless the path is relative."""
        top, *rest = self._path.split("/")
        return (top or f"{self._host}/", *filter(None, rest))

    def seen_from(self, folder: DataPath) -> str:
        """Return the name that, joined to `folder`, leads here: a relative one if it lies below."""
        if self == folder:
            return "."
        return str(self).removeprefix(f"{str(folder).rstrip('/')}/")

    def prefix_from(self, folder: DataPath) -> str:
        """Return what the names of this folder's files start with, as seen from another."""
        return "" if self == folder else f"{self.seen_from(folder)}/"

    def normalised(self) -> DataPath:
        """Return the path without "..", whatever links it passes through."""
        return DataPath(self._host + posixpath.normpath(self._path), self.storages)

    @property
    def storage(self) -> Storage:
        return self.storages(str(self))

    def stat(self) -> Stat:
        return self.storage.stat(str(self))

    def probe(self) -> FileType | None:
        """Tell what lies here. A place that is forbidden counts as empty."""
        try:
            return self.storage.type(str(self))
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno not in _ABSENT:
                raise
            return None

    def is_unlisted(self) -> bool:
        """Tell whether this is a folder that a web server does not list. Files may be there."""
        return scheme_of(self._host) in WEB and self.probe() is None

    def listing(self) -> Iterable[Listed]:
        """Return the folder's entries, in any order."""
        return self.storage.list(str(self))

    def head(self, size: int = HEAD_BYTES) -> bytes:
        """Return the file's first bytes."""
        return self.storage.read(str(self), 0, size)[0]

    def stream(self) -> IO[bytes]:
        """Return the file, to be read in parts."""
        return self.storage.open(str(self))

    def map(self) -> bytes | mmap.mmap:
        """Return the whole file, in memory that the kernel can reclaim."""
        return self.storage.map(str(self))


def ahead(items: Iterable[T], needs: Callable[[T], Iterable[DataPath | None]]) -> Iterator[T]:
    """Yield the items in turn, while storages fetch the folders and files that the next need."""

    def announce(item: T) -> None:
        for path in filter(None, needs(item)):
            path.storage.expect(str(path), 0, HEAD_BYTES)

    return announced(items, announce)


def common_folder(paths: Iterable[DataPath]) -> DataPath:
    """Return the deepest folder that holds the last path, and all others in the same storage."""
    *others, last = paths
    alike = [path._path for path in (*others, last) if path._host == last._host]
    return DataPath(last._host + posixpath.commonpath(alike), last.storages)
