"""Sets the pool's size: what the work wants, within the budget and the limits of the system."""

from __future__ import annotations

import logging
import sys

from prefetchd.daemon.clients import ClientSockets
from prefetchd.daemon.settings import Settings
from prefetchd.scheduling.budget import Budget
from prefetchd.scheduling.growth import PoolGrowth
from prefetchd.scheduling.scheduler import Scheduler
from prefetchd.system.limits import file_limit, usable_cpus
from prefetchd_client.text import format_size

log = logging.getLogger("prefetchd")

_FILES_PER_WORKER = 4  # Its socket, its status and two readings of its memory.
_FILES_PER_CLIENT = 3  # Its two sockets, and its template's.
_SPARE_FILES = 64  # The daemon's own, and those of spills, scrapers and clients about to join.
_RETRY_AFTER = 60.0


class PoolCapacity:
    """Tells the scheduler how many workers may run and live, and the user why if they are few."""

    def __init__(
        self, settings: Settings, scheduler: Scheduler, budget: Budget, clients: ClientSockets
    ) -> None:
        self.cpus = usable_cpus()
        self._settings, self._scheduler = settings, scheduler
        self._budget, self._clients = budget, clients
        self._growth = PoolGrowth()
        self._startable, self._retry_at = sys.maxsize, 0.0
        self.short_of_memory = 0  # The usual slots that the budget has no room for.

    @property
    def usual(self) -> int:
        """The number of slots that the user expects. Having fewer is worth a warning."""
        return self._settings.workers or self.cpus

    def count_cpus(self) -> None:
        self.cpus = usable_cpus()

    def observe(self, now: float, busy: float, computing: float) -> None:
        if not self._settings.workers:
            room = min(self._scheduler.useful_slots(), self._budget.slots(sys.maxsize, now))
            self._growth.observe(now, self.cpus, busy, computing, room)
            self.resize(now)

    def could_not_start(self, reason: str, living: int, now: float) -> None:
        """Hold the pool well below the size that the system refused: ranks need processes too."""
        self._startable, self._retry_at = max(1, living * 3 // 4), now + _RETRY_AFTER
        self._clients.announce(
            "processes", f"The pool is held to {self._startable} workers, since one more {reason}."
        )
        self.resize(now)

    def resize(self, now: float) -> None:
        if now > self._retry_at:
            self._startable = sys.maxsize
        self._report_memory_shortage(now)
        slots = self._budget.slots(self._settings.workers or self._growth.slots(self.cpus), now)
        allowed = min(self._startable, self._workers_with_files(slots))
        living = min(allowed, self._budget.most_workers(slots, now))
        self._scheduler.resize(min(slots, allowed), living, self._budget.spill_room())

    def _workers_with_files(self, wanted: int) -> int:
        """Return how many workers the limit on open files allows, and warn if that is too few."""
        limit, others = file_limit(), _SPARE_FILES + _FILES_PER_CLIENT * len(self._clients.sessions)
        workers = max(1, (limit - others) // _FILES_PER_WORKER)
        if workers < wanted and self._clients.open_sessions:
            self._clients.announce(
                "files",
                f"The pool is held to {workers} of {wanted} workers, since the daemon may have "
                f"only {limit} open files. Raise the hard limit (ulimit -Hn) to "
                f"{others + 2 * wanted * _FILES_PER_WORKER} or more.",
            )
        return workers

    def _report_memory_shortage(self, now: float) -> None:
        budget, slots = self._budget, self._budget.slots(self.usual, now)
        before, self.short_of_memory = self.short_of_memory, self.usual - slots
        if self.short_of_memory > before:
            need = budget.need(now)
            self._clients.announce(
                "shrinking",
                f"Memory is short, so the pool shrinks to {slots} of {self.usual} "
                f"workers: a batch takes {format_size(need)} to compute, and "
                f"{format_size(budget.free)} is free. Give "
                f"{self._settings.memory_flag(need * self.usual - budget.free)} to use them all.",
            )
        elif self.short_of_memory < before:
            log.info("The pool grows to %d workers", slots)
