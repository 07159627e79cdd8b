"""Finds a place for each batch: in the ring, within its client's share, or in a spill."""

from __future__ import annotations

from collections.abc import Callable, Collection
from itertools import count

from prefetchd.scheduling.allocator import Allocator, Block
from prefetchd.scheduling.effects import Effect, FreePages, FreeSpill, Spill
from prefetchd.scheduling.state import ClientState, Job

PREFETCH_PART = 0.75
"""Prefetch may fill this much of the ring that idle clients leave; the rest awaits newcomers."""

SPILL_GRACE = 5.0
"""Seconds until a delivered spill counts as its client's own memory, as its copy soon would.

A client copies a spill at once, so only a stopped one takes this long, and it must hold up nobody.
"""

COOLING = 5.0
"""The ring's tail goes back to the kernel once unused this long, so a burst leaves no mark."""


class BatchPlacer:
    """Gives jobs their bytes and takes them back, for the scheduler alone."""

    def __init__(self, ring: Allocator, spill_room: int, emit: Callable[[Effect], None]) -> None:
        self.ring = ring
        self.spill_room = spill_room
        self.spilled = 0
        self.share = 0
        self._emit = emit
        self._touched = self._reached = 0  # The highest byte used: ever since freed, and of late.
        self._cooled_at = 0.0
        self._spill_ids = count()
        self._delivered_spills: dict[Job, float] = {}

    def divide(self, active: int, idle: Collection[ClientState]) -> None:
        left = self.ring.size - sum(client.held for client in idle)
        self.share = int(left * PREFETCH_PART / max(1, active))

    def place(self, job: Job, size: int) -> bool:
        """Prefetch stays within its client's share. A job that is waited for takes any room."""
        waited = job.waited_since is not None
        if not waited and job.client.held + size > self.share:
            return False
        if block := self.ring.allocate(size):
            job.place = block
            job.client.held += block.size
            self._reached = max(self._reached, block.end)
        elif waited and job.size is not None and self.spilled + size <= self.spill_room:
            job.place = Spill(next(self._spill_ids), size)
            self.spilled += size
        return job.place is not None

    def settle(self, job: Job, size: int, now: float) -> None:
        """The batch is written and took `size` bytes."""
        if isinstance(job.place, Block):
            trimmed = self.ring.trim(job.place, size)
            job.client.held -= job.place.size - trimmed.size
            job.place = trimmed
        else:
            self._delivered_spills[job] = now

    def vacate(self, job: Job) -> None:
        place, job.place = job.place, None
        if isinstance(place, Block):
            self.ring.free(place)
            job.client.held -= place.size
        elif place:
            self.spilled -= place.size
            self._delivered_spills.pop(job, None)
            self._emit(FreeSpill(place.id))

    def cool(self, now: float) -> None:
        if now - self._cooled_at < COOLING:
            return
        tail = self.ring.holes[-1] if self.ring.holes else None
        in_use = tail.offset if tail and tail.end == self.ring.size else self.ring.size
        keep = max(self._reached, in_use)
        if keep < self._touched:
            self._emit(FreePages(Block(keep, self._touched - keep)))
        self._touched, self._reached, self._cooled_at = keep, in_use, now

    def write_off_spills(self, now: float) -> None:
        for job, since in list(self._delivered_spills.items()):
            if now - since > SPILL_GRACE:
                self.vacate(job)
