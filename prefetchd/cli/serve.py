"""Bare `prefetchd`: serve in the foreground."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from prefetchd import __version__
from prefetchd.cli._lean import call_lean
from prefetchd.cli._options import daemon_options
from prefetchd.daemon.logs import LogFormat, start_logging
from prefetchd.daemon.main import run_daemon
from prefetchd.daemon.settings import OVERDUE_AFTER, Endpoint, Settings
from prefetchd_client.errors import PrefetchError
from prefetchd_client.text import parse_size

log = logging.getLogger("prefetchd")


def _parser(parse: Callable[[str], object]) -> Callable[[str], object]:
    def parser(text: str) -> object:
        try:
            return parse(text)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return parser


_size, _endpoint = _parser(parse_size), _parser(Endpoint.parse)


def _option(name: str, metavar: str, help: str, **more: Any) -> Any:
    variable = f"PREFETCHD_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, metavar=metavar, help=help, **more)


def serve(
    context: typer.Context,
    socket: Annotated[
        Path | None,
        _option("socket", "DIR", "Directory for the sockets. Default: one private to this user."),
    ] = None,
    workers: Annotated[
        int | None,
        _option(
            "workers",
            "N",
            "Batches computed at once. Default: the CPUs, more if blocked.",
            min=1,
        ),
    ] = None,
    memory: Annotated[
        int | None,
        _option("memory", "SIZE", "Budget for everything. Default: what is free.", parser=_size),
    ] = None,
    ring: Annotated[
        int | None,
        _option("ring", "SIZE", "Shared memory. Default: a quarter of --memory.", parser=_size),
    ] = None,
    cache: Annotated[
        int | None,
        _option("cache", "SIZE", "Decoded images to keep, within the budget.", parser=_size),
    ] = None,
    cache_dir: Annotated[
        Path | None,
        _option("cache-dir", "DIR", "Keep --cache in files there: lasting, outside the budget."),
    ] = None,
    disk_cache: Annotated[
        int | None,
        _option("disk-cache", "SIZE", "Remote files' bytes to keep on local disk.", parser=_size),
    ] = None,
    disk_cache_dir: Annotated[
        Path | None,
        _option("disk-cache-dir", "DIR", "Where --disk-cache lies. Default: ~/.cache/prefetchd."),
    ] = None,
    sample_timeout: Annotated[
        float | None,
        _option("sample-timeout", "SECONDS", "Replace a worker this long on one sample.", min=0.1),
    ] = None,
    metrics: Annotated[
        Endpoint | None,
        _option("metrics", "HOST:PORT", "Serve /metrics and /health there.", parser=_endpoint),
    ] = None,
    cluster: Annotated[
        str | None, _option("cluster", "ADDRESS", "A Dask scheduler whose workers add CPUs.")
    ] = None,
    trust_cluster_network: Annotated[
        bool, _option("trust-cluster-network", "", "Allow a tcp:// cluster beyond loopback.")
    ] = False,
    log_format: Annotated[
        LogFormat, _option("log-format", "text|json", "How log lines are written.")
    ] = LogFormat.TEXT,
    exit_when_idle: Annotated[float | None, typer.Option(hidden=True)] = None,
    overdue_after: Annotated[float, _option("overdue-after", "", "", hidden=True)] = OVERDUE_AFTER,
    version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False,
) -> None:
    """Load images for every rank on this node. With no command, serve in the foreground."""
    if version:
        print(__version__)
        raise typer.Exit
    if context.invoked_subcommand:
        return
    from prefetchd.daemon.cluster_address import checked_address

    start_logging(log_format)
    sizes = workers, memory, ring, cache or 0
    on_disk = disk_cache or 0, disk_cache_dir, cache_dir
    try:
        settings = Settings.resolve(
            socket, *sizes, sample_timeout, exit_when_idle, metrics, *on_disk
        )
        os.environ.update(settings.on_disk.variables())
        given = daemon_options(context)
        if exit_when_idle is not None:  # It tells clients that one job started this daemon.
            given["exit_when_idle"] = str(exit_when_idle)
        settings = replace(
            settings, cluster=cluster and checked_address(cluster, trust_cluster_network)
        )
    except PrefetchError as error:
        log.error("%s", error)
        raise typer.Exit(1) from None
    call_lean(run_daemon, replace(settings, given=given, overdue_after=overdue_after), log_format)
