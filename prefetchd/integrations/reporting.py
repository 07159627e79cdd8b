"""Tells `prefetchd run` what its command's loaders did, in datagrams that nobody waits for."""

from __future__ import annotations

import contextlib
import os
import socket
import time
import weakref

from prefetchd_client.iteration.stats import Stats
from prefetchd_client.protocol.encoding import Decoder, Record, encode

ADDRESS = "_PREFETCHD_RUN"
"""Names an abstract Unix socket, which goes with `run` and cannot be reached from another node."""

_EVERY = 1.0


class LoaderReport(Record, frozen=True):
    """One loader's totals so far. A later report with the same key replaces it."""

    key: bytes
    name: str
    served: bool
    batches: int = 0
    seconds: float = 0.0
    wait_seconds: float = 0.0


decode_report: Decoder[LoaderReport] = Decoder(LoaderReport)


class LoaderReporter:
    """Counts for one served loader, and reports now and then, and once more at its end."""

    def __init__(self, name: str) -> None:
        self.stats, self._due, self._batches = Stats(), 0.0, 0
        self._about = os.urandom(8), name, self.stats
        weakref.finalize(self, _report, *self._about)

    def report(self) -> None:
        """A forked rank leaves without running finalizers, so an epoch's end is reported too."""
        ended, self._batches = self.stats.batches == self._batches, self.stats.batches
        if ended or time.monotonic() >= self._due:
            self._due = time.monotonic() + _EVERY
            _report(*self._about)


def report_unserved(name: str) -> None:
    _send(LoaderReport(os.urandom(8), name[:200], served=False))


def _report(key: bytes, name: str, stats: Stats) -> None:
    if stats.seconds:
        _send(LoaderReport(key, name[:200], True, stats.batches, stats.seconds, stats.wait_seconds))


def _send(report: LoaderReport) -> None:
    if address := os.environ.get(ADDRESS):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.settimeout(0.1)
            sock.sendto(encode(report), f"\0{address}")
