import os
import signal
import subprocess
import threading

import pytest

from prefetchd import DaemonUnavailable, ImageData, PrefetchClient, PrefetchError, Stalled, recipes
from prefetchd_client.session import watchdog
from prefetchd_client.session.connection import Connection
from prefetchd_client.session.status import read_status
from tests.support import digest, is_gone, make_coco, python, wait_until

RECIPE = recipes.classify_train(96)


@pytest.fixture(scope="module")
def expected(daemon, coco):
    with PrefetchClient(ImageData(coco, RECIPE), 4, seed=0, socket=daemon.directory) as loader:
        return [digest(batch) for batch in loader]


def loader_on(coco, socket=None, **options):
    return PrefetchClient(ImageData(coco, RECIPE), 4, seed=0, socket=socket, **options)


@pytest.mark.parametrize("victim", ["daemon", "template"])
def test_after_kill_9_the_stream_goes_on_and_held_batches_stay(
    default_socket, coco, expected, victim
):
    with loader_on(coco) as loader:
        batches = iter(loader)
        held = [next(batches), next(batches)]
        status = read_status()
        os.kill(pid := status.pid if victim == "daemon" else status.templates[0], signal.SIGKILL)
        wait_until(lambda: is_gone(pid))  # Or the epoch may end before it does.
        rest = [digest(batch) for batch in batches]
    assert [*map(digest, held), *rest] == expected
    wait_until(lambda: all(map(is_gone, status.templates + status.workers)))


def test_a_named_daemon_is_awaited_after_a_crash(start_daemon, coco, expected):
    daemon = start_daemon()
    with loader_on(coco, daemon.directory, connect_timeout=1) as loader:
        batches = iter(loader)
        first = digest(next(batches))
        daemon.stop()
        with pytest.raises(DaemonUnavailable, match="waited 1 s"):
            next(batches)
        start_daemon(directory=daemon.directory)
        assert [first, *map(digest, batches)] == expected


def test_data_that_changed_during_a_crash_is_not_mixed_in(start_daemon, tmp_path):
    daemon, path = start_daemon(), make_coco(tmp_path / "data", 40)
    with loader_on(path, daemon.directory) as loader:
        daemon.stop()
        path.write_text(path.read_text().replace('"a"', '"z"'))
        start_daemon(directory=daemon.directory)
        with pytest.raises(PrefetchError, match="changed on disk"):
            list(loader)


HOLDER = """
    import os, sys, time
    from prefetchd import ImageData, PrefetchClient, recipes
    data = ImageData(sys.argv[1], recipes.classify_train(96, arrays="numpy"))
    batches = iter(PrefetchClient(data, 4, shard=True, socket=sys.argv[2]))
    batch = next(batches)
    print("holding", flush=True)
    os.fork()
    input()
"""


def test_a_stopped_client_holds_nobody_up_and_a_dead_ones_share_comes_back(
    start_daemon, coco, expected
):
    """Its forked child outlives it, and must not hide its death."""
    daemon = start_daemon("--ring", "1M")
    holder = python(HOLDER, coco, daemon.directory, stdin=subprocess.PIPE)
    holder.stdout.readline()
    holder.send_signal(signal.SIGSTOP)
    with loader_on(coco, daemon.directory) as loader:
        assert [digest(batch) for batch in loader] == expected
    assert daemon.status().leased
    holder.kill()
    wait_until(lambda: not (status := daemon.status()).leased and not status.templates)
    holder.communicate("\n")


def test_a_forked_child_keeps_its_batch_and_may_use_the_client(start_daemon, coco, expected):
    code = """
        import os, sys
        from prefetchd import ImageData, PrefetchClient, recipes
        from tests.support import digest
        data = ImageData(sys.argv[1], recipes.classify_train(96))
        batches = iter(PrefetchClient(data, 4, seed=0, socket=sys.argv[2]))
        batch = next(batches)
        wait, go = os.pipe()
        if os.fork():
            del batch
            print(*map(digest, batches), flush=True)
            os.write(go, b".")
            os.wait()
        else:
            os.read(wait, 1)
            print(digest(batch), *map(digest, batches), flush=True)
    """
    socket, root = start_daemon("--ring", "1M").directory, os.path.dirname(__file__) + "/../.."
    parent, child = python(code, coco, socket, cwd=root).communicate()[0].splitlines()
    assert (parent.split(), child.split()) == (expected[1:], expected)


def test_an_interrupt_that_loses_messages_loses_no_batch(daemon, coco, expected, monkeypatch):
    receive = Connection.receive

    def interrupted(connection, timeout):
        if received := receive(connection, timeout):
            monkeypatch.setattr(Connection, "receive", receive)
            raise KeyboardInterrupt
        return received

    with loader_on(coco, daemon.directory) as loader:
        batches = iter(loader)
        monkeypatch.setattr(Connection, "receive", interrupted)
        with pytest.raises(KeyboardInterrupt):
            next(batches)
        assert [digest(batch) for batch in batches] == expected


def test_a_wait_for_a_stopped_daemon_is_logged_and_ends(
    start_daemon, coco, expected, monkeypatch, caplog
):
    daemon = start_daemon()
    with loader_on(coco, daemon.directory) as loader:
        monkeypatch.setattr(watchdog, "EXPLAIN_EVERY", 0.2)
        daemon.process.send_signal(signal.SIGSTOP)
        batches = iter(loader)
        with pytest.raises(Stalled, match=r"Rank 0 .* samples \[0, 1, 2, 3\].*Is it stopped"):
            next(batches)
        assert "does not answer" in caplog.text
        monkeypatch.undo()
        daemon.process.send_signal(signal.SIGCONT)
        assert [digest(batch) for batch in batches] == expected


def test_close_from_another_thread_ends_a_wait(start_daemon, coco):
    daemon = start_daemon()
    loader = loader_on(coco, daemon.directory)
    daemon.process.send_signal(signal.SIGSTOP)
    threading.Timer(0.2, loader.close).start()
    with pytest.raises(PrefetchError, match="closed"):
        next(iter(loader))
