"""Chooses which of a profiled loader's batches are looked at closely, since that slows them."""

from __future__ import annotations

from prefetchd_client.protocol.figures import BatchCost, LoaderFigures, Probing

_SAMPLED_FIRST, _SAMPLED_SHARE = 1.0, 0.08
"""Stacks are sampled for this many of a loader's seconds in workers, and then this share."""
_TRACED_FOR_EACH_SLOT = 3  # Batches whose allocations are traced, at most.


class ProbeSchedule:
    """Decides what workers probe in the batches of one loader, for the length of one profile."""

    def __init__(self) -> None:
        self._sampling_credit = _SAMPLED_FIRST
        self._has_warm_steps = False  # Whether any batch but a worker's first has been sampled.
        self._traced_batches = 0

    def choose(self, figures: LoaderFigures, is_workers_first: bool, slots: int) -> Probing:
        """Return what to probe in a batch that is about to start, in a pool of `slots` workers."""
        grows = figures.worker_growth or figures.replaced_workers or figures.evicted_workers
        if grows and not figures.leak and self._traced_batches < _TRACED_FOR_EACH_SLOT * slots:
            self._traced_batches += 1
            return "allocations"
        # A worker's first batch is mostly its warming up, so it is sampled only for want of others.
        is_sampled = not self._has_warm_steps if is_workers_first else self._sampling_credit > 0
        return "stacks" if is_sampled else "files"

    def charge(self, cost: BatchCost) -> None:
        """Count a finished batch. Each earns time for sampling, and a sampled one spends it."""
        is_charged = bool(cost.steps) and cost.age > cost.samples
        self._has_warm_steps |= is_charged
        self._sampling_credit += (cost.computing + cost.blocked) * (_SAMPLED_SHARE - is_charged)
