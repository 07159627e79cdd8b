"""`prefetchd run`: run an unchanged training program, with its DataLoaders served."""

from __future__ import annotations

import os
import sys
from typing import Annotated

import typer

from prefetchd.cli._options import daemon_options, daemon_variables

PARSING = {"allow_interspersed_args": False}  # The command's own options are not ours.


def run(
    context: typer.Context,
    command: Annotated[list[str], typer.Argument(help="Such as: torchrun train.py")],
    strict: Annotated[
        bool, typer.Option("--strict", help="Make a loader that cannot be served an error.")
    ] = False,
    all_loaders: Annotated[
        bool, typer.Option("--all-loaders", help="Serve loaders with num_workers=0 too.")
    ] = False,
) -> None:
    """Run a command, with every DataLoader in it served from the node's one pool."""
    from prefetchd.cli.run.command import GuardedCommand, exit_like
    from prefetchd.cli.run.watch import RunWatch
    from prefetchd.integrations.environment import InstallOptions

    os.environ.update(daemon_variables(context))
    watch = RunWatch(daemon_options(context))
    variables = InstallOptions(strict, all_loaders).variables(os.environ) | watch.variables
    running = GuardedCommand(command, os.environ | variables)
    while (status := running.poll()) is None:
        watch.look(until=running.fileno())
    summary = watch.finish()
    if running.started:
        print(summary, file=sys.stderr)
    exit_like(status)
