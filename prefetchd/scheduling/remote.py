"""Decides which batches are computed on other machines.

A remote worker lives for one job, and takes up no slot of the node's. It gets a job only while the
node's slots are full and a rank is short of batches, and only if the job could run anywhere.
"""

from __future__ import annotations

import math
from collections import deque

from prefetchd.scheduling.scheduler import Scheduler
from prefetchd.scheduling.state import ClientState, Job, WorkerState

_SECONDS_A_TASK, _SECONDS_A_BYTE = 0.01, 2e-9
"""What carrying a batch costs the node."""

_WORTH = 5  # Times that cost, which computing the batch must take.
_LATE, _LEAST_PATIENCE = 4, 1.0  # Times a batch's usual seconds, and the least in seconds.


def is_worth_sending(client: ClientState) -> bool:
    """Return whether the client has had to wait, for batches that cost far more than their trip."""
    if not (client.ran_dry and client.estimate and math.isfinite(client.batch_seconds)):
        return False
    return client.batch_seconds > _WORTH * (_SECONDS_A_TASK + client.estimate * _SECONDS_A_BYTE)


class RemoteDispatcher:
    """Hands the scheduler's queued jobs to remote workers, and has late ones tried on the node."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.threads: dict[int, int] = {}  # By dataset: the remote threads trusted with it.
        self.workers: dict[int, WorkerState] = {}
        self._scheduler = scheduler
        self._returned: deque[tuple[int, int]] = deque(maxlen=1024)  # By client and job.

    def resize(self, threads: dict[int, int]) -> None:
        self.threads = threads
        self._scheduler.dispatcher.remote_slots = _slots(max(threads.values(), default=0))

    def dispatch(self, now: float) -> list[WorkerState]:
        """Start what should start, and return its workers. Call it after the scheduler's step."""
        scheduler, started = self._scheduler, []
        for worker in self.workers.values():
            if (job := worker.job) and job.client.awaited is job and self.is_late(job, now):
                scheduler.overdue(worker.id)
        hungry = [c for c in scheduler.clients.values() if c.queue and is_worth_sending(c)]
        while hungry and scheduler.staffing.is_full:
            client = min(hungry, key=lambda client: (client.running, client.turn))
            job = self._next_job(client)
            if job and scheduler.placer.place(job, client.estimate or 0):
                worker = scheduler.staffing.add_remote(job)
                scheduler.dispatcher.mark_started(job, now)
                self.workers[worker.id] = worker
                started.append(worker)
            else:
                hungry.remove(client)
        return started

    def is_late(self, job: Job, now: float) -> bool:
        return now - job.started > max(_LEAST_PATIENCE, _LATE * job.client.batch_seconds)

    def exited(self, worker: int, size: int = 0) -> None:
        """The remote worker is done. If it still has a job, the node computes that."""
        if job := self.workers.pop(worker).job:
            self._returned.append((job.client.id, job.id))
            job.client.learn(size)
        self._scheduler.worker_exited(worker, None, blameless=True)

    def lacks_lanes(self) -> bool:
        """Return whether remote workers stand idle only because all of a rank's lanes are busy."""
        waiting = (c for c in self._scheduler.clients.values() if c.awaited and c.lanes)
        return any(
            client.running >= len(client.lanes) and len(self.workers) < threads
            for client in waiting
            if client.awaited and (threads := self.threads.get(client.awaited.dataset))
        )

    def _next_job(self, client: ClientState) -> Job | None:
        ready = len(client.jobs) - len(client.queue) - client.running
        if not client.awaited and 2 * ready >= len(client.jobs):
            return None
        for job in client.queue:
            if len(self.workers) >= _slots(self.threads.get(job.dataset, 0)):
                return None
            is_free = job.is_due and job.lane.may_move and not (job.lane.worker or job.rival)
            if is_free and not job.deaths and (client.id, job.id) not in self._returned:
                return job
        return None


def _slots(threads: int) -> int:
    """Return how many batches to keep under way: a few spare, so no thread awaits the network."""
    return threads + -(-threads // 4)
