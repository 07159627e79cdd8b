"""What the templates that ranks fork cost beyond the ranks themselves.

At first such a template shares every page with its rank, and costs nothing. Each page that the rank
then rewrites leaves the template a copy. So a family (a rank, its templates and their workers) is
charged its summed `Pss_Anon`, less what the rank would take alone.
"""

from __future__ import annotations

import time
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from prefetchd.system.memory import missing_readings, rss_anon, shared_out

_DUTY = 0.05  # Of one core.
_LEAST_PAUSE = 0.1


@dataclass(frozen=True)
class Family:
    """Pids. Each worker comes with what it inherited, since the rest is counted as its own."""

    rank: int
    templates: frozenset[int]
    workers: dict[int, int]


class FamilyMeter:
    """Reads one family after another, on a thread: a reading walks every page of every member."""

    def __init__(self) -> None:
        self._costs: dict[int, int] = {}  # By template.
        self._reader = ThreadPoolExecutor(1, "prefetchd-meter")
        self._reading: Future[tuple[Family, int | None, float]] | None = None
        self._due, self._turn = 0.0, 0

    def cost(self, template: int) -> int:
        return self._costs.get(template, 0)

    def review(self, families: Collection[Family], now: float) -> None:
        """A member that came or went during a reading would spoil its sum."""
        present = {family.rank: family for family in families}
        if self._reading and self._reading.done():
            (read, cost, seconds), self._reading = self._reading.result(), None
            same = present.get(read.rank)
            if (
                same
                and (same.templates, same.workers.keys()) == (read.templates, read.workers.keys())
                and cost is not None
            ):
                self._costs |= dict.fromkeys(read.templates, max(0, cost) // len(read.templates))
            self._due = now + max(_LEAST_PAUSE, seconds / _DUTY)
        self._costs = {pid: self.cost(pid) for family in families for pid in family.templates}
        if families and not self._reading and now >= self._due and not missing_readings():
            self._turn += 1
            self._reading = self._reader.submit(_read, list(families)[self._turn % len(families)])


def _read(family: Family) -> tuple[Family, int | None, float]:
    begun, members = time.thread_time(), (family.rank, *family.templates, *family.workers)
    held = sum(map(rss_anon, family.templates)) + sum(family.workers.values())
    cost = held - sum(map(shared_out, members))
    return family, cost if all(map(rss_anon, members)) else None, time.thread_time() - begun
