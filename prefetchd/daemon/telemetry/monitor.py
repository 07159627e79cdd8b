"""Keeps the last few seconds of what the ranks got and what the workers did.

Workers are looked at ten times a second while ranks wait, and otherwise twice. That costs a batch
nothing, and sees a read that never returns.
"""

from __future__ import annotations

import io
import random
from collections import deque
from dataclasses import dataclass

from prefetchd.daemon.capacity import PoolCapacity
from prefetchd.daemon.pool import WorkerPool
from prefetchd.daemon.telemetry.bottleneck import NOTABLE
from prefetchd.scheduling.scheduler import Scheduler
from prefetchd.system.cache_counts import CacheCounts, read_counts
from prefetchd.system.processes import cpu_seconds, is_runnable
from prefetchd.system.worker_status import read_worker_status
from prefetchd_client.protocol.figures import FED

WINDOW = 10.0
"""Seconds that rates are taken over."""

STATES = (
    "computing",  # On a CPU, or in line for one.
    "blocked",  # Asleep inside a batch, as on a read.
    "no_room",  # Unused though batches are queued, since the ring has no room for them.
    "no_memory",  # Unused since the budget has shrunk the pool.
    "unasked",  # Unused while a rank waits, since no further batch has been asked for.
    "idle",
)
_LOOK_EVERY, _GLANCE_EVERY = 0.1, 0.5
_MARK_EVERY = 1.0
_MOST_LOOKED_AT = 16


@dataclass(frozen=True, slots=True)
class _Mark:
    """Running totals at one moment."""

    time: float
    worker_seconds: dict[str, float]
    clients: dict[int, tuple[int, float]]  # Samples, and seconds waited.
    counts: CacheCounts


class ActivityMonitor:
    """Samples what the workers are doing, for reports and for the pool's growth."""

    def __init__(
        self, scheduler: Scheduler, pool: WorkerPool, capacity: PoolCapacity, cache: io.FileIO
    ) -> None:
        self.due = 0.0
        self.worker_seconds = dict.fromkeys(STATES, 0.0)
        self._scheduler, self._pool = scheduler, pool
        self._capacity, self._cache = capacity, cache
        self._looked_at = self._waited = 0.0
        self._cpu_seconds: dict[int, float] = {}  # By pid, at the last look.
        self._marks = deque([self._mark(0.0)], maxlen=round(WINDOW / _MARK_EVERY))

    def look(self, now: float) -> None:
        states, seconds = self._states(), now - self._looked_at
        for state, workers in states.items():
            self.worker_seconds[state] += workers * seconds
        computing = max(states["computing"], self._cpus_used(seconds, states["blocked"]))
        self._capacity.observe(now, states["computing"] + states["blocked"], computing)
        notable = NOTABLE * max(1.0, sum(states.values()))
        held_back = states["no_room"] > notable, states["no_memory"] > notable
        self._pool.accounts.look(now, seconds, *held_back)
        self._looked_at = now
        mark = self._mark(now)
        if not any(client.jobs or client.samples for client in self._scheduler.clients.values()):
            self._marks.clear()  # The time before a job began says nothing about it.
        if not self._marks or now - self._marks[-1].time >= _MARK_EVERY:
            self._marks.append(mark)
        before, self._waited = self._waited, sum(waited for _, waited in mark.clients.values())
        pause = _LOOK_EVERY if self._waited - before > FED * seconds else _GLANCE_EVERY
        # At uneven times, or the looks could fall in step with a regular loop.
        self.due = now + pause * random.uniform(0.5, 1.5)

    def window(self, now: float) -> float:
        return now - self._marks[0].time

    def workers_by_state(self) -> dict[str, float]:
        """Return how many workers were in each state, on average over the window."""
        first = self._marks[0]
        seconds = max(self._looked_at - first.time, _LOOK_EVERY / 2)
        return {s: (self.worker_seconds[s] - first.worker_seconds[s]) / seconds for s in STATES}

    def rates(self, client: int, now: float) -> tuple[float, float]:
        """Return a client's samples a second, and the share of the time that it waited."""
        begun, (samples, waited) = self._marks[0].time, self._marks[0].clients.get(client, (0, 0))
        state = self._scheduler.clients[client]
        seconds = max(now - max(begun, state.first_request or 0.0), _LOOK_EVERY)
        return (state.samples - samples) / seconds, min(1.0, (state.waited(now) - waited) / seconds)

    def storage_speed(self, counts: CacheCounts, now: float) -> tuple[float, float]:
        """Return the bytes a second that came from storage, and the seconds that a read took."""
        before = self._marks[0].counts
        size = max(0, counts.read_bytes - before.read_bytes)
        seconds = max(0, counts.read_nanoseconds - before.read_nanoseconds) / 1e9
        reads = max(1, counts.reads - before.reads)
        return size / max(self.window(now), _LOOK_EVERY), seconds / reads

    def _mark(self, now: float) -> _Mark:
        clients = {c.id: (c.samples, c.waited(now)) for c in self._scheduler.clients.values()}
        return _Mark(now, dict(self.worker_seconds), clients, read_counts(self._cache))

    def _cpus_used(self, seconds: float, blocked: float) -> float:
        """Return the CPUs that workers use. A blocked one may wait for its own busy threads."""
        pids = [p.pid for p in self._pool.processes.values() if p.pid] if blocked else []
        before = self._cpu_seconds
        self._cpu_seconds = after = {pid: cpu_seconds(pid) for pid in pids[:_MOST_LOOKED_AT]}
        used = [max(0.0, after[pid] - before[pid]) for pid in after.keys() & before.keys()]
        return sum(used) * len(pids) / len(used) / seconds if used else 0.0

    def _states(self) -> dict[str, float]:
        scheduler = self._scheduler
        states = dict.fromkeys(STATES, 0.0)
        busy = [process for process in self._pool.processes.values() if process.busy]
        chosen = random.sample(busy, min(len(busy), _MOST_LOOKED_AT))
        for process in chosen:
            if process.pid is None or is_runnable(process.pid):
                state = "computing"
            else:  # One that has finished sleeps too, until the daemon reads its message.
                state = "blocked" if read_worker_status(process.status_file).working else "idle"
            states[state] += len(busy) / len(chosen)
        free = max(0, scheduler.slots - len(busy))
        states["no_room"] = min(free, scheduler.dispatcher.held_back())
        waiting = any(client.awaited for client in scheduler.clients.values())
        states["unasked" if waiting else "idle"] += free - states["no_room"]
        states["no_memory"] = max(
            0, self._capacity.short_of_memory - max(0, len(busy) - scheduler.slots)
        )
        return states
