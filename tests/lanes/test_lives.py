"""A worker's life looks from outside as under DataLoader, and what it cannot keep is reported."""

import fcntl
import multiprocessing.util
import os
import re
import textwrap
import threading
import time
import weakref

import numpy as np
import psutil
import pytest
from torch.utils.data import DataLoader, get_worker_info

import prefetchd
from benchmarks.failures.watcher import SimulatedCgroup
from prefetchd import BudgetError, PrefetchError, SampleError
from prefetchd_client.datasets import forked
from prefetchd_client.iteration import lanes
from tests.lanes import kinds
from tests.lanes.kinds import with_and_without
from tests.support import PREFETCHD, succeed
from tests.toys import Computed, Faulty, Listed, assert_same

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
MIB = 2**20


@pytest.mark.parametrize("finish", [list, next])
def test_a_file_that_workers_locked_is_free_as_soon_as_the_epoch_is_over(tmp_path, finish):
    """As HDF5 locks a file that is open, whether the rank or a worker opened it."""

    def read(index):
        held.append(path.open())
        return fcntl.flock(held[-1], fcntl.LOCK_SH) or index

    (path := tmp_path / "data.h5").touch()
    prefetchd.install(strict=True)
    for _ in range(3):
        held = []
        read(0)
        finish(iter(DataLoader(Computed(8, read), num_workers=2)))
        held.pop().close()
        with path.open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_the_rank_lets_go_of_an_epochs_template_with_its_iterator():
    """Letting go after the next fork would copy the page of every class."""
    prefetchd.install(strict=True)
    loader, earlier = DataLoader(Listed([0, 1, 2]), num_workers=1), set(forked._templates)
    next(batches := iter(loader))
    (template,) = map(weakref.ref, set(forked._templates) - earlier)
    del batches
    assert template() is None


def test_every_worker_starts_and_runs_what_multiprocessing_runs_at_its_end(tmp_path):
    def job(served):
        def initialise(worker):
            multiprocessing.util.Finalize(None, (folder / f"exit {worker}").touch, exitpriority=1)
            threading.Timer(0.1, (folder / f"thread {worker}").touch).start()

        (folder := tmp_path / str(served)).mkdir()
        list(DataLoader(Listed([0, 1]), num_workers=3, worker_init_fn=initialise))
        return sorted(os.listdir(folder))

    ours, theirs = with_and_without(job)
    assert ours == theirs
    assert len(ours) == 6


def test_a_loader_or_a_dataset_can_be_left_to_torch():
    names = Computed(1, lambda _: psutil.Process().name())
    prefetchd.install(strict=True)
    served, left = (DataLoader(names, None, num_workers=1) for _ in range(2))
    left.prefetchd = False
    assert list(served) == ["prefetchd-work"] != list(left)
    names.prefetchd = False
    assert list(served) == list(left)


def test_a_loader_that_falls_back_to_torch_has_drawn_nothing_twice(monkeypatch):
    monkeypatch.setattr("prefetchd_client.session.requests.DaemonSession.can_fork", lambda _: False)
    dataset = kinds.UsesAnIterator()
    dataset.lock = threading.Lock()  # It cannot be pickled.
    assert_same(
        *with_and_without(lambda _: list(DataLoader(dataset, 4, True, num_workers=2)), strict=False)
    )


@pytest.mark.parametrize("fault", ["throw", "die"])
def test_so_many_bad_samples_are_replaced_and_one_more_is_an_error(fault, caplog):
    loader = DataLoader(Faulty(8, {0, 5}, fault), 2, num_workers=2)
    prefetchd.install(strict=True, skip_bad_samples=2)
    assert [indices.tolist() for indices, _, _ in loader] == [[1, 1], [2, 3], [4, 2], [6, 7]]
    assert caplog.text.count("It is being replaced") == 2
    prefetchd.install(strict=True, skip_bad_samples=1)
    with pytest.raises(SampleError, match=r"--skip-bad-samples 1 .*sample 5"):
        list(DataLoader(loader.dataset, num_workers=2))


def test_a_lane_whose_replay_would_be_too_long_starts_afresh_and_says_so(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(lanes, "LONGEST_REPLAY", 0)
    dataset = kinds.Counts()
    dataset.fuse = str(tmp_path)
    (tmp_path / "9").touch()
    prefetchd.install()
    draws = [draws for _, draws in DataLoader(dataset, None, num_workers=1)]
    assert [int(sample[3]) for sample in draws] == [*range(1, 10), *range(1, 15)]
    assert len({float(sample[0]) for sample in draws}) == kinds.SIZE
    assert "no longer gives DataLoader's own batches, since its worker was lost" in caplog.text
    (tmp_path / "9").touch()
    prefetchd.install(strict=True)
    with pytest.raises(PrefetchError, match="Worker 0 of Counts on rank 0 lost its state"):
        list(DataLoader(dataset, None, num_workers=1))


HOARDING = """
    import numpy as np, torch

    class Hoarding:
        def __len__(self):
            return 120
        def __getitem__(self, index):
            vars(self).setdefault("recent", []).append(np.ones(2**22, np.uint8))
            return len(self.recent)

    print(max(torch.utils.data.DataLoader(Hoarding(), None, num_workers=2)))
"""


def test_where_the_memory_runs_out_the_summary_says_what_would_have_done(
    tmp_path, default_socket, monkeypatch
):
    monkeypatch.delenv("PREFETCHD_SOCKET")
    (tmp_path / "train.py").write_text(textwrap.dedent(HOARDING))
    command = ["run", "--", PREFETCHD[0], "train.py"]
    result = succeed([*PREFETCHD, "--memory", "384M", *command], tmp_path)
    assert int(result.stdout) < 60
    (line,) = (line for line in result.stderr.splitlines() if "are not DataLoader's own" in line)
    assert "since the memory ran out" in line
    advised = re.search(r"--memory \w+", line)[0].split()
    assert int(succeed([*PREFETCHD, *advised, *command], tmp_path).stdout) == 60


def test_with_strict_that_is_an_error(start_daemon, monkeypatch):
    def hoard(index):
        time.sleep(0.005)
        return (
            vars(get_worker_info().dataset)
            .setdefault("kept", [])
            .append(np.ones(4 * MIB, np.uint8))
            or 0
        )

    monkeypatch.setenv("PREFETCHD_SOCKET", str(start_daemon("--memory", "256M").directory))
    prefetchd.install(strict=True)
    with pytest.raises(BudgetError, match=r"the memory ran out.*--memory \d+M or more"):
        list(DataLoader(Computed(200, hoard), num_workers=2))


def test_pages_that_lanes_copy_count_against_what_is_free(start_daemon, tmp_path, monkeypatch):
    def scribble(index):
        rows[index] += 1
        return time.sleep(0.02) or index

    rows, group = np.ones((100, 4 * MIB), np.uint8), SimulatedCgroup(tmp_path, 4096 * MIB)
    group.set_usage(group.limit)
    monkeypatch.setenv("_PREFETCHD_SYSTEM_ROOT", str(tmp_path))
    monkeypatch.setenv("PREFETCHD_SOCKET", str(start_daemon().directory))
    prefetchd.install(strict=True)
    with pytest.raises(BudgetError, match="the memory ran out"):
        list(DataLoader(Computed(100, scribble), num_workers=2))


def test_finished_loaders_hold_no_descriptors_and_no_place_at_the_daemon(start_daemon, monkeypatch):
    daemon, loaders, counts = start_daemon(), [], []
    monkeypatch.setenv("PREFETCHD_SOCKET", str(daemon.directory))
    prefetchd.install(strict=True)
    for _ in range(8):
        loaders.append(DataLoader(Listed([1]), num_workers=1))
        assert list(loaders[-1]) == [1]
        counts.append(psutil.Process().num_fds())
    assert counts[-1] <= counts[3] + 2
    assert daemon.status().clients <= 3
    assert list(loaders[0]) == [1]
