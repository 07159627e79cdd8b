"""Decides which of the ring's unused pages are kept for the next batch, and which are given back.

Writing to a page that was given back costs ten times as much as writing to one that was kept.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Callable

from prefetchd.scheduling.allocator import Block
from prefetchd.scheduling.effects import Effect, FreePages

COOLING = 2.0
"""Seconds until unused pages go back to the kernel, so that a burst leaves no mark."""

_SLACK = 8 * 2**20


class WarmPages:
    """The ring's bytes that hold pages and no batch. It emits `FreePages`.

    Batches of different sizes leave holes. Those are freed as far as the ring would otherwise hold
    more than its batches have lately taken at once.
    """

    def __init__(self, emit: Callable[[Effect], None]) -> None:
        self.in_use = self.unused = 0  # Bytes.
        self._emit = emit
        self._spans: list[tuple[int, int, float]] = []  # Start, end, and since when. In order.
        self._peak = self._earlier_peak = 0
        self._now = self._peak_since = 0.0

    def taken(self, block: Block) -> None:
        first = bisect_left(self._spans, (block.offset,))
        first -= first > 0 and self._spans[first - 1][1] > block.offset
        last = bisect_left(self._spans, (block.end,))
        rest = []
        for start, end, since in self._spans[first:last]:
            self.unused -= min(end, block.end) - max(start, block.offset)
            rest += [(start, block.offset, since), (block.end, end, since)]
        self._spans[first:last] = [span for span in rest if span[0] < span[1]]
        self.in_use += block.size
        self._peak = max(self._peak, self.in_use)
        most = max(self._peak, self._earlier_peak) * 17 // 16 + _SLACK
        while self.in_use + self.unused > most:
            self._give_back(*self._spans.pop()[:2])

    def left(self, block: Block) -> None:
        insort(self._spans, (block.offset, block.end, self._now))
        self.in_use -= block.size
        self.unused += block.size

    def forget_peak(self) -> None:
        """Stop keeping pages for as many batches as there lately were."""
        self._peak = self._earlier_peak = 0

    def cool(self, now: float, after: float = COOLING) -> None:
        """Give back what has been unused for longer than `after`."""
        self._now = now
        spans, self._spans = self._spans, []
        for start, end, since in spans:
            if now - since > after:
                self._give_back(start, end)
            else:
                self._spans.append((start, end, since))
        if now - self._peak_since > COOLING:
            self._earlier_peak, self._peak, self._peak_since = self._peak, self.in_use, now

    def _give_back(self, start: int, end: int) -> None:
        self.unused -= end - start
        self._emit(FreePages(Block(start, end - start)))
