"""Keeps the daemon up for the length of a run, and sums the run up."""

from __future__ import annotations

import contextlib
import logging
import os
import select
import socket
import time
from collections import Counter
from collections.abc import Mapping

from prefetchd.cli.run.summary import describe_loaders
from prefetchd.integrations.reporting import ADDRESS, MAX_REPORT_BYTES, LoaderReport, decode_report
from prefetchd.system.processes import exit_status, parent_of, start_time
from prefetchd_client.arguments import Options
from prefetchd_client.errors import PrefetchError
from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.encoding import ProtocolError
from prefetchd_client.protocol.status import Bottleneck
from prefetchd_client.session.connection import Connection, ConnectionLost
from prefetchd_client.session.launch import Target
from prefetchd_client.session.status import read_status
from prefetchd_client.text import format_size, printable

log = logging.getLogger("prefetchd")

_LOOK_EVERY = 0.5
_DAEMON_LEAVES_IN = 5.0
_NOTABLE_OLD_PAGES = 256 * 2**20


class RunWatch:
    """A client that asks for no batch. It collects the loaders' reports and the daemon's status."""

    def __init__(self, given: Mapping[str, str]) -> None:
        """`given` are the daemon's options that the user gave this run."""
        self._connection: Connection | None = Connection(
            Target.of(None, Options.connect_timeout), rank=0
        )
        self._connection.tell(m.NoLinger())
        self._status = read_status()
        self._daemon = self._status.pid if parent_of(self._status.pid) == os.getpid() else 0
        self._mention_other_options(given)
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self.variables = {ADDRESS: f"prefetchd-run-{os.urandom(8).hex()}"}
        self._socket.bind(f"\0{self.variables[ADDRESS]}")
        self._reports: dict[bytes, LoaderReport] = {}
        self._peak, self._old_pages, self._due = 0, 0, 0.0
        self._causes: Counter[str] = Counter()
        self._bottlenecks: dict[str, Bottleneck] = {}

    def look(self, until: int) -> None:
        """Wait a moment, or until that descriptor is readable."""
        select.select([self._socket.fileno(), until], [], [], _LOOK_EVERY)
        self._read_reports()
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _LOOK_EVERY
            self._hear_daemon()
            self._read_status()

    def finish(self) -> str:
        """Lets the daemon go, and gives the summary."""
        self._read_reports()
        self._read_status()
        if self._connection:
            self._connection.close()
        alone, started = self._status.clients <= 1, start_time(self._daemon)
        deadline = time.monotonic() + (_DAEMON_LEAVES_IN if self._daemon and alone else 0)
        while time.monotonic() < deadline and exit_status(self._daemon, started) is None:
            time.sleep(0.01)
        return "\n".join(f"prefetchd: {line}" for line in self._summary())

    def _summary(self) -> list[str]:
        served = [report for report in self._reports.values() if report.served]
        lines = list(describe_loaders(self._reports.values()))
        if not served:
            return lines
        waited = sum(r.wait_seconds for r in served) / sum(r.seconds for r in served)
        if self._old_pages > _NOTABLE_OLD_PAGES:
            lines.append(
                f"Workers kept up to {format_size(self._old_pages)} of pages that their ranks have "
                "rewritten since, outside the budget. DataLoader's would too."
            )
        causes = [cause for cause, _ in self._causes.most_common() if cause != "none"]
        return [
            *lines,
            f"Memory peaked at {format_size(self._peak)} of {format_size(self._status.budget)}.",
            f"Ranks waited {waited:.0%} of the time.",
            f"Bottleneck: {causes[0]}. {self._bottlenecks[causes[0]].advice}"
            if causes
            else "Bottleneck: the run was too short to tell.",
        ]

    def _read_reports(self) -> None:
        with contextlib.suppress(BlockingIOError, ProtocolError):
            while report := decode_report(self._socket.recv(MAX_REPORT_BYTES)):
                self._reports[report.key] = report

    def _hear_daemon(self) -> None:
        """It tells its warnings to one client, which may be this one."""
        try:
            for message, _ in self._connection.receive(0) if self._connection else ():
                if isinstance(message, m.Notice):
                    log.warning("%s", printable(message.text))
        except (ConnectionLost, PrefetchError):
            assert self._connection is not None
            self._connection.close()
            self._connection = None  # The ranks will start another daemon.

    def _read_status(self) -> None:
        with contextlib.suppress(PrefetchError):
            self._status = status = read_status(timeout=0)
            self._peak = max(self._peak, sum(status.memory.values()))
            self._old_pages = max(self._old_pages, status.old_pages)
            self._causes[status.bottleneck.cause] += 1
            self._bottlenecks[status.bottleneck.cause] = status.bottleneck

    def _mention_other_options(self, given: Mapping[str, str]) -> None:
        """Warn of the options that are no limits, and so do not get a job its own daemon."""
        for name in ("metrics", "log_format"):
            if name in given and self._status.options.get(name) != printable(given[name]):
                flag = f"--{name.replace('_', '-')}"
                log.warning("prefetchd: A daemon is running already, so %s has no effect.", flag)
