"""`prefetchd run`: run an unchanged training program, with its DataLoaders served."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated

import typer

from prefetchd.cli._lean import call_lean
from prefetchd.cli._options import daemon_options, daemon_variables
from prefetchd.cli._running.supervisor import supervise
from prefetchd.integrations.environment import InstallOptions

PARSING = {"allow_interspersed_args": False}  # The command's own options are not ours.


def run(
    context: typer.Context,
    command: Annotated[list[str], typer.Argument(help="Such as: torchrun train.py")],
    strict: Annotated[
        bool,
        typer.Option(
            "--strict", help="Fail if a loader is not served, or a worker loses its state."
        ),
    ] = False,
    all_loaders: Annotated[
        bool, typer.Option("--all-loaders", help="Serve loaders with num_workers=0 too.")
    ] = False,
    accelerate: Annotated[
        bool, typer.Option(help="Answer Datasets' library calls with faster, equal code.")
    ] = True,
    skip_bad_samples: Annotated[
        int, typer.Option(min=0, metavar="N", help="Replace up to N bad samples of each loader.")
    ] = 0,
    profile: Annotated[
        bool, typer.Option("--profile", help="Show each step's time, slow samples and leaks.")
    ] = False,
    trace: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Profile, and write a timeline for Perfetto."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="End standard output with the summary as a line of JSON.")
    ] = False,
) -> None:
    """Run a command, with every DataLoader in it served from the node's one pool."""
    os.environ.update(daemon_variables(context))
    if not accelerate:
        os.environ["PREFETCHD_ACCELERATE"] = "0"
    installed = InstallOptions(strict, all_loaders, skip_bad_samples)
    call_lean(supervise, command, installed, daemon_options(context), profile, trace, as_json)
