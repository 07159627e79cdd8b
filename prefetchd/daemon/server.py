"""The daemon: feeds events to the scheduler, and carries out the effects that come back."""

from __future__ import annotations

import contextlib
import io
import logging
import os
import signal
import time

from msgspec.structs import replace

from prefetchd.daemon.children import ChildProcesses
from prefetchd.daemon.clients import ClientSession, ClientSockets
from prefetchd.daemon.deadlines import WorkerDeadlines
from prefetchd.daemon.enforcer import BudgetEnforcer
from prefetchd.daemon.loop import EventLoop
from prefetchd.daemon.pool import WorkerPool
from prefetchd.daemon.settings import Endpoint, Settings
from prefetchd.daemon.telemetry.lateness import explain
from prefetchd.daemon.telemetry.monitor import ActivityMonitor
from prefetchd.daemon.telemetry.reports import StatusReporter
from prefetchd.daemon.telemetry.web import HttpServer
from prefetchd.daemon.templates import PendingOpen, Template, Templates
from prefetchd.scheduling import effects as fx
from prefetchd.scheduling.allocator import Block
from prefetchd.scheduling.scheduler import Scheduler
from prefetchd.system.cache_counts import COUNTS_BYTES
from prefetchd.system.limits import raise_soft_limits, usable_cpus
from prefetchd.system.linux import create_memory, free_pages
from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.channel import Files
from prefetchd_client.protocol.encoding import Message, ProtocolError
from prefetchd_client.protocol.failure import Failure
from prefetchd_client.system import PAGE, namespace
from prefetchd_client.text import format_size, size_flag

log = logging.getLogger("prefetchd")

_TICK = 0.25
_LOOK_AT_DYING = 0.002

_LONGEST_TURN = 2.0
"""The most that the daemon's clock advances at once: time spent suspended passes no deadline."""


class Daemon:
    """The whole service on one node: one thread, one loop."""

    def __init__(self, settings: Settings) -> None:
        raise_soft_limits()
        self._settings = settings
        self._now = self._last_served = self._deadlines_due = 0.0
        self._last_turn = time.monotonic()
        self._stopping = False
        self._lingers = True
        self._loop = EventLoop()
        self._children = ChildProcesses()
        self._loop.on_signals(
            {
                signal.SIGCHLD: self._children.reap,
                signal.SIGINT: self._stop,
                signal.SIGTERM: self._stop,
            }
        )
        self._clients = ClientSockets(self._loop, settings.directory, self)
        self._ring = create_memory("prefetchd-ring", settings.ring)
        self._cache = create_memory("prefetchd-cache", settings.cache or COUNTS_BYTES)
        self._spills: dict[int, io.FileIO] = {}
        slots = settings.workers or usable_cpus()
        self._scheduler = Scheduler(slots, settings.ring, spill_room=0, page=PAGE)
        self._pool = WorkerPool(
            self._loop, self._children, self._clients, self._scheduler, lambda: self._now
        )
        self._deadlines = WorkerDeadlines(settings, self._pool, self._scheduler, self._clients)
        shared = self._ring.fileno(), self._cache.fileno()
        self._templates = Templates(
            self._loop, self._children, self._clients, shared, self._forget_dataset
        )
        self._enforcer = BudgetEnforcer(
            settings, self._scheduler, self._pool, self._templates, self._clients
        )
        self._capacity = self._enforcer.capacity
        self._pool.observer = self._enforcer
        self._templates.on_loaded = self._loaded
        self._monitor = ActivityMonitor(self._scheduler, self._pool, self._capacity, self._cache)
        parts = self._scheduler, self._pool, self._templates, self._enforcer, self._monitor
        self._reporter = StatusReporter(settings, *parts, self._ring, self._cache)
        self._remote = None
        if settings.cluster:
            from prefetchd.daemon.remote import RemotePool

            accounts = self._pool.accounts
            core = self._loop, self._children, self._clients, self._scheduler, self._templates
            self._remote = RemotePool(
                settings.cluster, *core, accounts, self._ring, lambda: self._now
            )
            accounts.read_cluster = self._remote.status
            self._pool.on_reference = self._remote.compare
            self._enforcer.bridge_memory = self._remote.memory
        os.chdir("/")  # Or a file in the working directory could pass for a template's module.

    def run(self) -> None:
        memory, ring = format_size(self._settings.memory), format_size(self._settings.ring)
        log.info(
            "Serving %s with %d workers, %s",
            self._settings.directory,
            self._scheduler.slots,
            f"within what is free of {memory}"
            if self._settings.follows_free
            else f"a budget of {memory} and a ring of {ring}",
        )
        try:
            if self._settings.metrics:
                self._serve_metrics(self._settings.metrics)
            while not self._stopping:
                self._turn()
        finally:
            self._clients.close()
            self._children.kill_all()
            # A client that still holds one batch would otherwise keep the whole ring allocated.
            self._free_pages(*self._scheduler.placer.ring.holes)
        log.info("Stopped")

    def status(self) -> m.Status:
        status = self._reporter.status(self._clients.open_sessions, self._now)
        return replace(status, cluster=self._remote.status()) if self._remote else status

    def _serve_metrics(self, endpoint: Endpoint) -> None:
        from prefetchd.daemon.telemetry.metrics import Metrics  # Its imports take time and memory.

        server = HttpServer(self._loop, endpoint, Metrics(self.status).routes)
        log.info("Metrics are at http://%s/metrics", server.endpoint)

    def _turn(self) -> None:
        until_due = min(self._enforcer.due, self._monitor.due, self._deadlines_due) - self._now
        if self._children.dying:
            until_due = min(until_due, _LOOK_AT_DYING)
        self._loop.poll(0 if self._clients.has_mail() else max(0.0, until_due), self._tick)
        self._clients.read_mail()
        self._children.look_at_dying()
        if self._now >= self._deadlines_due:
            self._deadlines_due = self._now + _TICK
            self._deadlines.check(self._now)
            self._templates.check_deadlines(self._now, self._settings.load_timeout)
        self._settle()
        if self._now >= self._enforcer.due:
            self._enforcer.review(self._now)
            self._settle()
        if self._now >= self._monitor.due:
            self._monitor.look(self._now)
            self._settle()
        if self._clients.open_sessions:
            self._last_served = self._now
        elif (linger := self._settings.exit_when_idle) is not None:
            self._stopping |= not self._lingers or self._now - self._last_served > linger

    def _tick(self) -> None:
        last, self._last_turn = self._last_turn, time.monotonic()
        self._now += min(self._last_turn - last, _LONGEST_TURN)

    def _settle(self) -> None:
        while effects := self._scheduler.step(self._now):
            for effect in effects:
                self._perform(effect)
        if self._remote:
            self._remote.dispatch()

    def _loaded(self, template: Template, loaded: m.Loaded) -> None:
        if loaded.most_workers:
            self._scheduler.limit_workers(template.id, loaded.most_workers)
        if loaded.sees_rank:
            self._scheduler.keep_far_ahead(template.id)
        self._enforcer.review(self._now)

    def _forget_dataset(self, template: Template) -> None:
        self._scheduler.forget_dataset(template.id, gently=bool(template.rank_pid))
        self._enforcer.forget_dataset(template.id)
        if self._remote:
            self._remote.forget_dataset(template.id)

    def _stop(self) -> None:
        self._stopping = True

    def _free_pages(self, *blocks: Block) -> None:
        for block in blocks:
            free_pages(self._ring, block.offset, block.size)

    # Events from clients

    def joined(self, session: ClientSession, hello: m.Hello) -> None:
        if self._settings.exit_when_idle is not None:
            self._widen_affinity(set(hello.cpus))
        self._scheduler.join(session.id)
        self._pool.accounts.joined(session, hello.run)
        welcome = m.Welcome(
            session.token, self._scheduler.dispatcher.depth, namespace("mnt"), namespace("pid")
        )
        self._clients.tell(session, welcome, [self._ring.fileno()])
        self._capacity.resize(self._now)  # After the Welcome, since it may send a warning.

    def received(self, session: ClientSession, message: Message, files: Files) -> None:
        match message:
            case m.Pull():
                self._pull(session, message)
            case m.Open():
                self._scheduler.limit_growth(session.id, message.most_workers)
                self._templates.open(PendingOpen(session, message, files))
                self._enforcer.due = self._now
            case m.Close(handle):
                self._templates.close(session, handle)
            case m.Profile(run):
                self._pool.accounts.profile(session, run)
            case m.NoLinger():
                self._lingers = False
            case m.EndLane(lane):
                self._scheduler.end_lane(session.id, lane)
            case m.Renew(handle, count):
                template = self._templates.find(session, handle)
                if count > template.renewals:
                    template.renewals = count
                    self._scheduler.renew(template.id)
            case m.Explain(job):
                reason = explain(self._scheduler, self._pool, session.id, job, self._now)
                self._clients.tell(session, m.Explained(reason))
            case _:
                raise ProtocolError("a second greeting")

    def closed(self, session: ClientSession, keep: list[int] | None) -> None:
        self._scheduler.keep_only(session.id, keep)
        self._templates.close_all(session)

    def left(self, session: ClientSession) -> None:
        self._scheduler.leave(session.id)

    def _pull(self, session: ClientSession, pull: m.Pull) -> None:
        scheduler = self._scheduler
        jobs = scheduler.clients[session.id].jobs
        for job in pull.release:
            scheduler.release(session.id, job, self._now)
        for request in pull.requests:
            if request.job in jobs or len(jobs) >= m.MAX_JOBS:
                raise ProtocolError(f"a job twice, or more than {m.MAX_JOBS} at once")
            dataset = self._templates.find(session, request.handle).id
            scheduler.request(
                session.id,
                request.job,
                dataset,
                request.work,
                self._now,
                request.samples,
                request.lane,
                request.can_restart,
            )
        if pull.waiting is not None:
            scheduler.wait(session.id, pull.waiting, self._now)

    def _widen_affinity(self, cpus: set[int]) -> None:
        """Add a client's CPUs to ours: a daemon that one rank started works for all ranks."""
        own = os.sched_getaffinity(0)
        if not cpus <= own:
            for pid in (0, *self._children.on_exit):
                with contextlib.suppress(OSError):
                    os.sched_setaffinity(pid, own | cpus)
            self._capacity.count_cpus()

    # Effects

    def _perform(self, effect: fx.Effect) -> None:
        match effect:
            case fx.Run(worker, work, place, carried, loss, again):
                if self._open_spill(worker, place):
                    space, fds = self._space(place)
                    task = m.Task(work, space, carried or b"", loss.encode(), again)
                    if self._remote:
                        task, fds = self._remote.with_reference(worker, task, fds)
                    self._pool.run(worker, task, fds)
            case fx.Deliver(client, job, place, size, depth):
                if session := self._clients.sessions.get(client):
                    space, fds = self._space(place)
                    assert space is not None
                    ready = m.Ready(job, space.offset, size, depth)
                    if fds:
                        self._clients.tell(session, ready, fds)
                    else:
                        self._clients.post(session, ready)
                        self._warn_if_cramped(size)
            case fx.Grant(worker, place):
                if self._open_spill(worker, place):
                    self._pool.answer(worker, *self._space(place))
            case fx.Spawn(worker, dataset):
                self._pool.spawn(
                    worker,
                    self._templates.by_id.get(dataset),
                    max(self._capacity.usual, self._scheduler.slots),
                )
            case fx.Kill(worker):
                self._pool.kill(worker)
                if self._remote:
                    self._remote.kill(worker)
            case fx.Reject(client, job, cause):
                if session := self._clients.sessions.get(client):
                    self._clients.post(session, m.NotReady(job, self._failure(cause)))
            case fx.FreePages(block):
                self._free_pages(block)
            case fx.FreeSpill(spill):
                if file := self._spills.pop(spill, None):
                    file.close()

    def _space(self, place: fx.Place | None) -> tuple[m.Space | None, list[int]]:
        if place is None:
            return None, []
        if isinstance(place, Block):
            return m.Space(place.offset, place.size), []
        return m.Space(None, place.size), [self._spills[place.id].fileno()]

    def _open_spill(self, worker: int, place: fx.Place | None) -> bool:
        """Create the memory of a place that is a spill. If that fails, so does the batch."""
        if not isinstance(place, fx.Spill):
            return True
        try:
            self._spills[place.id] = create_memory("prefetchd-spill", place.size)
        except OSError as error:
            message = (
                f"A batch found no room in the ring, and could not spill: {error.strerror}. Give "
                "prefetchd a larger --ring, or raise its ulimit -n."
            )
            if worker in self._scheduler.workers:
                self._scheduler.evict(worker, Failure("daemon", message))
            return False
        self._scheduler.count("spills")
        self._clients.announce(
            "spills",
            f"A batch of {format_size(place.size)} found no room in the ring and spilled, which is "
            f"slow ({self._scheduler.counters['spills']} so far). Give prefetchd a larger --ring.",
        )
        self._enforcer.due = self._now
        return True

    def _warn_if_cramped(self, size: int) -> None:
        """Warn if a client's share cannot hold the two batches that a loop has, and one more."""
        placer = self._scheduler.placer
        is_ring_the_limit = placer.affordable >= placer.ring.size
        if is_ring_the_limit and 3 * size > (share := placer.share):
            self._clients.announce(
                "cramped",
                f"Batches take {format_size(size)}, and each client's share of the ring is "
                f"{format_size(share)}, which leaves no room to prefetch. Start prefetchd with "
                f"--ring {size_flag(self._settings.ring * 4 * size / max(1, share))} or more.",
            )

    def _failure(self, cause: object) -> Failure:
        if isinstance(cause, Failure):
            return cause
        assert isinstance(cause, fx.TooLarge)
        memory, ring = self._enforcer.budget, self._settings.ring
        more = max(3 * cause.size - memory * 3 // 4, cause.size - cause.spill_room)
        return Failure(
            "budget",
            f"A batch takes {format_size(cause.size)}. It finds no room in the "
            f"{format_size(ring)} ring, and only {format_size(cause.spill_room)} of the "
            f"{format_size(memory)} budget is free beside that. Use a smaller batch, or give "
            f"prefetchd {self._settings.memory_flag(more)} or more.",
        )
