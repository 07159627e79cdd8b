"""Running out of file descriptors ends in an error that says so, and passes when they are back."""

import contextlib
import os
import resource
import signal
import socket
import subprocess

import pytest
import zmq

from prefetchd import PrefetchClient, PrefetchError
from prefetchd.system.processes import exit_status, start_time
from prefetchd_client.protocol.address import Address
from prefetchd_client.session.connection import Connection
from prefetchd_client.session.launch import Target
from tests.support import PREFETCHD
from tests.toys import Noisy, assert_same


@contextlib.contextmanager
def no_new_descriptors(pid):
    """The limit is not 0, since `poll` refuses to watch more descriptors than that."""
    usual = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, usual[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)


def test_the_daemon_fails_a_batch_that_cannot_spill_and_goes_on(start_daemon):
    limited, dataset = start_daemon("--workers", "1", "--ring", "1M"), Noisy(40, 2**21)
    with PrefetchClient(dataset, seed=0, socket=limited.directory) as loader:
        batches = iter(loader)
        first = next(batches)
        with no_new_descriptors(limited.process.pid):
            limited.process.send_signal(signal.SIGCHLD)  # It then looks through /proc.
            with pytest.raises(PrefetchError, match="ulimit -n"):
                list(batches)
    with PrefetchClient(dataset, seed=0, socket=limited.directory) as loader:
        assert_same(next(iter(loader)), first)


def test_the_daemon_admits_no_client_that_zeromq_could_not_accept(start_daemon):
    """What little is free has a low number, which does not show that the rest is taken."""
    limited = start_daemon()
    pid, target = limited.process.pid, Target.of(limited.directory, 120)
    with contextlib.ExitStack() as held:
        peers = [held.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(40)]
        with contextlib.closing(Address(limited.directory)) as address:
            for peer in peers:
                peer.connect(address.lifeline)
        limited.status()
        limit = max(map(int, os.listdir(f"/proc/{pid}/fd"))) + 1
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (limit, limit))
        peers[0].close()
        with pytest.raises(PrefetchError, match="ulimit -Hn"):
            Connection(target, 0)


@pytest.mark.parametrize("limit", [10, 12, 14])
def test_a_daemon_with_too_few_descriptors_to_start_says_so(tmp_path, limit):
    command = ["prlimit", f"--nofile={limit}", *PREFETCHD, "--socket", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "ulimit -Hn" in result.stderr


def test_an_idle_client_of_the_last_daemon_does_not_reach_the_next_one(start_daemon):
    """ZeroMQ would accept it uncounted, and abort if no descriptor were free."""
    first = start_daemon()
    with contextlib.closing(Connection(Target.of(first.directory, 120), 0)) as idle:
        first.stop()
        start_daemon(directory=first.directory)
        with socket.socket(socket.AF_UNIX) as again, pytest.raises(ConnectionRefusedError):
            again.connect(idle._dealer.last_endpoint.decode().removeprefix("ipc://"))


def test_a_process_that_cannot_be_read_is_not_taken_for_dead():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        started = start_time(process.pid)
        with no_new_descriptors(0):
            status = exit_status(process.pid, started)
        assert status is None
        assert exit_status(process.pid, 0) is None


def test_a_rank_is_told_why_it_cannot_connect(daemon):
    target = Target.of(daemon.directory, 30)
    with pytest.raises(PrefetchError, match="Raise ulimit -n"), no_new_descriptors(0):
        Connection(target, 0)


def test_a_rank_may_destroy_its_own_zeromq_context(daemon):
    with PrefetchClient(Noisy(20), socket=daemon.directory) as loader:
        batches = iter(loader)
        zmq.Context.instance().destroy()
        assert len(list(batches)) == 20
