import os
import subprocess
import threading

import psutil
import pytest

from prefetchd import DaemonUnavailable, ImageData, PrefetchClient, recipes
from prefetchd_client.session import launch
from prefetchd_client.session.status import read_status
from tests.support import is_gone, python, wait_until


def test_eight_racing_ranks_start_one_daemon_which_leaves_after_them(default_socket, coco):
    code = """
        import sys
        from prefetchd import ImageData, PrefetchClient, recipes
        print("ready", flush=True)
        input()
        loader = PrefetchClient(ImageData(sys.argv[1], recipes.letterbox(64)), shard=True)
        print(len(loader), flush=True)
        input()
    """
    ranks = [python(code, coco, stdin=subprocess.PIPE) for _ in range(8)]
    assert [rank.stdout.readline() for rank in ranks] == ["ready\n"] * 8
    for rank in ranks:
        print(file=rank.stdin, flush=True)
    assert [rank.stdout.readline() for rank in ranks] == ["37\n"] * 8
    status = read_status()
    assert (status.clients, len(status.templates)) == (8, 1)
    assert not (default_socket / "daemon.log.1").exists()
    for rank in ranks:
        rank.communicate("\n")
    wait_until(lambda: all(map(is_gone, [status.pid, *status.templates])))
    assert not list(default_socket.glob("*.sock"))


def test_a_second_clients_limits_hold_or_are_said_not_to(default_socket, coco, monkeypatch, caplog):
    with PrefetchClient(data := ImageData(coco, [])):
        monkeypatch.setenv("PREFETCHD_MEMORY", "1G")
        monkeypatch.setenv("PREFETCHD_CACHE", "8M")
        with PrefetchClient(data):
            status = read_status()
            assert (status.budget, status.options["cache"], status.clients) == (2**30, "8388608", 1)
        psutil.Process(status.pid).kill()
        PrefetchClient(data, socket=default_socket).close()
        assert "--cache or --memory has no effect" in caplog.text


def test_a_named_daemon_is_awaited_and_never_started(tmp_path, coco, caplog, monkeypatch):
    monkeypatch.setattr(launch, "_MENTION_AFTER", 0)
    data = ImageData(coco, recipes.letterbox(64))
    with pytest.raises(DaemonUnavailable, match=f"prefetchd --socket {tmp_path}/absent"):
        PrefetchClient(data, socket=tmp_path / "absent", connect_timeout=1.5)
    assert "Waiting up to 1.5 s" in caplog.text
    assert not (tmp_path / "absent").exists()


def test_a_daemon_may_come_late_to_a_long_path(tmp_path, coco, start_daemon, monkeypatch):
    directory = tmp_path / ("long" * 40)
    monkeypatch.setenv("PREFETCHD_SOCKET", str(directory))
    starter = threading.Timer(0.3, lambda: start_daemon(directory=directory))
    starter.start()
    with PrefetchClient(ImageData(coco, recipes.letterbox(64))) as loader:
        assert next(iter(loader)).image_ids == [100]
    starter.join()


def test_a_daemon_that_cannot_start_says_why(default_socket, coco, monkeypatch):
    monkeypatch.setenv("PREFETCHD_MEMORY", "lots")
    with pytest.raises(DaemonUnavailable, match="'lots' is not a size"):
        PrefetchClient(ImageData(coco, recipes.letterbox(64)))


def test_a_default_directory_that_is_a_link_is_refused(default_socket, tmp_path, coco):
    (tmp_path / "elsewhere").mkdir()
    default_socket.symlink_to(tmp_path / "elsewhere")
    with pytest.raises(DaemonUnavailable, match="cannot be trusted"):
        PrefetchClient(ImageData(coco, recipes.letterbox(64)))


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_a_self_started_daemon_uses_all_its_clients_cpus(default_socket, coco):
    code = """
        import os, sys
        from prefetchd import ImageData, PrefetchClient
        os.sched_setaffinity(0, [int(sys.argv[2])])
        loader = PrefetchClient(ImageData(sys.argv[1], []), shard=True)
        print(flush=True)
        input()
    """
    cpus = sorted(os.sched_getaffinity(0))
    rank = python(code, coco, cpus[0], stdin=subprocess.PIPE)
    rank.stdout.readline()
    with PrefetchClient(ImageData(coco, [])):
        status = read_status()
        for pid in (status.pid, *status.templates):
            assert psutil.Process(pid).cpu_affinity() == cpus
    rank.communicate("\n")
