"""How a header and some raw buffers lie in a block of memory: a batch, or an index file.

    | count | size of part 0 | size of part 1 | ... | part 0 | part 1 | ...
      u64     u64 each                                each at a multiple of 64 bytes

Part 0 is the header, which says what the other parts mean. The count's top bit marks a batch whose
pages are to be freed with its lease.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from prefetchd_client.protocol.encoding import Decoder, Record, encode

Bytes = NDArray[np.uint8]
Arrays = dict[str, NDArray[Any]]
Parts = tuple[bytes, list[Bytes]]
"""A block's header and buffers."""
_ALIGN = 64
_TRANSIENT = 1 << 63


def aligned(offset: int) -> int:
    return -(-offset // _ALIGN) * _ALIGN


def aligned_empty(size: int) -> Bytes:
    """Allocate bytes that are aligned as torch's are. Math libraries' sums can depend on that."""
    memory = np.empty(size + _ALIGN, np.uint8)
    start = -memory.ctypes.data % _ALIGN
    return memory[start : start + size]


def aligned_copy(buffer: Bytes) -> Bytes:
    copy = aligned_empty(len(buffer))
    copy[:] = buffer
    return copy


def _offsets(sizes: Sequence[int]) -> list[int]:
    """Return where each part starts, and then where the block ends."""
    offsets = []
    end = 8 * (1 + len(sizes))
    for size in sizes:
        offsets.append(aligned(end))
        end = offsets[-1] + size
    return [*offsets, end]


def block_size(header: bytes, sizes: Sequence[int]) -> int:
    return _offsets([len(header), *sizes])[-1]


def lay_out(block: Bytes, header: bytes, sizes: Sequence[int]) -> list[Bytes]:
    """Write the sizes and the header, and return the buffers for the caller to fill."""
    opening = _opening(header, sizes)
    block.data[: len(opening)] = opening
    return _parts(block)[1:]


class HeapBlock:
    """A block in this process's own memory, for what does not go through the ring."""

    block: Bytes

    def note(self, slot: int | None, file: str | None = None) -> None:
        pass

    def reserve(self, header: bytes, sizes: Sequence[int]) -> list[Bytes]:
        self.block = aligned_empty(block_size(header, sizes))
        self.block.fill(0)
        return lay_out(self.block, header, sizes)


def write(file: BinaryIO, header: bytes, buffers: Sequence[Bytes]) -> None:
    """Write a header and buffers to an empty file, laid out as in a block."""
    file.write(_opening(header, [len(buffer) for buffer in buffers]))
    for buffer in buffers:
        file.write(bytes(-file.tell() % _ALIGN))
        file.write(buffer.data)


def _opening(header: bytes, sizes: Sequence[int]) -> bytes:
    counts = struct.pack(f"<{2 + len(sizes)}Q", 1 + len(sizes), len(header), *sizes)
    return counts + bytes(-len(counts) % _ALIGN) + header


def read(block: Bytes) -> tuple[bytes, list[Bytes]]:
    """Return a block's header, and a view of each of its buffers."""
    header, *buffers = _parts(block)
    return header.tobytes(), buffers


def mark_transient(block: Bytes) -> None:
    struct.pack_into("<Q", block.data, 0, _first_word(block) | _TRANSIENT)


def is_transient(block: Bytes) -> bool:
    return bool(_first_word(block) & _TRANSIENT)


def _first_word(block: Bytes) -> int:
    return int(struct.unpack_from("<Q", block.data)[0])


def _parts(block: Bytes) -> list[Bytes]:
    count = _first_word(block) & ~_TRANSIENT
    sizes = struct.unpack_from(f"<{count}Q", block.data, 8)
    return [block[at : at + size] for at, size in zip(_offsets(sizes), sizes, strict=False)]


class Table(Record, frozen=True):
    """A header for buffers that are named arrays: (name, dtype, shape) for each, and a note."""

    arrays: list[tuple[str, str, tuple[int, ...]]]
    note: Any

    @classmethod
    def of(cls, arrays: Mapping[str, NDArray[Any]], note: object) -> Table:
        return cls([(name, array.dtype.str, array.shape) for name, array in arrays.items()], note)

    def header(self) -> bytes:
        return encode(self)

    def view(self, buffers: Sequence[Bytes]) -> Arrays:
        return {
            name: buffer.view(dtype).reshape(shape)
            for (name, dtype, shape), buffer in zip(self.arrays, buffers, strict=True)
        }


decode_table: Decoder[Table] = Decoder(Table)
