"""Gathers the batches that the daemon passes on to a profiler, loader by loader."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from msgspec.structs import astuple, replace

from prefetchd.profiling.trace import TraceFile
from prefetchd_client.protocol.figures import LoaderFigures, LoaderTotals, StepTime
from prefetchd_client.protocol.messages import Profiled


@dataclass
class RankLoader:
    """One loader of one rank. Its time is the rank's own measure, or else the daemon's."""

    figures: LoaderFigures
    batches: int
    seconds: float
    wait_seconds: float
    steps: list[StepTime] = field(default_factory=list)


class _Recorded:
    """What has been seen of one client."""

    def __init__(self, first: Profiled) -> None:
        self.first = self.last = first.figures
        self._covered = _work_seconds(first.figures) - first.cost.computing - first.cost.blocked
        self._steps: dict[StepTime, list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
        self._is_warm = False  # Whether the steps are of batches other than workers' first.

    def add(self, batch: Profiled) -> None:
        """Add a batch. One that was sampled stands for all the work since the last such.

        Workers' first batches, which import and copy pages, count only until there are others.
        """
        self.last = batch.figures
        if not (sampled := sum(step.computing + step.waiting for step in batch.cost.steps)):
            return
        if not self._is_warm and batch.cost.age > batch.cost.samples:
            self._is_warm = True
            self._steps.clear()
        elif self._is_warm and batch.cost.age == batch.cost.samples:
            return
        weight = (_work_seconds(self.last) - self._covered) / sampled
        self._covered = _work_seconds(self.last)
        for step in batch.cost.steps:
            sums = self._steps[replace(step, computing=0, waiting=0, decoding=0)]
            for place, seconds in enumerate((step.computing, step.waiting, step.decoding)):
                sums[place] += weight * seconds

    def loader(self) -> RankLoader:
        """Return the loader's figures. Of one that was under way, they start with the profile."""
        figures = self.last
        if 1 < self.first.totals.batches < figures.totals.batches:
            pairs = zip(astuple(figures.totals), astuple(self.first.totals), strict=True)
            figures = replace(figures, totals=LoaderTotals(*(now - then for now, then in pairs)))
        steps = [
            replace(step, computing=computing, waiting=waiting, decoding=decoding)
            for step, (computing, waiting, decoding) in self._steps.items()
        ]
        totals = figures.totals
        batches = totals.batches + totals.remote_batches
        return RankLoader(figures, batches, totals.seconds, totals.wait_seconds, steps)


class ProfileRecording:
    """Takes `Profiled` messages, in memory that does not grow with their number."""

    def __init__(self, trace: TraceFile | None = None) -> None:
        self._trace = trace
        self._clients: dict[int, _Recorded] = {}

    def add(self, batch: Profiled) -> None:
        if (client := batch.figures.client) not in self._clients:
            self._clients[client] = _Recorded(batch)
        self._clients[client].add(batch)
        if self._trace:
            self._trace.add(batch)

    def loaders(self) -> list[RankLoader]:
        return [recorded.loader() for recorded in self._clients.values()]

    def finish(self) -> list[str]:
        """Close the trace, and return what there is to say of it."""
        return [self._trace.close()] if self._trace else []


def _work_seconds(figures: LoaderFigures) -> float:
    return figures.totals.computing_seconds + figures.totals.blocked_seconds
