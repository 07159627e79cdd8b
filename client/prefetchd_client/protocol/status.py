"""The parts of the daemon's report on itself, which `Status` carries."""

from __future__ import annotations

from msgspec import Struct

from prefetchd_client.text import format_size


class RankStatus(Struct, frozen=True):
    """One client. A rank with two loaders has two."""

    rank: int
    client: int
    pid: int
    datasets: list[str]
    samples: int
    wait_seconds: float
    samples_per_second: float
    waiting: float  # The part of the window.
    leased: int
    figures: dict[str, float]  # As `LoaderFigures.for_loggers` gives them.


class CacheStatus(Struct, frozen=True):
    size: int
    hits: int
    misses: int
    images: int
    used: int


class StorageStatus(Struct, frozen=True):
    """Built-in data's reads of files that no cache held, and the `--disk-cache`."""

    reads: int
    read_bytes: int
    read_seconds: float
    bytes_per_second: float
    latency: float  # The seconds that a read in the window took, on average.
    disk_cache: int
    disk_cache_used: int
    hits: int
    misses: int

    def speed(self) -> str:
        return f"{format_size(self.bytes_per_second)}/s at {1000 * self.latency:,.1f} ms a read"


def hit_rate(cache: CacheStatus | StorageStatus) -> str:
    return f"{cache.hits / max(1, cache.hits + cache.misses):.0%} hits"


class ClusterStatus(Struct, frozen=True):
    """What the workers of a `--cluster` have computed."""

    address: str
    threads: int  # That are trusted with a dataset now.
    batches: int
    share: float  # Of all batches.
    bytes: int
    batches_per_second: float
    bytes_per_second: float
    problem: str  # The last reason for which work stayed on the node.
    lacks_lanes: bool  # Whether a higher num_workers would put more of them to use.


class Bottleneck(Struct, frozen=True):
    cause: str
    advice: str


COUNTERS = {
    "batches": "Batches delivered.",
    "samples": "Samples delivered.",
    "failed": "Batches that ended in an error.",
    "spills": "Awaited batches that found no room in the ring.",
    "dropped": "Prefetched batches that found no room, and were computed again.",
    "redone": "Batches computed again since their worker died.",
    "lost workers": "Workers that crashed, were killed or got stuck.",
    "replaced workers": "Workers replaced between batches for their growth.",
    "evicted workers": "Workers killed to keep the budget.",
    "lost datasets": "Datasets whose process died.",
}
