"""A daemon's status, laid out for a terminal."""

from __future__ import annotations

from datetime import timedelta

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from prefetchd_client.errors import DaemonUnavailable
from prefetchd_client.protocol.messages import Status
from prefetchd_client.protocol.status import ClusterStatus, RankStatus, hit_rate
from prefetchd_client.text import format_size, one_line

_NOTABLE_OLD_PAGES = 16 * 2**20
_COLOURS = {"none": "bold", "trainer": "bold green"}


def as_screen(status: Status | DaemonUnavailable) -> RenderableType:
    """Lay a status out. The ranks come last, since a small terminal cuts off the end."""
    if not isinstance(status, Status):
        return Text(str(status))
    cause = status.bottleneck.cause
    name = ("CPU" if cause == "cpu" else cause) + ".", _COLOURS.get(cause, "bold yellow")
    lines = Table.grid(Column(style="bold", no_wrap=True), Column(), padding=(0, 2))
    uptime = timedelta(seconds=round(status.uptime))
    lines.add_row("Daemon", Text(f"{one_line(status.release)}, pid {status.pid}, up {uptime}"))
    lines.add_row("Memory", _memory(status))
    lines.add_row("Ring", _ring(status))
    lines.add_row("Workers", _workers(status))
    lines.add_row("Restarts", _restarts(status))
    lines.add_row("Cache", _cache(status))
    lines.add_row("Storage", _storage(status))
    if status.cluster:
        lines.add_row("Cluster", Text(_cluster(status.cluster)))
    lines.add_row("Bottleneck", Text.assemble(name, " ", status.bottleneck.advice))
    return Group(lines, "", _ranks(status.ranks)) if status.ranks else lines


def _part_of(part: int, whole: int) -> str:
    return f"{format_size(part)} of {format_size(whole)} ({part / whole:.0%})"


def _memory(status: Status) -> str:
    parts = ", ".join(f"{name} {format_size(n)}" for name, n in status.memory.items() if n)
    if status.old_pages > _NOTABLE_OLD_PAGES:
        parts += (
            f"\n{format_size(status.old_pages)} more, outside the budget, in pages that ranks "
            "have rewritten since their fork"
        )
    return f"{_part_of(sum(status.memory.values()), status.budget)}\n{parts}"


def _ring(status: Status) -> str:
    spills = status.counters.get("spills", 0)
    is_fixed = status.ring < status.budget  # Otherwise only free memory limits it.
    used = _part_of(status.leased, status.ring) if is_fixed else format_size(status.leased)
    return f"{used} in use, {spills:,} spills"


def _workers(status: Status) -> str:
    pool = sum(status.workers_by_state.values())
    shares = [
        f"{workers / pool:.0%} {state.replace('_', ' ')}"
        for state, workers in status.workers_by_state.items()
        if workers > pool / 200
    ]
    counts = f"{len(status.workers)} alive, {status.slots} at once on {status.cpus} CPUs"
    return f"{counts}: {', '.join(shares)}" if shares else counts


def _restarts(status: Status) -> str:
    names = "lost workers", "replaced workers", "evicted workers", "lost datasets"
    counts = [f"{name} {status.counters[name]:,}" for name in names if name in status.counters]
    return ", ".join(counts) or "none"


def _cache(status: Status) -> str:
    cache = status.cache
    if not cache.size:
        return "off"
    return f"{hit_rate(cache)}, {cache.images:,} images in {_part_of(cache.used, cache.size)}"


def _storage(status: Status) -> str:
    storage = status.storage
    speed = storage.speed() if storage.bytes_per_second else "no reads of built-in data"
    if not storage.disk_cache:
        return speed
    used = _part_of(storage.disk_cache_used, storage.disk_cache)
    return f"{speed}\ndisk cache {hit_rate(storage)}, {used}"


def _cluster(cluster: ClusterStatus) -> str:
    figures = (
        f"{cluster.threads:,} threads, {cluster.batches_per_second:,.1f} batches/s, "
        f"{format_size(cluster.bytes_per_second)}/s\n"
        f"{cluster.share:.0%} of all batches so far, {format_size(cluster.bytes)}"
    )
    advice = "Raise num_workers to use more of it." * cluster.lacks_lanes
    return "\n".join(filter(None, [figures, one_line(cluster.problem), advice]))


def _ranks(ranks: list[RankStatus]) -> Table:
    numbers = "Rank", "Pid", "Images/s", "Waiting", "Waited", "Images", "Ring"
    columns = [Column(name, justify="right", no_wrap=True) for name in numbers]
    dataset = Column("Dataset", no_wrap=True, ratio=1)
    table = Table(*columns, dataset, box=None, pad_edge=False, expand=True)
    for rank in ranks:
        table.add_row(
            str(rank.rank),
            str(rank.pid),
            f"{rank.samples_per_second:,.0f}",
            f"{rank.waiting:.0%}",
            f"{rank.wait_seconds:,.1f} s",
            f"{rank.samples:,}",
            format_size(rank.leased),
            Text(", ".join(map(_short, rank.datasets))),
        )
    return table


def _short(dataset: str) -> str:
    """Shorten a dataset's name, if it is a path, to its last part."""
    return one_line(dataset.rpartition("/")[2] if dataset.startswith("/") else dataset)
