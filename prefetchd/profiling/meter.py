"""Measures every batch in its worker, with a reading of the clock for each sample."""

from __future__ import annotations

import os
import resource
import sys
import time
from collections import defaultdict
from typing import TYPE_CHECKING

from prefetchd.producer import Outcome, Producer, TaskSink
from prefetchd.profiling.growth import GrowthTrend
from prefetchd.system.memory import rss_anon
from prefetchd.system.run_queue import RunQueueClock
from prefetchd_client.protocol.figures import BatchCost, SlowSample
from prefetchd_client.protocol.messages import Work
from prefetchd_client.text import brief, one_line

if TYPE_CHECKING:
    from prefetchd.profiling.probe import WorkerProbe

_LONG_LAP = 0.001  # Only a lap longer than this is worth a second look.
_LEAST_LEAK = 16 * 2**20
_LONGEST_PATH = 1000


class BatchMeter:
    """Has a producer compute batches, and keeps the `cost` of the last one.

    Time in line for a CPU is left out of a sample's, so that a busy node makes none look slow. So
    is the kernel's time in a worker's first batch, which goes to copying a large rank's pages.
    """

    cost: BatchCost
    _slot: int | None  # The place of the sample in hand,
    _file: str | None  # its file, if the producer names it,
    _lap_began: float  # and when the worker turned to it.

    def __init__(self, producer: Producer) -> None:
        self._producer = producer
        self._queue, self._trend = RunQueueClock(), GrowthTrend(_LEAST_LEAK)
        self._probe: WorkerProbe | None = None
        self._age = self._resident = 0
        self._in_kernel = _kernel_seconds()
        self._start_batch()

    def produce(self, work: Work, sink: TaskSink) -> Outcome | None:
        if sink.task.probing and not self._probe:
            from prefetchd.profiling.probe import WorkerProbe

            self._probe = WorkerProbe(lambda: (self._slot, self._lap_began))
        self._start_batch()
        begun, cpu, queued = self._lap_began, time.process_time(), self._queue.total
        try:
            if self._probe:
                outcome = self._probe.run(sink.task.probing, self._producer.produce, work, sink)
            else:
                outcome = self._producer.produce(work, sink)
        finally:
            self.note(None)
        self._queue.lap()
        seconds = self._lap_began - begun
        unqueued = max(0.0, seconds - (self._queue.total - queued))
        computing = min(unqueued, time.process_time() - cpu)
        samples = outcome.samples if outcome else len(work.seeds)
        is_first, self._age = not self._age, self._age + samples
        if self._probe:
            self._read_size()
        self._trend.observe(self._age, self._read_size)
        if self._probe and self._probe.is_tracing:  # That slows every sample.
            self._seconds.clear()
        times = sorted(self._seconds.values())
        self.cost = BatchCost(
            samples,
            seconds,
            computing,
            unqueued - computing,
            times[(len(times) - 1) // 2] if times else 0.0,
            self._slowest(work, is_first),
            self._resident,
            self._trend.rate,
            self._age,
            *(self._probe.findings(samples) if self._probe else ((), None)),
        )
        if not sink.task.probing:
            self._probe = None
        return outcome

    def note(self, slot: int | None, file: str | None = None) -> None:
        """End the lap of the sample in hand, and begin one for the sample at this place."""
        now = time.perf_counter()
        lap = now - self._lap_began
        if not self._age:
            before, self._in_kernel = self._in_kernel, _kernel_seconds()
            lap = max(0.0, lap - (self._in_kernel - before))
        if lap > _LONG_LAP:
            lap = self._look_closer(lap)
        if self._slot is not None:
            self._seconds[self._slot] += lap
        self._slot, self._file, self._lap_began = slot, file, now

    def _start_batch(self) -> None:
        self._seconds: dict[int, float] = defaultdict(float)  # By place in the batch.
        self._files: dict[int, tuple[float, str]] = {}  # Each sample's slowest, with its seconds.
        self._importing: set[int | None] = set()
        self._slot = self._file = None
        self._modules = len(sys.modules)
        self._queue.lap()
        self._lap_began = time.perf_counter()

    def _look_closer(self, lap: float) -> float:
        lap = max(0.0, lap - self._queue.lap())
        if self._modules != len(sys.modules):
            self._modules = len(sys.modules)
            self._importing.add(self._slot)
        file = self._file or (self._probe and self._probe.files.file_of(self._lap_began))
        if file and self._slot is not None:
            self._files[self._slot] = max(self._files.get(self._slot, (0.0, "")), (lap, file))
        return lap

    def _slowest(self, work: Work, is_first_batch: bool) -> SlowSample | None:
        """Return the slowest sample, but not a worker's first or one that imported a module."""
        slots = [slot for slot in self._seconds if slot not in self._importing]
        if is_first_batch and slots and slots[0] == next(iter(self._seconds)):
            del slots[0]
        if not slots:
            return None
        slot = max(slots, key=self._seconds.__getitem__)
        if index_at := getattr(self._producer, "index_at", None):
            index = index_at(slot)
        else:
            index = work.indices[slot]
        file = self._files.get(slot, (0.0, ""))[1][-_LONGEST_PATH:]
        name = str(index) if type(index) is int else brief(index)
        return SlowSample(name, self._seconds[slot], one_line(file))

    def _read_size(self) -> int:
        self._resident = rss_anon(os.getpid())
        return self._resident


def _kernel_seconds() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_stime
