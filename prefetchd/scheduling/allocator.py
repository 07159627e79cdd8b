"""Hands out the ring's bytes, lowest address first, so that the pages in use stay few and warm."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass


@dataclass(frozen=True, slots=True, order=True)
class Block:
    """A range of the ring's bytes."""

    offset: int
    size: int

    @property
    def end(self) -> int:
        return self.offset + self.size


class Allocator:
    """Tracks the ring's free bytes. Blocks are whole pages, as `madvise` and `mmap` need."""

    def __init__(self, size: int, page: int) -> None:
        self.size, self._page = size // page * page, page
        self.holes = [Block(0, self.size)]  # In order of address; no two touch.

    def allocate(self, size: int) -> Block | None:
        size = self._whole_pages(size)
        for at, hole in enumerate(self.holes):
            if hole.size > size:
                self.holes[at] = Block(hole.offset + size, hole.size - size)
                return Block(hole.offset, size)
            if hole.size == size:
                return self.holes.pop(at)
        return None

    def free(self, block: Block) -> None:
        at = bisect_left(self.holes, block)
        start, end = block.offset, block.end
        if at < len(self.holes) and self.holes[at].offset == end:
            end = self.holes.pop(at).end
        if at > 0 and self.holes[at - 1].end == start:
            at -= 1
            start = self.holes.pop(at).offset
        self.holes.insert(at, Block(start, end - start))

    def trim(self, block: Block, size: int) -> Block:
        """Give back an unused tail, unless it is so small that it would only be a useless hole."""
        size = self._whole_pages(size)
        if block.size - size <= block.size // 8:
            return block
        self.free(Block(block.offset + size, block.size - size))
        return Block(block.offset, size)

    def _whole_pages(self, size: int) -> int:
        return max(1, -(-size // self._page)) * self._page
