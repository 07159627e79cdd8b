"""Lets a batch's large tensors be made in the ring, where they are then delivered without a copy.

    | layout's header | gap | region 0 | region 1 | ... | buffers that are copied in at the end
    0                        the head room

A region is lent before the batch's header is known, so the gap makes up the difference. If the
batch outgrows its block, or the user's code keeps a region, the regions become private memory at
the same addresses, and the block is left as it is.
"""

from __future__ import annotations

import contextlib
import gc
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING

from prefetchd.system import linux
from prefetchd_client.protocol import layout
from prefetchd_client.protocol.layout import Bytes
from prefetchd_client.system import PrivateCopy

if TYPE_CHECKING:  # It imports torch, which the workers of built-in data do without.
    from prefetchd_client.pickling.objects import ObjectCodec, Reserve

SMALLEST_BATCH, SMALLEST_REGION = 4 * 2**20, 64 * 2**10
SAMPLES = "samples"
"""The purpose of regions for samples' own tensors, which only some collate functions pass on."""

_LEAST_HEAD_ROOM = 64 * 2**10
_MOST_COPIED = 16 * 2**20
"""A batch that copies more from the heap would take that twice, so the ring keeps no pages for it.

One that was mostly made in the ring keeps them, since getting them back would cost more.
"""


class Arena:
    """Lends out parts of the block of the batch in hand. A worker has one, as `Arena.active`.

    `get_block(size)` returns a block of at least that size, or None. `remap()` is called when the
    mapping of that block can no longer be used.
    """

    active: Arena | None = None

    def __init__(self, get_block: Callable[[int], Bytes | None], remap: Callable[[], None]) -> None:
        self.is_useful = True  # False while batches are small, or once a region has been kept.
        self.is_transient = False  # Whether the last batch's pages should go with its lease.
        self.sample_addresses: set[int] = set()  # Of this batch's samples' tensors on the heap.
        self._get_block, self._remap = get_block, remap
        self._block: Bytes | None = None
        self._regions: list[tuple[Hashable, int, int]] = []  # Purpose, start and size.
        self._wasted: set[Hashable] = {SAMPLES}  # Purposes whose regions were not delivered.
        self._head_room = self._next_head_room = self._end = _LEAST_HEAD_ROOM
        self._is_kept = False

    def wants(self, purpose: Hashable) -> bool:
        return self.is_useful and purpose not in self._wasted

    def lend(self, purpose: Hashable, size: int, expected: int = 0) -> int | None:
        """Return where `size` stale bytes start in the block, or None if the heap should be used.

        `purpose` is the same from batch to batch. `expected` is what all regions will take.
        """
        if size < SMALLEST_REGION or not self.wants(purpose):
            return None
        if self._block is None:
            if (expected := max(size, expected)) < SMALLEST_BATCH:
                return None
            self._head_room = self._end = self._next_head_room
            self._block = self._get_block(self._head_room + expected * 9 // 8)
        start = layout.aligned(self._end)
        if self._block is None or start + size > len(self._block):
            return None
        self._end = start + size
        self._regions.append((purpose, start, size))
        return start

    def view(self, start: int, size: int) -> Bytes:
        assert self._block is not None
        return self._block[start : start + size]

    def has_lent(self, address: int) -> bool:
        return self._block is not None and 0 <= address - self._block.ctypes.data < self._end

    def pack(self, codec: ObjectCodec, batch: object, reserve: Reserve) -> None:
        """Write a batch, and learn which regions were worth lending."""
        packing = codec.packing(batch, [self.view(start, size) for _, start, size in self._regions])
        purposes = [purpose for purpose, _, _ in self._regions]
        self._wasted |= set(purposes) - {purposes[number] for number in packing.used_regions}
        if any(part.address in self.sample_addresses for part in packing.copied):
            self._wasted.discard(SAMPLES)
        in_place = sum(self._regions[number][2] for number in packing.used_regions)
        self.is_transient = sum(part.size for part in packing.copied) > max(_MOST_COPIED, in_place)
        if self.is_transient:
            linux.trim_heap()  # The samples have gone, and the block is yet to be written.
        packing.write(reserve)

    def fitted(self, header: bytes, sizes: Sequence[int]) -> Sequence[int]:
        """Return the buffers' sizes with the gap that puts the regions where they are."""
        if not self._regions or self._block is None:
            return sizes
        opening = layout.aligned(layout.block_size(header, [0] * len(sizes)))
        self._next_head_room = max(_LEAST_HEAD_ROOM, 2 * opening)
        with_gap = [self._head_room - opening, *sizes[1:]]
        if with_gap[0] >= 0 and layout.block_size(header, with_gap) <= len(self._block):
            return with_gap
        self._make_private(self._block.ctypes.data)
        self._block, self._regions = None, []
        return sizes

    def end_batch(self, size: int) -> None:
        """Take the regions back. Call it when nothing else of the worker's views the block."""
        if self._block is not None:
            block, address = weakref.ref(self._block), self._block.ctypes.data
            self._block, self._regions = None, []
            if block() is not None:
                gc.collect()
            if block() is not None:
                self._make_private(address)
                self._is_kept = True
        self.sample_addresses.clear()
        self.is_useful = size >= SMALLEST_BATCH // 2 and not self._is_kept
        self.is_transient = False

    def _make_private(self, address: int) -> None:
        if not PrivateCopy(address, self._end).replace_original():
            raise MemoryError("A batch's tensors could not be moved out of the ring.")
        self._remap()


def write_batch(codec: ObjectCodec, batch: object, reserve: Reserve) -> None:
    if Arena.active:
        Arena.active.pack(codec, batch, reserve)
    else:
        codec.pack(batch, reserve)


@contextlib.contextmanager
def on_the_heap() -> Iterator[None]:
    """Lend nothing meanwhile, as for batches that are only replayed."""
    arena, Arena.active = Arena.active, None
    try:
        yield
    finally:
        Arena.active = arena
