"""The pool within limits on open files and processes, and past the CPUs."""

import itertools
import os
import time

import pytest

from prefetchd import ImageData, PrefetchClient, PrefetchError, recipes
from tests.daemon.machines import simulate
from tests.support import digest, wait_until
from tests.toys import Computed


def digests(coco, daemon):
    data = ImageData(coco, recipes.classify_eval(32))
    with PrefetchClient(data, 1, socket=daemon.directory) as loader:
        return [digest(batch) for batch in loader]


def test_the_soft_limit_on_files_is_raised(start_daemon, coco, daemon):
    limited = start_daemon("--workers", "64", under=["prlimit", "--nofile=64:1024"])
    assert digests(coco, limited) == digests(coco, daemon)
    assert limited.status().slots == 64


def test_the_default_ring_fits_in_a_limited_address_space(start_daemon, coco, daemon):
    limited = start_daemon("--workers", "1", under=["prlimit", f"--as={2**32}"])
    assert digests(coco, limited) == digests(coco, daemon)
    assert limited.status().ring <= 2**29


def test_at_the_hard_limit_on_files_fewer_workers_run(start_daemon):
    limited = start_daemon("--workers", "64", under=["prlimit", "--nofile=256"])
    dataset = Computed(10**5, lambda index: time.sleep(0.1) or index)
    with PrefetchClient(dataset, None, socket=limited.directory) as loader:
        batches = iter(loader)  # Its workers end when it is dropped.
        for step, index in enumerate(batches):
            assert index == step
            if step >= 400 and len(limited.status().workers) > 16:
                break
        assert 16 < len(limited.status().workers) < 64
    assert limited.log.count("only 256 open files") == 1
    assert "lost workers" not in limited.status().counters


@pytest.mark.parametrize("allowed", [0, 3])
def test_when_forks_are_refused_fewer_workers_run_or_the_error_says_why(
    start_daemon, coco, daemon, monkeypatch, tmp_path, allowed
):
    simulate(monkeypatch, tmp_path, f"limit_processes({allowed})")
    limited = start_daemon("--workers", "16")
    if allowed:
        assert digests(coco, limited) == digests(coco, daemon)
        assert limited.status().slots <= allowed
        assert "The pool is held to" in limited.log
    else:
        with pytest.raises(PrefetchError, match=r"could not be forked.*ulimit -u"):
            digests(coco, limited)
    assert not {"lost workers", "lost datasets"} & limited.status().counters.keys()


def test_the_pool_grows_for_blocked_workers_and_keeps_their_caches(start_daemon):
    def sample(index, cache=[]):  # noqa: B006 - each worker's own
        if index == 1 and not cache:
            cache.append(os.urandom(1) * 2**28)
        time.sleep(0.2)
        return os.getpid()

    growing = start_daemon(
        "--memory", "4G", under=["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    )
    with PrefetchClient(Computed(10**5, sample), None, socket=growing.directory) as loader:
        batches, pids = iter(loader), set()
        wait_until(lambda: pids.update(itertools.islice(batches, 2)) or len(pids) >= 4)
        status = growing.status()
    assert status.cpus == 1
    assert len(status.workers) >= 4
    assert status.memory["workers"] > 2**28
    assert "replaced workers" not in status.counters
