"""`prefetchd status`: what the daemon is doing, and what limits training."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from prefetchd_client.errors import DaemonUnavailable
from prefetchd_client.protocol.messages import Status
from prefetchd_client.session.status import as_document, read_status


def status(
    context: typer.Context,
    socket: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The daemon's directory, as for clients.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="One line of JSON for each reading.")
    ] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Go on until interrupted.")] = False,
    interval: Annotated[
        float, typer.Option(min=0.1, max=86400, metavar="SECONDS", help="Between readings.")
    ] = 1.0,
) -> None:
    """Show memory, workers, each rank's speed, and the bottleneck. Exits with 1 if no daemon."""
    from rich.console import Console
    from rich.live import Live

    from prefetchd.cli._status_view import as_screen

    assert context.parent is not None
    socket = socket or context.parent.params["socket"]
    console = Console(highlight=False, markup=False, emoji=False)
    readings = _readings(socket, interval) if watch else [read_status(socket, timeout=0)]
    with contextlib.suppress(KeyboardInterrupt):
        if as_json:
            for reading in readings:
                if isinstance(reading, Status):
                    print(json.dumps(as_document(reading)), flush=True)
                else:
                    print(json.dumps({"error": str(reading)}), flush=True)
        elif watch and console.is_terminal:
            with Live(console=console, screen=True, auto_refresh=False) as live:
                for reading in readings:
                    live.update(as_screen(reading), refresh=True)
        else:
            for reading in readings:
                console.print(as_screen(reading), *([""] if watch else []))


def _readings(socket: Path | None, interval: float) -> Iterator[Status | DaemonUnavailable]:
    """Yield a status or an error for ever, since the daemon may be about to start."""
    while True:
        try:
            yield read_status(socket, timeout=0)
        except DaemonUnavailable as error:
            yield error
        time.sleep(interval)
