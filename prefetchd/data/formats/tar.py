"""Lists the files in a tar archive with their offsets, and refuses one that is damaged or cut."""

from __future__ import annotations

import io
import posixpath
import tarfile
from typing import IO, cast

from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError

Span = tuple[int, int]
"""Offset and size."""

_COMPRESSED = (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_MAX_READ = 2**24


class _HeaderStream:
    """A stream for tarfile, which would allocate whatever size a damaged header makes up."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._at = stream, stream.seek(0)

    def seek(self, offset: int) -> None:
        self._at = self._stream.seek(offset)

    def tell(self) -> int:
        return self._at  # The stream's own is a system call, and tarfile keeps asking.

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _MAX_READ:
            raise tarfile.ReadError("a header is too large")
        data = self._stream.read(size)
        self._at += len(data)
        return data


def members(stream: IO[bytes], path: DataPath) -> dict[str, Span | None]:
    """Return the offset and size of each file, by name.

    A file with no bytes of its own here, such as a link out of the archive, has None.
    """
    if not (head := stream.read(8)):
        raise DataError(f"{path} is empty.")
    if head.startswith(_COMPRESSED):
        raise DataError(f"{path} is compressed, and shards are read in place. Decompress it.")
    size = stream.seek(0, io.SEEK_END)
    headers = cast(IO[bytes], _HeaderStream(stream))
    found: dict[str, Span | None] = {}
    end = 0
    try:
        with tarfile.TarFile(fileobj=headers, encoding="utf-8") as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                if member.size < 0 or not end < archive.offset <= size:
                    raise tarfile.ReadError(f"{member.name!r} does not fit in it")
                end, name = archive.offset, posixpath.normpath(member.name)
                if name in found and not member.islnk():
                    raise DataError(
                        f"{path} holds two files named {name!r}. Pack it anew, with one of them."
                    )
                if member.isreg() and not member.issparse():
                    found[name] = member.offset_data, member.size
                elif not member.isdir():
                    folder = posixpath.dirname(name) if member.issym() else ""
                    target = posixpath.join(folder, member.linkname)
                    found[name] = found.get(posixpath.normpath(target))
    except (tarfile.TarError, ValueError, OverflowError, IndexError, RecursionError) as error:
        raise DataError(
            f"{path} is damaged or cut short after byte {end}: {error}. Copy it again."
        ) from None
    # tarfile takes a damaged header for the archive's end.
    stream.seek(end)
    rest = iter(lambda: stream.read(2**16), b"")
    if size < end + tarfile.BLOCKSIZE or any(data.strip(b"\0") for data in rest):
        raise DataError(f"{path} is damaged or cut short after byte {end}. Copy it again.")
    return found
