"""A client that breaks the protocol or a limit costs only itself."""

import contextlib
import os
import socket
import stat
import struct
import tempfile
from pathlib import Path

import pytest

from prefetchd import DaemonUnavailable, ImageData, PrefetchClient, PrefetchError
from prefetchd.daemon.clients import MAX_CLIENTS
from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.channel import Channel
from prefetchd_client.protocol.directories import make_private_directory
from prefetchd_client.protocol.encoding import MAX_MESSAGE_BYTES, encode
from prefetchd_client.session.connection import Connection
from prefetchd_client.session.launch import Target
from tests.support import python

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as another user")
NOBODY = 65534


@pytest.fixture(autouse=True)
def bystander(daemon, coco):
    with PrefetchClient(ImageData(coco, []), 8, socket=daemon.directory) as loader:
        batches = iter(loader)
        yield
        assert sum(len(batch.images) for batch in batches) == 37
    assert daemon.process.poll() is None


def raw(directory):
    sock = socket.socket(socket.AF_UNIX)
    sock.settimeout(30)
    sock.connect(str(directory / "lifeline.sock"))
    return Channel(sock, m.to_client)


def frame(body, descriptors=0):
    return struct.pack("<IB", len(body), descriptors) + body


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (frame(b"\xc1nonsense"), "malformed"),
        (b"GET / HTTP/1.1\r\n\r\n", "the limit is"),
        (frame(encode(m.Hello(m.VERSION + 1))), "Install the same prefetchd"),
        (frame(encode(m.Hello(m.VERSION, release="0.0.7"))), "prefetchd 0.0.7"),
        (frame(encode(m.Close(0))), "before its greeting"),
        (frame(encode(m.Hello(m.VERSION)), descriptors=2), "without its descriptors"),
    ],
)
def test_a_bad_greeting_is_refused_with_the_reason(daemon, data, reason):
    with contextlib.closing(raw(daemon.directory)) as channel:
        channel.socket.sendall(data)
        assert reason in channel.receive()[0].reason


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"\x00\xff", "malformed"),
        (encode(["Pull", [], [-1], None]), "malformed"),
        (encode(m.Pull([m.Request(0, 5, b"")], [], None)), "has not opened"),
        (encode(m.Hello(m.VERSION)), "second greeting"),
    ],
)
def test_a_bad_message_is_refused_with_the_reason(daemon, data, reason):
    connection = Connection(Target.of(daemon.directory, 30), rank=0)
    connection._dealer.send(data)
    with contextlib.closing(connection), pytest.raises(DaemonUnavailable, match=reason):
        connection.receive(30)


def test_an_oversized_message_on_zeromq_is_dropped(daemon):
    connection = Connection(Target.of(daemon.directory, 30), rank=0)
    connection._dealer.send(bytes(MAX_MESSAGE_BYTES + 1))
    connection.tell(m.Explain(None))
    with contextlib.closing(connection):
        assert isinstance(connection.receive(30)[0][0], m.Explained)


def test_a_request_past_the_limit_is_refused_in_the_rank(daemon):
    loader = PrefetchClient({}, sampler=["x" * MAX_MESSAGE_BYTES], socket=daemon.directory)
    with loader, pytest.raises(PrefetchError, match="the limit is 16 MiB"):
        iter(loader)


def test_clients_past_the_limit_are_refused(start_daemon, coco):
    directory = start_daemon().directory
    with contextlib.ExitStack() as stack:
        for _ in range(MAX_CLIENTS):
            stack.enter_context(contextlib.closing(raw(directory)))
        with pytest.raises(DaemonUnavailable, match=f"{MAX_CLIENTS} clients"):
            PrefetchClient(ImageData(coco, []), socket=directory)


def test_the_directory_and_sockets_are_the_owners_alone(daemon):
    paths = [daemon.directory, *daemon.directory.glob("*.sock")]
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o600, 0o600]


@needs_root
@pytest.mark.parametrize("opened_up", [False, True])
def test_another_user_is_refused(start_daemon, opened_up):
    code = f"""
        import os, socket, sys
        from prefetchd import DaemonUnavailable
        from prefetchd_client.session.status import read_status
        from prefetchd_client.protocol.sides import release
        release()  # That user may be unable to read this Python's modules.
        os.setuid({NOBODY})
        try:
            read_status(sys.argv[1])
        except DaemonUnavailable as error:
            print(error)
    """
    with tempfile.TemporaryDirectory() as top:
        daemon = start_daemon(directory=Path(top) / "daemon")
        if opened_up:
            for path in (Path(top), daemon.directory, daemon.directory / "lifeline.sock"):
                path.chmod(0o777)
        assert "only its own user and root" in python(code, daemon.directory).communicate()[0]
        assert (f"this client is uid {NOBODY}" in daemon.log) == opened_up


@needs_root
def test_a_default_directory_of_another_user_is_refused(tmp_path):
    os.chown(tmp_path, NOBODY, NOBODY)
    with pytest.raises(DaemonUnavailable, match=f"another user \\(uid {NOBODY}\\)"):
        make_private_directory(tmp_path)


def test_an_unwritable_cache_stops_neither_an_index_nor_a_snapshot(
    daemon, coco, tmp_path, monkeypatch
):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert len(ImageData(coco, [])) == 37
    assert list(PrefetchClient([5], None, socket=daemon.directory)) == [5]


def test_a_full_cache_leaves_no_half_written_index(coco, tmp_path):
    code = """
        import resource, sys
        from prefetchd import DataError, ImageData
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        try:
            len(ImageData(sys.argv[1], []))
        except DataError as error:
            print(error)
    """
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
    assert "free space" in python(code, coco, env=env).communicate()[0]
    assert [path.suffix for path in (tmp_path / "prefetchd").iterdir()] == [".lock"]
