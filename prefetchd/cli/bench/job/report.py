"""Holds a job's run under prefetchd against its runs without, and words the result."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from prefetchd.cli.bench.job.measuring import Figures, JobRun, MeasuredLoader
from prefetchd.cli.bench.job.messages import PASSES
from prefetchd_client.errors import PrefetchError
from prefetchd_client.text import format_size, one_line

_LEAST_STEADY_SECONDS = 0.5
_METHOD = """\
Batches were taken as fast as they came, with no training step, from files that had been read
before. "Read again" starts the same epoch anew: a later epoch is like that, as far as the caches
hold your data. Memory and CPU are the whole job's. DataLoader has the better of its two runs."""


def as_document(first: JobRun, served: JobRun, again: JobRun) -> dict[str, Any]:
    made = [[loader.facts for loader in run.loaders] for run in (first, served, again)]
    if not made[0] == made[1] == made[2]:
        names = ["+".join(one_line(facts.dataset) for facts in run) or "none" for run in made]
        raise PrefetchError(
            f"The runs cannot be compared, since they made different loaders: {', '.join(names)}."
        )
    loaders = map(_compared, first.loaders, served.loaders, again.loaders)
    return {"loaders": list(loaders), "ended": first.ended_at or "by itself"}


def _compared(first: MeasuredLoader, ours: MeasuredLoader, again: MeasuredLoader) -> dict[str, Any]:
    """Compare one loader's runs. `same` is None if the two without prefetchd differ."""
    own_difference, difference = _difference(first, again), _difference(first, ours)
    passes = {}
    for name, *runs in zip(PASSES, first.passes, ours.passes, again.passes, strict=True):
        one, served, other = (run.figures for run in runs)
        if one and served and other:
            passes[name] = {"DataLoader": asdict(_best(one, other)), "prefetchd": asdict(served)}
    readings = [reading for each in ours.passes for reading in each.readings.values()]
    return asdict(first.facts) | {
        "ranks": len(first.passes[0].readings),
        "served": all(reading.served for reading in readings),
        "batches": sum(len(reading.digests) for reading in readings),
        "same": None if own_difference else not difference,
        "difference": own_difference or difference,
        "errors": {"DataLoader": _error(first), "prefetchd": _error(ours)},
        "passes": passes,
    }


def _difference(one: MeasuredLoader, other: MeasuredLoader) -> str:
    """Name the first batch in which two runs differ, if any does."""
    for name, ours, theirs in zip(PASSES, one.passes, other.passes, strict=True):
        for rank in sorted({*ours.readings, *theirs.readings}):
            both = (p.readings[rank].digests if rank in p.readings else [] for p in (ours, theirs))
            for number, (left, right) in enumerate(itertools.zip_longest(*both), start=1):
                if left != right:
                    return f"batch {number} of rank {rank} ({name})"
    return ""


def _error(loader: MeasuredLoader) -> str:
    return next((r.error for p in loader.passes for r in p.readings.values() if r.error), "")


def _best(one: Figures, other: Figures) -> Figures:
    return Figures(
        max(one.samples_per_second, other.samples_per_second),
        min(one.cpu_per_sample, other.cpu_per_sample),
        min(one.memory, other.memory),
        min(one.first_batch_seconds, other.first_batch_seconds),
        min(one.timed_seconds, other.timed_seconds),
    )


def as_text(document: Mapping[str, Any]) -> str:
    parts = ["\n".join(_lines(n, each)) for n, each in enumerate(document["loaders"], start=1)]
    return "\n\n".join([*parts, f"The command ended {one_line(document['ended'])}.\n{_METHOD}"])


def _lines(number: int, loader: Mapping[str, Any]) -> Iterator[str]:
    size = f", batch size {loader['batch_size']}" if loader["batch_size"] else ""
    name = one_line(loader["dataset"]) + (f" of {loader['length']:,}" if loader["length"] else "")
    yield f"Loader {number}, {name}: ranks {loader['ranks']}, workers {loader['workers']}{size}"
    yield f"Same batches: {_verdict(loader)}"
    for side, error in loader["errors"].items():
        if error:
            yield f"Under {side} it raised {one_line(error)}"
    if loader["batches"] and not loader["served"]:
        yield "prefetchd left this loader to torch's workers. `prefetchd run` says why."
    elif loader["passes"]:
        yield ""
        yield from _table(loader["passes"], "sample" if size else "batch")
        timed = min(f["timed_seconds"] for p in loader["passes"].values() for f in p.values())
        if timed < _LEAST_STEADY_SECONDS:
            yield f"These figures are rough: the shortest timing took {timed:.2f} s."


def _verdict(loader: Mapping[str, Any]) -> str:
    if loader["same"] is None:
        return (
            f"cannot tell. Two runs without prefetchd differ, first in {loader['difference']}.\n"
            "Something in the job draws on the clock, the system's randomness or a race."
        )
    if not loader["same"]:
        return f"NO. The first to differ is {loader['difference']}."
    return f"yes, all {loader['batches']:,}, bit for bit." if loader["batches"] else "it gave none."


def _table(passes: Mapping[str, Any], unit: str) -> Iterator[str]:
    def row(title: str, side: str, cells: Sequence[str]) -> str:
        return f"{title:11}  {side:10}" + "".join(f"{cell:>13}" for cell in cells)

    rate_title = "Samples/s" if unit == "sample" else "Batches/s"
    yield row("", "", [rate_title, f"CPU/{unit}", "Peak memory", "First batch"])
    for title, sides in passes.items():
        for side, figures in sides.items():
            rate, cpu, memory, wait, _ = figures.values()
            cells = f"{rate:,.{int(rate < 100)}f}", f"{cpu * 1e3:.2f} ms", format_size(memory)
            yield row(title.capitalize() * (side != "prefetchd"), side, [*cells, f"{wait:.2f} s"])
        pairs = list(zip(sides["prefetchd"].values(), sides["DataLoader"].values(), strict=True))
        yield row("", "", [f"{ours / theirs:.2f}×" if theirs else "" for ours, theirs in pairs[:3]])
