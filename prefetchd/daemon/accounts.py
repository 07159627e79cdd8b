"""Keeps each loader's own figures, and passes its batches on to whoever profiles it."""

from __future__ import annotations

import logging
import weakref
import zlib
from collections import deque
from collections.abc import Callable
from typing import Literal

from msgspec.structs import replace

from prefetchd.daemon.clients import ClientSession, ClientSockets
from prefetchd.daemon.templates import Template
from prefetchd.profiling.growth import GrowthTrend
from prefetchd.profiling.schedule import ProbeSchedule
from prefetchd.scheduling.scheduler import Scheduler
from prefetchd.scheduling.state import Job
from prefetchd.system.memory import rss_anon
from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.figures import (
    BatchCost,
    LoaderFigures,
    LoaderTotals,
    NodeUse,
    Probing,
    SlowSample,
    no_figures,
)
from prefetchd_client.protocol.status import ClusterStatus
from prefetchd_client.system import peer_pid
from prefetchd_client.text import one_line

log = logging.getLogger("prefetchd")

WorkerEnd = Literal["replaced workers", "lost workers", "evicted workers"]

_LEAST_RANK_LEAK = 64 * 2**20
_SLOWEST_KEPT = 3
_AT_ONCE = 0.1  # A rank that waits this soon after a batch began had none prefetched.
_TELL_EVERY = 1.0
_READ_NODE_EVERY = 0.25
_MOST_BACKLOG = 128
_UNKNOWN_COST = BatchCost(0, 0.0, 0.0, 0.0, 0.0, None, 0, 0.0, 0)


class _Account:
    """One loader's figures, and what it takes to keep them."""

    def __init__(self, session: ClientSession, run: str) -> None:
        self.figures = LoaderFigures(session.id, session.rank, session.pid, LoaderTotals(), run)
        self.pid = peer_pid(session.link.channel.socket)  # 0 if it is in another container.
        self.rank_trend = GrowthTrend(_LEAST_RANK_LEAK)
        self.medians: deque[float] = deque(maxlen=31)
        self.oldest_worker = 0
        self.template = -1
        self.pool_seconds = 0.0  # The pool's computing at this loader's last batch.
        self.tell_at = 0.0
        self.probes = ProbeSchedule()

    def add(self, job: Job, cost: BatchCost, now: float) -> None:
        figures, totals = self.figures, self.figures.totals
        totals.batches += 1
        totals.samples += cost.samples
        totals.worker_seconds += cost.seconds
        totals.computing_seconds += cost.computing
        totals.blocked_seconds += cost.blocked
        self.add_wait(job, now)
        figures.lanes = max(figures.lanes, len(job.client.lanes))
        if cost.median:
            self.medians.append(cost.median)
        if cost.age >= self.oldest_worker:  # A young one may only be warming up.
            self.oldest_worker, figures.worker_growth = cost.age, cost.growth
        figures.leak = figures.leak or cost.leak
        self.rank_trend.observe(totals.batches, lambda: rss_anon(self.pid))
        figures.rank_growth = self.rank_trend.rate
        if cost.slowest:
            self._add_slow(cost.slowest)

    def add_wait(self, job: Job, now: float) -> None:
        totals, since = self.figures.totals, job.waited_since
        totals.seconds = now - (job.client.first_request or 0.0)
        totals.wait_seconds = job.client.waited(now)
        is_first = job.leading and totals.batches <= max(1, len(job.client.lanes))
        if since is not None and (is_first or (job.leading and since - job.started < _AT_ONCE)):
            totals.starts += 1
            totals.start_seconds += now - since

    def _add_slow(self, sample: SlowSample) -> None:
        kept = self.figures.slowest
        if len(kept) == _SLOWEST_KEPT and sample.seconds <= kept[-1].seconds and not sample.file:
            return
        by_index: dict[str, SlowSample] = {}
        for other in sorted([*kept, sample], key=lambda slow: -slow.seconds):
            longest = by_index.get(other.index, other)
            by_index[other.index] = replace(longest, file=longest.file or other.file)
        self.figures.slowest = tuple(by_index.values())[:_SLOWEST_KEPT]
        if self.figures.slowest != kept:
            self.tell_at = 0.0

    def current(self) -> LoaderFigures:
        if self.medians:
            self.figures.median_seconds = sorted(self.medians)[len(self.medians) // 2]
        return self.figures


class LoaderAccounts:
    """Charges each batch, and each worker's end, to the loader that it was for.

    A loader is sent its figures about once a second. So `stats()` and the summary of `run` need not
    ask the daemon, and say nothing of other jobs.
    """

    def __init__(self, scheduler: Scheduler, clients: ClientSockets) -> None:
        self.read_node: Callable[[], NodeUse] = NodeUse
        self.read_cluster: Callable[[], ClusterStatus | None] = lambda: None
        self._scheduler, self._clients = scheduler, clients
        self._accounts = weakref.WeakKeyDictionary[ClientSession, _Account]()
        self._profilers: dict[ClientSession, str] = {}  # With the run that each asked for.
        self._last_served: dict[int, int] = {}  # Each worker's latest client.
        self._pool_seconds = 0.0
        self._node, self._node_due = NodeUse(), 0.0

    def joined(self, session: ClientSession, run: str) -> None:
        self._accounts[session] = _Account(session, run)

    def profile(self, session: ClientSession, run: str) -> None:
        """Send this client every batch of that run, or of all jobs, for as long as it stays."""
        self._profilers[session] = run
        for account in self._accounts.values():
            account.probes = ProbeSchedule()

    def figures_of(self, session: ClientSession) -> LoaderFigures:
        account = self._accounts.get(session)
        return account.current() if account else no_figures()

    def begin(self, worker: int) -> Probing:
        """Return what the worker is to look at in the batch that it has just been given."""
        state = self._scheduler.workers.get(worker)
        if not (state and state.job):
            return ""
        is_first = worker not in self._last_served
        self._last_served[worker] = state.job.client.id
        if not (self._profilers and (session := self._session_of(worker))):
            return ""
        if not self._profilers_of(account := self._accounts[session]):
            return ""
        return account.probes.choose(account.figures, is_first, self._scheduler.slots)

    def computed(
        self, worker: int, pid: int, template: Template | None, cost: BatchCost | None, now: float
    ) -> None:
        """Charge a batch to its loader. Call it before the scheduler ends the rank's wait."""
        job, session = self._scheduler.workers[worker].job, self._session_of(worker)
        if not (job and session and template and cost and cost.samples):
            return
        account = self._accounts[session]
        figures = account.figures
        if figures.totals.batches:
            figures.totals.others_seconds += self._pool_seconds - account.pool_seconds
        account.pool_seconds = self._pool_seconds = self._pool_seconds + cost.computing
        if template.id != account.template:
            account.template, figures.templates = template.id, figures.templates + 1
            figures.dataset = template.short_name
            figures.variant = zlib.crc32(template.info or b"")
        account.add(job, cost, now)
        self._pass_on(session, job, cost, pid, now)

    def computed_remotely(self, worker: int, size: int, now: float) -> None:
        """As `computed`, for a batch of this size from a cluster, whose cost is not known."""
        job = self._scheduler.workers[worker].job
        if job and (session := self._clients.sessions.get(job.client.id)):
            account = self._accounts[session]
            account.figures.totals.remote_batches += 1
            account.figures.totals.remote_bytes += size
            account.add_wait(job, now)
            self._pass_on(session, job, _UNKNOWN_COST, 0, now)

    def _pass_on(
        self, session: ClientSession, job: Job, cost: BatchCost, pid: int, now: float
    ) -> None:
        """Tell the loader its figures if they are due, and tell its profilers of the batch."""
        account = self._accounts[session]
        if now >= account.tell_at or cost.leak:
            self._tell(session, now)
        if self._profilers and (profilers := self._profilers_of(account)):
            account.probes.charge(cost)
            times = job.started, job.waited_since, now
            sizes = rss_anon(account.pid), self._node.memory
            message = m.Profiled(account.current(), cost, pid, *times, *sizes)
            for profiler in profilers:  # One that lags sees the gap in the totals.
                if profiler.link.channel.backlog < _MOST_BACKLOG:
                    self._clients.tell(profiler, message)

    def count_end(self, worker: int, end: WorkerEnd, now: float) -> None:
        """Count a worker that ends before its time, for the daemon and for its last loader."""
        self._scheduler.count(end)
        if not (session := self._session_of(worker)):
            return
        figures, field = self._accounts[session].figures, end.replace(" ", "_")
        setattr(figures, field, count := getattr(figures, field) + 1)
        if end != "lost workers" and count.bit_count() == 1:  # The pool logs each lost one.
            whose = f"{one_line(figures.dataset)}, rank {session.rank}"
            log.warning("Workers %s for their memory so far: %d (%s)", end.split()[0], count, whose)
        self._tell(session, now)

    def forget(self, worker: int) -> None:
        self._last_served.pop(worker, None)

    def look(self, now: float, seconds: float, no_room: bool, no_memory: bool) -> None:
        """Note what has kept workers unused for these seconds, for the loaders that waited."""
        for session in self._clients.open_sessions:
            client, account = self._scheduler.clients[session.id], self._accounts[session]
            if client.awaited and client.queue:
                account.figures.totals.no_room_seconds += seconds * no_room
                account.figures.totals.no_memory_seconds += seconds * no_memory
            if client.jobs:
                self._note_memory(account.figures, now)

    def _session_of(self, worker: int) -> ClientSession | None:
        session = self._clients.sessions.get(self._last_served.get(worker, -1))
        return None if session is None or session.closed else session

    def _profilers_of(self, account: _Account) -> list[ClientSession]:
        self._profilers = {s: run for s, run in self._profilers.items() if not s.closed}
        wanted = "", account.figures.run
        return [session for session, run in self._profilers.items() if run in wanted]

    def _tell(self, session: ClientSession, now: float) -> None:
        self._note_memory(figures := self.figures_of(session), now)
        self._accounts[session].tell_at = now + min(_TELL_EVERY, figures.totals.seconds / 20)
        self._clients.post(session, m.Measured(figures))

    def _note_memory(self, figures: LoaderFigures, now: float) -> None:
        if now >= self._node_due:
            self._node = replace(self.read_node(), cluster=self.read_cluster())
            self._node_due = now + _READ_NODE_EVERY
        figures.node = replace(
            self._node,
            memory=max(self._node.memory, figures.node.memory),
            old_pages=max(self._node.old_pages, figures.node.old_pages),
        )
