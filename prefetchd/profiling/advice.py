"""Finds what made one job wait, from its own figures, and what changing that would gain."""

from __future__ import annotations

import math
from collections.abc import Sequence

from msgspec import Struct

from prefetchd.profiling.recording import RankLoader
from prefetchd.profiling.report import LoaderSummary, totals_of
from prefetchd_client.protocol.figures import FED
from prefetchd_client.text import one_line, size_flag

_NOTABLE = 0.25
_WORTH_SAYING = 0.03  # Of a job's time.
_MOST_TIMES = 4  # No advice multiplies workers or CPUs by more.


class Verdict(Struct):
    """What limits a job, and what to change."""

    cause: str
    advice: str


class WaitCase:
    """Finds why a job waited for one loader, the one that it waited for most.

    Each possible cause is a method, which returns its advice, or None if it is not to blame.
    `waiting` is the share of its time that the job's worst rank waited. The others wait for that
    one at each step, so gains are reckoned from it.
    """

    def __init__(
        self,
        summary: LoaderSummary,
        loaders: Sequence[RankLoader],
        job: Sequence[RankLoader],
        waiting: float,
    ) -> None:
        self._summary, self._totals = summary, totals_of(loaders)
        self._figures = [loader.figures for loader in loaders]
        self._node, self._ranks = self._figures[-1].node, len(summary.ranks)
        self._lanes = max(figures.lanes for figures in self._figures)
        self._waited = sum(loader.wait_seconds for loader in loaders)
        self._job_waited = sum(loader.wait_seconds for loader in job)
        self._waiting = waiting
        self._seconds = max(1e-9, sum(loader.seconds for loader in loaders) / self._ranks)
        # A loader whose every batch is a start prefetches nothing, which is another matter.
        has_starts = self._totals.starts <= max(self._ranks, self._totals.batches / 2)
        self._at_starts = min(self._waited, self._totals.start_seconds) * has_starts
        job_computing = totals_of(job).computing_seconds - self._totals.computing_seconds
        others = max(figures.totals.others_seconds for figures in self._figures)
        other_ranks = self._totals.computing_seconds * (1 - 1 / self._ranks)
        self._other_jobs = max(0.0, others - job_computing - other_ranks)

    def verdict(self) -> Verdict:
        causes = (
            ("rank", self._rank),
            ("sample", self._sample),
            ("memory", self._memory),
            ("ring", self._ring),
            ("storage", self._storage),
            ("other jobs", self._others),
            ("workers", self._workers),
            ("prefetch", self._prefetch),
            ("cpu", self._cpu),
        )
        cause, advice = next((cause, said) for cause, advise in causes if (said := advise()))
        sentences = [advice, self._persistence()]
        if self.later_waiting < FED or self._at_starts > self._waited / 2:
            rest = advice if self.later_waiting >= FED else None
            cause, sentences = "start", [self._start(), self._persistence(), rest]
        return Verdict(cause, " ".join(filter(None, sentences)))

    @property
    def later_waiting(self) -> float:
        """The share of the time that ranks waited after each epoch's first batch."""
        starting = self._share(self._at_starts)
        return (self._waiting - starting) / max(1e-9, 1 - starting)

    def _start(self) -> str:
        which = "each epoch's" if self._totals.starts > self._ranks else "the"
        return (
            f"Most of the wait was for {which} first batch. After that, ranks waited "
            f"{self.later_waiting:.0%} of the time."
        )

    def _persistence(self) -> str | None:
        """Advise persistent workers, if epochs start much later than one batch takes."""
        totals = self._totals
        if all(figures.templates <= 1 for figures in self._figures):
            return None
        later = 1 - self._ranks / max(self._ranks, totals.starts)
        unavoidable = totals.starts * totals.worker_seconds / max(1, totals.batches)
        if (saved := self._share(later * (self._at_starts - unavoidable))) < _WORTH_SAYING:
            return None
        return f"persistent_workers=True would start epochs sooner: {_gain(saved)}."

    def _rank(self) -> str | None:
        receiving = self._waited - self._totals.wait_seconds
        if receiving < (self._waited - self._at_starts) / 2:
            return None
        return (
            "Batches were ready, and the time went to the sampler and to unpacking them in the "
            f"rank. Return a few large tensors, not many objects: {_gain(self._share(receiving))}."
        )

    def _sample(self) -> str | None:
        outliers = [sample for sample in self._summary.slowest if sample.is_outlier]
        epochs = max(1, self._totals.starts / self._ranks)
        lost = epochs * sum(sample.seconds for sample in outliers)
        if not outliers or lost < (self._waited - self._at_starts) / 2:
            return None
        names = ", ".join(one_line(sample.index) for sample in outliers)
        culprits = f"samples such as {names}" if len(outliers) > 1 else f"sample {names}"
        return f"Ranks were held up by {culprits}. If mended: {_gain(self._share(lost))}."

    def _memory(self) -> str | None:
        """Blame memory, also for a full ring if the budget could not hold a larger one."""
        node, totals = self._node, self._totals
        ring_may_grow = node.memory + node.ring <= node.budget
        held = totals.no_memory_seconds + (0 if ring_may_grow else totals.no_room_seconds)
        if held < _NOTABLE * self._waited:
            return None
        if node.follows_free:
            cure = "Free some on this node, or use smaller batches"
        else:
            cure = f"Try --memory {size_flag(2 * node.budget)}"
        return f"Workers stood unused for want of memory. {cure}: {_gain(self._share(held))}."

    def _ring(self) -> str | None:
        if (held := self._totals.no_room_seconds) < _NOTABLE * self._waited:
            return None
        return (
            f"The ring had no room to prefetch. Try --ring {size_flag(2 * self._node.ring)}: "
            f"{_gain(self._share(held))}."
        )

    def _storage(self) -> str | None:
        totals = self._totals
        if totals.blocked_seconds <= totals.computing_seconds:
            return None
        blocked = totals.blocked_seconds / (totals.blocked_seconds + totals.computing_seconds)
        advice = (
            f"Workers slept for {blocked:.0%} of their time, as on reads. With faster storage: "
            f"{self._gain_from_saving(blocked)}."
        )
        spare = self._node.cpus * self._seconds / max(1e-9, totals.computing_seconds)
        if self._is_held_by_option():
            return f"{advice} Or leave out --workers, so that more reads overlap."
        if more := self._more_lanes(self._lanes * spare):
            return f"{advice} {more}"
        return advice

    def _others(self) -> str | None:
        capacity = (self._node.fixed_workers or self._node.cpus) * self._seconds
        if self._other_jobs < _NOTABLE * capacity:
            return None
        if (used := self._other_jobs + self._totals.computing_seconds) < capacity / 2:
            return None
        taken = self._other_jobs / used
        return f"Other jobs took {taken:.0%} of the pool. Alone: {self._gain_from_saving(taken)}."

    def _workers(self) -> str | None:
        """Advise more workers if CPUs stood idle, which shows in ours seldom queueing for one."""
        node = self._node
        if self._queued_share() > _NOTABLE:
            return None
        if self._is_held_by_option() and node.fixed_workers < node.cpus:
            gain = self._gain_from_saving(1 - node.fixed_workers / node.cpus)
            used = f"The pool used {node.fixed_workers} of {node.cpus} CPUs."
            return f"{used} Leave out --workers: {gain}."
        if self._busy_workers() < self._lanes * self._ranks / 2:
            return None
        more = self._more_lanes(node.cpus / self._ranks)
        return more and f"CPUs stood idle. {more} {self._cheaper()}"

    def _prefetch(self) -> str | None:
        limits = self._node.fixed_workers or self._node.cpus, self._lanes * self._ranks or math.inf
        if self._busy_workers() >= min(limits) / 2:
            return None
        return (
            "Workers were mostly idle, so too few batches were under way. Try larger batches or a "
            f"higher prefetch_factor: {_gain(self._share(self._waited - self._at_starts))}."
        )

    def _cpu(self) -> str:
        training = max(1e-9, self._seconds - self._waited / self._ranks)
        had = self._totals.computing_seconds / self._seconds
        needed = math.ceil(self._totals.computing_seconds / training - had)
        more = max(1, min(needed, round((_MOST_TIMES - 1) * had)))
        lanes = math.ceil((had + more) / self._ranks)
        also = f" and num_workers={lanes}" if 0 < self._lanes < lanes else ""
        gain = self._gain_from_saving(more / (had + more))
        queued = self._queued_share()
        line = f" Workers spent {queued:.0%} of their time in line for a CPU." * (queued > _NOTABLE)
        return f"{self._cheaper()}{line} With {more} more CPU{'s' * (more > 1)}{also}: {gain}."

    def _cheaper(self) -> str:
        if not (steps := self._summary.steps):
            return "To see which step takes the time, add --profile."
        gain = self._gain_from_saving(steps[0].share)
        advice = f"{one_line(steps[0].name)} takes {steps[0].share:.0%}. Without it: {gain}."
        decoding = sum(step.decoding for step in steps)
        if not self._node.cache and decoding > _NOTABLE / 2:
            gain = self._gain_from_saving(decoding)
            advice += f" --cache would save decoding, {decoding:.0%}, in later epochs: {gain}."
        return advice

    def _more_lanes(self, most: float) -> str | None:
        enough = self._lanes / max(1e-9, 1 - self._summary.waiting)
        lanes = min(math.ceil(enough), int(min(most, _MOST_TIMES * self._lanes)))
        if lanes <= self._lanes:
            return None
        return f"With num_workers={lanes}: {self._gain_from_saving(1 - self._lanes / lanes)}."

    def _is_held_by_option(self) -> bool:
        return 0 < self._node.fixed_workers < (self._lanes * self._ranks or math.inf)

    def _queued_share(self) -> float:
        totals = self._totals
        working = totals.computing_seconds + totals.blocked_seconds
        return 1 - working / totals.worker_seconds if totals.worker_seconds else 0.0

    def _busy_workers(self) -> float:
        return self._totals.worker_seconds / self._seconds

    def _share(self, wait_seconds: float) -> float:
        """Return the share of the job's time that these seconds of the loader's wait stand for."""
        return self._waiting * min(wait_seconds, self._waited) / max(1e-9, self._job_waited)

    def _gain_from_saving(self, part: float) -> str:
        """Say what it gains if batches come in this much less time. It only ever ends the wait."""
        return _gain(self._share(part * self._seconds * self._ranks))


def _gain(saved: float) -> str:
    """Word the effect of saving this share of a job's time."""
    if saved >= 0.9:
        return "up to 10× as fast, or more"
    if saved < 0.15:
        return f"up to {max(0.01, saved / (1 - saved)):.0%} faster"
    return f"up to {1 / (1 - saved):.1f}× as fast"
