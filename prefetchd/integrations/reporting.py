"""Tells `prefetchd run` what its command's loaders did, in datagrams that nobody waits for."""

from __future__ import annotations

import contextlib
import os
import socket
import time
import weakref
from typing import TYPE_CHECKING

from msgspec import field

from prefetchd_client.protocol.encoding import Decoder, Record, encode
from prefetchd_client.protocol.figures import RUN_VARIABLE, LoaderFigures

if TYPE_CHECKING:
    from prefetchd_client.arguments import Options
    from prefetchd_client.iteration.parts import LoaderParts
    from prefetchd_client.iteration.replacement import Replacements
    from prefetchd_client.iteration.stats import LaneEvents, Stats

MAX_REPORT_BYTES = 2**17
_EVERY = 1.0
_MAX_TEXT = 200
_MOST_CONNECTIONS = 4


class LoaderReport(Record, frozen=True):
    """One loader's totals so far. A later report with the same key replaces it."""

    key: bytes
    name: str
    served: bool
    batches: int = 0
    seconds: float = 0.0
    wait_seconds: float = 0.0
    skipped: int = 0  # Bad samples that were replaced.
    losses: dict[str, int] = field(default_factory=dict)  # The rest is as in `LaneEvents`.
    memory_advice: str = ""
    pinned: str = ""
    counts: dict[str, int] = field(default_factory=dict)
    figures: tuple[LoaderFigures, ...] = ()  # The daemon's, for each of the latest connections.


decode_report: Decoder[LoaderReport] = Decoder(LoaderReport)


class LoaderReporter:
    """Counts for one served loader, and reports now and then, and once more at its end."""

    def __init__(self, name: str, options: Options) -> None:
        # `run` imports this module too, and needs none of the client.
        from prefetchd_client.iteration.replacement import Replacements
        from prefetchd_client.iteration.stats import LaneEvents, Stats

        self._due, self._batches = 0.0, 0
        self._figures: dict[int, LoaderFigures] = {}  # By the number of the connection.
        self._stats, self._events = Stats(), LaneEvents()
        skips = options.on_error == "replace"
        self._replacements = Replacements(options.max_errors, skips, "--skip-bad-samples ")
        self._about = os.urandom(8), name, self._stats, self._events, self._replacements
        weakref.finalize(self, _report, *self._about, self._figures)

    def count_for(self, parts: LoaderParts) -> None:
        """Have another iterator of the loader add to the same totals."""
        parts.stats, parts.events, parts.replacements = self._about[2:]
        self._session = parts.dataset.session

    def report(self) -> None:
        """Report if it is time to, or if an epoch has ended: a forked rank runs no finalizers."""
        if figures := self._session.figures:
            self._figures[self._session.connections] = figures
        ended, self._batches = self._stats.batches == self._batches, self._stats.batches
        if ended or time.monotonic() >= self._due:
            self._due = time.monotonic() + _EVERY
            _report(*self._about, self._figures)


def report_unserved(name: str) -> None:
    _send(LoaderReport(os.urandom(8), name[:_MAX_TEXT], served=False))


def _report(
    key: bytes,
    name: str,
    stats: Stats,
    events: LaneEvents,
    bad: Replacements,
    figures: dict[int, LoaderFigures],
) -> None:
    if not stats.seconds:
        return
    report = LoaderReport(
        key,
        name[:_MAX_TEXT],
        served=True,
        batches=stats.batches,
        seconds=stats.seconds,
        wait_seconds=stats.wait_seconds,
        skipped=len(bad.errors),
        losses={why[:_MAX_TEXT]: count for why, count in events.losses.most_common(8)},
        memory_advice=events.memory_advice,
        pinned=events.pinned[:_MAX_TEXT],
        counts=dict(events.counts),
        figures=tuple(figures.values())[-_MOST_CONNECTIONS:],
    )
    _send(report)


def _send(report: LoaderReport) -> None:
    if address := os.environ.get(RUN_VARIABLE):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.settimeout(0.1)
            sock.sendto(encode(report), f"\0{address}")
