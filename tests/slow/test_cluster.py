"""Remote workers give the node's own bytes, and losing them costs only time."""

import inspect
import io
import itertools
import os
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image
from rich.console import Console

from prefetchd import ImageData, Lazy, PrefetchClient, recipes
from prefetchd.cli._status_view import as_screen
from prefetchd.daemon.telemetry.metrics import Metrics
from tests.slow.cluster import ADDRESS, Cluster, kill
from tests.slow.launching import PROGRAMS, launch
from tests.support import PREFETCHD, RunningDaemon, digest, wait_until
from tests.toys import Computed, Noisy, assert_same


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    with Cluster(tmp_path) as made:
        for name, value in made.variables.items():
            monkeypatch.setenv(name, value)
        made.scheduler, made.worker = made.start_scheduler(), made.start_worker()
        flags = ["--workers", "1", "--cluster", ADDRESS]
        with RunningDaemon(tmp_path / "daemon", flags, made.on_the_node) as made.daemon:
            yield made


def remote_batches(daemon):
    return daemon.status().cluster.batches


def test_a_job_ends_with_dataloaders_weights_through_lost_workers_schedulers_and_networks(
    cluster, tmp_path
):
    daemon, program = cluster.daemon, (sys.executable, PROGRAMS / "until_told.py")

    def goes_on(count):
        before = count()
        wait_until(lambda: job.done() or count() > before + 8, timeout=120)
        assert not job.done(), job.result()

    def uses_the_cluster():
        goes_on(lambda: remote_batches(daemon))

    def goes_on_alone():
        goes_on(lambda: daemon.status().counters["batches"] - remote_batches(daemon))
        goes_on(lambda: daemon.status().counters["batches"] - remote_batches(daemon))

    with ThreadPoolExecutor() as thread:
        run = *PREFETCHD, "--socket", daemon.directory, "run", "--strict", "--trace", "trace.json"
        job = thread.submit(launch, tmp_path / "served", *run, *program)
        try:
            uses_the_cluster()
            cluster.set_wire("down")
            goes_on_alone()
            cluster.set_wire("up")
            uses_the_cluster()
            kill(cluster.worker)
            goes_on_alone()
            cluster.start_worker()
            uses_the_cluster()
            kill(cluster.scheduler)
            goes_on_alone()
            cluster.start_scheduler(), cluster.start_worker()
            uses_the_cluster()
            status = daemon.status()
        finally:
            (tmp_path / "served/stop").touch()
    (served,), summary = job.result()
    assert launch(tmp_path / "plain", *program, served["steps"])[0] == [served]

    assert status.cluster.problem == ""
    assert re.search(r"cluster computed [1-9]\d?% of the batches: [\d.]+ a second, \d", summary)
    assert "Slow on the cluster" in (tmp_path / "served/trace.json").read_text()
    (console := Console(file=io.StringIO())).print(as_screen(status))
    assert f"{status.cluster.share:.0%} of all batches" in console.file.getvalue()
    metrics = {m.name: m.samples[0].value for m in Metrics(lambda: status).collect() if m.samples}
    for name in ("share", "batches", "bytes"):
        assert metrics[f"prefetchd_cluster_{name}"] == getattr(status.cluster, name) > 0


def slowly(image, target):
    time.sleep(0.05)
    return image, target


def is_accelerated(_):
    time.sleep(0.1)
    return not inspect.ismethoddescriptor(type(Image.new("L", (1, 1)).im).resize)


def test_remote_workers_are_accelerated_too(cluster):
    daemon, seen = cluster.daemon, set()
    with PrefetchClient(Computed(9999, is_accelerated), None, socket=daemon.directory) as loader:
        batches = iter(loader)
        wait_until(lambda: seen.add(next(batches)) or remote_batches(daemon) > 8, timeout=200)
        seen.update(itertools.islice(batches, 16))
    assert seen == {True}


def test_what_goes_to_the_cluster_gives_the_same_bytes_and_what_cannot_says_why(
    cluster, coco, caplog
):
    daemon = cluster.daemon

    def until(done, loader, show=lambda batch: batch):
        batches = itertools.chain.from_iterable(itertools.repeat(loader))
        deadline = time.monotonic() + 120
        wanted = itertools.takewhile(lambda _: not done() and time.monotonic() < deadline, batches)
        seen = list(map(show, wanted))
        assert done(), daemon.log
        loader.close()
        return seen

    def both_ways(dataset, quick, show=lambda batch: batch):
        before = remote_batches(daemon)
        remote = PrefetchClient(dataset, 2, True, seed=0, socket=daemon.directory)
        seen = until(lambda: remote_batches(daemon) > before + 8, remote, show)
        local = itertools.repeat(PrefetchClient(quick, 2, True, seed=0, in_process=True))
        assert_same(
            seen, list(map(show, itertools.islice(itertools.chain.from_iterable(local), len(seen))))
        )

    ops = recipes.yolox(64).ops
    both_ways(ImageData(coco, [*ops, slowly]), ImageData(coco, [*ops, lambda *pair: pair]), digest)
    both_ways(Lazy(Noisy, 99, seconds=0.05), Noisy(99))
    before, lock = remote_batches(daemon), threading.Lock()
    for sample, why in (
        (lambda _: time.sleep(0.1) or os.getsid(0), "its batch differs from this node's"),
        (lambda _: time.sleep(0.1) or lock.locked(), "variable lock cannot be pickled"),
    ):
        loader = PrefetchClient(Computed(9999, sample), socket=daemon.directory)
        until(lambda why=why: why in caplog.text, loader)
        assert caplog.text.count(why) == 1
    assert remote_batches(daemon) == before
