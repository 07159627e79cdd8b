"""Keeps the daemon up for the length of a run, and collects what its loaders report."""

from __future__ import annotations

import contextlib
import logging
import os
import socket
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from prefetchd.cli._listener import DaemonListener
from prefetchd.integrations.reporting import MAX_REPORT_BYTES, LoaderReport, decode_report
from prefetchd.system.processes import exit_status, parent_of, start_time
from prefetchd_client.errors import PrefetchError
from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.encoding import ProtocolError
from prefetchd_client.protocol.figures import RUN_VARIABLE
from prefetchd_client.session.launch import Target
from prefetchd_client.session.status import read_status
from prefetchd_client.text import printable

if TYPE_CHECKING:
    from prefetchd.profiling.recording import RankLoader

log = logging.getLogger("prefetchd")

_DAEMON_LEAVES_IN = 5.0


class RunWatch:
    """Sleeps until a loader or the daemon has something to say. It polls nothing."""

    def __init__(self, given: Mapping[str, str], profile: bool, trace: Path | None) -> None:
        """`given` are the daemon's options that the user gave this run."""
        name = f"prefetchd-run-{os.urandom(8).hex()}"
        self.variables = {RUN_VARIABLE: name}
        self.reports: dict[bytes, LoaderReport] = {}
        self._listener = DaemonListener(Target.of(None))
        self._listener.tell(m.NoLinger())
        if profile:
            self._listener.start_profile(name, trace)
        status = read_status()
        self._daemon = status.pid if parent_of(status.pid) == os.getpid() else 0
        _mention_other_options(given, status.options)
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._socket.bind(f"\0{name}")

    def look(self, until: int) -> None:
        """Wait for news, or until that descriptor is readable."""
        self._listener.listen(None, self._socket.fileno(), until)
        self._read_reports()

    def finish(self) -> list[str]:
        """Take the last news, let the daemon go, and return any lines on the profile."""
        self._read_reports()
        alone = False
        with contextlib.suppress(PrefetchError):
            alone = bool(self._daemon) and read_status(timeout=0).clients <= 1
        while self._listener.listen(0):
            pass
        notes = self._listener.finish()
        started, deadline = start_time(self._daemon), time.monotonic() + _DAEMON_LEAVES_IN
        while alone and time.monotonic() < deadline and exit_status(self._daemon, started) is None:
            time.sleep(0.01)
        return notes

    def profiled(self) -> list[RankLoader]:
        recording = self._listener.recording
        return recording.loaders() if recording else []

    def _read_reports(self) -> None:
        with contextlib.suppress(BlockingIOError, ProtocolError):
            while report := decode_report(self._socket.recv(MAX_REPORT_BYTES)):
                self.reports[report.key] = report


def _mention_other_options(given: Mapping[str, str], in_force: Mapping[str, str]) -> None:
    """Warn of the options that are no limits, and so do not get a job its own daemon."""
    for name in ("metrics", "log_format"):
        if name in given and in_force.get(name) != printable(given[name]):
            flag = f"--{name.replace('_', '-')}"
            log.warning("prefetchd: A daemon is running already, so %s has no effect.", flag)
