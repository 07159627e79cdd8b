"""Keeps workers free for clients with quick batches, beside clients with slow ones.

A batch is never interrupted. If one that takes 30 s could have any worker that is free for a
moment, slow batches would soon have them all, and a rank that needs a batch every 50 ms would
stand still. So slow batches are kept off as many workers as the quick clients use, up to half.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from prefetchd.scheduling.state import ClientState

_SLOWER = 4  # Batches that differ by less share well enough by taking turns.
_BRIEF = 0.1  # Seconds. So do batches as short as this.
_MARGIN = 1.25


@dataclass(frozen=True, slots=True)
class Reservation:
    """Workers that batches longer than `seconds` must leave to others."""

    seconds: float
    workers: int

    def bars(self, client: ClientState, clients: Collection[ClientState], slots: int) -> bool:
        if client.batch_seconds <= self.seconds:
            return False
        slow = sum(other.running for other in clients if other.batch_seconds > self.seconds)
        return slow >= slots - min(self.workers, slots // 2)


def reservations(active: Collection[ClientState], depth: int, now: float) -> Iterator[Reservation]:
    """Yield the reservations, shortest first. Each includes the workers of those before it."""
    wishes = []
    for client in active:
        if math.isfinite(client.batch_seconds):
            step = max(client.step_seconds(now), 1e-6)
            covered = step * depth / 2  # A wait that its prefetched batches hide.
            bearable = max(_BRIEF, _SLOWER * client.batch_seconds, covered)
            wishes.append((bearable, _MARGIN * client.batch_seconds / step))
    total, reserved = 0.0, 0
    for seconds, workers in sorted(wishes):
        total += workers
        if total > reserved:
            reserved = math.ceil(total)
            yield Reservation(seconds, reserved)
