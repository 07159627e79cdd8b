"""The daemon's decisions as a state machine: each method is an event, and `step` gives effects.

Invariants:
- No byte belongs to two jobs, and a delivered batch keeps its bytes until its client releases it.
- At most `slots` batches are computed at once, besides those that are overdue.
- A worker never waits for bytes. A batch with nowhere to go is requested again, and kept by its
  worker meanwhile if its lane has state.
- A job that a client waits for is delivered or rejected.

dispatch.py picks the next job, staffing.py its worker, and placement.py its bytes.
Anyone may read this package's state. Only its own methods write to it.
"""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from prefetchd.scheduling.allocator import Allocator
from prefetchd.scheduling.dispatch import Dispatcher
from prefetchd.scheduling.effects import Deliver, Effect, Grant, Reject, TooLarge
from prefetchd.scheduling.placement import BatchPlacer
from prefetchd.scheduling.staffing import Staffing
from prefetchd.scheduling.state import ClientState, Job, LaneState, Phase, WorkerState

IDLE_AFTER = 10.0
"""Seconds without a request until a client stops counting in the others' depth and share."""

ROOM_PATIENCE = 10.0
"""Seconds that a batch too large to spill waits for the ring, whose leases may never end."""

MAX_DEATHS = 3
"""At one place in a batch. Deaths at different places are more likely someone else's doing."""

_REVIEW_EVERY = 1.0


class Scheduler:
    """Decides which worker computes which batch, and where in memory the batch goes."""

    def __init__(self, slots: int, ring: int, spill_room: int, page: int = 4096) -> None:
        self.clients: dict[int, ClientState] = {}
        self.counters: Counter[str] = Counter()
        self._effects: list[Effect] = []
        emit = self._effects.append
        self.placer = BatchPlacer(Allocator(ring, page), spill_room, emit)
        self.staffing = Staffing(slots, emit)
        self.dispatcher = Dispatcher(self.clients.values(), self.staffing, self.placer, emit)
        self.workers = self.staffing.workers
        self._next_review = float("-inf")

    @property
    def slots(self) -> int:
        return self.staffing.slots

    def useful_slots(self) -> int:
        """Return the largest pool that could help, which is 0 unless a client is waiting."""
        if not any(client.awaited for client in self.clients.values()):
            return 0
        return sum(c.most_workers or sys.maxsize for c in self.clients.values() if c.jobs)

    # Events from the daemon

    def resize(self, slots: int, most_workers: int, spill_room: int) -> None:
        self.placer.spill_room = spill_room
        self.staffing.resize(slots, most_workers)

    def limit_workers(self, dataset: int, most_workers: int) -> None:
        self.staffing.limits[dataset] = most_workers

    def keep_far_ahead(self, dataset: int) -> None:
        """Have the dataset's pinned lanes prefetch all that is requested."""
        self.dispatcher.far_ahead.add(dataset)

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
        can_restart: bool = True,
    ) -> None:
        owner = self.clients[client]
        if lane is None:
            its_lane = LaneState()
        else:
            its_lane = owner.lanes.get(lane) or LaneState(True, can_restart)
            owner.lanes[lane] = its_lane
        leading = not (owner.queue or owner.running)
        owner.jobs[job] = queued = Job(owner, job, dataset, work, samples, its_lane, leading)
        owner.queue.append(queued)
        its_lane.jobs.append(queued)
        if now - owner.last_request > IDLE_AFTER:
            self._next_review = now
        owner.requested(now)

    def wait(self, client: int, job: int, now: float) -> None:
        waited = self.clients[client].jobs.get(job)
        if waited is None or waited.phase is Phase.READY:
            return
        waited.client.count_wait(now)
        waited.client.waits_for(waited)
        if waited.waited_since is None:
            waited.waited_since = now
            waited.client.ran_dry |= not waited.leading
            if waited.phase is Phase.QUEUED:
                waited.client.queue.remove(waited)
                self.dispatcher.enqueue(waited)

    def release(self, client: int, job: int, now: float = -math.inf) -> None:
        released = self.clients[client].jobs.pop(job, None)
        if released is None:
            return
        self._end_race(released)
        released.released = True
        released.client.last_release = max(now, released.client.last_release)
        released.client.answered(released)
        if released.phase is Phase.QUEUED:
            self.dispatcher.dequeue(released)
            released.lane.jobs.remove(released)
        elif released.phase is Phase.READY:
            self.placer.vacate(released)

    def keep_only(self, client: int, keep: Collection[int] | None) -> None:
        """The client asks for nothing more. It keeps the named leases, or with None all of them."""
        owner = self.clients[client]
        for job in list(owner.jobs.values()):
            if job.phase is not Phase.READY or (keep is not None and job.id not in keep):
                self.release(client, job.id)
        owner.last_request = self._next_review = float("-inf")
        for lane in list(owner.lanes):
            self.end_lane(client, lane)

    def end_lane(self, client: int, lane: int) -> None:
        ended = self.clients[client].lanes.pop(lane, None)
        if ended and ended.worker:
            self.staffing.retire_when_idle(ended.worker)

    def leave(self, client: int) -> None:
        self.keep_only(client, ())
        del self.clients[client]

    def renew(self, dataset: int) -> None:
        """The dataset's pooled workers take no further job."""
        for worker in self.workers.values():
            if worker.dataset == dataset and not worker.pinned:
                self.staffing.retire_when_idle(worker)

    def forget_dataset(self, dataset: int, gently: bool = False) -> None:
        """Its template is gone. Its unfinished jobs go without an answer; its leases stay.

        `gently` lets its busy workers finish first.
        """
        for client in self.clients.values():
            for job in list(client.jobs.values()):
                if job.dataset == dataset and job.phase is not Phase.READY:
                    self.release(client.id, job.id)
        self.staffing.limits.pop(dataset, None)
        self.dispatcher.far_ahead.discard(dataset)
        self.placer.pages.forget_peak()
        retire = self.staffing.retire_when_idle if gently else self.staffing.retire
        for worker in self.workers.values():
            if worker.dataset == dataset:
                retire(worker)

    # Events from workers. Those from a worker that is being killed no longer count.

    def need(self, worker: int, size: int) -> None:
        if not (job := self._computed_by(worker)):
            return
        job.size = size
        if size > (job.client.estimate or 0):
            job.client.learn(size)
        if job.released or not self.placer.replace(job, size):
            self.placer.vacate(job)
            self._finish(self.workers[worker], keeps_lane=job.lane.lasting)
            self._requeue(job, "dropped")
        self._effects.append(Grant(worker, job.place))

    def done(
        self,
        worker: int,
        size: int,
        now: float,
        samples: int | None = None,
        carried: bytes | None = None,
    ) -> None:
        """The batch is written. If the worker hands the lane's state back, the lane may move."""
        if not (job := self._computed_by(worker)):
            return
        job.lane.jobs.remove(job)
        job.lane.carried, job.lane.loss = carried, ""
        self.workers[worker].is_blank = carried is not None
        self._finish(self.workers[worker], keeps_lane=not job.lane.may_move)
        job.client.learn(size)
        if math.isinf(job.client.batch_seconds):
            self._next_review = now
        job.client.finished(job, now)
        if job.released:
            self.placer.vacate(job)
            return
        self.placer.settle(job, size, now)
        assert job.place is not None
        job.phase, job.work = Phase.READY, b""
        job.client.count_wait(now)
        job.client.answered(job)
        self.counters["batches"] += samples != 0  # An answer without samples is no batch.
        samples = job.samples if samples is None else samples
        job.client.samples += samples
        self.counters["samples"] += samples
        self._effects.append(Deliver(job.client.id, job.id, job.place, size, self.dispatcher.depth))

    def failed(self, worker: int, cause: object) -> None:
        if job := self._computed_by(worker):
            job.lane.carried = None
            self._finish(self.workers[worker], keeps_lane=job.lane.lasting)
            self._reject(job, cause)

    def overdue(self, worker: int) -> bool:
        """The worker is very slow or stuck. Returns whether another will try its job beside it."""
        slow, first = self.workers[worker], self._job_of(worker)
        if not first:
            return False
        self.staffing.set_aside(slow)
        if first.released or first.rival or not first.lane.may_move:
            return False
        second = first.rival = replace(first, place=None, claim=0, rival=first)
        slow.let_go()
        self._substitute(first, second)
        self.dispatcher.enqueue(second)
        return True

    def retire(self, worker: int, loss: str = "") -> None:
        """Kill a worker. If a lane's state goes with it, that lane's next job is told `loss`."""
        retiring = self.workers[worker]
        if retiring.lane and retiring.pinned:
            retiring.lane.loss = loss or retiring.lane.loss
        self.staffing.retire(retiring)

    def evict(self, worker: int, cause: object | None, loss: str = "") -> None:
        """Kill a worker for the pool's sake. With a cause its job fails; without, it is redone."""
        job = self._job_of(worker)
        self.workers[worker].blameless = True
        if job and cause is not None and not job.released:
            self._end_race(job)
            self.release(job.client.id, job.id)
            self.counters["failed"] += 1
            self._effects.append(Reject(job.client.id, job.id, cause))
        self.retire(worker, loss)

    def worker_exited(
        self, worker: int, cause: object, where: object = None, blameless: bool = False
    ) -> None:
        """A worker is dead, so its bytes may be reused. If its job fails, `cause` says why."""
        dead = self.workers[worker]
        self.staffing.remove(dead)
        if (job := dead.job) and job.rival:
            self._end_race(job.rival)
        if job is None:
            return
        self._finish(dead, keeps_lane=False)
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
        self.dispatcher.dispatch(now)
        effects = self._effects[:]
        self._effects.clear()
        return effects

    def _review(self, now: float) -> None:
        self._next_review = now + _REVIEW_EVERY
        idle = {c for c in self.clients.values() if now - c.last_request > IDLE_AFTER}
        self.dispatcher.review([c for c in self.clients.values() if c not in idle], now)
        self.staffing.retire_unused(now)
        self.placer.divide(self.dispatcher.active, idle)
        self.placer.write_off_spills(now)
        self.placer.pages.cool(now)
        for job in self.dispatcher.urgent[:]:
            if job.size is not None and job.size > self.placer.spill_room:
                assert job.waited_since is not None
                if job.size > self.placer.ring.size or now - job.waited_since > ROOM_PATIENCE:
                    self.dispatcher.dequeue(job)
                    self._reject(job, TooLarge(job.size, self.placer.spill_room))

    def _job_of(self, worker: int) -> Job | None:
        reporter = self.workers[worker]
        return None if reporter.dying else reporter.job

    def _computed_by(self, worker: int) -> Job | None:
        """Return the job that a worker reports on, which has thereby beaten any rival."""
        if job := self._job_of(worker):
            self._end_race(job)
        return job

    def _end_race(self, winner: Job) -> None:
        """Call off the other attempt at this job, if there is one."""
        if not (loser := winner.rival):
            return
        winner.rival = loser.rival = None
        loser.released = True
        if loser.phase is Phase.QUEUED:
            self.dispatcher.dequeue(loser)
        if loser.is_due:
            self._substitute(loser, winner)
        workers = {worker.job: worker for worker in self.workers.values()}
        if loser in workers:
            workers[loser].let_go()
            self.staffing.retire(workers[loser])
        if winner in workers:
            workers[winner].hold(winner.lane)

    def _substitute(self, old: Job, new: Job) -> None:
        """Make `new` the attempt that its client and its lane know."""
        client = old.client
        client.jobs[old.id] = old.lane.jobs[0] = new
        client.awaited = new if client.awaited is old else client.awaited
        new.waited_since = old.waited_since

    def _finish(self, worker: WorkerState, keeps_lane: bool) -> None:
        assert worker.job is not None
        worker.job.client.running -= 1
        self.staffing.finish(worker, keeps_lane)

    def _reject(self, job: Job, cause: object) -> None:
        self._end_race(job)
        self.placer.vacate(job)
        if job in job.lane.jobs:
            job.lane.jobs.remove(job)
        if not job.released:
            del job.client.jobs[job.id]
            job.client.answered(job)
            self.counters["failed"] += 1
            self._effects.append(Reject(job.client.id, job.id, cause))

    def _requeue(self, job: Job, counter: str) -> None:
        if not job.released:
            self.counters[counter] += 1
            self.dispatcher.enqueue(job)
        elif job in job.lane.jobs:
            job.lane.jobs.remove(job)
