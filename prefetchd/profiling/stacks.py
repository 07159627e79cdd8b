"""Samples a batch's stacks with pyinstrument, and adds their time to the pipeline's steps."""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import logging
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from prefetchd.profiling.steps import StepKey, step_of
from prefetchd.system.run_queue import RunQueueClock
from prefetchd_client.protocol.figures import StepTime
from prefetchd_client.text import one_line

log = logging.getLogger("prefetchd")

T = TypeVar("T")
_INTERVAL = 0.0002
"""A long call is given up to this much of the time before it, so it must be short."""

_NOTABLE_PAUSE = 0.00005
_MOST_STEPS = 200
_LONGEST_NAME = 200


class StackSampler:
    """Splits the time of each step into computing and waiting. Its own time is left out."""

    def __init__(self) -> None:
        self._queue = RunQueueClock()
        self._times: dict[StepKey, list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
        self._root: FrameType | None = None
        self._wall = self._cpu = 0.0

    def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call the function while sampling. A profiler of the user's own is not displaced."""
        if sys.getprofile() or not (set_sampler := _load_sampler()):
            return function(*arguments)
        self._root = sys._getframe()
        self._queue.lap()
        self._wall, self._cpu = time.perf_counter(), time.process_time()
        set_sampler(self._sample, _INTERVAL)
        try:
            return function(*arguments)
        finally:
            set_sampler(None)
            self._root = None

    def take_steps(self) -> tuple[StepTime, ...]:
        """Return the steps that were seen since the last call."""
        longest = sorted(self._times.items(), key=lambda item: -sum(item[1][:2]))[:_MOST_STEPS]
        self._times.clear()
        return tuple(
            StepTime(
                one_line(key.name[:_LONGEST_NAME]),
                one_line(key.file),
                key.line,
                computing,
                waiting,
                decoding,
                key.is_call,
            )
            for key, (computing, waiting, decoding) in longest
        )

    def _sample(self, frame: FrameType, event: str, argument: Any) -> None:
        cpu, wall = time.process_time() - self._cpu, time.perf_counter() - self._wall
        if wall - cpu > _NOTABLE_PAUSE:
            wall = max(0.0, wall - self._queue.lap())
        try:
            innermost = frame.f_back if event == "call" else frame  # A new frame has not run yet.
            compiled = argument if event in ("c_return", "c_exception") else None
            key, decodes = step_of(innermost, self._root, compiled)
        except Exception:  # Such as a RecursionError, which the user's code must not get from us.
            return
        times, computing = self._times[key], min(cpu, wall)
        times[0] += computing
        times[1] += wall - computing
        times[2] += computing * decodes
        self._wall, self._cpu = time.perf_counter(), time.process_time()


@functools.cache
def _load_sampler() -> Callable[..., None] | None:
    """Load pyinstrument's C sampler alone.

    Importing its package would change the warnings filters and import dozens of modules, in every
    new worker, where lanes that share are watched for just such changes.
    """
    package = importlib.util.find_spec("pyinstrument")
    tops = package.submodule_search_locations or () if package else ()
    folders = [os.path.join(top, "low_level") for top in tops]
    spec = importlib.machinery.PathFinder.find_spec("pyinstrument.low_level.stat_profile", folders)
    if not (spec and spec.loader):
        log.warning("The profile has no steps, since %s lacks pyinstrument.", sys.executable)
        return None
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    set_sampler: Callable[..., None] = module.setstatprofile
    return set_sampler
