"""The daemon's settings, with defaults drawn from the real limits."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from prefetchd.system.disk_caches import DiskCaches
from prefetchd.system.limits import address_space, memory_limit
from prefetchd_client.errors import BudgetError
from prefetchd_client.protocol.directories import default_directory
from prefetchd_client.text import brief, format_size, size_flag

OVERDUE_AFTER = 120.0
"""Seconds on one sample until a worker is reported, unless --sample-timeout is given."""

_GIVE_UP_FACTOR = 15  # Its batch fails after this many times as long: half an hour.
MIN_RING = MIN_CACHE = 2**20
MIN_WORKING_MEMORY = 128 * 2**20
"""What the daemon, one small dataset and one worker need beside the ring."""


@dataclass(frozen=True)
class Endpoint:
    """Where metrics are served."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Endpoint:
        """Read HOST:PORT. A port alone means loopback, so the network must be asked for."""
        host, _, port = text.rpartition(":")
        if not (port.isascii() and port.isdecimal() and int(port) < 2**16):
            raise ValueError(f"{brief(text)} is not HOST:PORT. Write it like 127.0.0.1:9464.")
        return cls(host.strip("[]") or "127.0.0.1", int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Settings:
    """The daemon's options, checked, with their defaults filled in."""

    directory: Path
    workers: int | None  # None follows the usable CPUs, and grows past them for blocked workers.
    memory: int  # With `follows_free`, the machine's or the cgroup's limit.
    ring: int
    cache: int  # In memory.
    sample_timeout: float | None
    exit_when_idle: float | None  # Set for a daemon that a client started.
    metrics: Endpoint | None
    on_disk: DiskCaches = field(default_factory=DiskCaches)
    given: dict[str, str] = field(default_factory=dict)  # The options that the user set, by name.
    overdue_after: float = OVERDUE_AFTER
    follows_free: bool = False  # Whether the budget is whatever is free, as without --memory.
    cluster: str | None = None  # The address of a Dask scheduler.

    @property
    def decoded_cache(self) -> int:
        """The size of `--cache`, whether it lies in memory or on disk."""
        return self.cache or self.on_disk.cache

    @property
    def give_up_after(self) -> float:
        """Seconds on one sample until a worker is ended."""
        return self.sample_timeout or _GIVE_UP_FACTOR * self.overdue_after

    @property
    def load_timeout(self) -> float:
        """Seconds for which a dataset that is loading may use no CPU."""
        return 10 * self.sample_timeout if self.sample_timeout else self.give_up_after

    def memory_flag(self, more: int) -> str:
        """Word what would give the processes `more` bytes. By default the ring takes a quarter."""
        if self.follows_free:
            return f"another {format_size(more)} of free memory"
        return f"--memory {size_flag(self.memory + more * 4 / 3)}"

    @classmethod
    def resolve(
        cls,
        directory: Path | None = None,
        workers: int | None = None,
        memory: int | None = None,
        ring: int | None = None,
        cache: int = 0,
        sample_timeout: float | None = None,
        exit_when_idle: float | None = None,
        metrics: Endpoint | None = None,
        disk_cache: int = 0,
        disk_cache_dir: Path | None = None,
        cache_dir: Path | None = None,
    ) -> Settings:
        on_disk = DiskCaches(
            disk_cache,
            _cache_folder("--disk-cache", disk_cache, disk_cache_dir),
            cache if cache_dir else 0,
            _cache_folder("--cache", cache, cache_dir),
        )
        cache -= on_disk.cache
        limit = memory_limit()
        follows_free, memory = memory is None, limit if memory is None else memory
        # A ring takes only the pages that are in use, so within free memory it can be of any size.
        whole_ring = min(limit, address_space() // 8) if follows_free and ring is None else None
        if ring is None:
            ring = MIN_RING if whole_ring else max(MIN_RING, memory // 4)
        if memory > limit:
            raise BudgetError(
                f"--memory is {format_size(memory)}, but this machine or its cgroup allows only "
                f"{format_size(limit)}, which the trainer needs too. Lower --memory."
            )
        if ring < MIN_RING:
            raise BudgetError(f"--ring is {format_size(ring)}. It must be 1M or more.")
        if memory < ring + MIN_WORKING_MEMORY:
            raise BudgetError(
                f"A budget of {format_size(memory)} cannot hold a ring of {format_size(ring)} and "
                f"the {format_size(MIN_WORKING_MEMORY)} that the processes need. Lower --ring, or "
                f"give --memory {size_flag(ring + MIN_WORKING_MEMORY)} or more."
            )
        if follows_free and memory < ring + cache + MIN_WORKING_MEMORY:
            raise BudgetError(
                f"--cache is {format_size(cache)}, but this machine or its cgroup allows only "
                f"{format_size(limit)}. Lower --cache, or put it on disk with --cache-dir."
            )
        if memory < ring + cache + MIN_WORKING_MEMORY:
            enough = size_flag((ring + cache + MIN_WORKING_MEMORY) * 4 / 3)
            raise BudgetError(
                f"A budget of {format_size(memory)} cannot hold a cache of {format_size(cache)} "
                f"beside the {format_size(ring)} ring and the processes. Lower --cache, give "
                f"--memory {enough} or more, or put it on disk with --cache-dir."
            )
        directory = (directory or default_directory()).absolute()
        sizes = workers, memory, whole_ring or ring, cache
        options = sample_timeout, exit_when_idle, metrics, on_disk
        return cls(directory, *sizes, *options, follows_free=follows_free)


def _cache_folder(flag: str, size: int, folder: Path | None) -> Path | None:
    """Check a cache's size and folder, and return the folder as an absolute path."""
    if 0 < size < MIN_CACHE:
        raise BudgetError(f"{flag} is {format_size(size)}. It must be 0, or 1M or more.")
    if folder and not size:
        raise BudgetError(f"{flag}-dir needs a size too, such as {flag} 100G.")
    if folder and os.path.isfile(folder):
        raise BudgetError(f"{flag}-dir must be a folder, and {folder} is a file.")
    return folder and folder.absolute()
