"""Says in words what acceleration did for a job. It imports no numerical library."""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Mapping

from prefetchd.images.seek.store import seek_folder, size_cap
from prefetchd_client.text import format_size, one_line, size_flag

BUCKETS = 256
"""The size of the sketch that counts distinct images, which it does to within about 7%."""

_MOST_REASONS = 4

Counts = dict[str, int]


def describe(counts: Mapping[str, int]) -> list[str]:
    """Return the summary's lines for the sum of all workers' `Accelerator.take_counts()`."""
    kinds: dict[str, Counts] = defaultdict(dict)
    for key, count in sorted(counts.items(), key=lambda item: -item[1]):
        kind, _, rest = key.partition("|")
        kinds[kind][rest] = count
    lines = []
    if kinds["fast"]:
        lines.append(f"Accelerated: {_by_library(kinds['fast'])}.")
    if left := [f"{_with_reason(key)} {count:,} times" for key, count in kinds["left"].items()]:
        more = f"; and {len(left) - _MOST_REASONS} more" if len(left) > _MOST_REASONS else ""
        lines.append(f"Left to the library: {'; '.join(left[:_MOST_REASONS])}{more}.")
    if kinds["dropped"]:
        lines.append(f"Not accelerated: {'; '.join(map(_with_reason, kinds['dropped']))}.")
    if kinds["differed"]:
        lines.append(
            f"A check found {', '.join(kinds['differed'])} to differ from the library, so earlier "
            "batches may differ too. Use --no-accelerate, and please report this."
        )
    lines += _cache_lines(defaultdict(int, kinds["images"]), _distinct(kinds["distinct"]))
    if counts.get("images|from seek points"):
        lines.append(
            f"Seek points take {format_size(_seek_points_size())} of at most "
            f"{format_size(size_cap())}, in {seek_folder()}."
        )
    return [one_line(line) for line in lines]


def _by_library(calls: Counts) -> str:
    libraries = defaultdict(list)
    for name in calls:
        library, _, function = name.partition(" ")
        libraries[library].append(function)
    return "; ".join(f"{name}'s {', '.join(sorted(libraries[name]))}" for name in sorted(libraries))


def _with_reason(key: str) -> str:
    name, _, reason = key.partition("|")
    return f"{name} ({reason})"


def _cache_lines(images: Counts, distinct: float) -> list[str]:
    decoded, cached, lines = images["decoded"], images["cached"], []
    if cached or images["kept"]:
        lines.append(f"The cache served {cached:,} of {cached + decoded:,} images.")
    distinct = min(distinct, decoded + cached)
    repeated = decoded - distinct
    if images["bytes"] and images["kept"] < 0.9 * decoded:
        size = size_flag(1.15 * distinct * images["bytes"] / decoded)  # The count may be low.
        seconds = images["nanoseconds"] / 1e9
        if repeated > 0.2 * distinct:
            saved = f"{seconds * repeated / decoded:.1f} s of CPU"
        else:
            saved = f"{seconds:.1f} s of CPU in each further epoch"
        lines.append(f"--cache {size} would hold these images, and save about {saved}.")
    return lines


def _distinct(sketch: Counts) -> float:
    """Estimate the number of distinct images, by Flajolet and others' HyperLogLog."""
    rarest = [0] * BUCKETS
    for key in sketch:
        bucket, zeros = map(int, key.split("|"))
        rarest[bucket] = max(rarest[bucket], zeros)
    estimate = 0.7213 / (1 + 1.079 / BUCKETS) * BUCKETS**2 / sum(0.5**zeros for zeros in rarest)
    if estimate <= 2.5 * BUCKETS and (empty := rarest.count(0)):
        return BUCKETS * math.log(BUCKETS / empty)
    return estimate


def _seek_points_size() -> int:
    with contextlib.suppress(OSError):
        return sum(file.stat().st_blocks * 512 for file in seek_folder().iterdir())
    return 0
