"""Runs one trial in fresh processes, and measures it from outside."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from prefetchd.cli.bench.footprint import READ_EVERY, PeakMemory
from prefetchd.cli.bench.trial import Trial
from prefetchd.system.linux import die_with_parent
from prefetchd_client.errors import PrefetchError
from prefetchd_client.protocol.encoding import encode

Process = subprocess.Popen[bytes]


@dataclass(frozen=True)
class Result:
    """What one trial measured."""

    images_per_second: float
    memory: int  # The peak, of the ranks and all that loads for them.


def run(trial: Trial, options: Mapping[str, str]) -> Result:
    """Run a trial. `options` are PREFETCHD_* variables for its daemon, which is its own."""
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="prefetchd-bench-")))
        env = {k: v for k, v in os.environ.items() if k not in ("RANK", "WORLD_SIZE")}
        env |= {**options, "PREFETCHD_SOCKET": str(scratch), "PREFETCHD_METRICS": ""}
        logs: dict[Process, Path] = {}

        def start(*arguments: str) -> Process:
            log = scratch / f"{len(logs)}.log"
            logs[process := stack.enter_context(_started(arguments, env, log))] = log
            return process

        if trial.loader == "prefetchd":
            start("prefetchd", "--workers", str(trial.workers))
        ranks = [
            start("prefetchd.cli.bench.rank", encode(trial).hex(), str(rank))
            for rank in range(trial.ranks)
        ]
        _hear(trial, ranks, logs)
        for rank in ranks:
            assert rank.stdin
            with contextlib.suppress(BrokenPipeError):  # Its output has ended too.
                rank.stdin.write(b"go\n")
        rates, memory = _hear(trial, ranks, logs)
        return Result(sum(map(float, rates)), memory)


@contextlib.contextmanager
def _started(arguments: tuple[str, ...], env: Mapping[str, str], log: Path) -> Iterator[Process]:
    parent = os.getpid()
    with (
        log.open("wb") as errors,
        subprocess.Popen(
            [sys.executable, "-m", *arguments],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=env,
            start_new_session=True,
            preexec_fn=lambda: die_with_parent(parent),
        ) as process,
    ):
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)  # With a DataLoader's workers.


def _hear(
    trial: Trial, ranks: list[Process], logs: Mapping[Process, Path]
) -> tuple[list[bytes], int]:
    """Return a line from each rank, and the most memory that was seen until then."""
    lines: dict[Process, bytes] = {}
    outputs = {process.stdout: process for process in logs if process.stdout}
    memory = PeakMemory(lambda: (process.pid for process in logs))
    while len(lines) < len(ranks):
        memory.read_if_due()
        for output in select.select(list(outputs), [], [], READ_EVERY)[0]:
            lines[outputs[output]] = output.readline()
            if not lines[outputs[output]]:
                said = logs[outputs[output]].read_text(errors="replace")[-2000:].strip()
                raise PrefetchError(f"The run of {trial.loader} failed. {said}")
    return list(lines.values()), memory.peak
