"""The parts of the daemon's report on itself, which `Status` carries."""

from __future__ import annotations

from msgspec import Struct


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


class CacheStatus(Struct, frozen=True):
    size: int
    hits: int
    misses: int
    images: int
    used: int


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
