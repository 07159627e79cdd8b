"""Starts the user's command, follows it to its end, and prints the summary."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from prefetchd.integrations.environment import InstallOptions
from prefetchd_client.errors import DaemonUnavailable


def supervise(
    command: list[str],
    installed: InstallOptions,
    given: dict[str, str],
    profile: bool,
    trace: Path | None,
    as_json: bool,
) -> None:
    """Run the command and exit as it did. `given` has the daemon's options that the user gave."""
    from prefetchd.cli._running.command import GuardedCommand, exit_like
    from prefetchd.cli._running.watch import RunWatch

    variables = installed.variables(os.environ)
    try:
        watch = RunWatch(given, profile or bool(trace), trace)
    except DaemonUnavailable as error:
        if installed.strict or (given and "socket" not in given):  # Those options may be the cause.
            raise
        print(f"prefetchd: {error} Loaders keep torch's workers meanwhile.", file=sys.stderr)
        exit_like(GuardedCommand(command, os.environ | variables).wait())
    running = GuardedCommand(command, os.environ | variables | watch.variables)
    while not running.has_ended():
        watch.look(until=running.fileno())
    status, notes = running.wait(), watch.finish()
    if running.started:
        from prefetchd.cli._running.summary import print_summary

        print_summary(watch.reports.values(), watch.profiled(), notes, as_json)
    exit_like(status)
