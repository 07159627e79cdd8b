"""Reads the images inside Parquet files, where the least that can be read is a row group.

A group is read once for all workers, into a nameless scratch file that they inherit:

    | end of the ring | (place, size, checksum) for each row | ring of images, oldest overwritten |

The kernel can reclaim its pages. Nothing relies on a lock, which a stopped worker could hold: an
image that was overwritten fails its checksum, and its group is read again.
"""

from __future__ import annotations

import bisect
import contextlib
import errno
import fcntl
import functools
import os
import struct
import tempfile
import time
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from prefetchd.data.storage import Storages
from prefetchd.data.storage.arrow import arrow, open_parquet, parquet_errors
from prefetchd.data.storage.interface import Layer, Stat, Storage, changed
from prefetchd.data.storage.scratch import warn_of_no_room
from prefetchd.data.storage.stamps import stamp
from prefetchd_client.errors import DataError
from prefetchd_client.protocol.directories import cache_directory
from prefetchd_client.protocol.encoding import Decoder, Record

WINDOW_BYTES, FEWEST_MIXED, MOST_MIXED = 2**28, 4, 32
"""How much a shuffle mixes at a time, and in how many groups. Checkpoints depend on them."""
_WINDOWS_KEPT = 4  # Ranks and their prefetched batches are at different places in the order.
_LONGEST_WAIT, _ROWS_AT_ONCE = 20, 16
_END, _ENTRY = struct.Struct("<Q"), struct.Struct("<3Q")


class RowGroup(Record, frozen=True):
    """Where some images lie. Rows are numbered through all of a dataset's files."""

    file: str
    stamp: bytes  # Empty for a file that is named by its content.
    column: list[str]
    number: int
    first: int
    rows: int
    size: int


decode_row_groups: Decoder[list[RowGroup]] = Decoder(list[RowGroup])


class RowGroups(Layer):
    """A storage in which a read's offset is a row's number, and its bytes are that row's image.

    It also stands for the `Storages` of its dataset. Make it before workers are forked.
    """

    def __init__(self, groups: Sequence[RowGroup], storages: Storages) -> None:
        super().__init__(storages(groups[0].file))
        self.groups, self._storages = groups, storages
        self._firsts = [group.first for group in groups]
        sizes = sorted(group.size for group in groups)
        typical = max(1, sizes[len(sizes) // 2])
        self.window = min(max(WINDOW_BYTES // typical, FEWEST_MIXED), MOST_MIXED)
        self._capacity = max(_WINDOWS_KEPT * sum(sizes[-self.window :]), WINDOW_BYTES)
        self._ring = _END.size + _ENTRY.size * (groups[-1].first + groups[-1].rows)
        self._footer = functools.lru_cache(MOST_MIXED)(self._read_footer)
        self._scratch = _scratch_file()
        weakref.finalize(self, os.close, self._scratch)
        arrow()  # Workers then share its pages.

    def __call__(self, name: str) -> Storage:
        return self

    def group_of(self, rows: NDArray[np.int64]) -> NDArray[np.intp]:
        return np.searchsorted(self._firsts, rows, side="right") - 1

    def read(self, name: str, offset: int = 0, size: int | None = None) -> tuple[bytes, Stat]:
        number = bisect.bisect(self._firsts, offset) - 1
        if (image := self._kept(offset)) is None:
            with self._turn(number):
                if (image := self._kept(offset)) is None:
                    image = self._load(self.groups[number], offset)
        return image[:size], Stat("file", len(image), self.groups[number].stamp)

    def _kept(self, row: int) -> bytes | None:
        entry = os.pread(self._scratch, _ENTRY.size, _END.size + row * _ENTRY.size)
        place, size, checksum = _ENTRY.unpack(entry.ljust(_ENTRY.size, b"\0"))
        image = os.pread(self._scratch, size, place) if size < 2**31 else b""
        return image if xxhash.xxh3_64_intdigest(image, row) == checksum else None

    @contextlib.contextmanager
    def _turn(self, number: int) -> Iterator[None]:
        """Wait a while for a worker that is reading this group, which only spares work."""
        deadline = time.monotonic() + _LONGEST_WAIT
        while time.monotonic() < deadline:
            try:
                fcntl.lockf(self._scratch, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, number)
                break
            except OSError as error:
                if error.errno not in (errno.EACCES, errno.EAGAIN):  # There are no locks here.
                    break
                time.sleep(0.002)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                fcntl.lockf(self._scratch, fcntl.LOCK_UN, 1, number)

    def _read_footer(self, file: str) -> Any:
        return open_parquet(file, self._storages(file)).metadata

    def _load(self, group: RowGroup, wanted: int) -> bytes:
        """Keep all of a group's images, and return the one of the row that is `wanted`."""
        if group.stamp and stamp(group.file, self._storages) != group.stamp:
            raise changed(group.file)
        image, row, column = b"", group.first, ".".join(group.column)
        try:
            with parquet_errors("The row group"):
                file = open_parquet(
                    group.file, self._storages(group.file), self._footer(group.file)
                )
                for batch in file.iter_batches(_ROWS_AT_ONCE, [group.number], [column], False):
                    values = batch.column(0)
                    for name in group.column[1:]:
                        values = arrow().compute.struct_field(values, [name])
                    images = [value.as_buffer() if value.is_valid else b"" for value in values]
                    if row <= wanted < row + len(images):
                        image = bytes(images[wanted - row])
                    self._keep(row, images)
                    row += len(images)
        except DataError as error:
            raise OSError(errno.EIO, str(error), group.file) from None
        return image

    def _keep(self, first: int, images: list[Any]) -> None:
        sizes, entries = list(map(len, images)), []
        try:
            (end,) = _END.unpack(os.pread(self._scratch, _END.size, 0).ljust(_END.size, b"\0"))
            start = end if end < self._capacity else 0
            os.pwrite(self._scratch, _END.pack(start + sum(sizes)), 0)
            os.pwritev(self._scratch, images, place := self._ring + start)
            for row, (image, size) in enumerate(zip(images, sizes, strict=True), first):
                entries.append(_ENTRY.pack(place, size, xxhash.xxh3_64_intdigest(image, row)))
                place += size
            os.pwrite(self._scratch, b"".join(entries), _END.size + first * _ENTRY.size)
        except OSError as error:
            why = f"Cannot keep a row group in {cache_directory()}: {error.strerror}"
            raise OSError(error.errno, f"{why}. Set XDG_CACHE_HOME to a folder with room") from None


def _scratch_file() -> int:
    """Return the descriptor of a nameless file, in the cache folder if that can be written."""
    folder = cache_directory()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            return os.dup(file.fileno())
    except OSError as error:
        warn_of_no_room(error)
        with tempfile.TemporaryFile() as file:
            return os.dup(file.fileno())
