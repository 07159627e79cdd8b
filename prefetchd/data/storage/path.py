"""The name of a file or folder in any storage, with the parts of pathlib that sources need."""

from __future__ import annotations

import errno
import functools
import io
import mmap
import os
import pathlib
import posixpath
from collections.abc import Iterable
from typing import IO, TYPE_CHECKING

from prefetchd.data.storage import host_of, join, storage_of
from prefetchd.data.storage.access import WEB, scheme_of
from prefetchd.data.storage.interface import FileType, Listed, Stat

_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


@functools.total_ordering
class DataPath:
    """A local path or a URL. Methods with pathlib's names do as pathlib's, through the storage.

    >>> (DataPath("s3://bucket/coco") / "train/a.jpg").parent
    DataPath('s3://bucket/coco/train')
    """

    __slots__ = ("_host", "_path")

    def __init__(self, name: str | os.PathLike[str] = "") -> None:
        name = os.fspath(name)
        self._host = host_of(name)
        path = name[len(self._host) :]
        if not path or "//" in path or "/." in path or path[0] == "." or path[-1] == "/":
            parts = "/".join([part for part in path.split("/") if part not in ("", ".")])
            path = f"/{parts}" if self._host or path.startswith("/") else parts or "."
        self._path = path

    def __str__(self) -> str:
        return self._host + self._path

    __fspath__ = __str__

    def __repr__(self) -> str:
        return f"DataPath({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DataPath | pathlib.PurePath) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __lt__(self, other: DataPath) -> bool:
        return str(self).split("/") < str(other).split("/")

    def __truediv__(self, name: str | os.PathLike[str]) -> DataPath:
        return DataPath(join(str(self), os.fspath(name)))

    if not TYPE_CHECKING:

        def __getattr__(self, attribute):
            """Sources that were written for pathlib have the rest of it, on the local disk."""
            if attribute.startswith("_") or self._host:
                raise AttributeError(f"The path of a dataset in any storage has no {attribute!r}.")
            return getattr(pathlib.Path(self._path), attribute)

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
        return DataPath(self._host + posixpath.dirname(self._path))

    @property
    def parts(self) -> tuple[str, ...]:
        """The first is the top, such as "/" or "s3://bucket/", unless the path is relative."""
        top, *rest = self._path.split("/")
        return (top or f"{self._host}/", *filter(None, rest))

    def joinpath(self, *names: str) -> DataPath:
        return functools.reduce(DataPath.__truediv__, names, self)

    def relative_to(self, folder: str | os.PathLike[str]) -> pathlib.PurePosixPath:
        return pathlib.PurePosixPath(self).relative_to(folder)

    def seen_from(self, folder: DataPath) -> str:
        """The name that, joined to `folder`, leads here: a relative one if it lies below."""
        if self == folder:
            return "."
        return str(self).removeprefix(f"{str(folder).rstrip('/')}/")

    def normalised(self) -> DataPath:
        """Without "..", whatever links it passes through."""
        return DataPath(self._host + posixpath.normpath(self._path))

    def stat(self) -> Stat:
        return storage_of(str(self)).stat(str(self))

    def exists(self) -> bool:
        return self._type() is not None

    def is_dir(self) -> bool:
        return self._type() == "folder"

    def is_file(self) -> bool:
        return self._type() == "file"

    def probe(self) -> FileType | None:
        """What lies at a guessed name. Here, a place that is forbidden counts as empty."""
        try:
            return self._type()
        except PermissionError:
            return None

    def is_unlisted(self) -> bool:
        """Whether, as a folder, it is on a web server that does not list it. Files may be there."""
        return scheme_of(self._host) in WEB and self.probe() is None

    def listing(self) -> Iterable[Listed]:
        """The folder's entries, in any order."""
        return storage_of(str(self)).list(str(self))

    def head(self, size: int) -> bytes:
        """The file's first bytes."""
        return storage_of(str(self)).read(str(self), 0, size)[0]

    def read_bytes(self) -> bytes:
        return storage_of(str(self)).read(str(self))[0]

    def read_text(self, encoding: str = "utf-8", errors: str | None = None) -> str:
        return io.TextIOWrapper(io.BytesIO(self.read_bytes()), encoding, errors).read()

    def stream(self) -> IO[bytes]:
        """The file, to be read in parts."""
        return storage_of(str(self)).open(str(self))

    def map(self) -> bytes | mmap.mmap:
        """The whole file, in memory that the kernel can reclaim."""
        return storage_of(str(self)).map(str(self))

    def _type(self) -> FileType | None:
        try:
            return storage_of(str(self)).type(str(self))
        except (FileNotFoundError, ValueError):
            return None
        except OSError as error:
            if error.errno in _ABSENT:
                return None
            raise


def common_folder(paths: Iterable[DataPath]) -> DataPath:
    """The deepest that holds them all. Across storages there is none, and the last is given."""
    *others, last = paths
    alike = [path._path for path in (*others, last) if path._host == last._host]
    return DataPath(last._host + posixpath.commonpath(alike))


def as_written(text: str) -> DataPath:
    """A path that a person wrote, in which ~ is their home."""
    return DataPath(os.path.expanduser(text))
