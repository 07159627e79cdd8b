"""`prefetchd profile`: where the running jobs' loading time and memory go."""

from __future__ import annotations

import contextlib
import json
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from prefetchd.cli._options import AsJson


def profile(
    context: typer.Context,
    seconds: Annotated[
        float, typer.Option(min=0.1, max=86400, help="How long to look. Ctrl-C ends it sooner.")
    ] = 10.0,
    as_json: AsJson = False,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a timeline for Perfetto.")
    ] = None,
    socket: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The daemon's directory, as for clients.")
    ] = None,
) -> None:
    """Profile the jobs that are running: each step's time, slow samples and leaks."""
    import msgspec

    from prefetchd.cli._listener import DaemonListener
    from prefetchd.profiling.job import report_on
    from prefetchd.profiling.report import split_jobs
    from prefetchd.profiling.wording import profile_lines, show, summary_lines
    from prefetchd_client.errors import PrefetchError
    from prefetchd_client.session.status import read_status, running_daemon

    socket = socket or context.find_root().params["socket"]
    read_status(socket, timeout=0)  # Its error says that no daemon is running.
    listener = DaemonListener(running_daemon(socket, timeout=0))
    recording, begun = listener.start_profile("", trace), time.monotonic()
    with contextlib.suppress(KeyboardInterrupt):
        while listener.is_connected and (left := begun + seconds - time.monotonic()) > 0:
            listener.listen(left)
    show(listener.finish(), sys.stderr, "prefetchd: ")
    reports = [report_on(job) for job in split_jobs(recording.loaders())]
    if not reports:
        raise PrefetchError(
            f"No batch was finished in {time.monotonic() - begun:.1f} s. Give more --seconds, or "
            "see what the loaders are doing with: prefetchd status"
        )
    if as_json:
        print(json.dumps({"jobs": msgspec.to_builtins(reports)}))
        return
    for number, report in enumerate(reports):
        title = [""] * bool(number) + [f"The job of pid {report.pids[0]}"] * (len(reports) > 1)
        show([*title, *profile_lines(report), *summary_lines(report)], sys.stdout)
