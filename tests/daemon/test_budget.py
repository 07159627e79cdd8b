import mmap
import os
import subprocess
import time

import numpy as np
import pytest

from benchmarks.failures.watcher import SimulatedCgroup
from benchmarks.harness import sampled
from prefetchd import BudgetError, Lazy, PrefetchClient, SampleError
from prefetchd.cli.bench.footprint import footprint
from prefetchd.system.limits import memory_limit
from prefetchd.system.page_sample import PageSample
from tests.support import is_gone, python, wait_until, watched
from tests.toys import Computed, Faulty, Leaky, Listed

MIB = 2**20


@pytest.mark.parametrize("workers", ["2", "8"])
def test_a_leaking_dataset_finishes_in_order_inside_the_budget(start_daemon, workers):
    daemon = start_daemon("--memory", "1536M", "--workers", workers)
    loader = PrefetchClient(Leaky(1500, 4 * MIB), 10, socket=daemon.directory)
    with watched(daemon) as samples, loader:
        assert [index for batch in loader for index in batch.tolist()] == list(range(1500))
    assert max(samples) <= 1536 * MIB
    assert daemon.status().counters["replaced workers"] > 5


def test_pages_copied_on_write_count_too(start_daemon):
    class Scribbler(Listed):
        def __init__(self):
            super().__init__(np.ones((100, 4 * MIB), np.uint8))

        def __getitem__(self, index):
            self.samples[index] += 1
            return index

    daemon = start_daemon("--memory", "1G", "--ring", "8M", "--workers", "4")
    loader = PrefetchClient(Lazy(Scribbler), 2, True, seed=0, socket=daemon.directory)
    with watched(daemon) as samples, loader:
        assert sum(len(batch) for _ in range(6) for batch in loader) == 600
    assert max(samples) <= 1024 * MIB


def test_a_sample_that_allocates_without_end_fails_alone(start_daemon):
    daemon = start_daemon("--memory", "1G", "--workers", "3")
    loader = PrefetchClient(Faulty(40, {13}, "swell"), 4, socket=daemon.directory)
    with watched(daemon) as samples, loader:
        batches = iter(loader)
        seen = [next(batches)[0] for _ in range(3)]
        with pytest.raises(SampleError, match=r"sample 13: .*still growing.*--memory") as caught:
            next(batches)
        seen += [indices for indices, _, _ in batches]
    assert caught.value.index == 13
    assert np.concatenate(seen).tolist() == [*range(12), *range(16, 40)]
    assert max(samples) <= 1024 * MIB


def test_under_pressure_the_pool_shrinks_and_says_so(start_daemon, caplog):
    def heavy(index):
        scratch = np.ones(250 * MIB, np.uint8)
        return index * int(scratch.min())

    daemon = start_daemon("--memory", "1G", "--workers", "6")
    with watched(daemon) as samples:
        loader = PrefetchClient(Computed(24, heavy), None, socket=daemon.directory)
        assert list(loader) == list(range(24))
    assert max(samples) <= 1024 * MIB
    assert "the pool shrinks" in daemon.log
    assert "the pool shrinks" in caplog.text


def test_a_users_batch_that_cannot_fit_is_a_budget_error(start_daemon):
    daemon = start_daemon("--memory", "768M")
    dataset = Computed(400, lambda _: np.ones(4 * MIB, np.uint8))
    with pytest.raises(BudgetError, match="smaller batch"):
        next(iter(PrefetchClient(dataset, 400, socket=daemon.directory)))


def test_a_dataset_that_cannot_fit_is_refused_and_the_others_go_on(start_daemon):
    daemon = start_daemon("--memory", "1G")
    with watched(daemon) as samples, PrefetchClient([1, 2], socket=daemon.directory) as other:
        batches = iter(other)
        huge = Lazy(lambda: [np.ones(8 * MIB, np.uint8) for _ in range(200)])
        with pytest.raises(BudgetError, match=r"takes \d+ MiB.* 1.0 GiB budget.*--memory \d+M"):
            PrefetchClient(huge, socket=daemon.directory)
        assert [batch.item() for batch in batches] == [1, 2]
    assert max(samples) <= 1024 * MIB


def test_a_newcomer_may_not_take_the_room_that_a_running_job_needs(start_daemon):
    def heavy(index):
        scratch = np.ones(150 * MIB, np.uint8)
        time.sleep(0.3)
        return index * int(scratch.min())

    socket = start_daemon("--memory", "1G", "--workers", "1").directory
    options = {"socket": socket, "multiprocessing_context": "spawn"}
    batches = iter(PrefetchClient(Computed(12, heavy), None, **options))
    assert next(batches) == 0
    with pytest.raises(BudgetError):
        PrefetchClient(Lazy(np.ones, 60 * MIB, np.uint8), socket=socket)
    assert list(batches) == list(range(1, 12))


def test_shared_memory_that_a_dataset_loads_counts(start_daemon):
    def build():
        return np.frombuffer(mmap.mmap(-1, 900 * MIB), np.uint8).__iadd__(1)

    with pytest.raises(BudgetError):
        PrefetchClient(Lazy(build), socket=start_daemon("--memory", "1G").directory)


def test_the_template_of_a_changed_dataset_is_freed(start_daemon):
    daemon = start_daemon()
    dataset = Listed([1])
    with PrefetchClient(
        dataset, socket=daemon.directory, multiprocessing_context="spawn"
    ) as loader:
        list(loader)
        (old,) = daemon.status().templates
        dataset.samples.append(2)
        assert len(list(loader)) == 2
        wait_until(lambda: is_gone(old))


def test_pages_that_a_rank_rewrites_are_reported_and_end_no_job(start_daemon):
    daemon, weights = start_daemon("--memory", "512M", "--ring", "8M"), np.ones(600 * MIB, np.uint8)
    batches = iter(loader := PrefetchClient(Listed(range(10**6)), socket=daemon.directory))
    next(batches)
    weights[: 200 * MIB] = 2
    wait_until(lambda: 170 * MIB <= daemon.status().old_pages < 300 * MIB)
    weights[:] = 3
    wait_until(lambda: daemon.status().old_pages >= 550 * MIB)
    assert [int(next(batches)) for _ in range(9)] == list(range(1, 10))
    assert sum(daemon.status().memory.values()) < 512 * MIB
    (old,) = daemon.status().templates
    del batches
    assert int(next(batches := iter(loader))) == 0  # Each epoch's fork starts with none of them.
    wait_until(lambda: is_gone(old) and daemon.status().old_pages < 100 * MIB)
    assert int(next(batches)) == 1


def test_copied_pages_count_however_many_strangers_share_the_rest():
    code = """
        import os
        from prefetchd.system.memory import MemoryGauge, rss_anon
        heap, (ended, _held) = bytearray(b"x") * (200 * 2**20), os.pipe()
        for _ in range(8):
            if not os.fork():
                os.close(_held), os.read(ended, 1), os._exit(0)
        gauge = MemoryGauge(os.getpid(), rss_anon(os.getpid()))
        gauge._of_subprocesses = lambda: 0  # They stand for other ranks.
        heap[: 50 * 2**20 : 4096] = bytes(50 * 256)
        gauge.read_exactly(forks=1)
        print(gauge.size)
    """
    assert 50 * MIB <= int(python(code).communicate()[0]) < 60 * MIB


def test_without_a_limit_the_budget_follows_what_the_ranks_leave_free(
    start_daemon, tmp_path, monkeypatch
):
    group = SimulatedCgroup(tmp_path, 4096 * MIB)
    monkeypatch.setenv("_PREFETCHD_SYSTEM_ROOT", str(tmp_path))
    daemon = start_daemon()
    wait_until(lambda: 3900 * MIB < daemon.status().budget < 4096 * MIB)
    group.set_usage(3096 * MIB)
    wait_until(lambda: 800 * MIB < daemon.status().budget < 1000 * MIB)
    group.set_usage(4096 * MIB)  # With nothing free, batches still come, one at a time.
    dataset = Computed(6, lambda index: np.full(MIB, index))
    loader = PrefetchClient(dataset, None, socket=daemon.directory)
    assert [int(batch[-1]) for batch in loader] == list(range(6))


def test_without_a_limit_a_batch_may_take_the_ranks_margin(start_daemon, tmp_path, monkeypatch):
    def heavy(index):
        scratch = np.ones(300 * MIB, np.uint8)
        return time.sleep(0.5) or index * int(scratch[-1])

    def keep_usage_up():
        group.set_usage(group.limit - 500 * MIB + footprint(os.getpid()) - before)

    group, before = SimulatedCgroup(tmp_path, memory_limit() - MIB), footprint(os.getpid())
    monkeypatch.setenv("_PREFETCHD_SYSTEM_ROOT", str(tmp_path))
    with sampled(keep_usage_up, every=0.05):
        loader = PrefetchClient(
            Computed(2, heavy), None, socket=start_daemon("--workers", "1").directory
        )
        assert list(loader) == [0, 1]


def test_a_sample_of_pages_bounds_what_was_rewritten_since_a_fork():
    code = """
        import os, sys
        heap = bytearray(b"x") * (400 * 2**20)
        if not (fork := os.fork()):
            os._exit(len(sys.stdin.read()))
        heap[: 100 * 2**20 : 4096] = bytes(100 * 256)
        print(fork, flush=True)
        os.wait()
    """
    with python(code, stdin=subprocess.PIPE) as rank:
        estimate, most = PageSample(int(rank.stdout.readline())).unshared(rank.pid)
    assert 90 * MIB < estimate < 115 * MIB
    assert 100 * MIB < most < 150 * MIB
