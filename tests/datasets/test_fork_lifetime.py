"""A rank's fork starts, fails and ends without changing a batch or leaving anything behind."""

import gc
import os
import signal
import subprocess
import threading
from types import SimpleNamespace

import psutil
import pytest
import torch

from prefetchd import (
    DataError,
    PrefetchClient,
    PrefetchError,
)
from prefetchd_client.datasets import forked
from prefetchd_client.session.status import read_status
from tests import toys
from tests.support import is_gone, python, wait_until
from tests.toys import Computed, Listed, Noisy, assert_same


def test_a_fork_that_hangs_ends_in_an_error(monkeypatch):
    hang = [True]
    os.register_at_fork(after_in_child=lambda: hang and signal.pause())
    monkeypatch.setattr(forked, "FORK_PATIENCE", 0.3)
    try:
        with pytest.raises(DataError, match=r'fork hung.*multiprocessing_context="spawn"'):
            iter(PrefetchClient([1]))
    finally:
        hang.clear()


def test_a_fork_that_fails_and_cannot_say_so_runs_none_of_the_ranks_code():
    code = """
        import os, torch
        from prefetchd import PrefetchClient

        forks, rank, usual = [], os.getpid(), torch.set_num_threads
        os.register_at_fork(before=lambda: forks.append(1))
        torch.set_num_threads = lambda n: 1 / 0 if len(forks) == 1 else usual(n)
        try:
            print(list(PrefetchClient([7], None)), len(forks), flush=True)
        finally:
            print(os.getpid() == rank, flush=True)
    """
    with open("/dev/full", "w") as full:
        assert python(code, stderr=full).communicate()[0] == "[7] 2\nTrue\n"


def test_the_fork_ends_with_its_epoch_or_its_iterator(start_daemon):
    daemon = start_daemon()
    loader = PrefetchClient(Noisy(50), socket=daemon.directory)
    for finish in (list, next):
        batches = iter(loader)
        next(batches)
        processes = (status := daemon.status()).templates + status.workers
        finish(batches)
        batches = batches if finish is list else None
        wait_until(lambda processes=processes: not any(map(psutil.pid_exists, processes)))
    assert "lost" not in str(daemon.status().counters)


@pytest.mark.parametrize("victim", ["worker", "template", "daemon"])
def test_no_byte_changes_when_a_process_is_killed(default_socket, monkeypatch, caplog, victim):
    expected = list(PrefetchClient(Noisy(60), 2, seed=0))
    monkeypatch.delenv("PREFETCHD_SOCKET")
    with PrefetchClient(dataset := Noisy(60), 2, seed=0) as loader:
        seen = [next(batches := iter(loader))]
        dataset.bytes += victim != "template"  # Only the snapshot has the old value.
        status = read_status()
        pids = {"worker": status.workers[0], "template": status.templates[0], "daemon": status.pid}
        os.kill(pids[victim], signal.SIGKILL)
        wait_until(lambda: is_gone(pids[victim]))  # Or the epoch may end before it does.
        assert_same([*seen, *batches], expected)
    assert ("forks another" in caplog.text) == (victim == "template")
    wait_until(lambda: all(map(is_gone, status.templates + status.workers)))


RANK = """
    import atexit, os, subprocess, sys, torch
    from prefetchd import PrefetchClient

    class Starter:
        def __getitem__(self, index):
            print("from a worker")
            hoard = [sys.executable, "-Sc", "import time; x = b'x' * 2**26; time.sleep(99)"]
            return subprocess.Popen(hoard, start_new_session=bool(index)).pid

    atexit.register(print, "the rank's exit hook")
    for line in sys.stdin:
        if not (rank := os.fork()):
            batches = iter(PrefetchClient(Starter(), None, sampler=[0, 1], socket=line.strip()))
            print(os.getpid(), next(batches), next(batches), flush=True)
            os.wait(), os.read(os.pipe()[0], 1)
"""


def test_what_a_dataset_starts_counts_against_the_budget_and_outlives_no_kill(start_daemon):
    launcher = python(RANK, stdin=subprocess.PIPE)
    for victim in ("worker", "template", "daemon", "rank"):
        daemon = start_daemon("--workers", "1")
        print(daemon.directory, file=launcher.stdin, flush=True)
        assert [launcher.stdout.readline() for _ in range(2)] == ["from a worker\n"] * 2
        rank, *started = map(int, launcher.stdout.readline().split())
        wait_until(lambda daemon=daemon: daemon.status().memory["workers"] > 2 * 2**26)
        status = daemon.status()
        pids = {"worker": status.workers[0], "template": status.templates[0], "daemon": status.pid}
        os.kill(pids.get(victim, rank), signal.SIGKILL)
        wait_until(lambda started=started: all(map(is_gone, started)))
        os.kill(rank, signal.SIGKILL)
        wait_until(lambda status=status: all(map(is_gone, status.templates + status.workers)))
    assert launcher.communicate()[0] == "the rank's exit hook\n"


def test_a_template_lets_go_of_the_ranks_rings_and_keeps_the_batches_that_it_holds():
    """As writable pages, a few rings would be more than the kernel lets a process fork with."""

    def held(_):
        maps = psutil.Process().memory_maps()
        return int(batch.sum()), sum("prefetchd-ring" in own.path for own in maps)

    others = [iter(PrefetchClient([torch.ones(99_999)] * 9)) for _ in range(10)]
    batch = next(others[0])
    assert list(PrefetchClient(Computed(1, held), None)) == [[99_999, 1]]


def test_a_template_that_hangs_while_it_loads_goes_with_its_client(start_daemon):
    class Stuck(Listed):
        def __len__(self):
            return signal.pause() if os.getpid() != rank else 1

    rank, daemon = os.getpid(), start_daemon()
    loader, seen = PrefetchClient(Stuck([1]), socket=daemon.directory), []

    def close():
        seen.extend(wait_until(lambda: list(filter(None, daemon.status().templates))))
        loader.close()

    threading.Thread(target=close).start()
    with pytest.raises(PrefetchError, match="closed"):
        iter(loader)
    wait_until(lambda: is_gone(seen[0]))


@pytest.mark.parametrize("moment", ["_leave_the_rank", "_serve", "os._exit"])
def test_a_template_that_is_stopped_at_any_moment_goes_on_and_ends(monkeypatch, moment):
    from prefetchd.worker import forked as template

    owner = SimpleNamespace(**vars(os)) if moment == "os._exit" else template
    name = moment.removeprefix("os.")
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a: os.kill(os.getpid(), signal.SIGSTOP) or real(*a))
    monkeypatch.setattr(template, "os", os if owner is template else owner)
    (pid,) = PrefetchClient(Computed(1, lambda _: os.getppid()), None)
    wait_until(lambda: is_gone(pid))


@pytest.mark.parametrize("stream", [False, True])
def test_past_epochs_take_none_of_the_ranks_memory(stream):
    """A full collection may be hours away, and each epoch's list of classes is half a MiB."""
    dataset, before = toys.NoisyStream(Noisy(2)) if stream else Noisy(2), set(forked._templates)
    gc.disable()
    try:
        with PrefetchClient(dataset, num_workers=1) as loader:
            assert [len(list(loader)) for _ in range(4)] == [2] * 4
            assert len(set(forked._templates) - before) <= 1
    finally:
        gc.enable()
