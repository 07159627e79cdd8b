"""Words what a run's loaders reported, for the summary at its end."""

from __future__ import annotations

import json
import sys
from collections import Counter
from collections.abc import Collection, Iterator

import msgspec

from prefetchd.accelerate.summary import describe
from prefetchd.integrations.reporting import LoaderReport
from prefetchd.profiling.job import report_on
from prefetchd.profiling.phrases import counted
from prefetchd.profiling.recording import RankLoader
from prefetchd.profiling.wording import profile_lines, show, summary_lines
from prefetchd_client.protocol.figures import no_figures
from prefetchd_client.text import one_line


def print_summary(
    reports: Collection[LoaderReport], profiled: list[RankLoader], notes: list[str], as_json: bool
) -> None:
    """Say what the run's loaders did. `notes` are lines on the run itself."""
    loaders = _with_ranks_times(reports, profiled)
    job = report_on(loaders) if loaders else None
    lines = [*describe_loaders(reports), *notes, *(summary_lines(job) if job else ())]
    if job and profiled:
        show(["", *profile_lines(job)], sys.stderr)
    show(lines, sys.stderr, "prefetchd: ")
    if as_json:
        print(json.dumps({"jobs": msgspec.to_builtins([job] if job else []), "summary": lines}))
        sys.stdout.flush()


def _with_ranks_times(
    reports: Collection[LoaderReport], profiled: list[RankLoader]
) -> list[RankLoader]:
    """Give each loader its rank's own measure of its time. A PrefetchClient reports none."""
    unclaimed = {(loader.figures.pid, loader.figures.client): loader for loader in profiled}
    loaders = []
    for report in (report for report in reports if report.served):
        times = report.batches, report.seconds, report.wait_seconds
        for figures in reversed(report.figures or (no_figures(report.name),)):
            seen = unclaimed.pop((figures.pid, figures.client), None)
            loaders.append(RankLoader(figures, *times, seen.steps if seen else []))
            times = 0, 0.0, 0.0  # They cover its earlier connections too.
    return [*loaders, *unclaimed.values()]


def describe_loaders(reports: Collection[LoaderReport]) -> Iterator[str]:
    """Yield which loaders were served, and anything that made their batches differ from torch's."""
    served = [report for report in reports if report.served]
    if served:
        names = ", ".join(dict.fromkeys(one_line(report.name) for report in served))
        batches = sum(report.batches for report in served)
        yield f"Served {counted(len(served), 'loader')} ({names}), {batches:,} batches."
    if left := sorted({one_line(report.name) for report in reports if not report.served}):
        yield f"Left to torch's workers: {', '.join(left)}."
    if not served:
        yield (
            "No DataLoader was served. That takes num_workers above 0 (or --all-loaders), in a "
            "Python that has prefetchd and keeps PYTHONPATH. A PrefetchClient is not counted."
        )
    for name in dict.fromkeys(report.name for report in served):
        yield from _describe_lanes(one_line(name), [r for r in served if r.name == name])
    yield from describe(sum((Counter(report.counts) for report in served), Counter[str]()))


def _describe_lanes(name: str, reports: list[LoaderReport]) -> Iterator[str]:
    if why := next((report.pinned for report in reports if report.pinned), None):
        yield f"Each worker of {name} kept a process to itself, since {one_line(why)}."
    if skipped := sum(report.skipped for report in reports):
        yield f"Replaced {counted(skipped, 'bad sample')} of {name}."
    losses = sum((Counter(report.losses) for report in reports), Counter[str]())
    causes = "; ".join(f"{counted(n, 'time')} since {one_line(why)}" for why, n in losses.items())
    advice = next((report.memory_advice for report in reports if report.memory_advice), None)
    if losses:
        cure = f" {one_line(advice)} or more would have avoided that." if advice else ""
        yield f"{name}'s batches are not DataLoader's own. A worker lost its state {causes}.{cure}"
