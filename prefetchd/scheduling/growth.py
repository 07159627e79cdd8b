"""Grows the pool past the CPUs while its workers sleep on reads, and shrinks it again."""

from __future__ import annotations

import math

UNUSED_FOR = 5.0
"""Seconds until slots, and then workers, that nothing has used are given up."""

_SMOOTHING = 0.4  # The weight of the newest look.
_CPUS_IDLE = 0.75  # With less of the CPUs in use than this, more workers can gain.
_SLOW_SMOOTHING = 0.1  # A short sleep in each batch shows only in many looks.
_NOTABLE_SLEEP = 0.04
_AHEAD = 8  # Slots for each busy worker. Requests follow the slots, but a whole batch later.


def most_slots(cpus: int) -> int:
    return max(64, 8 * cpus)


class PoolGrowth:
    """Decides how many batches to compute at once, when `--workers` does not say."""

    def __init__(self) -> None:
        self._slots = 0
        self._busy = self._computing = self._peak = self._peak_since = self._asleep = 0.0

    def slots(self, cpus: int) -> int:
        return max(cpus, self._slots)

    def observe(self, now: float, cpus: int, busy: float, computing: float, room: int) -> None:
        """Takes one look at the pool, of about ten a second.

        `busy` workers have a batch in hand, and want `computing` CPUs between them. `room` is the
        size that the pool may grow to, which is 0 unless a rank is waiting.
        """
        self._busy += _SMOOTHING * (busy - self._busy)
        self._computing += _SMOOTHING * (computing - self._computing)
        self._peak = max(self._peak, self._busy)
        slots = self.slots(cpus)
        fills_cpus = cpus * self._busy / max(self._computing, 1e-9)
        if self._computing > cpus:
            slots = min(slots, max(int(fills_cpus), slots * 7 // 8))
        elif self._computing < _CPUS_IDLE * cpus and fills_cpus * _CPUS_IDLE > slots:
            slots = max(slots, int(min(2 * slots, fills_cpus, _AHEAD * self._busy, room)))
        asleep = min(0.5, max(0, busy - computing) / max(busy, 1))
        self._asleep += _SLOW_SMOOTHING * (asleep - self._asleep)
        if self._asleep > _NOTABLE_SLEEP:  # A few more, to compute while the others wait.
            spare = math.ceil(cpus / (1 - self._asleep))
            slots = max(slots, min(spare, max(room, self._slots)))
        if now - self._peak_since > UNUSED_FOR:
            slots = min(slots, math.ceil(1.25 * self._peak))
            self._peak, self._peak_since = self._busy, now
        self._slots = min(slots, most_slots(cpus))
