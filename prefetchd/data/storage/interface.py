"""What a storage must do: list a folder, describe a name, and read a range of a file."""

from __future__ import annotations

import errno
import hashlib
import io
import mmap
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import IO, TYPE_CHECKING, Literal, Protocol, TypeVar

from msgspec import Struct

from prefetchd.data.storage.scratch import mapped_copy

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

FileType = Literal["file", "folder", "other"]

T = TypeVar("T")

_SMALLEST_RANGE = 2**16
_WAITS = (0.05, 0.2, 0.4, 0.8, 1.6, 3.2, 5, 5)  # The longest pause before each further try.
_PATIENCE = 60


class Unreachable(OSError):
    """The storage keeps failing, which says nothing about the file that was asked for."""


class PassingFault(Unreachable):
    """A failure that another try may get past, such as throttling or a reset."""


def changed(name: str) -> OSError:
    """Return the error for a file that was replaced between two reads of its parts."""
    why = "It changed while it was read; start again once it is written"
    return OSError(errno.ESTALE, why, name)


def with_retries(attempt: Callable[..., T], *arguments: object) -> T:
    """Call `attempt`, and again after a `PassingFault`: up to nine tries, begun in a minute."""
    deadline, waits = time.monotonic() + _PATIENCE, list(_WAITS)
    while True:
        try:
            return attempt(*arguments)
        except PassingFault as fault:
            if not waits or time.monotonic() > deadline:
                cause = f"{fault.strerror}, in {len(_WAITS) - len(waits) + 1} tries"
                raise Unreachable(fault.errno, cause, fault.filename) from None
        # The global generator may be seeded for a sample, so it is left alone.
        time.sleep(waits.pop(0) * random.SystemRandom().uniform(0.5, 1))


class Stat(Struct, frozen=True, gc=False):
    """What a storage knows of a file or folder without reading it.

    `version`, such as an ETag, changes when the file does or when the folder gains or loses an
    entry. As text, it is the same on every node. `inode` is shared by all names of one file.
    A storage that had to list a folder to describe it gives the `children` too.
    """

    type: FileType
    size: int
    version: object
    inode: object = None
    children: list[Child] | None = None


class Listed(Protocol):
    """One entry of a folder: a `Child`, or the local disk's `os.DirEntry`."""

    @property
    def name(self) -> str: ...
    @property
    def path(self) -> str: ...
    def is_dir(self) -> bool: ...
    def is_file(self) -> bool: ...


class Child(Struct, frozen=True, gc=False):
    """An entry of a folder, for a storage whose listings say which entries are folders."""

    path: str
    type: FileType
    stat: Stat | None = None  # Where listings give it. Its version is then a signed 64-bit number.

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def is_dir(self) -> bool:
        return self.type == "folder"

    def is_file(self) -> bool:
        return self.type == "file"


def folder_of(children: list[Child]) -> Stat:
    """Describe a folder that is no more than its entries."""
    names = "\0".join(sorted(f"{child.name}/{child.type}" for child in children))
    version = hashlib.sha256(names.encode(errors="surrogatepass")).hexdigest()
    return Stat("folder", 0, version, children=children)


class Storage(ABC):
    """Where the bytes behind some names lie, such as the local disk for plain paths.

    A name is whole, as `/data/a.jpg` and `s3://bucket/a.jpg` are. Failures are `OSError`s with
    `strerror` and `filename` set, and `FileNotFoundError` for what is absent. Several threads may
    call at once. Only the first three methods are required; the others make a storage faster.
    """

    slow = False
    """Whether calls mostly wait. If so, what is expected is read ahead, by threads."""
    flat = False
    """Whether entries are `Child`ren with exact names, and a folder is the `folder_of` them."""

    @abstractmethod
    def list(self, folder: str) -> Iterable[Listed]:
        """The folder's own entries, in any order."""

    @abstractmethod
    def stat(self, name: str) -> Stat:
        """Describe a file or folder, following links."""

    @abstractmethod
    def read(self, name: str, offset: int = 0, size: int | None = None) -> tuple[bytes, Stat]:
        """`size` bytes from `offset`, or all up to the end, with the `Stat` of the file read."""

    def type(self, name: str) -> FileType:
        """Return only the type from `stat`, which some storages can tell more cheaply."""
        return self.stat(name).type

    def expect(self, name: str, offset: int = 0, size: int | None = None) -> None:  # noqa: B027
        """Take note that this range or folder will soon be asked for, so that waits can overlap.

        A `size` of 0 stands for the `stat` alone. It returns at once and raises nothing.
        """

    def open(self, name: str) -> IO[bytes]:
        """The file as a seekable stream, of which only the parts that are read are fetched."""
        return io.BufferedReader(RangeStream(self, name), _SMALLEST_RANGE)

    def map(self, name: str) -> bytes | mmap.mmap:
        """Return the whole file, in memory that the kernel can reclaim."""
        with self.open(name) as file:
            return mapped_copy(file)

    def resolve(self, name: str) -> str:
        """Return the name with its links followed."""
        return name


class Layer(Storage):
    """Stands in front of another storage, and passes on whatever it does not override."""

    def __init__(self, inner: Storage) -> None:
        self.inner = inner

    def list(self, folder: str) -> Iterable[Listed]:
        return self.inner.list(folder)

    def stat(self, name: str) -> Stat:
        return self.inner.stat(name)

    def read(self, name: str, offset: int = 0, size: int | None = None) -> tuple[bytes, Stat]:
        return self.inner.read(name, offset, size)

    def type(self, name: str) -> FileType:
        return self.inner.type(name)

    def resolve(self, name: str) -> str:
        return self.inner.resolve(name)


class RangeStream(io.RawIOBase):
    """Turns a stream's reads into a storage's reads of ranges."""

    def __init__(self, storage: Storage, name: str) -> None:
        self._storage, self._name, self._at = storage, name, 0
        self._size = storage.stat(name).size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._size)[whence])
        return self._at

    def readinto(self, buffer: WriteableBuffer) -> int:
        view = memoryview(buffer)
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self.read()

    def read(self, size: int = -1) -> bytes:
        size = self._size - self._at if size < 0 else min(size, self._size - self._at)
        data = self._storage.read(self._name, self._at, size)[0] if size > 0 else b""
        self._at += len(data)
        return data
