"""Takes memory readings for the budget, and carries out its verdicts."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass

from prefetchd.daemon.capacity import PoolCapacity
from prefetchd.daemon.clients import ClientSockets
from prefetchd.daemon.families import Family, FamilyMeter
from prefetchd.daemon.pool import WorkerPool, WorkerProcess
from prefetchd.daemon.settings import Settings
from prefetchd.daemon.templates import Template, Templates
from prefetchd.scheduling.budget import MIB, MIN_NEED, Budget, Evict, TooManyLanes
from prefetchd.scheduling.effects import Spill
from prefetchd.scheduling.scheduler import Scheduler
from prefetchd.system.memory import MemoryGauge, missing_readings, rss_anon, rss_unreclaimable
from prefetchd.system.process_tree import kill_group
from prefetchd.system.processes import start_time
from prefetchd.system.worker_status import read_worker_status
from prefetchd_client.protocol.failure import Failure
from prefetchd_client.protocol.messages import Reset
from prefetchd_client.text import format_size, size_flag

_LONGEST_WAIT = 0.25
_FRESH_FOR = 0.02  # Quick batches share one reading.
_EXACT_DUTY = 0.05  # The part of the daemon's time that optional exact readings may take.
_REPORT_TIME = 0.01


@dataclass(slots=True)
class _Meter:
    gauge: MemoryGauge
    read_at: float = 0.0
    slot: int | None = None  # The sample in hand at the last reading,
    before_slot: int = 0  # and the size at the last reading before it.


class BudgetEnforcer:
    """Keeps the service within `--memory`, by replacing and killing workers and refusing loads."""

    def __init__(
        self,
        settings: Settings,
        scheduler: Scheduler,
        pool: WorkerPool,
        templates: Templates,
        clients: ClientSockets,
    ) -> None:
        self._announce = clients.announce
        self.due = 0.0
        self.bridge_memory: Callable[[], int] = lambda: 0  # Of a cluster's bridge process.
        self._settings, self._scheduler = settings, scheduler
        self._pool, self._templates = pool, templates
        self._budget = Budget(settings.memory - settings.ring - settings.cache, os.cpu_count() or 1)
        self.capacity = PoolCapacity(settings, scheduler, self._budget, clients)
        self._meters: dict[int, _Meter] = {}
        self._exact_due = 0.0
        self._families, self._clients = FamilyMeter(), clients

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
            self._announce("readings", text, every=math.inf)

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
            if unseen > MIN_NEED and (
                usage.settled is None or self._budget.is_overgrown(worker, slots, unseen=unseen)
            ):
                self._read_exactly(worker, now, optional=True)
        meter.before_slot = usage.size
        if self._budget.ended(worker, self._scheduler.slots):
            self._scheduler.count("replaced workers")
            self.gone(worker)
            self._scheduler.retire(worker, self._advice_for_lanes(usage.size))

    def gone(self, worker: int) -> None:
        """Its template ends what it started, unless the template is what was killed."""
        meter = self._meters.pop(worker, None)
        for pid, started in meter.gauge.subprocesses.items() if meter else ():
            if start_time(pid) == started:
                kill_group(pid)
        self._budget.remove(worker)

    def forget_dataset(self, dataset: int) -> None:
        self._budget.forget_dataset(dataset)

    # The regular look at everything

    def review(self, now: float) -> None:
        budget, scheduler = self._budget, self._scheduler
        self._families.review(self._find_families(), now)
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
        doubt = sum(meter.gauge.doubt for meter in self._meters.values())
        for worker, meter in sorted(self._meters.items(), key=lambda pair: -pair[1].gauge.doubt):
            if meter.gauge.doubt and doubt > max(budget.headroom, MIN_NEED):
                doubt -= meter.gauge.doubt
                self._read_exactly(worker, now, optional=False)
        while verdict := budget.relieve(loading, now):
            if isinstance(verdict, Evict):
                self._evict(self._pool.processes[verdict.worker], verdict.alone)
            elif isinstance(verdict, TooManyLanes):
                self._refuse_lanes(verdict)
            else:
                self._refuse(verdict.dataset, loading.pop(verdict.dataset))
        self.capacity.resize(now)
        growing = len(loading) + sum(usage.busy for usage in budget.workers.values())
        self.due = now + min(
            _LONGEST_WAIT, budget.patience(growing, doubt) if growing else _LONGEST_WAIT
        )

    def memory(self, now: float) -> dict[str, int]:
        """The processes' part of a report. Exact readings stop the loop, so few are taken."""
        deadline = time.perf_counter() + _REPORT_TIME
        for worker in self._meters:
            self._read(worker, now)
        for worker, meter in sorted(self._meters.items(), key=lambda pair: -pair[1].gauge.doubt):
            if meter.gauge.doubt > MIB and time.perf_counter() < deadline:
                self._read_exactly(worker, now, optional=False)
        holders = self._templates.by_id.values()
        return {
            "daemon": rss_anon(os.getpid()) + self.bridge_memory(),
            "datasets": sum(map(self._size_of, holders)),
            "workers": sum(meter.gauge.size for meter in self._meters.values()),
        }

    def _size_of(self, template: Template) -> int:
        return 0 if template.rank else rss_unreclaimable(template.pid)

    def ranks_old_pages(self) -> int:
        """What forks keep of the pages that their ranks have rewritten, as DataLoader's would."""
        return sum(self._families.cost(t.pid) for t in self._templates.by_id.values() if t.rank)

    def _note_lane(self, worker: int) -> None:
        state = self._scheduler.workers[worker]
        can_restart = state.lane is None or state.lane.can_restart
        self._budget.holds(worker, state.pinned or not can_restart, can_restart)

    def _advice_for_lanes(self, size: int) -> str:
        """Return the option that would have had room for all lanes at this size."""
        lanes = sum(len(client.lanes) for client in self._scheduler.clients.values())
        return self._settings.memory_flag(max(size, lanes * size * 5 // 4 - self._budget.free))

    def _find_families(self) -> list[Family]:
        forked = [t for t in self._templates.by_id.values() if t.rank and t.pid]
        families = {
            rank: Family(rank, frozenset(t.pid for t in forked if t.rank == rank), {})
            for rank in {template.rank for template in forked}
        }
        for worker, process in self._pool.processes.items():
            if process.template and (family := families.get(process.template.rank)):
                # One that is starting or dying has no pid here, which voids the reading.
                meter = self._meters.get(worker)
                pid = (meter and process.pid) or 0
                family.workers[pid] = meter.gauge.inherited if meter else 0
        return list(families.values())

    def _read(self, worker: int, now: float) -> None:
        meter = self._meters[worker]
        before, meter.read_at = meter.gauge.size, now
        meter.gauge.read()
        self._budget.read(worker, meter.gauge.size, meter.gauge.copied, meter.gauge.doubt)
        if meter.gauge.size > before:
            slot = read_worker_status(self._pool.processes[worker].status_file).slot
            if slot != meter.slot:
                meter.slot, meter.before_slot = slot, before

    def _read_exactly(self, worker: int, now: float, optional: bool) -> None:
        if optional and now < self._exact_due:
            return
        begun, gauge = time.perf_counter(), self._meters[worker].gauge
        template = self._pool.processes[worker].template
        forks = sum(process.template is template for process in self._pool.processes.values())
        gauge.read_exactly(forks + bool(template and template.rank))
        self._budget.read(worker, gauge.size, gauge.copied)
        self._exact_due = now + (time.perf_counter() - begun) / _EXACT_DUTY

    def _evict(self, process: WorkerProcess, alone: bool) -> None:
        meter = self._meters.pop(process.id, None)
        self._scheduler.count("evicted workers")
        failure = None
        if alone and meter:
            entry, size = read_worker_status(process.status_file), meter.gauge.size
            what = (
                f"took {format_size(size)} and was still growing, which is all that the "
                f"{format_size(self._settings.memory)} budget has for workers."
            )
            more = f"start prefetchd with --memory {size_flag(2 * self._settings.memory)} or more."
            own = size - meter.before_slot
            if entry.slot is not None and own > max(size / 2, self._budget.known_need()):
                message = f"it {what} If it really needs that, {more}"
                failure = Failure("sample", message, entry.slot, entry.file)
            else:
                failure = Failure("budget", f"One batch {what} Use a smaller batch, or {more}")
        loss = self._advice_for_lanes(meter.gauge.size if meter else MIN_NEED)
        self._scheduler.evict(process.id, failure, loss)

    def _refuse(self, dataset: int, size: int) -> None:
        template = self._templates.by_id[dataset]
        memory = self._settings.memory
        left = self._budget.free - self._budget.known_need()
        message = (
            f"{template.name} takes {format_size(size)} or more, and {format_size(max(0, left))} "
            f"of the {format_size(memory)} budget is free for it. "
            f"Start prefetchd with {self._settings.memory_flag(2 * size - left)} or more."
        )
        self._templates.refuse(template, Failure("budget", message))

    def _refuse_lanes(self, verdict: TooManyLanes) -> None:
        lane = self._scheduler.workers[verdict.worker].lane
        message = (
            f"Each lane of a stream takes {format_size(verdict.each)} or more, so at most "
            f"{verdict.fit} on this node would fit in the {format_size(self._settings.memory)} "
            "budget. Lower num_workers, or raise --memory."
        )
        self._evict(self._pool.processes[verdict.worker], alone=False)
        owners = (c.id for c in self._scheduler.clients.values() if lane in c.lanes.values())
        if session := self._clients.sessions.get(next(owners, -1)):
            self._clients.dismiss(session, Reset(message, Failure("budget", message)))
