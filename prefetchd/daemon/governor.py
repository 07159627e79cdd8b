"""Takes memory readings for the budget, and carries out its verdicts."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

from prefetchd.daemon.pool import Pool, Process
from prefetchd.daemon.settings import Settings
from prefetchd.daemon.templates import Templates
from prefetchd.scheduling.budget import MAX_GROWTH, MIB, MIN_NEED, Budget, Evict, Usage
from prefetchd.scheduling.effects import Spill
from prefetchd.scheduling.scheduler import Scheduler
from prefetchd.system.linux import COMPILER
from prefetchd.system.memory import Gauge, children_named, rss_anon, rss_unreclaimable
from prefetchd.system.worker_status import read_worker_status
from prefetchd_client.wire.errors import Failure
from prefetchd_client.wire.text import format_size, size_flag

log = logging.getLogger("prefetchd")

_LONGEST_WAIT = 0.25
_COMPILER_MARGIN = 48 * MIB  # What one can gain between two readings.
_FRESH_FOR = 0.02  # Quick batches share one reading.
_EXACT_DUTY = 0.05  # The part of the daemon's time that optional exact readings may take.
_REPORT_TIME = 0.01


@dataclass(slots=True)
class _Meter:
    gauge: Gauge
    read_at: float = 0.0
    slot: int | None = None  # The sample in hand at the last reading,
    before_slot: int = 0  # and the size at the last reading before it.


class Governor:
    def __init__(
        self,
        settings: Settings,
        scheduler: Scheduler,
        pool: Pool,
        templates: Templates,
        announce: Callable[[str, str], None],
    ) -> None:
        self.most_slots = scheduler.slots
        self._announce = announce
        self.due = 0.0
        self._settings, self._scheduler = settings, scheduler
        self._pool, self._templates = pool, templates
        self._budget = Budget(settings.memory - settings.ring - settings.cache, os.cpu_count() or 1)
        self._meters: dict[int, _Meter] = {}
        self._exact_due = 0.0

    # What the pool reports

    def spawned(self, worker: int, dataset: int) -> None:
        self._budget.workers[worker] = Usage(dataset)

    def started(self, worker: int, pid: int, inherited: int) -> None:
        if worker in self._budget.workers:
            self._meters[worker] = _Meter(Gauge(pid, inherited))

    def began(self, worker: int, now: float) -> None:
        if worker in self._budget.workers:
            self._budget.began(worker)
            self.due = min(self.due, now + self._budget.patience(self._scheduler.slots))

    def ended(self, worker: int, now: float) -> None:
        meter, usage = self._meters.get(worker), self._budget.workers.get(worker)
        if meter is None or usage is None:
            return
        meter.slot = None
        if usage.settled is None or now - meter.read_at > _FRESH_FOR:
            self._read(worker, now)
            unseen = meter.gauge.doubt > MIN_NEED
            if unseen and (usage.settled is None or self._may_be_overgrown(usage, meter.gauge)):
                self._read_exactly(worker, now, optional=True)
        meter.before_slot = usage.size
        if self._budget.ended(worker, self._scheduler.slots):
            self._scheduler.counters["replaced workers"] += 1
            self.gone(worker)
            self._scheduler.retire(worker)

    def gone(self, worker: int) -> None:
        self._meters.pop(worker, None)
        self._budget.workers.pop(worker, None)

    def forget_dataset(self, dataset: int) -> None:
        self._budget.forget_dataset(dataset)
        self._meters = {w: meter for w, meter in self._meters.items() if w in self._budget.workers}

    # The regular look at everything

    def review(self, now: float) -> None:
        budget, scheduler = self._budget, self._scheduler
        sizes = {t.id: rss_unreclaimable(t.pid) for t in self._templates.by_id.values()}
        loading = {t.id: sizes[t.id] for t in self._templates.by_id.values() if t.info is None}
        budget.fixed = rss_anon(os.getpid()) + sum(sizes.values())
        budget.spilled = scheduler.space.spilled
        largest = max((client.estimate or 0 for client in scheduler.clients.values()), default=0)
        budget.reserve = min(largest, budget.free // 2)
        for worker in self._meters:
            self._read(worker, now)
            job = scheduler.workers[worker].job
            spilling = job and isinstance(job.place, Spill) and job.size
            budget.workers[worker].spill = spilling or 0
        doubt = sum(meter.gauge.doubt for meter in self._meters.values())
        for worker, meter in sorted(self._meters.items(), key=lambda pair: -pair[1].gauge.doubt):
            if doubt > max(budget.headroom, MIN_NEED):
                doubt -= meter.gauge.doubt
                self._read_exactly(worker, now, optional=False)
        budget.fixed += self._compilers_that_fit()
        while verdict := budget.relieve(loading, now):
            if isinstance(verdict, Evict):
                self._evict(self._pool.processes[verdict.worker], verdict.alone)
            else:
                size = loading.pop(verdict.dataset)
                budget.fixed -= size
                self._refuse(verdict.dataset, size)
        self._resize(now)
        scheduler.space.spill_room = budget.spill_room()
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
        holders = [template.pid for template in self._templates.by_id.values()]
        return {
            "daemon": rss_anon(os.getpid()),
            "datasets": sum(map(rss_unreclaimable, holders + self._compilers())),
            "workers": sum(meter.gauge.size for meter in self._meters.values()),
        }

    def _compilers(self) -> list[int]:
        templates = (t for t in self._templates.by_id.values() if t.built_in)
        return [pid for template in templates for pid in children_named(template.pid, COMPILER)]

    def _compilers_that_fit(self) -> int:
        """Their memory. They only buy speed, so they go before any worker does."""
        compilers = self._compilers()
        size = sum(map(rss_anon, compilers))
        if not compilers or size + _COMPILER_MARGIN <= self._budget.headroom:
            return size
        for pid in compilers:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self._announce(
            "compiler",
            "The budget has no room to compile the kernels for seek points, so crops are slower. "
            "Run `python -m prefetchd.data.seek` once, or give prefetchd more --memory.",
        )
        return 0

    def _may_be_overgrown(self, usage: Usage, gauge: Gauge) -> bool:
        most = gauge.size + gauge.doubt
        grown = most - (usage.settled or 0) > MAX_GROWTH
        return grown or self._budget.is_overgrown(usage, most, self._scheduler.slots)

    def _read(self, worker: int, now: float) -> None:
        meter = self._meters[worker]
        before, meter.read_at = meter.gauge.size, now
        meter.gauge.read()
        self._budget.read(worker, meter.gauge.size)
        if meter.gauge.size > before:
            slot = read_worker_status(self._pool.processes[worker].status_file).slot
            if slot != meter.slot:
                meter.slot, meter.before_slot = slot, before

    def _read_exactly(self, worker: int, now: float, optional: bool) -> None:
        if optional and now < self._exact_due:
            return
        begun, gauge = time.perf_counter(), self._meters[worker].gauge
        processes = self._pool.processes
        gauge.read_exactly(
            sum(p.template is processes[worker].template for p in processes.values())
        )
        self._budget.read(worker, gauge.size)
        self._exact_due = now + (time.perf_counter() - begun) / _EXACT_DUTY

    def _resize(self, now: float) -> None:
        slots, before = self._budget.slots(self.most_slots, now), self._scheduler.slots
        self._scheduler.slots = slots
        if slots < before:
            need = self._budget.need(now)
            enough = self._settings.memory + need * self.most_slots - self._budget.free
            self._announce(
                "shrinking",
                f"Memory is short, so the pool shrinks to {slots} of {self.most_slots} workers: a "
                f"batch takes {format_size(need)} to compute, and {format_size(self._budget.free)} "
                f"is free. Give --memory {size_flag(self._with_its_ring(enough))} to use them all.",
            )
        elif slots > before:
            log.info("The pool grows to %d workers", slots)

    def _evict(self, process: Process, alone: bool) -> None:
        meter = self._meters.pop(process.id, None)
        self._scheduler.counters["evicted workers"] += 1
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
        self._scheduler.evict(process.id, failure)

    def _refuse(self, dataset: int, size: int) -> None:
        template = self._templates.by_id[dataset]
        memory = self._settings.memory
        left = self._budget.free - self._budget.known_need()
        enough = size_flag(self._with_its_ring(memory - left + 2 * size))
        message = (
            f"{template.name} takes {format_size(size)} or more, and {format_size(max(0, left))} "
            f"of the {format_size(memory)} budget is free for it. "
            f"Start prefetchd with --memory {enough} or more."
        )
        self._templates.refuse(template, Failure("budget", message))

    def _with_its_ring(self, enough: int) -> float:
        """By default the ring grows with the budget, and takes a quarter of any raise."""
        return self._settings.memory + (enough - self._settings.memory) * 4 / 3
