"""Columns that grow on disk, so that building an index takes little memory whatever its size."""

from __future__ import annotations

import mmap
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgpack
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from prefetchd.data.storage.scratch import ScratchFile
from prefetchd_client.protocol.encoding import encode
from prefetchd_client.protocol.layout import Bytes

_HELD_BYTES = 2**20


class Spool:
    """An array that is built by appending rows, and moves to disk as it grows."""

    def __init__(self, dtype: DTypeLike = np.uint8, *row: int) -> None:
        self._dtype, self._row = np.dtype(dtype), row
        self._held = bytearray()
        self._file: ScratchFile | None = None
        self.bytes = 0

    def add(self, rows: ArrayLike) -> None:
        self.write(np.asarray(rows, self._dtype).tobytes())

    def write(self, data: bytes) -> None:
        self._held += data
        self.bytes += len(data)
        if len(self._held) > _HELD_BYTES:
            self._flush()

    def write_each(self, strings: Sequence[bytes]) -> NDArray[np.int64]:
        """Append the strings, and return where each starts and ends."""
        lengths = np.fromiter(map(len, strings), np.int64, len(strings))
        ends = self.bytes + lengths.cumsum()
        self.write(b"".join(strings))
        return np.stack([ends - lengths, ends], axis=1)

    def array(self) -> NDArray[Any]:
        data: bytes | mmap.mmap = bytes(self._held)
        if self._file:
            self._flush()
            data = self._file.map()
        return np.frombuffer(data, self._dtype).reshape(-1, *self._row)

    def _flush(self) -> None:
        self._file = self._file or ScratchFile()
        self._file.write(self._held)
        self._held.clear()


class Texts:
    """Strings end to end, with where each one ends."""

    def __init__(self) -> None:
        self.data = Spool()
        self.ends = array("q", [0])

    def extend(self, texts: Iterable[str]) -> None:
        spans = self.data.write_each([text.encode(errors="surrogatepass") for text in texts])
        self.ends.extend(spans[:, 1].tolist())


class Journal(Spool):
    """Records that are only ever read in order, with `replay`."""

    def log(self, record: object) -> None:
        self.write(encode(record))


def replay(journal: Bytes) -> Iterator[Any]:
    unpacker = msgpack.Unpacker(unicode_errors="surrogatepass", max_buffer_size=0)
    for start in range(0, len(journal), 2**16):
        unpacker.feed(journal[start : start + 2**16].data)
        yield from unpacker
