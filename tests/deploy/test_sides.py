"""A daemon that lacks the rank's Python says so at once, and goes on."""

import sys

import pytest

from prefetchd import DaemonUnavailable, DataError, PrefetchClient
from prefetchd_client.datasets import environment
from prefetchd_client.protocol.messages import Runtime
from prefetchd_client.protocol.sides import python_version


@pytest.mark.parametrize(
    ("executable", "version", "kind", "message"),
    [
        ("/absent/python", python_version(), DaemonUnavailable, "No such file.*/absent/python"),
        ("/bin/false", python_version(), DaemonUnavailable, "Is prefetchd installed for it"),
        (sys.executable, "3.9", DataError, f"3.9 for the rank, but Python {python_version()} for"),
    ],
)
def test_another_python(daemon, monkeypatch, caplog, executable, version, kind, message):
    runtime = Runtime(executable, environment.runtime().env, version)
    monkeypatch.setattr(environment, "runtime", lambda: runtime)
    loader = PrefetchClient([1], multiprocessing_context="spawn", socket=daemon.directory)
    with loader, pytest.raises(kind, match=message):
        iter(loader)
    assert "reconnecting" not in caplog.text
    assert daemon.process.poll() is None
