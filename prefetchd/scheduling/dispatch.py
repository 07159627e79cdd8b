"""Decides which queued job starts next.

- A job that a client waits for goes before all prefetch, except on the workers that sharing.py
  keeps for quicker batches.
- A lane's jobs run one at a time, in the order of their requests.
- A client has one batch prefetched, until it first waits where more could have helped. From then
  on it has as many as cover its slowest recent batch.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from itertools import count

from prefetchd.scheduling.effects import Effect, Run
from prefetchd.scheduling.placement import LARGE, BatchPlacer
from prefetchd.scheduling.sharing import Reservation, reservations
from prefetchd.scheduling.staffing import Staffing
from prefetchd.scheduling.state import ClientState, Job, Phase

MAX_DEPTH = 1024


class Dispatcher:
    """The queued jobs, and the rules by which they get a worker and a place. It emits `Run`."""

    def __init__(
        self,
        clients: Collection[ClientState],
        staffing: Staffing,
        placer: BatchPlacer,
        emit: Callable[[Effect], None],
    ) -> None:
        self.urgent: list[Job] = []  # Queued and waited for, longest wait first.
        self.active = 1  # Clients that have asked for a batch of late.
        self.remote_slots = 0  # Batches that other machines can compute at once.
        self.far_ahead: set[int] = set()  # Datasets whose workers may see what a rank changes.
        self._now = 0.0
        self._clients, self._staffing, self._placer, self._emit = clients, staffing, placer, emit
        self._reservations: list[Reservation] = []
        self._turns = count(1)

    @property
    def depth(self) -> int:
        """How many batches a client should keep requested: enough for all workers, twice over."""
        return min(MAX_DEPTH, 2 * (self._fair_share + -(-self.remote_slots // self.active)) + 1)

    @property
    def _fair_share(self) -> int:
        return -(-self._staffing.slots // self.active)

    def review(self, active: Collection[ClientState], now: float) -> None:
        self.active = max(1, len(active))
        self._reservations = list(reservations(active, self.depth, now))

    def must_yield(self, client: ClientState) -> bool:
        """Return whether the free workers are kept for clients with quicker batches."""
        if not self._reservations or client.batch_seconds <= self._reservations[0].seconds:
            return False
        slots = self._staffing.slots
        return any(r.bars(client, self._clients, slots) for r in self._reservations)

    def held_back(self) -> int:
        """After a dispatch that left workers free, count the jobs that had no room in the ring."""
        prefetch = (job for client in self._clients if client.estimate for job in client.queue)
        queued = [*(job for job in prefetch if not self._is_spare(job)), *self.urgent]
        return sum(job.is_due and not self.must_yield(job.client) for job in queued)

    def enqueue(self, job: Job) -> None:
        """Put a job at the front of its line."""
        job.phase = Phase.QUEUED
        if job.waited_since is None:
            job.client.queue.appendleft(job)
        else:
            self.urgent.append(job)
            self.urgent.sort(key=lambda job: job.waited_since or 0.0)

    def dequeue(self, job: Job) -> None:
        (job.client.queue if job.waited_since is None else self.urgent).remove(job)

    def dispatch(self, now: float) -> None:
        """Start jobs until the slots are full or none can start."""
        staffing, self._now = self._staffing, now
        for job in self.urgent[:]:
            if staffing.is_full:
                return
            if not job.is_due or self.must_yield(job.client) or not staffing.can_staff(job, now):
                continue
            size = job.size or job.client.estimate
            # Without a place it still starts if its true size is unknown, and asks later.
            if (size and self._placer.reserve(job, size)) or job.size is None:
                self._start(job, now)
        if staffing.is_full:
            return
        hungry = [client for client in self._clients if client.queue]
        while hungry and not staffing.is_full:
            client = min(hungry, key=lambda client: (client.running, client.turn))
            ahead = None if self.must_yield(client) else self._next_prefetch(client, now)
            if ahead:
                self._start(ahead, now)
            if not ahead or not client.queue:
                hungry.remove(client)

    def _next_prefetch(self, client: ClientState, now: float) -> Job | None:
        """Return the client's first job that may start, with its place reserved."""
        pooled_may_start = True
        for job in client.queue:
            if job.is_due and (job.lane.worker or pooled_may_start):
                if self._admit(job, now):
                    return job
                if not client.has_pinned_lane:
                    break
                pooled_may_start &= job.lane.worker is not None
        return None

    def _admit(self, job: Job, now: float) -> bool:
        """Return whether a prefetch may start. It needs a place first, unless no size is known."""
        size = job.size or job.client.estimate
        if size is None:
            # A worker keeps a lasting lane's batch that finds no room, so no work is wasted.
            blindly = job.lane.lasting or not job.client.running
            return blindly and self._staffing.can_staff(job, now)
        if self._can_wait(job) or not self._placer.reserve(job, size):
            return False
        if self._staffing.can_staff(job, now):
            return True
        self._placer.vacate(job)
        return False

    def _can_wait(self, job: Job) -> bool:
        """Return whether the rank can spare this batch, or is fed and has its share of workers."""
        client = job.client
        if self._is_spare(job):
            return True
        if client.has_pinned_lane or (client.awaited and client.ran_dry):
            return False
        return client.running >= self._fair_share and not self._staffing.has_idle(job.dataset)

    def _is_spare(self, job: Job) -> bool:
        """Return whether the job is too far ahead. One that may see the rank's changes never is."""
        client = job.client
        if job.dataset in self.far_ahead and client.has_pinned_lane:
            return False
        if client.awaited and client.ran_dry:
            return False
        return client.can_spare(job, self._now, (client.estimate or 0) >= LARGE)

    def mark_started(self, job: Job, now: float) -> None:
        self.dequeue(job)
        job.phase, job.started = Phase.RUNNING, now
        job.client.running += 1
        job.client.turn = next(self._turns)

    def _start(self, job: Job, now: float) -> None:
        self.mark_started(job, now)
        worker, lane = self._staffing.assign(job), job.lane
        self._emit(Run(worker.id, job.work, job.place, lane.carried, lane.loss, bool(job.deaths)))
