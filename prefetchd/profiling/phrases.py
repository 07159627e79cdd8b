"""Words samples, places in code, durations and counts, for a job's report."""

from __future__ import annotations

import os

from prefetchd.profiling.report import RankedSample
from prefetchd_client.text import one_line


def describe_sample(sample: RankedSample) -> str:
    file = f" ({one_line('/'.join(sample.file.split('/')[-2:]))})" if sample.file else " took"
    return (
        f"sample {one_line(sample.index)}{file} {duration(sample.seconds)}, "
        f"{sample.times_median:,.0f}× the median"
    )


def place(file: str, line: int) -> str:
    return f"{one_line(os.path.basename(file))}:{line}" if file else ""


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:,.1f} s"
    return f"{1000 * seconds:.{0 if seconds >= 0.01 else 1 if seconds >= 0.0001 else 3}f} ms"


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"
