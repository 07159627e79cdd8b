"""Gathers the daemon's status from its parts."""

from __future__ import annotations

import io
import os
from collections.abc import Collection
from dataclasses import dataclass

from prefetchd.daemon.clients import ClientSession
from prefetchd.daemon.enforcer import BudgetEnforcer
from prefetchd.daemon.pool import WorkerPool
from prefetchd.daemon.settings import Settings
from prefetchd.daemon.telemetry.bottleneck import FULL, Evidence, diagnose
from prefetchd.daemon.telemetry.monitor import ActivityMonitor
from prefetchd.daemon.templates import Templates
from prefetchd.scheduling.scheduler import Scheduler
from prefetchd.system.cache_counts import CacheCounts, read_counts
from prefetchd.system.limits import usable_cpus
from prefetchd_client.protocol.figures import NodeUse
from prefetchd_client.protocol.messages import Status
from prefetchd_client.protocol.ring import touched_bytes
from prefetchd_client.protocol.sides import release
from prefetchd_client.protocol.status import CacheStatus, RankStatus, StorageStatus
from prefetchd_client.text import printable


@dataclass(frozen=True)
class StatusReporter:
    """Gathers a `Status` from the daemon's parts."""

    settings: Settings
    scheduler: Scheduler
    pool: WorkerPool
    templates: Templates
    enforcer: BudgetEnforcer
    monitor: ActivityMonitor
    ring: io.FileIO
    cache: io.FileIO

    def __post_init__(self) -> None:
        self.pool.accounts.read_node = self._node_use

    def _node_use(self) -> NodeUse:
        """Return the node's figures as they were last read, which costs no reading."""
        settings = self.settings
        return NodeUse(
            cpus=self.enforcer.capacity.cpus,
            fixed_workers=settings.workers or 0,
            follows_free=settings.follows_free,
            budget=self._budget(),
            ring=settings.ring,
            cache=settings.decoded_cache,
            memory=self.enforcer.in_use() + sum(self._shared_memory().values()),
            old_pages=self.enforcer.ranks_old_pages(),
        )

    def _budget(self) -> int:
        """Return the whole budget. One that follows free memory is reckoned without the cache."""
        cache = self._shared_memory()["cache"] if self.settings.follows_free else 0
        return self.enforcer.budget + cache

    def _shared_memory(self) -> dict[str, int]:
        return {
            "ring": touched_bytes(self.ring),
            "spills": self.scheduler.placer.spilled,
            "cache": touched_bytes(self.cache) if self.settings.cache else 0,
        }

    def status(self, sessions: Collection[ClientSession], now: float) -> Status:
        settings, scheduler = self.settings, self.scheduler
        templates = self.templates.by_id.values()
        ranks = [self._rank(s, now) for s in sorted(sessions, key=lambda s: (s.rank, s.id))]
        ranks = [rank for rank in ranks if rank.datasets or rank.samples]  # `run` loads nothing.
        asking = (rank for rank in ranks if rank.samples_per_second or rank.waiting)
        counts = read_counts(self.cache)
        size = settings.decoded_cache
        cache = CacheStatus(size, counts.hits, counts.misses, counts.images, counts.used)
        storage = self._storage(counts, now)
        evidence = Evidence(
            max((rank.waiting for rank in asking), default=None),
            self.monitor.workers_by_state(),
            usable_cpus(),
            settings.ring,
            loading=any(template.info is None for template in templates),
            could_cache=cache.used >= FULL * cache.size and any(t.built_in for t in templates),
            storage=storage,
            cache=cache,
            fixed_pool=bool(settings.workers),
            follows_free=settings.follows_free and settings.ring >= self.enforcer.budget,
        )
        counters = {**scheduler.counters, "lost datasets": self.templates.lost}
        return Status(
            release=release(),
            pid=os.getpid(),
            uptime=now,
            options={name: printable(value) for name, value in settings.given.items()},
            window=self.monitor.window(now),
            bottleneck=diagnose(evidence),
            budget=self._budget(),
            memory=self.enforcer.memory(now) | self._shared_memory(),
            old_pages=self.enforcer.ranks_old_pages(),
            ring=settings.ring,
            leased=sum(client.held for client in scheduler.clients.values()),
            cache=cache,
            storage=storage,
            cpus=evidence.cpus,
            slots=scheduler.slots,
            templates=[template.pid for template in templates],
            workers=[process.pid for process in self.pool.processes.values() if process.pid],
            workers_by_state=dict(evidence.workers),
            worker_seconds=self.monitor.worker_seconds,
            counters={name: count for name, count in counters.items() if count},
            clients=len(sessions),
            ranks=ranks,
        )

    def _storage(self, counts: CacheCounts, now: float) -> StorageStatus:
        return StorageStatus(
            counts.reads,
            counts.read_bytes,
            counts.read_nanoseconds / 1e9,
            *self.monitor.storage_speed(counts, now),
            self.settings.on_disk.disk_cache,
            counts.disk_used,
            counts.disk_hits,
            counts.disk_misses,
        )

    def _rank(self, session: ClientSession, now: float) -> RankStatus:
        client = self.scheduler.clients[session.id]
        return RankStatus(
            session.rank,
            session.id,
            session.pid,
            [template.short_name for template in self.templates.opened_by(session)],
            client.samples,
            client.waited(now),
            *self.monitor.rates(session.id, now),
            client.held,
            self.pool.accounts.figures_of(session).for_loggers(),
        )
