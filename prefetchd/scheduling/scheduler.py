"""The daemon's decisions as a state machine: each method is an event, and `step` gives effects.

Invariants:
- No byte belongs to two jobs, and a delivered batch keeps its bytes until its client releases it.
- At most `slots` batches are computed at once, and none is spawned while `most_workers` live.
- A worker never waits for bytes: a batch with nowhere to go is dropped and redone.
- A lane's jobs run one at a time and in order, on a worker that serves nothing else. It holds the
  lane's place, so it stays however long it is idle, and does not count towards `most_workers`.
- A job that a client waits for is delivered or rejected. It goes before all prefetch, except on
  the workers that sharing.py keeps for quicker batches.
- A client has one batch prefetched, until it first waits where more could have helped. From then
  on it has all that it requests.

Anyone may read this package's state. Only its own methods write to it.
"""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Collection
from itertools import count

from prefetchd.scheduling.allocator import Allocator
from prefetchd.scheduling.effects import (
    Deliver,
    Effect,
    Grant,
    Kill,
    Reject,
    Run,
    Spawn,
    TooLarge,
)
from prefetchd.scheduling.growth import UNUSED_FOR
from prefetchd.scheduling.placement import BatchPlacer
from prefetchd.scheduling.sharing import Reservation, reservations
from prefetchd.scheduling.state import ClientState, Job, LaneKey, Phase, WorkerState

IDLE_AFTER = 10.0
"""Seconds without a request until a client stops counting in the others' depth and share."""

ROOM_PATIENCE = 10.0
"""Seconds that a batch too large to spill waits for the ring, whose leases may never end."""

MAX_DEATHS = 3
"""At one place in a batch. Deaths at different places are more likely someone else's doing."""

MAX_DEPTH = 1024
_REVIEW_EVERY = 1.0


class Scheduler:
    """Decides which worker computes which batch, and where in memory the batch goes."""

    def __init__(self, slots: int, ring: int, spill_room: int, page: int = 4096) -> None:
        self.slots, self.most_workers = slots, 2 * slots
        self.clients: dict[int, ClientState] = {}
        self.workers: dict[int, WorkerState] = {}
        self.counters: Counter[str] = Counter()
        self._effects: list[Effect] = []
        self.placer = BatchPlacer(Allocator(ring, page), spill_room, self._effects.append)
        self._idle: list[WorkerState] = []  # Longest idle first. Lanes' workers are never here.
        self._lanes: dict[LaneKey, WorkerState] = {}
        self._busy = 0
        self._urgent: list[Job] = []  # Queued and waited for, longest wait first.
        self._active = 1
        self._reservations: list[Reservation] = []
        self._next_review = float("-inf")
        self._turns = count(1)
        self._worker_ids = count()

    @property
    def depth(self) -> int:
        """How many batches a client should keep requested: enough for all workers, twice over."""
        return min(MAX_DEPTH, 2 * -(-self.slots // self._active) + 1)

    def held_back(self) -> int:
        """After a `step` that left workers free: the queued jobs that had no room in the ring."""
        sized = (c for c in self.clients.values() if c.estimate and not c.has_enough)
        queued = sum(len(client.queue) for client in sized if not self.must_yield(client))
        return queued + sum(not self.must_yield(job.client) for job in self._urgent)

    def useful_slots(self) -> int:
        """How far growing the pool could help: not at all, unless a client is waiting."""
        if not any(client.awaited for client in self.clients.values()):
            return 0
        return sum(c.most_workers or sys.maxsize for c in self.clients.values() if c.jobs)

    # Events from the daemon

    def resize(self, slots: int, most_workers: int, spill_room: int) -> None:
        self.slots, self.most_workers, self.placer.spill_room = slots, most_workers, spill_room
        surplus = sum(not (w.dying or w.lane) for w in self.workers.values()) - most_workers
        for worker in self._idle[: max(0, surplus)]:
            self.retire(worker.id)

    def count(self, event: str) -> None:
        self.counters[event] += 1

    # Events from clients

    def join(self, client: int) -> None:
        self.clients[client] = ClientState(client)

    def limit_growth(self, client: int, most_workers: int) -> None:
        self.clients[client].most_workers = most_workers

    def request(
        self,
        client: int,
        job: int,
        dataset: int,
        work: bytes,
        now: float,
        samples: int = 0,
        lane: int | None = None,
    ) -> None:
        owner = self.clients[client]
        key, leading = None if lane is None else (client, lane), not (owner.queue or owner.running)
        owner.jobs[job] = Job(owner, job, dataset, work, samples, key, leading)
        owner.queue.append(owner.jobs[job])
        if now - owner.last_request > IDLE_AFTER:
            self._next_review = now
        owner.requested(now)

    def wait(self, client: int, job: int, now: float) -> None:
        waited = self.clients[client].jobs.get(job)
        if waited is None or waited.phase is Phase.READY:
            return
        waited.client.count_wait(now)
        waited.client.awaited = waited
        if waited.waited_since is None:
            waited.waited_since = now
            waited.client.ran_dry |= not waited.leading
            if waited.phase is Phase.QUEUED:
                waited.client.queue.remove(waited)
                self._enqueue(waited)

    def release(self, client: int, job: int) -> None:
        released = self.clients[client].jobs.pop(job, None)
        if released is None:
            return
        released.released = True
        released.client.answered(released)
        if released.phase is Phase.QUEUED:
            self._dequeue(released)
        elif released.phase is Phase.READY:
            self.placer.vacate(released)

    def keep_only(self, client: int, keep: Collection[int] | None) -> None:
        """The client asks for nothing more. It keeps the named leases, or with None all of them."""
        owner = self.clients[client]
        for job in list(owner.jobs.values()):
            if job.phase is not Phase.READY or (keep is not None and job.id not in keep):
                self.release(client, job.id)
        owner.last_request = self._next_review = float("-inf")
        for lane in [lane for own, lane in self._lanes if own == client]:
            self.end_lane(client, lane)

    def end_lane(self, client: int, lane: int) -> None:
        if worker := self._lanes.get((client, lane)):
            self._retire_when_idle(worker)

    def leave(self, client: int) -> None:
        self.keep_only(client, ())
        del self.clients[client]

    def renew(self, dataset: int) -> None:
        """Its workers take no further job."""
        for worker in self.workers.values():
            if worker.dataset == dataset and not worker.lane:
                self._retire_when_idle(worker)

    def forget_dataset(self, dataset: int, gently: bool = False) -> None:
        """Its template is gone. Its unfinished jobs go without an answer; its leases stay.

        `gently` lets its busy workers finish first.
        """
        for client in self.clients.values():
            for job in list(client.jobs.values()):
                if job.dataset == dataset and job.phase is not Phase.READY:
                    self.release(client.id, job.id)
        for worker in self.workers.values():
            if worker.dataset == dataset and gently:
                self._retire_when_idle(worker)
            elif worker.dataset == dataset:
                self.retire(worker.id)

    def _retire_when_idle(self, worker: WorkerState) -> None:
        worker.stale = True
        if worker.job is None:
            self.retire(worker.id)

    # Events from workers. Those from a worker that is being killed no longer count.

    def need(self, worker: int, size: int) -> None:
        if not (job := self._job_of(worker)):
            return
        job.size = size
        job.client.learn(size)
        self.placer.vacate(job)
        if job.released or not self.placer.place(job, size):
            self._finish(self.workers[worker])
            self._requeue(job, "dropped")
        self._effects.append(Grant(worker, job.place))

    def done(self, worker: int, size: int, now: float, samples: int | None = None) -> None:
        if not (job := self._job_of(worker)):
            return
        self._finish(self.workers[worker])
        job.client.learn(size)
        if math.isinf(job.client.batch_seconds):
            self._next_review = now
        job.client.computed_in(now - job.started)
        if job.released:
            self.placer.vacate(job)
            return
        self.placer.settle(job, size, now)
        assert job.place is not None
        job.phase, job.work = Phase.READY, b""
        job.client.count_wait(now)
        job.client.answered(job)
        self.counters["batches"] += samples != 0  # A lane's end is an answer, and no batch.
        samples = job.samples if samples is None else samples
        job.client.samples += samples
        self.counters["samples"] += samples
        self._effects.append(Deliver(job.client.id, job.id, job.place, size, self.depth))

    def failed(self, worker: int, cause: object) -> None:
        if job := self._job_of(worker):
            self._finish(self.workers[worker])
            self._reject(job, cause)

    def retire(self, worker: int) -> None:
        retiring = self.workers[worker]
        if not retiring.dying:
            retiring.dying = True
            if retiring in self._idle:
                self._idle.remove(retiring)
            self._effects.append(Kill(worker))

    def evict(self, worker: int, cause: object | None) -> None:
        """Kill a worker for its memory. With a cause its job fails; without, the job is redone."""
        job = self._job_of(worker)
        self.workers[worker].blameless = True
        self.retire(worker)
        if job and cause is not None and not job.released:
            self.release(job.client.id, job.id)
            self.counters["failed"] += 1
            self._effects.append(Reject(job.client.id, job.id, cause))

    def worker_exited(
        self, worker: int, cause: object, where: object = None, blameless: bool = False
    ) -> None:
        """It is dead, so its bytes may be reused. `cause` is what its job would fail of."""
        dead = self.workers.pop(worker)
        job = dead.job
        if dead.lane:
            del self._lanes[dead.lane]
        if job is None:
            if dead in self._idle:
                self._idle.remove(dead)
            return
        dead.dying = True
        self._finish(dead)
        self.placer.vacate(job)
        job.deaths += () if blameless or dead.blameless else (where,)
        if job.deaths.count(where) >= MAX_DEATHS or len(job.deaths) >= MAX_DEATHS**2:
            self._reject(job, cause)
        else:
            self._requeue(job, "redone")

    # Decisions

    def step(self, now: float) -> list[Effect]:
        """Start what can start, and return all that the events since the last step call for."""
        if now >= self._next_review:
            self._review(now)
        self._dispatch(now)
        effects = self._effects[:]
        self._effects.clear()
        return effects

    def _review(self, now: float) -> None:
        self._next_review = now + _REVIEW_EVERY
        idle = {c for c in self.clients.values() if now - c.last_request > IDLE_AFTER}
        active = [client for client in self.clients.values() if client not in idle]
        self._active = max(1, len(active))
        self._reservations = list(reservations(active, self.depth, now))
        self._retire_unused(now)
        self.placer.divide(self._active, idle)
        self.placer.write_off_spills(now)
        self.placer.cool(now)
        for job in self._urgent[:]:
            if job.size is not None and job.size > self.placer.spill_room:
                assert job.waited_since is not None
                if job.size > self.placer.ring.size or now - job.waited_since > ROOM_PATIENCE:
                    self._dequeue(job)
                    self._reject(job, TooLarge(job.size, self.placer.spill_room))

    def _retire_unused(self, now: float) -> None:
        """A dataset keeps as many workers as can run at once. More are left from a larger pool."""
        living = Counter(worker.dataset for worker in self.workers.values() if not worker.dying)
        for worker in self._idle[:]:
            worker.idle_since = min(worker.idle_since, now)
            if living[worker.dataset] > self.slots and now - worker.idle_since > UNUSED_FOR:
                living[worker.dataset] -= 1
                self.retire(worker.id)

    def must_yield(self, client: ClientState) -> bool:
        if not self._reservations or client.batch_seconds <= self._reservations[0].seconds:
            return False
        return any(r.bars(client, self.clients.values(), self.slots) for r in self._reservations)

    def _dispatch(self, now: float) -> None:
        for job in self._urgent[:]:
            if self._busy >= self.slots:
                return
            if self.must_yield(job.client) or (job.lane and not self._can_staff(job)):
                continue
            if not self._can_staff(job):
                return
            size = job.size or job.client.estimate
            # Without a place it still starts if its true size is unknown, and asks later.
            if (size and self.placer.place(job, size)) or job.size is None:
                self._start(job, now)
        if self._busy >= self.slots:
            return
        hungry = [client for client in self.clients.values() if client.queue]
        while hungry and self._busy < self.slots:
            client = min(hungry, key=lambda client: (client.running, client.turn))
            due = self._first_due(client)
            if due and not self.must_yield(client) and self._admit(due):
                self._start(due, now)
            if not due or due.phase is Phase.QUEUED or not client.queue:
                hungry.remove(client)

    def _first_due(self, client: ClientState) -> Job | None:
        """Its first queued job that is not behind another of the same lane."""
        behind = {job.lane for job in self._urgent}
        for job in client.queue:
            if job.lane is None or (job.lane not in behind and self._can_staff(job)):
                return job
        return None

    def _admit(self, job: Job) -> bool:
        """Prefetch needs a place first, but for one job that finds out how large batches are."""
        size = job.size or job.client.estimate
        if size is None:
            # A lane keeps a batch that finds no room, so starting it blindly wastes nothing.
            return bool(job.lane or not job.client.running) and self._can_staff(job)
        if self._can_wait(job) or not self.placer.place(job, size):
            return False
        if self._can_staff(job):
            return True
        self.placer.vacate(job)
        return False

    def _can_wait(self, job: Job) -> bool:
        """A rank that is kept fed gets no batch that it can spare, nor workers beyond its share."""
        client = job.client
        if job.lane or (client.awaited and client.ran_dry):
            return False
        has_its_share = client.running >= -(-self.slots // self._active)
        return client.has_enough or (
            has_its_share and not any(worker.dataset == job.dataset for worker in self._idle)
        )

    def _can_staff(self, job: Job) -> bool:
        """Whether a worker is idle or may be spawned. If not, make way for one."""
        if job.lane:
            own = self._lanes.get(job.lane)
            return own is None or not (own.job or own.dying)
        if len(self.workers) - len(self._lanes) < self.most_workers:
            return True
        if any(worker.dataset == job.dataset for worker in self._idle):
            return True
        if self._idle and not any(worker.dying for worker in self.workers.values()):
            self.retire(self._idle[0].id)
        return False

    def _start(self, job: Job, now: float) -> None:
        self._dequeue(job)
        if job.lane:
            worker = self._lanes.get(job.lane)
        elif worker := next((w for w in reversed(self._idle) if w.dataset == job.dataset), None):
            self._idle.remove(worker)
        if not worker:
            worker = WorkerState(next(self._worker_ids), job.dataset, job.lane)
            self.workers[worker.id] = worker
            if job.lane:
                self._lanes[job.lane] = worker
            self._effects.append(Spawn(worker.id, job.dataset))
        worker.job, job.phase, job.started = job, Phase.RUNNING, now
        worker.idle_since = math.inf
        self._busy += 1
        job.client.running += 1
        job.client.turn = next(self._turns)
        self._effects.append(Run(worker.id, job.work, job.place))

    def _job_of(self, worker: int) -> Job | None:
        reporter = self.workers[worker]
        return None if reporter.dying else reporter.job

    def _finish(self, worker: WorkerState) -> None:
        assert worker.job is not None
        worker.job.client.running -= 1
        worker.job = None
        self._busy -= 1
        if not worker.dying:
            self._idle += [] if worker.lane else [worker]
            if worker.stale:
                self.retire(worker.id)

    def _reject(self, job: Job, cause: object) -> None:
        self.placer.vacate(job)
        if not job.released:
            del job.client.jobs[job.id]
            job.client.answered(job)
            self.counters["failed"] += 1
            self._effects.append(Reject(job.client.id, job.id, cause))

    def _requeue(self, job: Job, counter: str) -> None:
        if not job.released:
            self.counters[counter] += 1
            job.phase = Phase.QUEUED
            self._enqueue(job)

    def _enqueue(self, job: Job) -> None:
        """Put a job back at the front of its line."""
        if job.waited_since is None:
            job.client.queue.appendleft(job)
        else:
            self._urgent.append(job)
            self._urgent.sort(key=lambda job: job.waited_since or 0.0)

    def _dequeue(self, job: Job) -> None:
        (job.client.queue if job.waited_since is None else self._urgent).remove(job)
