"""Slurm's and systemd's treatment of processes, acted out with real ones."""

import contextlib
import os
import socket
import tempfile

import psutil
import pytest
from torch.utils.data import Dataset

from prefetchd import PrefetchClient
from prefetchd_client.protocol.directories import default_directory
from prefetchd_client.session.status import read_status
from tests.support import RunningDaemon, is_gone, wait_until


@pytest.fixture
def enter_step(monkeypatch, tmp_path):
    """Sets what srun does, on a cluster whose nodes share a temporary folder."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    yield lambda step: monkeypatch.setenv("SLURM_STEP_ID", str(step))
    for directory in tmp_path.glob("prefetchd-*"):
        RunningDaemon.stop_at(directory)


class Surroundings(Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return os.getpid(), os.sched_getaffinity(0), os.sched_getscheduler(0), os.nice(0)


@pytest.mark.parametrize("scheduler", ["Slurm", "another"])
def test_nodes_that_share_a_temporary_folder_have_a_directory_each(monkeypatch, scheduler):
    monkeypatch.delenv("XDG_RUNTIME_DIR")
    if scheduler == "Slurm":
        monkeypatch.setenv("SLURM_JOB_ID", "7")
    directories = set()
    for host in ("gpu1.cluster", "gpu2.cluster"):
        monkeypatch.setattr(socket, "gethostname", lambda host=host: host)
        directories.add(default_directory())
    assert len(directories) == 2


def test_the_end_of_one_step_leaves_anothers_daemon_alone(enter_step, caplog):
    """Slurm kills all that a step has started, in whichever session, when its tasks have ended."""
    with contextlib.ExitStack() as loaders:
        epochs, daemons = [], []
        for step in (0, 1):
            enter_step(step)
            epochs.append(iter(loaders.enter_context(PrefetchClient(list(range(40))))))
            daemons.append(read_status().pid)
        psutil.Process(daemons[0]).kill()
        wait_until(lambda: is_gone(daemons[0]))
        assert [batch.item() for batch in epochs[1]] == list(range(40))
        assert "reconnecting" not in caplog.text
        enter_step(2)
        assert read_status().pid == daemons[1]  # As `srun --overlap prefetchd status` asks.


def test_forked_workers_are_outside_the_units_cgroup_and_inside_its_budget(daemon):
    """A process begins in its parent's cgroup, so `MemoryMax` holds only the daemon's own."""
    with PrefetchClient(Surroundings(), None, socket=daemon.directory) as loader:
        worker = next(batches := iter(loader))[0]
        assert daemon.process.pid not in [parent.pid for parent in psutil.Process(worker).parents()]
        assert worker in daemon.status().workers
        wait_until(lambda: daemon.status().memory["workers"])
        assert len(list(batches)) == 3


def test_a_bound_ranks_workers_use_the_daemons_cpus_and_never_interrupt_it(daemon):
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cpus)})
    try:
        with PrefetchClient(Surroundings(), None, socket=daemon.directory) as loader:
            found = [list(sample[1:]) for sample in loader]
    finally:
        os.sched_setaffinity(0, cpus)
    assert found == [[cpus, os.SCHED_BATCH, os.nice(0)]] * 4
