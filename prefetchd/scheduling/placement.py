"""Finds a place for each batch: in the ring, within its client's share, or in a spill."""

from __future__ import annotations

from collections.abc import Callable, Collection
from itertools import count

from prefetchd.scheduling.allocator import Allocator, Block
from prefetchd.scheduling.effects import Effect, FreeSpill, Spill
from prefetchd.scheduling.state import ClientState, Job
from prefetchd.scheduling.warmth import WarmPages

PREFETCH_PART = 0.75
"""Prefetch may fill this much of the ring that idle clients leave; the rest awaits newcomers."""

SPILL_GRACE = 5.0
"""Seconds until a delivered spill counts as its client's own memory, as its copy soon would.

A client copies a spill at once, so only a stopped one takes this long, and it must hold up nobody.
"""

LARGE = 8 * 2**20
"""A batch of this size gets its bytes only when its worker asks. By then the rank has usually given
an earlier batch back, whose pages it can take over. A rank returns such a batch at once."""


class BatchPlacer:
    """Gives jobs their bytes and takes them back, for the scheduler alone."""

    def __init__(self, ring: Allocator, spill_room: int, emit: Callable[[Effect], None]) -> None:
        self.ring = ring
        self.spill_room = spill_room
        self.spilled = 0
        self.affordable = ring.size  # How much of the ring there is free memory for.
        self.pages = WarmPages(emit)
        self._emit = emit
        self._active, self._held_by_idle, self._claimed = 1, 0, 0
        self._spill_ids = count()
        self._delivered_spills: dict[Job, float] = {}

    @property
    def share(self) -> int:
        """The bytes that one client's prefetch may fill."""
        return self._share_of(min(self.ring.size, self.affordable))

    def _share_of(self, size: int) -> int:
        return int((size - self._held_by_idle) * PREFETCH_PART / self._active)

    def divide(self, active: int, idle: Collection[ClientState]) -> None:
        self._active, self._held_by_idle = max(1, active), sum(client.held for client in idle)

    def reserve(self, job: Job, size: int) -> bool:
        """Place a job that is about to start. In a roomy ring, a large one only claims its room."""
        tail = self.ring.holes[-1].size if self.ring.holes else 0
        if size < LARGE or tail < 2 * (self._claimed + size):
            return self.place(job, size)
        if self._is_entitled(job, size):
            job.claim = size
            job.client.held += size
            self._claimed += size
        return bool(job.claim)

    def replace(self, job: Job, size: int) -> bool:
        """Give a running job the bytes that its worker asks for, or all that it had claimed."""
        claim = job.claim
        self.vacate(job)
        return self.place(job, max(size, claim), is_promised=size <= claim * 5 // 4)

    def _is_entitled(self, job: Job, size: int) -> bool:
        """Prefetch stays within its client's share. A job that is waited for takes any room.

        A rank's next batch would take its memory a step later in any case, so that one may use
        whatever memory is free.
        """
        held = job.client.held + size
        if job.waited_since is not None or held <= self.share:
            return True
        is_affordable = self.pages.in_use + self._claimed + size <= self.affordable
        return is_affordable and held <= self._share_of(self.ring.size) and job.client.is_next(job)

    def place(self, job: Job, size: int, is_promised: bool = False) -> bool:
        waited = job.waited_since is not None
        if not (is_promised or self._is_entitled(job, size)):
            return False
        if block := self.ring.allocate(size):
            job.place = block
            job.client.held += block.size
            self.pages.taken(block)
        elif waited and job.size is not None and self.spilled + size <= self.spill_room:
            job.place = Spill(next(self._spill_ids), size)
            self.spilled += size
        return job.place is not None

    def settle(self, job: Job, size: int, now: float) -> None:
        """The batch is written and took `size` bytes."""
        if isinstance(job.place, Block):
            trimmed = self.ring.trim(job.place, size)
            job.client.held -= job.place.size - trimmed.size
            if trimmed.size < job.place.size:
                self.pages.left(Block(trimmed.end, job.place.end - trimmed.end))
            job.place = trimmed
        else:
            self._delivered_spills[job] = now

    def vacate(self, job: Job) -> None:
        job.client.held -= job.claim
        self._claimed -= job.claim
        place, job.place, job.claim = job.place, None, 0
        if isinstance(place, Block):
            self.ring.free(place)
            self.pages.left(place)
            job.client.held -= place.size
        elif place:
            self.spilled -= place.size
            self._delivered_spills.pop(job, None)
            self._emit(FreeSpill(place.id))

    def write_off_spills(self, now: float) -> None:
        for job, since in list(self._delivered_spills.items()):
            if now - since > SPILL_GRACE:
                self.vacate(job)
