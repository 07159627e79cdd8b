"""Makes the three runs of a comparison, and prints the result."""

from __future__ import annotations

import json
import shlex
import signal
import sys
from collections.abc import Mapping

from prefetchd.cli.bench.job import report
from prefetchd.cli.bench.job.measuring import JobRun
from prefetchd.cli.bench.job.running import run_job
from prefetchd_client.errors import PrefetchError
from prefetchd_client.text import one_line

_PLAN = """\
Running three times: {}
Its start-up runs as usual, and may write files. It is killed before its first optimizer step, or
sooner if it takes more than a few batches, or has a loader and calls torch.save with a path."""


def compare(command: list[str], daemon: Mapping[str, str], seconds: float, as_json: bool) -> bool:
    """Compare the runs, and return False if a batch differs. `daemon` has PREFETCHD_* variables."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    print(_PLAN.format(one_line(shlex.join(command))), file=sys.stderr)
    print("Run 1 of 3: DataLoader", file=sys.stderr)
    first = run_job(command, None, seconds, None)
    _check_is_comparable(first)
    print("Run 2 of 3: prefetchd", file=sys.stderr)
    served = run_job(command, daemon, seconds, first)
    print("Run 3 of 3: DataLoader", file=sys.stderr)
    document = report.as_document(first, served, run_job(command, None, seconds, first))
    print(json.dumps(document) if as_json else f"\n{report.as_text(document)}")
    return all(loader["same"] is not False for loader in document["loaders"])


def _check_is_comparable(run: JobRun) -> None:
    if not run.loaders:
        raise PrefetchError(
            f"The command ended {one_line(run.ended_at or 'by itself')}, and had no DataLoader "
            "with workers to compare. That takes num_workers above 0, in a Python that has "
            "prefetchd and keeps PYTHONPATH."
        )
    if any(r.served for loader in run.loaders for r in loader.passes[0].readings.values()):
        raise PrefetchError(
            "The command uses prefetchd already. Give it without `prefetchd run` or `install()`."
        )
