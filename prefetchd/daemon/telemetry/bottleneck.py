"""Says in one line what limits training on this node, and what to change."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from prefetchd_client.protocol.figures import FED
from prefetchd_client.protocol.status import Bottleneck, CacheStatus, StorageStatus, hit_rate
from prefetchd_client.text import size_flag

CAUSES = ("none", "trainer", "cpu", "storage", "ring", "memory")
FULL = 0.9  # The share of a cache in use at which it counts as full.
_WHICH_STEP = "`prefetchd profile` shows which step is slow."
_SATURATED = 0.85
NOTABLE = 0.2  # The share of the pool that must stand unused before its cause is named.


@dataclass(frozen=True)
class Evidence:
    """What the last few seconds showed."""

    waiting: float | None  # The most that any rank waited. None if none asked for anything.
    workers: Mapping[str, float]  # By state.
    cpus: int
    ring: int
    loading: bool = False
    could_cache: bool = False  # Built-in data is in use, and the cache is off or full.
    storage: StorageStatus | None = None
    cache: CacheStatus | None = None
    fixed_pool: bool = False  # By --workers. Otherwise it grows by itself.
    follows_free: bool = False  # Whether free memory limits the pool and the ring.


def diagnose(seen: Evidence) -> Bottleneck:
    if seen.waiting is None:
        why = "A dataset is loading." if seen.loading else "No rank is asking for batches."
        return Bottleneck("none", why)
    computing, blocked = seen.workers["computing"], seen.workers["blocked"]
    pool = max(1.0, sum(seen.workers.values()))
    if seen.waiting < FED:
        return Bottleneck(
            "trainer",
            f"Ranks are kept fed, with workers {(computing + blocked) / pool:.0%} busy. "
            "Faster loading would gain nothing.",
        )
    waits = f"Ranks wait {seen.waiting:.0%} of the time"
    cache = "keep more images decoded with --cache" if seen.could_cache else None
    cheaper = f"Add CPUs, or {cache or 'make samples cheaper'}."
    if computing >= _SATURATED * seen.cpus:
        return Bottleneck("cpu", f"{waits}, and every CPU is busy. {cheaper} {_WHICH_STEP}")
    if seen.follows_free and seen.workers["no_room"] + seen.workers["no_memory"] > NOTABLE * pool:
        return Bottleneck(
            "memory",
            f"{waits}, and too little memory is free to work ahead. Free some, or use smaller "
            "batches.",
        )
    if seen.workers["no_room"] > NOTABLE * pool:
        return Bottleneck(
            "ring",
            f"{waits}, and the ring has no room to prefetch. "
            f"Try --ring {size_flag(2 * seen.ring)} or more.",
        )
    if seen.workers["no_memory"] > NOTABLE * pool:
        return Bottleneck("memory", f"{waits}, and the budget has shrunk the pool. Raise --memory.")
    enough = seen.cpus * (computing + blocked) / max(computing, 1e-9)
    held_back = seen.fixed_pool and enough > pool + 0.5
    more = "leave out --workers, so that the pool can grow" if held_back else None
    if blocked > computing:
        cure = _disk_cache_advice(seen.storage) or more or cache or "read fewer, larger files"
        return Bottleneck(
            "storage",
            f"{waits}, and workers spend {blocked / (computing + blocked):.0%} of theirs on reads"
            f"{_storage_figures(seen)}. Use faster storage, or {cure}.",
        )
    if seen.workers["unasked"] > computing + blocked:
        return Bottleneck(
            "cpu",
            f"{waits} while workers are unused, as at an epoch's start or behind one slow batch. "
            "Try persistent_workers=True, a higher num_workers, or larger batches.",
        )
    if more:
        return Bottleneck("cpu", f"{waits}, and there are more CPUs than busy workers: {more}.")
    return Bottleneck("cpu", f"{waits}, and the workers are computing. {cheaper} {_WHICH_STEP}")


def _storage_figures(seen: Evidence) -> str:
    """Word the speed of storage and the hit rates, which only built-in data has."""
    if not (storage := seen.storage) or not storage.bytes_per_second:
        return ""
    parts = [storage.speed()]
    parts += [f"{hit_rate(storage)} in the disk cache"] * bool(storage.disk_cache)
    parts += [f"{hit_rate(seen.cache)} in the cache"] if seen.cache and seen.cache.size else []
    return f": {', '.join(parts)}"


def _disk_cache_advice(storage: StorageStatus | None) -> str | None:
    if not (storage and storage.bytes_per_second):
        return None
    if not storage.disk_cache:
        return "keep the files on local disk with --disk-cache"
    if storage.disk_cache_used >= FULL * storage.disk_cache:
        return "raise --disk-cache"
    return "wait for the disk cache to fill" if storage.misses > storage.hits else None
