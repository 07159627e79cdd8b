"""The daemon's status as Prometheus metrics. Anyone may read them, so they hold no user's text."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import generate_latest
from prometheus_client.registry import Collector

from prefetchd.daemon.telemetry.bottleneck import CAUSES
from prefetchd.daemon.telemetry.web import TEXT, Page
from prefetchd_client.protocol.messages import Status
from prefetchd_client.protocol.status import COUNTERS

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_DUTY = 0.05  # The part of the daemon's time that scrapers may take, however many they are.

Values = float | Mapping[str, float]


class Metrics(Collector):
    """The pages of `--metrics`, made from the status that `read` gives."""

    def __init__(self, read: Callable[[], Status]) -> None:
        self._read = read
        self._page, self._fresh_until = Page(_CONTENT_TYPE, b""), 0.0
        # To answer at all, the loop must be turning: that is what health means.
        self.routes = {"/metrics": self._render, "/health": lambda: Page(TEXT, b"ok\n")}

    def _render(self) -> Page:
        if (begun := time.monotonic()) >= self._fresh_until:
            self._page = Page(_CONTENT_TYPE, generate_latest(self))
            self._fresh_until = begun + (time.monotonic() - begun) / _DUTY
        return self._page

    def collect(self) -> Iterator[Metric]:
        status = self._read()
        cache, cause = status.cache, status.bottleneck.cause
        yield _gauge("info", "Always 1.", {status.release: 1}, "version")
        yield _gauge("uptime_seconds", "Time since the daemon started.", status.uptime)
        yield _gauge("budget_bytes", "--memory.", status.budget)
        yield _gauge("memory_bytes", "Memory that cannot be reclaimed.", status.memory, "part")
        yield _gauge("ring_bytes", "--ring.", status.ring)
        yield _gauge("ring_leased_bytes", "Bytes of the ring that hold batches.", status.leased)
        yield _gauge("clients", "Connected loaders, and each prefetchd run.", status.clients)
        yield _gauge("datasets", "Datasets that are open.", len(status.templates))
        yield _gauge("workers", "Worker processes.", len(status.workers))
        yield _gauge("slots", "Batches that may be computed at once.", status.slots)
        causes = {name: float(name == cause) for name in CAUSES}
        yield _gauge("bottleneck", "1 for what limits training.", causes, "cause")
        yield _gauge("cache_bytes", "--cache.", cache.size)
        yield _gauge("cache_used_bytes", "Bytes of the cache that hold images.", cache.used)
        yield _gauge("cache_images", "Images in the cache.", cache.images)
        yield _counter("cache_hits", "Images found in the cache.", cache.hits)
        yield _counter("cache_misses", "Images not found in the cache.", cache.misses)
        storage = status.storage
        yield _gauge("disk_cache_bytes", "--disk-cache.", storage.disk_cache)
        yield _gauge("disk_cache_used_bytes", "Bytes that it holds.", storage.disk_cache_used)
        yield _counter("disk_cache_hits", "Reads that the disk cache answered.", storage.hits)
        yield _counter("disk_cache_misses", "Slow reads that it did not.", storage.misses)
        yield _counter("storage_reads", "Reads of built-in data from storage.", storage.reads)
        yield _counter("storage_read_bytes", "The bytes of those reads.", storage.read_bytes)
        yield _counter("storage_read_seconds", "Their times, summed.", storage.read_seconds)
        if cluster := status.cluster:
            yield _gauge("cluster_threads", "Remote threads in use.", cluster.threads)
            yield _gauge("cluster_share", "The remote part of all batches.", cluster.share)
            yield _counter("cluster_batches", "Batches computed remotely.", cluster.batches)
            yield _counter("cluster_bytes", "The bytes of those batches.", cluster.bytes)
        yield _counter("worker_seconds", "The pool's time.", status.worker_seconds, "state")
        for name, meaning in COUNTERS.items():
            yield _counter(name.replace(" ", "_"), meaning, status.counters.get(name, 0))
        for field, meaning in (
            ("samples", "Samples delivered to one loader."),
            ("wait_seconds", "Time that one loader has waited for batches."),
        ):
            family = CounterMetricFamily(
                f"prefetchd_rank_{field}", meaning, labels=("rank", "client")
            )
            for rank in status.ranks:
                family.add_metric((str(rank.rank), str(rank.client)), getattr(rank, field))
            yield family


def _gauge(name: str, meaning: str, values: Values, label: str = "") -> Metric:
    return _family(GaugeMetricFamily, name, meaning, values, label)


def _counter(name: str, meaning: str, values: Values, label: str = "") -> Metric:
    return _family(CounterMetricFamily, name, meaning, values, label)


def _family(
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    meaning: str,
    values: Values,
    label: str,
) -> Metric:
    if not isinstance(values, Mapping):
        return kind(f"prefetchd_{name}", meaning, values)
    family = kind(f"prefetchd_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
