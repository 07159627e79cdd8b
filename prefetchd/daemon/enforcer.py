"""Takes memory readings for the budget, and carries out its verdicts."""

from __future__ import annotations

import math
import os
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from prefetchd.daemon.capacity import PoolCapacity
from prefetchd.daemon.clients import ClientSockets
from prefetchd.daemon.old_pages import OldPageMeter
from prefetchd.daemon.pool import WorkerPool, WorkerProcess
from prefetchd.daemon.settings import Settings
from prefetchd.daemon.templates import Template, Templates
from prefetchd.scheduling.budget import MIB, MIN_NEED, Budget, Evict, TooManyLanes
from prefetchd.scheduling.effects import Spill
from prefetchd.scheduling.scheduler import Scheduler
from prefetchd.system.limits import FreeMemory
from prefetchd.system.memory import (
    MemoryGauge,
    missing_readings,
    page_tables,
    rss_anon,
    rss_unreclaimable,
)
from prefetchd.system.process_tree import kill_group
from prefetchd.system.processes import start_time
from prefetchd.system.worker_status import read_worker_status
from prefetchd_client.protocol.failure import Failure
from prefetchd_client.protocol.messages import Reset
from prefetchd_client.text import format_size

_LONGEST_WAIT, _SHORTEST_REST = 1.0, 0.25  # Between reviews. It rests while no worker computes.
_FRESH_FOR = 0.02  # Quick batches share one reading.
_EXACT_DUTY, _EXACT_BURST = 0.003, 0.05
"""Exact readings of each purpose that find few copies may take this part of the daemon's time, and
these seconds at once. One that finds many is free, since making them cost the worker far more."""

_WORTH_SAMPLING = 512 * MIB  # Below this, an exact reading costs about as much as a sample.
_LEAST_ROOM = 256 * MIB  # However little is free: DataLoader would try too.
_DYING_TAKES = 1.0


@dataclass(slots=True)
class _Meter:
    gauge: MemoryGauge
    read_at: float = 0.0
    slot: int | None = None  # The sample in hand at the last reading,
    before_slot: int = 0  # and the size at the last reading before it.


def _few(gauge: MemoryGauge) -> int:
    """Return the copied bytes that are not worth an exact reading, unless the budget is tight."""
    return max(MIN_NEED, gauge.inherited // 64)


class BudgetEnforcer:
    """Keeps the service within its budget, by replacing and killing workers and refusing loads."""

    def __init__(
        self,
        settings: Settings,
        scheduler: Scheduler,
        pool: WorkerPool,
        templates: Templates,
        clients: ClientSockets,
    ) -> None:
        self.due = 0.0
        self.bridge_memory: Callable[[], int] = lambda: 0  # Of a cluster's bridge process.
        self._settings, self._scheduler = settings, scheduler
        self._pool, self._templates = pool, templates
        self.budget = settings.memory
        self._free = FreeMemory() if settings.follows_free else None
        room = settings.memory - (0 if self._free else settings.ring + settings.cache)
        self._budget = Budget(room, os.cpu_count() or 1)
        self.capacity = PoolCapacity(settings, scheduler, self._budget, clients)
        self._meters: dict[int, _Meter] = {}
        self._exact_due: dict[str, float] = {}  # By purpose.
        self._old_pages, self._clients = OldPageMeter(), clients
        self._lost_to_memory: Counter[int] = Counter()  # Lanes' sizes when they went, by dataset.

    # What the pool reports

    def spawned(self, worker: int, dataset: int) -> None:
        self._budget.add(worker, dataset)

    def started(self, worker: int, pid: int, inherited: int) -> None:
        if worker in self._budget.workers:
            self._meters[worker] = _Meter(MemoryGauge(pid, inherited))
        if missing := missing_readings():
            text = (
                f"This kernel, like gVisor, gives no {' or '.join(missing)}, so memory readings "
                "are coarser: --memory does not see the pages that workers copy from a dataset."
            )
            self._clients.announce("readings", text, every=math.inf)

    def could_not_start(self, reason: str, living: int, now: float) -> None:
        self.capacity.could_not_start(reason, living, now)

    def began(self, worker: int, now: float) -> None:
        if worker in self._budget.workers:
            self._note_lane(worker)
            self._budget.began(worker)
            self.due = min(self.due, now + self._budget.patience(self._scheduler.slots))

    def ended(self, worker: int, now: float) -> None:
        meter, usage = self._meters.get(worker), self._budget.workers.get(worker)
        if meter is None or usage is None:
            return
        meter.slot = None
        self._note_lane(worker)
        if usage.settled is None or now - meter.read_at > _FRESH_FOR:
            self._read(worker, now)
            unseen, slots = meter.gauge.doubt, self._scheduler.slots
            if unseen > _few(meter.gauge) and (
                usage.settled is None or self._budget.is_overgrown(worker, slots, unseen=unseen)
            ):
                self._read_if_affordable(worker, now, "budget")
        meter.before_slot = usage.size
        if self._budget.ended(worker, self._scheduler.slots):
            self._pool.accounts.count_end(worker, "replaced workers", now)
            self.gone(worker)
            self._scheduler.retire(worker, self._advice_for_lanes(worker, usage.size))

    def gone(self, worker: int) -> None:
        """Forget a worker and end its subprocesses, in case no template is left to do that."""
        meter = self._meters.pop(worker, None)
        for pid, started in meter.gauge.subprocesses.items() if meter else ():
            if start_time(pid) == started:
                kill_group(pid)
        self._budget.remove(worker)

    def forget_dataset(self, dataset: int) -> None:
        self._budget.forget_dataset(dataset)
        del self._lost_to_memory[dataset]

    # The regular look at everything

    def review(self, now: float) -> None:
        budget, scheduler = self._budget, self._scheduler
        self._old_pages.review(self._templates.by_id.values(), now)
        sizes = {t.id: self._size_of(t) for t in self._templates.by_id.values()}
        loading = {t.id: sizes[t.id] for t in self._templates.by_id.values() if t.info is None}
        fixed = rss_anon(os.getpid()) + self.bridge_memory() + sum(sizes.values())
        largest = max((client.estimate or 0 for client in scheduler.clients.values()), default=0)
        budget.account(fixed, scheduler.placer.spilled, largest)
        for worker in self._meters:
            self._read(worker, now)
            job = scheduler.workers[worker].job
            spilling = job and isinstance(job.place, Spill) and job.size
            budget.spilling(worker, spilling or 0)
        for worker, meter in self._most_doubted_first()[:1]:
            if meter.gauge.doubt > _few(meter.gauge):
                self._read_if_affordable(worker, now, "budget")
        # What is free already leaves out whatever the workers have copied unseen.
        is_ample = self._free and self._follow_free_memory(self._free.read(), now)
        doubt = 0 if is_ample else self._settle_doubts()
        while verdict := budget.relieve(loading, now):
            if isinstance(verdict, Evict):
                self._evict(self._pool.processes[verdict.worker], verdict.alone, now)
            elif isinstance(verdict, TooManyLanes):
                self._refuse_lanes(verdict, now)
            else:
                self._refuse(verdict.dataset, loading.pop(verdict.dataset))
        self.capacity.resize(now)
        growing = len(loading) + sum(usage.busy for usage in budget.workers.values())
        wait = budget.patience(max(1, growing), doubt)
        self.due = now + min(_LONGEST_WAIT, wait if growing else max(wait, _SHORTEST_REST))

    def _follow_free_memory(self, free: int, now: float) -> bool:
        """Make the budget what the service holds and what is free, less a margin for the ranks.

        Return whether the margin is still free, with some to spare.
        """
        budget, placer = self._budget, self._scheduler.placer
        margin = min(self._settings.memory // 32, 1024 * MIB)
        available = budget.used + placer.pages.unused + free
        room = max(_LEAST_ROOM, available - margin)
        killed = (p.killed_at for p in self._pool.processes.values() if p.killed_at is not None)
        # A dying worker's memory is neither the budget's nor free, and no other must go for it.
        if room > budget.limit or all(now - at > _DYING_TAKES for at in killed):
            budget.resize(room, overdraft=max(0, available - room))
            self.budget = room + placer.pages.in_use
        spare = budget.headroom - self._scheduler.slots * budget.need(now)
        placer.affordable = max(0, placer.pages.in_use + spare)
        if spare < placer.pages.unused:
            placer.pages.cool(now, after=-1)
        return room > _LEAST_ROOM and budget.headroom >= 0

    def _settle_doubts(self) -> int:
        """Look closer until what workers may have copied unseen would fit. Return what is left."""
        doubt = sum(meter.gauge.doubt for meter in self._meters.values())
        for look in (self._sample, self._read_exactly):
            for worker, meter in self._most_doubted_first():
                if (before := meter.gauge.doubt) and doubt > max(
                    self._budget.headroom // 2, MIN_NEED
                ):
                    look(worker)
                    doubt -= before - meter.gauge.doubt
        return doubt

    def _most_doubted_first(self) -> list[tuple[int, _Meter]]:
        return sorted(self._meters.items(), key=lambda pair: -pair[1].gauge.doubt)

    def memory(self, now: float) -> dict[str, int]:
        """Return the processes' memory by part. Exact readings stop the loop, so it takes few."""
        for worker in self._meters:
            self._read(worker, now)
        for worker, meter in self._most_doubted_first():
            if meter.gauge.doubt > MIB:
                self._read_if_affordable(worker, now, "status")
        holders = self._templates.by_id.values()
        return {
            "daemon": rss_anon(os.getpid()) + self.bridge_memory(),
            "datasets": sum(map(self._size_of, holders)),
            "workers": sum(meter.gauge.size for meter in self._meters.values()),
        }

    def in_use(self) -> int:
        """Return the processes' memory as it was last read."""
        return self._budget.fixed + sum(usage.size for usage in self._budget.workers.values())

    def _size_of(self, template: Template) -> int:
        """Return a template's memory. A rank's fork owns only its page tables."""
        if template.rank_pid:
            return page_tables(rss_anon(template.pid))
        return rss_unreclaimable(template.pid)

    def ranks_old_pages(self) -> int:
        """Return the bytes that forks keep of pages which their ranks have since rewritten."""
        return self._old_pages.total

    def _note_lane(self, worker: int) -> None:
        state = self._scheduler.workers[worker]
        can_restart = state.lane is None or state.lane.can_restart
        self._budget.holds(worker, state.pinned or not can_restart, can_restart)

    def _advice_for_lanes(self, worker: int, size: int) -> str:
        """Say what would have held all lanes, given that this worker goes at this size.

        Had no lane started afresh, each would also hold all that it has lost so far.
        """
        state = self._scheduler.workers[worker]
        self._lost_to_memory[state.dataset] += size * state.pinned
        lanes = sum(len(client.lanes) for client in self._scheduler.clients.values())
        more = max(size, self._lost_to_memory[state.dataset], lanes * size - self._budget.free)
        return self._settings.memory_flag(more * 5 // 4 + 64 * MIB)

    def _read(self, worker: int, now: float) -> None:
        meter = self._meters[worker]
        before, meter.read_at = meter.gauge.size, now
        meter.gauge.read()
        self._budget.read(worker, meter.gauge.size, meter.gauge.copied, meter.gauge.doubt)
        if meter.gauge.size > before:
            slot = read_worker_status(self._pool.processes[worker].status_file).slot
            if slot != meter.slot:
                meter.slot, meter.before_slot = slot, before

    def _sample(self, worker: int) -> None:
        gauge, process = self._meters[worker].gauge, self._pool.processes[worker]
        template = process.template if gauge.inherited > _WORTH_SAMPLING else None
        if template and (copied := template.pages.unshared(process.pid or 0)):
            gauge.bound_copies(copied[1])
            self._budget.read(worker, gauge.size, gauge.copied, gauge.doubt)

    def _read_exactly(self, worker: int) -> None:
        gauge, template = self._meters[worker].gauge, self._pool.processes[worker].template
        forks = sum(process.template is template for process in self._pool.processes.values())
        gauge.read_exactly(forks + bool(template and template.rank_pid))
        self._budget.read(worker, gauge.size, gauge.copied)

    def _read_if_affordable(self, worker: int, now: float, purpose: str) -> None:
        if now < (due := self._exact_due.get(purpose, -math.inf)):
            return
        gauge = self._meters[worker].gauge
        begun, copied = time.thread_time(), gauge.copied
        self._sample(worker)
        if gauge.doubt > _few(gauge) or purpose == "status":
            self._read_exactly(worker)
        if gauge.copied - copied < _few(gauge):
            earliest = max(due, now - _EXACT_BURST / _EXACT_DUTY)
            self._exact_due[purpose] = earliest + (time.thread_time() - begun) / _EXACT_DUTY

    def _evict(self, process: WorkerProcess, alone: bool, now: float) -> None:
        meter = self._meters.pop(process.id, None)
        self._pool.accounts.count_end(process.id, "evicted workers", now)
        failure = None
        if alone and meter:
            entry, size = read_worker_status(process.status_file), meter.gauge.size
            what = (
                f"took {format_size(size)} and was still growing, which is all that the "
                f"{format_size(self.budget)} budget has for workers."
            )
            more = f"give prefetchd {self._settings.memory_flag(self.budget * 3 // 4)} or more."
            sample_size = size - meter.before_slot
            if entry.slot is not None and sample_size > max(size / 2, self._budget.known_need()):
                message = f"it {what} If it really needs that, {more}"
                failure = Failure("sample", message, entry.slot, entry.file)
            else:
                failure = Failure("budget", f"One batch {what} Use a smaller batch, or {more}")
        loss = self._advice_for_lanes(process.id, meter.gauge.size if meter else MIN_NEED)
        self._scheduler.evict(process.id, failure, loss)

    def _refuse(self, dataset: int, size: int) -> None:
        template = self._templates.by_id[dataset]
        memory = self.budget
        left = self._budget.free - self._budget.known_need()
        message = (
            f"{template.name} takes {format_size(size)} or more, and {format_size(max(0, left))} "
            f"of the {format_size(memory)} budget is free for it. "
            f"Give prefetchd {self._settings.memory_flag(2 * size - left)} or more."
        )
        self._templates.refuse(template, Failure("budget", message))

    def _refuse_lanes(self, verdict: TooManyLanes, now: float) -> None:
        lane = self._scheduler.workers[verdict.worker].lane
        message = (
            f"Each lane of a stream takes {format_size(verdict.each)} or more, so at most "
            f"{verdict.fit} on this node would fit in the {format_size(self.budget)} "
            "budget. Lower num_workers, or give prefetchd more memory."
        )
        self._evict(self._pool.processes[verdict.worker], alone=False, now=now)
        owners = (c.id for c in self._scheduler.clients.values() if lane in c.lanes.values())
        if session := self._clients.sessions.get(next(owners, -1)):
            self._clients.dismiss(session, Reset(message, Failure("budget", message)))
