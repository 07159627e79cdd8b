"""Acts on workers that make no progress on a sample, or that do not leave when they should.

By default a slow sample is never cut short, since DataLoader would wait for it. Its rank is told,
another worker tries beside it if the work can move, and only after a very long time does it fail.
With `--sample-timeout`, the worker is ended at that time and its batch is tried again.
"""

from __future__ import annotations

import logging

from prefetchd.daemon.clients import ClientSockets
from prefetchd.daemon.pool import WorkerPool, WorkerProcess, stuck_advice
from prefetchd.daemon.settings import Settings
from prefetchd.scheduling.scheduler import Scheduler
from prefetchd.system.worker_status import StatusSnapshot, ask_for_stacks, read_worker_status
from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.failure import Failure
from prefetchd_client.system import LEAVING_TAKES

log = logging.getLogger("prefetchd")

_START_TIME = 5.0
"""The least that a worker is given to start, however short --sample-timeout is."""

_STACKS_TAKE = 1.0
_UNKILLABLE_AFTER = 10.0
"""A process stuck in the kernel with SIGKILL pending never runs again, so it counts as dead."""


class WorkerDeadlines:
    """Looks at each worker a few times a second."""

    def __init__(
        self, settings: Settings, pool: WorkerPool, scheduler: Scheduler, clients: ClientSockets
    ) -> None:
        self._settings, self._pool = settings, pool
        self._scheduler, self._clients = scheduler, clients

    def check(self, now: float) -> None:
        for process in list(self._pool.processes.values()):
            if process.killed_at is not None:
                self._check_leaving(process, now - process.killed_at)
            elif process.template and process.template.link.closed:
                process.orphaned_at = process.orphaned_at or now
                if now - process.orphaned_at > LEAVING_TAKES:
                    self._scheduler.retire(process.id)
            elif process.busy:
                self._check_progress(process, now)

    def _check_leaving(self, process: WorkerProcess, seconds: float) -> None:
        if seconds > LEAVING_TAKES:
            self._pool.kill_now(process)
        if seconds > _UNKILLABLE_AFTER and process.pid:
            self._pool.write_off(process, "could not be killed")

    def _check_progress(self, process: WorkerProcess, now: float) -> None:
        status, settings = read_worker_status(process.status_file), self._settings
        if status.notes != process.notes:
            process.notes, process.since, process.stacks_asked_at = status.notes, now, None
        is_last = bool(settings.sample_timeout or process.reported)
        limit = settings.give_up_after if is_last else settings.overdue_after
        if now - process.since <= max(limit, 0 if process.pid else _START_TIME):
            return
        if process.pid and process.stacks_asked_at is None:
            process.stacks_asked_at = now
            ask_for_stacks(process.status_file, process.pid)
        elif status.stacks or now - (process.stacks_asked_at or 0) > _STACKS_TAKE:
            process.stacks_asked_at = None
            (self._give_up if is_last else self._report)(process, status, limit)

    def _report(self, process: WorkerProcess, status: StatusSnapshot, seconds: float) -> None:
        job, process.reported = self._scheduler.workers[process.id].job, True
        is_rival = job is not None and job.rival is not None
        beside = " Another worker tries it too." if self._scheduler.overdue(process.id) else ""
        file = f" ({status.file})" if status.file else ""
        report = (
            f"worker {process.pid} has been on it{file} for {seconds:g} s, and has "
            f"{self._settings.give_up_after:g} s in all.{beside}\n{status.stacks.rstrip()}"
        )
        log.warning("A sample is overdue: %s", report)
        if job and not is_rival and (session := self._clients.sessions.get(job.client.id)):
            self._clients.tell(session, m.Overdue(job.id, status.slot, report))

    def _give_up(self, process: WorkerProcess, status: StatusSnapshot, seconds: float) -> None:
        process.stuck = f"made no progress in {seconds:g} s and was ended"
        if self._settings.sample_timeout:
            self._scheduler.retire(process.id)
        else:
            message = f"its worker {process.stuck}.{stuck_advice(process)}"
            failure = Failure("sample", message, status.slot, status.file, status.stacks)
            self._scheduler.evict(process.id, failure)
        if not process.pid:
            self._pool.kill_template(process)
