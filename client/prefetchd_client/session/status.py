"""Asks a running daemon how it is doing, without becoming one of its clients."""

from __future__ import annotations

import os
from typing import Any

import msgspec

from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.directories import default_directory, other_steps_directories
from prefetchd_client.protocol.sides import release
from prefetchd_client.protocol.status import COUNTERS
from prefetchd_client.session.launch import Target, reach


def status(socket: str | os.PathLike[str] | None = None) -> dict[str, Any]:
    """Return what `prefetchd status --json` prints, for a logger.

    Its `ranks` has an entry for each open loader on the node, with the figures of `stats()`. It
    takes the daemon up to 10 ms, so call it every few seconds and not at every step.

    Args:
        socket: The daemon's directory, as for `PrefetchClient`.

    Raises:
        DaemonUnavailable: If no daemon is running. None is started.

    Example:
        >>> def waiting():
        ...     return max((loader["waiting"] for loader in status()["ranks"]), default=0)
    """
    return as_document(read_status(socket, timeout=0))


def as_document(reading: m.Status) -> dict[str, Any]:
    document: dict[str, Any] = msgspec.to_builtins(msgspec.structs.asdict(reading))
    for rank in document["ranks"]:
        rank |= rank.pop("figures")
    counters = {name.replace(" ", "_"): reading.counters.get(name, 0) for name in COUNTERS}
    return document | {"counters": counters}


def running_daemon(socket: str | os.PathLike[str] | None, timeout: float) -> Target:
    """Return where an onlooker finds the daemon. Under Slurm, it runs in a step of its own."""
    directory = Target.of(socket).directory
    if not socket and directory == default_directory():
        is_here = (directory / "lifeline.sock").exists()
        directory = directory if is_here else next(iter(other_steps_directories()), directory)
    return Target(directory, may_start=False, timeout=timeout)


def read_status(socket: str | os.PathLike[str] | None = None, timeout: float = 5.0) -> m.Status:
    """Return the daemon's status. `timeout` is how long to wait for one that is not there yet."""
    greeting = reach(running_daemon(socket, timeout), m.AskStatus(m.VERSION, release()), m.Status)
    greeting.close()
    return greeting.answer
