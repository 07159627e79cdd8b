"""Sums a job's loaders up over its ranks. These structures are also the JSON."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import astuple

from prefetchd.profiling.recording import RankLoader
from prefetchd_client.protocol.figures import Allocation, LoaderTotals, StepTime

_OUTLIER_SECONDS, _OUTLIER_TIMES = 0.2, 10
_SLOWEST_SHOWN = 3
_CALLS_NAMED = 2


class StepShare(Struct):
    """One step of a pipeline. The numbers are shares of the workers' time, from 0 to 1."""

    name: str
    file: str  # With `line`, where it spent the most.
    line: int
    share: float
    computing: float
    waiting: float
    decoding: float  # What the node's cache could save.


class RankedSample(Struct):
    """One of a loader's slowest samples."""

    index: str
    file: str
    rank: int
    seconds: float
    times_median: float
    is_outlier: bool


class LoaderSummary(Struct):
    """One loader, over all ranks."""

    dataset: str
    ranks: list[int]
    batches: int
    waiting: float
    sample_seconds: float
    blocked_seconds: float
    median_seconds: float
    steps: list[StepShare]
    slowest: list[RankedSample]
    worker_growth: float
    leak: Allocation | None
    replaced_workers: int
    lost_workers: int
    evicted_workers: int


class RankSummary(Struct):
    """One rank, over all its loaders."""

    rank: int
    waiting: float
    growth: float  # Bytes for each batch.


def split_jobs(loaders: Iterable[RankLoader]) -> list[list[RankLoader]]:
    """Group by `prefetchd run`. Outside one, two processes of the same rank are two jobs'."""
    jobs: dict[object, list[RankLoader]] = defaultdict(list)
    pids: dict[int, list[int]] = defaultdict(list)
    for loader in sorted(loaders, key=lambda loader: loader.figures.client):
        figures = loader.figures
        jobs[figures.run or _ordinal(pids[figures.rank], figures.pid)].append(loader)
    return list(jobs.values())


def group_loaders(loaders: Iterable[RankLoader]) -> dict[str, list[RankLoader]]:
    """Group the ranks' copies of each loader under a name. The busiest comes first."""
    groups: dict[str, list[RankLoader]] = defaultdict(list)
    variants: dict[tuple[int, str], list[int]] = defaultdict(list)
    for loader in sorted(loaders, key=lambda loader: loader.figures.client):
        name = loader.figures.dataset
        number = _ordinal(variants[loader.figures.pid, name], loader.figures.variant)
        groups[f"{name} #{number + 1}" if number else name].append(loader)
    return dict(sorted(groups.items(), key=lambda item: -totals_of(item[1]).worker_seconds))


def _ordinal(seen: list[int], value: int) -> int:
    if value not in seen:
        seen.append(value)
    return seen.index(value)


def totals_of(loaders: Iterable[RankLoader]) -> LoaderTotals:
    columns = zip(*(astuple(loader.figures.totals) for loader in loaders), strict=True)
    return LoaderTotals(*map(sum, columns))


def waiting_of(loaders: Sequence[RankLoader]) -> float:
    """Return the share of their time that the ranks waited. Every such figure comes from here."""
    seconds = sum(loader.seconds for loader in loaders)
    return min(1.0, sum(loader.wait_seconds for loader in loaders) / seconds) if seconds else 0.0


def summarise_ranks(loaders: Sequence[RankLoader]) -> list[RankSummary]:
    """Sum up each rank. Its busiest loader gives its growth, as a rarer one sees only jumps."""
    summaries = []
    for rank in sorted({loader.figures.rank for loader in loaders}):
        of_rank = [loader for loader in loaders if loader.figures.rank == rank]
        busiest = max(of_rank, key=lambda loader: loader.figures.totals.batches)
        summaries.append(RankSummary(rank, waiting_of(of_rank), busiest.figures.rank_growth))
    return summaries


def summarise_loader(name: str, loaders: Sequence[RankLoader]) -> LoaderSummary:
    figures, totals = [loader.figures for loader in loaders], totals_of(loaders)
    samples = max(1, totals.samples)
    median = statistics.median([f.median_seconds for f in figures if f.median_seconds] or [0.0])
    slowest: dict[str, RankedSample] = {}
    for seconds, rank, index, file in sorted(
        ((slow.seconds, f.rank, slow.index, slow.file) for f in figures for slow in f.slowest),
        reverse=True,
    ):
        times = seconds / max(median, 1e-6)
        is_outlier = seconds >= _OUTLIER_SECONDS and times >= _OUTLIER_TIMES
        slowest.setdefault(index, RankedSample(index, file, rank, seconds, times, is_outlier))
    return LoaderSummary(
        dataset=name,
        ranks=sorted({f.rank for f in figures}),
        batches=sum(loader.batches for loader in loaders),
        waiting=waiting_of(loaders),
        sample_seconds=(totals.computing_seconds + totals.blocked_seconds) / samples,
        blocked_seconds=totals.blocked_seconds / samples,
        median_seconds=median,
        steps=_shares([step for loader in loaders for step in loader.steps]),
        slowest=list(slowest.values())[:_SLOWEST_SHOWN],
        worker_growth=max(f.worker_growth for f in figures),
        leak=next((f.leak for f in figures if f.leak), None),
        replaced_workers=sum(f.replaced_workers for f in figures),
        lost_workers=sum(f.lost_workers for f in figures),
        evicted_workers=sum(f.evicted_workers for f in figures),
    )


def _shares(times: list[StepTime]) -> list[StepShare]:
    """Merge times into steps, largest first. A function is one step, as are one line's calls."""
    steps: dict[object, list[StepTime]] = defaultdict(list)
    for time in times:
        steps[(time.file, time.line) if time.is_call else time.name].append(time)
    whole = sum(time.computing + time.waiting for time in times) or 1.0
    shares = []
    for parts in steps.values():
        names: dict[str, float] = defaultdict(float)
        places: dict[tuple[str, int], float] = defaultdict(float)
        for part in parts:
            names[part.name] += part.computing + part.waiting
            places[part.file, part.line] += part.computing + part.waiting
        notable = [name for name in names if names[name] >= sum(names.values()) / 10] or [*names]
        name = ", ".join(sorted(notable, key=lambda name: -names[name])[:_CALLS_NAMED])
        file, line = max(places, key=places.__getitem__)
        computing = sum(part.computing for part in parts) / whole
        waiting = sum(part.waiting for part in parts) / whole
        decoding = sum(part.decoding for part in parts) / whole
        shares.append(
            StepShare(name, file, line, computing + waiting, computing, waiting, decoding)
        )
    return sorted(shares, key=lambda step: -step.share)
