"""Decides which worker computes a job, and when workers are spawned and retired.

A worker is in one of two conditions between batches:

- *Pooled*: it holds nothing but its dataset, so it takes any job of that dataset.
- *Pinned*: it holds the state of one lane, serves only that lane, and stays however long it is
  idle.

Each dataset in use has a pooled worker. Beyond those there are at most `slots` spare ones, which go
to the datasets that have work for them.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from itertools import count

from prefetchd.scheduling.effects import Effect, Kill, Spawn
from prefetchd.scheduling.growth import UNUSED_FOR
from prefetchd.scheduling.state import Job, WorkerState

_SPARE_AFTER = 1.0
"""Seconds until an idle spare worker may be retired for the sake of any other dataset."""


class Staffing:
    """The scheduler's workers. It emits `Spawn` and `Kill`."""

    def __init__(self, slots: int, emit: Callable[[Effect], None]) -> None:
        self.slots = slots  # Batches that may be computed at once.
        self.most_workers = 2 * slots  # Pooled workers that may live at once.
        self.limits: dict[int, int] = {}  # The same, for the datasets that have their own limit.
        self.workers: dict[int, WorkerState] = {}
        self.busy = 0
        self._idle: list[WorkerState] = []  # Pooled ones, longest idle first.
        self._emit = emit
        self._ids = count()

    @property
    def is_full(self) -> bool:
        return self.busy >= self.slots

    def has_idle(self, dataset: int) -> bool:
        return any(worker.dataset == dataset for worker in self._idle)

    def resize(self, slots: int, most_workers: int) -> None:
        self.slots, self.most_workers = slots, most_workers
        surplus = sum(not worker.dying for worker in self._pooled()) - most_workers
        for worker in self._idle[: max(0, surplus)]:
            self.retire(worker)

    def can_staff(self, job: Job, now: float) -> bool:
        """Return whether a worker is idle or may be spawned. If not, make way for one."""
        if holder := job.lane.worker:
            return not holder.dying
        if self.has_idle(job.dataset):
            return True
        pooled = self._pooled()
        living = Counter(worker.dataset for worker in pooled if not worker.dying)
        siblings = living[job.dataset]
        if siblings >= self.limits.get(job.dataset, math.inf):
            return False
        if len(pooled) >= self.most_workers:
            replaceable = self._idle
        elif siblings and len(pooled) - len(living) >= self.slots:
            replaceable = [
                worker
                for worker in self._idle
                if living[worker.dataset] > siblings + 1
                or (living[worker.dataset] > 1 and now - worker.idle_since >= _SPARE_AFTER)
            ]
        else:
            return True
        if replaceable and not any(worker.dying for worker in pooled):
            self.retire(replaceable[0])
        return False

    def assign(self, job: Job) -> WorkerState:
        """Give the job to its lane's worker, else to the warmest idle one, else to a new one."""
        worker = job.lane.worker
        if worker is None:
            worker = next((w for w in reversed(self._idle) if w.dataset == job.dataset), None)
            if worker:
                self._idle.remove(worker)
            else:
                worker = WorkerState(next(self._ids), job.dataset)
                self.workers[worker.id] = worker
                self._emit(Spawn(worker.id, job.dataset))
        worker.job, worker.idle_since = job, math.inf
        worker.hold(job.lane)
        self.busy += 1
        return worker

    def add_remote(self, job: Job) -> WorkerState:
        """Give the job to a worker on another machine, which has no slot here and ends with it."""
        worker = WorkerState(next(self._ids), job.dataset, job=job, overdue=True, stale=True)
        self.workers[worker.id] = worker
        worker.hold(job.lane)
        return worker

    def set_aside(self, worker: WorkerState) -> None:
        """Let an overdue worker go on with its job, without taking up a slot."""
        self.busy -= not worker.overdue
        worker.overdue = True

    def finish(self, worker: WorkerState, keeps_lane: bool) -> None:
        """The worker's job is over. With `keeps_lane` it stays pinned to that job's lane."""
        self.busy -= not worker.overdue
        worker.job, worker.overdue = None, False
        worker.pinned = keeps_lane
        if not keeps_lane:
            worker.let_go()
        if not (worker.dying or keeps_lane):
            self._idle.append(worker)
        if worker.stale:
            self.retire(worker)

    def retire(self, worker: WorkerState) -> None:
        if not worker.dying:
            worker.dying = True
            if worker in self._idle:
                self._idle.remove(worker)
            self._emit(Kill(worker.id))

    def retire_when_idle(self, worker: WorkerState) -> None:
        worker.stale = True
        if worker.job is None:
            self.retire(worker)

    def retire_unused(self, now: float) -> None:
        """Retire long-idle workers. A dataset keeps `slots` of those that may hold caches."""
        living = Counter(worker.dataset for worker in self._pooled() if not worker.dying)
        for worker in self._idle[:]:
            worker.idle_since = min(worker.idle_since, now)
            is_surplus = worker.is_blank or living[worker.dataset] > self.slots
            if is_surplus and now - worker.idle_since > UNUSED_FOR:
                living[worker.dataset] -= 1
                self.retire(worker)

    def remove(self, worker: WorkerState) -> None:
        """Forget a worker that has been seen dead."""
        del self.workers[worker.id]
        worker.dying = True
        worker.let_go()
        if worker in self._idle:
            self._idle.remove(worker)

    def _pooled(self) -> list[WorkerState]:
        return [w for w in self.workers.values() if not (w.pinned or w.overdue)]
