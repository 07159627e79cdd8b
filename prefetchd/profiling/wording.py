"""Lays a job's report out as lines for a terminal."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Iterable, Iterator
from typing import TextIO

from prefetchd.profiling.job import ClusterUse, JobReport
from prefetchd.profiling.phrases import counted, describe_sample, duration, place
from prefetchd.profiling.report import LoaderSummary
from prefetchd_client.protocol.figures import FED
from prefetchd_client.text import format_size, one_line

_NOTABLE_OLD_PAGES = 256 * 2**20
_LEAST_SHARE = 0.01
_MOST_STEPS = 12
_SLOW_TIMES, _SLOW_SECONDS = 3, 0.05  # Of the median, and at least.
_TABLE_WIDTH = 80
_LONGEST_NAME = 34


def summary_lines(report: JobReport) -> Iterator[str]:
    """Yield what is said of every job, profiled or not."""
    if report.old_pages > _NOTABLE_OLD_PAGES:
        yield (
            f"Workers kept up to {format_size(report.old_pages)} of pages that their ranks have "
            "rewritten since, outside the budget. DataLoader's would too."
        )
    if report.budget:
        yield f"Memory peaked at {format_size(report.memory_peak)} of {format_size(report.budget)}."
    if report.cluster:
        yield _cluster_line(report.cluster)
    yield from (fault.text for fault in report.faults)
    worst = max(report.ranks, key=lambda rank: rank.waiting)
    stands_out = worst.waiting - report.waiting > FED or report.waiting < FED <= worst.waiting
    straggler = f", and rank {worst.rank} waited {worst.waiting:.0%}" * stands_out
    yield f"Ranks waited {report.waiting:.0%} of the time{straggler}."
    yield f"Bottleneck: {report.bottleneck.cause}. {report.bottleneck.advice}"


def _cluster_line(use: ClusterUse) -> str:
    if use.batches:
        line = (
            f"The cluster computed {use.share:.0%} of the batches: "
            f"{use.batches_per_second:,.1f} a second, {format_size(use.bytes)} in all."
        )
    else:
        line = f"The cluster computed no batch. {use.problem}".strip()
    return line + " Raise num_workers to use more of the cluster." * use.lacks_lanes


def profile_lines(report: JobReport) -> Iterator[str]:
    """Yield each loader's steps and slowest samples, with a blank line after each loader."""
    for loader in report.loaders:
        ranks = f" on {counted(len(loader.ranks), 'rank')}" * (len(loader.ranks) > 1)
        whose = "its" if len(report.loaders) > 1 else "the"
        yield (
            f"{one_line(loader.dataset)}: {duration(loader.sample_seconds)} a sample{ranks}. "
            f"Ranks waited {loader.waiting:.0%} of {whose} time."
        )
        yield from _table(loader)
        for sample in loader.slowest:
            if sample.times_median >= _SLOW_TIMES and sample.seconds >= _SLOW_SECONDS:
                yield f"  Slow: {describe_sample(sample)}"
        yield ""


def _table(loader: LoaderSummary) -> Iterator[str]:
    shown = [step for step in loader.steps[:_MOST_STEPS] if step.share >= _LEAST_SHARE]
    if not shown:
        return
    rows = [(s.computing, s.waiting, one_line(s.name), place(s.file, s.line)) for s in shown]
    rest = loader.steps[len(shown) :]
    if sum(step.share for step in rest) >= _LEAST_SHARE:
        sums = sum(step.computing for step in rest), sum(step.waiting for step in rest)
        rows.append((*sums, counted(len(rest), "smaller step"), ""))
    width = min(_LONGEST_NAME, max((len(row[2]) for row in rows if row[3]), default=0))
    yield "  Time   CPU  Wait  Step"
    for computing, waiting, name, where in rows:
        name = name if len(name) <= width or not where else f"{name[: width - 3]}..."
        row = f"{computing + waiting:6.0%}{computing:6.0%}{waiting:6.0%}  {name:{width}}  "
        room = max(0, _TABLE_WIDTH - len(row))
        yield (row + (where if len(where) <= room else f"...{where[3 - room :]}")).rstrip()


def show(lines: Iterable[str], stream: TextIO, prefix: str = "") -> None:
    """Print the lines. On a terminal, long ones are broken between words."""
    columns = os.get_terminal_size(stream.fileno()).columns if stream.isatty() else 0
    for line in (prefix + line for line in lines):
        if 0 < columns < len(line):
            indent = " " * (len(prefix) or 2)
            line = textwrap.fill(line, columns, subsequent_indent=indent, break_on_hyphens=False)
        print(line, file=stream)
