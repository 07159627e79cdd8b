"""`prefetchd status`, and whether its bottleneck line names the true cause."""

import contextlib
import json
import os
import pty
import select
import signal
import subprocess
import threading
import time

from prefetchd import DaemonUnavailable, ImageData, PrefetchClient, recipes
from prefetchd_client.session.status import read_status
from tests.support import PREFETCHD, make_folders, picture, wait_until
from tests.toys import Computed


def status(*arguments):
    command = [*PREFETCHD, "status", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@contextlib.contextmanager
def training(daemon, data, batch_size, pause=0.0):
    """Takes batches on a thread, with `pause` standing in for a training step."""
    stop = threading.Event()

    def train():
        while not stop.is_set():
            for _ in loader:
                if stop.wait(pause):
                    return

    with PrefetchClient(data, batch_size, socket=daemon.directory) as loader:
        thread = threading.Thread(target=train)
        thread.start()
        try:
            yield loader
        finally:
            stop.set()
            thread.join()


def settles_on(daemon, cause):
    """The advice, once the cause has been the same for a second and a half."""
    since = time.monotonic()

    def steady():
        nonlocal since
        time.sleep(0.1)
        found = daemon.status().bottleneck
        if found.cause != cause:
            since = time.monotonic()
        return time.monotonic() - since > 1.5 and found.advice

    return wait_until(steady)


def test_a_slow_trainer(start_daemon, coco):
    daemon = start_daemon("--workers", "1")
    assert daemon.status().bottleneck.cause == "none"
    with training(daemon, ImageData(coco, recipes.letterbox(32)), 2, pause=0.2):
        assert "kept fed" in settles_on(daemon, "trainer")
        assert 0 < daemon.status().ranks[0].samples_per_second < 20


def test_a_slow_decoder(start_daemon, tmp_path):
    daemon = start_daemon("--workers", "1")
    (tmp_path / "data/large").mkdir(parents=True)
    picture(1200, 1200).save(tmp_path / "data/large/0.png", compress_level=1)
    with training(daemon, ImageData(tmp_path / "data", recipes.letterbox(32)), 1):
        assert "CPU" in settles_on(daemon, "cpu")
        assert daemon.status().ranks[0].waiting > 0.5


def test_slow_storage(start_daemon):
    """A worker that sleeps in a sample looks just like one that waits for a read."""
    daemon = start_daemon("--workers", "1")
    with training(daemon, Computed(1000, lambda index: time.sleep(0.1) or index), 1):
        assert "faster storage, or leave out --workers" in settles_on(daemon, "storage")


def test_a_small_ring(start_daemon, coco):
    daemon = start_daemon("--workers", "2", "--ring", "16M")
    with training(daemon, ImageData(coco, recipes.letterbox(512)), 8, pause=0.03):
        assert "--ring 64M" in settles_on(daemon, "ring")


def test_each_rank_is_shown_and_names_stay_text(start_daemon, tmp_path, monkeypatch):
    daemon = start_daemon("--workers", "1", "--memory", "512M", "--cache", "16M")
    folder = make_folders(tmp_path / "[red]\x1b[2J\n", {"a": 6})
    monkeypatch.setenv("WORLD_SIZE", "4")
    with contextlib.ExitStack() as stack:
        for rank, size in ((3, 4), (1, 2)):
            monkeypatch.setenv("RANK", str(rank))
            data = ImageData(folder, recipes.letterbox(32))
            loader = PrefetchClient(data, 2, sampler=range(size), socket=daemon.directory)
            list(stack.enter_context(loader))
        document = json.loads(status("--socket", daemon.directory, "--json").stdout)
        monkeypatch.setenv("PREFETCHD_SOCKET", str(daemon.directory))
        monkeypatch.setenv("COLUMNS", "120")
        screen = status().stdout
    assert [(r["rank"], r["pid"]) for r in document["ranks"]] == [(n, os.getpid()) for n in (1, 3)]
    assert document["counters"]["samples"] == sum(r["samples"] for r in document["ranks"]) >= 6
    assert document["counters"]["lost_workers"] == 0
    assert document["cache"]["size"] == 16 * 2**20
    assert list(document["memory"]) == ["daemon", "datasets", "workers", "ring", "spills", "cache"]
    assert 30 * 2**20 < sum(document["memory"].values()) < document["budget"] == 512 * 2**20
    assert "of 512 MiB" in screen
    assert screen.count(r"[red]\x1b[2J\n") == 2
    assert "\x1b" not in screen


def test_with_no_daemon_it_fails_and_starts_none(default_socket):
    result = status()
    assert (result.returncode, result.stdout) == (1, "")
    assert f"The daemon at {default_socket} is not running" in result.stderr
    assert not default_socket.exists()


def test_a_watcher_outlasts_the_daemon_and_restores_the_terminal(start_daemon):
    daemon = start_daemon()
    ours, terminal = pty.openpty()
    command = [*PREFETCHD, "--socket", daemon.directory, "status", "--watch", "--interval", "0.1"]
    watcher = subprocess.Popen(command, stdout=terminal, env=os.environ | {"TERM": "xterm"})
    shown = bytearray()

    def shows(text):
        if select.select([ours], [], [], 0)[0]:
            shown.extend(os.read(ours, 2**16))
        return text in shown

    try:
        wait_until(lambda: shows(b"No rank is asking"))
        daemon.stop()
        wait_until(lambda: shows(b"running"))
        watcher.send_signal(signal.SIGINT)
        wait_until(lambda: shows(b"\x1b[?1049l"))  # Back from the alternate screen.
        assert watcher.wait() == 0
    finally:
        watcher.kill()
        os.close(ours)
        os.close(terminal)


def test_looking_keeps_no_idle_daemon_alive(tmp_path):
    def has_left():
        with contextlib.suppress(DaemonUnavailable):
            read_status(tmp_path, timeout=0)
        return daemon.poll() is not None

    daemon = subprocess.Popen([*PREFETCHD, "--socket", tmp_path, "--exit-when-idle", "1"])
    try:
        wait_until(has_left)
    finally:
        daemon.kill()
    assert daemon.returncode == 0
