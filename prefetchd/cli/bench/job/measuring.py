"""Has a running job's ranks read each loader together, and measures them from outside."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait

import numpy as np

from prefetchd.cli.bench.footprint import PeakMemory
from prefetchd.cli.bench.job.messages import (
    FOLDER_VARIABLE,
    PASSES,
    Arrival,
    Extent,
    LoaderFacts,
    Reading,
)
from prefetchd.integrations.environment import STARTUP
from prefetchd.system.process_tree import processes
from prefetchd.system.processes import cpu_seconds, read_proc
from prefetchd_client.errors import PrefetchError

_LOOK_EVERY = 0.05
_STRAGGLERS_WAIT = 20.0  # A rank that has not come by then may be waiting for those that have.


@dataclass(frozen=True)
class Figures:
    """What one pass cost all ranks together. The rate and the CPU leave out a warm-up."""

    samples_per_second: float
    cpu_per_sample: float  # In seconds.
    memory: int
    first_batch_seconds: float
    timed_seconds: float


@dataclass(frozen=True)
class Pass:
    """One reading of a loader's first batches. It has no figures if a rank got no batch."""

    readings: dict[int, Reading]  # By rank.
    figures: Figures | None


@dataclass(frozen=True)
class MeasuredLoader:
    facts: LoaderFacts
    passes: list[Pass]


@dataclass
class JobRun:
    """All that one run of the command showed."""

    loaders: list[MeasuredLoader] = field(default_factory=list)
    ended_at: str = ""  # Empty if it ended by itself.


class Measurer:
    """Answers the probes in one run. All that is below this process counts as the job's."""

    def __init__(
        self, listener: socket.socket, is_running: Callable[[], bool], seconds: float
    ) -> None:
        """`is_running` raises if the job has failed."""
        self._listener, self._is_running, self._seconds = listener, is_running, seconds
        self._waiting: dict[Connection, Arrival] = {}

    def follow(self, model: JobRun | None) -> JobRun:
        """Measure until all ranks have halted. Take as many batches as the `model` run did."""
        run, models = JobRun(), iter(model.loaders if model else ())
        while self._gather():
            arrivals = sorted(self._waiting.values(), key=lambda arrival: arrival.rank)
            facts = next((arrival.loader for arrival in arrivals if arrival.loader), None)
            if not facts:
                run.ended_at = arrivals[0].ended_at
                break
            ranks = {rank: a.rank for rank, a in self._waiting.items() if a.loader == facts}
            earlier, loader = next(models, None), MeasuredLoader(facts, [])
            for _ in PASSES:
                known = earlier.passes if earlier else loader.passes
                loader.passes.append(self._pass(ranks, facts, known[0].readings if known else {}))
            for rank in ranks:
                rank.send(None)
                del self._waiting[rank]
            run.loaders.append(loader)
        return run

    def _gather(self) -> bool:
        """Wait until the ranks have arrived. Return False if the job has ended instead."""
        deadline = time.monotonic() + _STRAGGLERS_WAIT
        while self._is_running():
            _check_is_probed()
            expected = max((arrival.local_ranks for arrival in self._waiting.values()), default=0)
            if expected and (len(self._waiting) >= expected or time.monotonic() > deadline):
                return True
            if wait([self._listener], _LOOK_EVERY):
                rank = Connection(self._listener.accept()[0].detach())
                self._waiting[rank] = rank.recv()
                deadline = time.monotonic() + _STRAGGLERS_WAIT
        return False

    def _pass(
        self, ranks: dict[Connection, int], facts: LoaderFacts, model: dict[int, Reading]
    ) -> Pass:
        readings: dict[Connection, Reading] = {}
        memory, cpu = PeakMemory(processes.own_children), [_cpu_now()]
        for rank, number in ranks.items():
            earlier = model.get(number)
            batches = len(earlier.digests) + bool(earlier.error) if earlier else None
            rank.send(Extent(batches, self._seconds))
        while busy := [rank for rank in ranks if rank not in readings]:
            if not self._is_running():
                raise EOFError
            memory.read_if_due()
            ready = wait(busy, _LOOK_EVERY)
            readings |= {rank: rank.recv() for rank in busy if rank in ready}
            cpu.append(_cpu_now())
        memory.read()
        taken = list(readings.values())
        figures = _figures(taken, facts.workers * len(ranks), cpu, memory.peak)
        return Pass({number: readings[rank] for rank, number in ranks.items()}, figures)


def _check_is_probed() -> None:
    """Raise if the job has loaded torch without the start-up hook, since nothing would halt it."""
    for pid in processes.descendants(os.getpid()):
        variables = os.fsdecode(read_proc(pid, "environ"))
        is_unhooked = FOLDER_VARIABLE in variables and STARTUP not in variables
        if is_unhooked and b"/libtorch_python" in read_proc(pid, "maps"):
            raise PrefetchError(
                "The command replaces PYTHONPATH, by which prefetchd reaches it. Have it add to "
                "that instead, as in PYTHONPATH=src:$PYTHONPATH."
            )


def _cpu_now() -> tuple[float, float]:
    return time.monotonic(), sum(map(cpu_seconds, processes.descendants(os.getpid())))


def _figures(
    readings: Sequence[Reading], workers: int, cpu: list[tuple[float, float]], memory: int
) -> Figures | None:
    """Sum up a pass, less a warm-up: a quarter of its whole rounds, if it has enough."""
    if not all(reading.digests for reading in readings):
        return None
    batches = sorted(pair for r in readings for pair in zip(r.times, r.samples, strict=False))
    rounds, begun = len(batches) // workers, cpu[0][0]
    warm_up = workers * max(1, rounds // 4) if rounds >= 3 else 0
    start, end = batches[warm_up - 1][0] if warm_up else begun, batches[-1][0]
    samples = sum(count for _, count in batches[warm_up:])
    times, totals = zip(*cpu, strict=True)
    # A process that has just ended may be missing from one total.
    before, after = np.interp([start, end], times, np.maximum.accumulate(totals))
    rate, used = samples / (end - start), float(after - before)
    return Figures(rate, used / samples, memory, batches[0][0] - begun, end - start)
