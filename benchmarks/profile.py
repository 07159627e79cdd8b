"""Where a worker's CPU time goes, for each recipe, from the second epoch on.

Array work is any single native operation that lasts 25 µs or more: a call of OpenCV or of a
compiled kernel, or one bytecode instruction, such as a large NumPy copy. All the rest of the
thread's CPU time is the interpreter and small arrays.

A tracer would inflate the interpreter, so each batch is made three times. The first has only a
clock around OpenCV and the kernels, and gives the total. The second is traced, and gives only the
other long operations. The third counts calls.
"""

import argparse
import collections
import cProfile
import functools
import random
import re
import sys
import types
from pathlib import Path
from time import thread_time_ns

import cv2

from benchmarks.data import SAMPLE, laid_out
from benchmarks.harness import named
from benchmarks.workloads import WORKLOADS, BareWorker, draw_work
from prefetchd.kernels import library

LONG = 25_000  # Nanoseconds.
OFTEN = 0.1  # An instruction that is long more seldom than this was only interrupted.
KINDS = {
    "Decoding and splicing": "decode|splice|record|^PIL/",
    "Resampling": "warp|resiz|resampl|shrink|filter|blur",
    "Colour and blending": "colou?r|hsv|tint|lut|transform|weighted|blend",
    "Other large arrays": "",
}
"""By the first pattern found in the name of the function or, for an instruction, of its file."""


class NativeClock:
    """Adds up the long calls of OpenCV and kernels by name."""

    def __init__(self):
        self.spent = collections.Counter()
        for name, function in list(vars(cv2).items()):
            if isinstance(function, types.BuiltinFunctionType):
                setattr(cv2, name, self._timed(f"cv2.{name}", function))
        look_up = library._function

        @functools.cache
        def timed_kernel(instructions, name, *types):
            function, arrays = look_up(instructions, name, *types)
            return self._timed(name, function), arrays

        library._function = timed_kernel

    def _timed(self, name, function):
        def timed(*arguments, **keywords):
            begun = thread_time_ns()
            result = function(*arguments, **keywords)
            if (spent := thread_time_ns() - begun) >= LONG:
                self.spent[name] += spent
            return result

        return timed


def long_steps(produce, batches, within=None):
    """Nanoseconds by (code, line, offset), of the steps that are often long.

    Steps are lines, or, `within` the given code objects, instructions. Neither includes the time
    of the Python functions that it calls, among which is `NativeClock`'s.
    """
    runs, long, place, since = collections.Counter(), collections.defaultdict(list), None, 0

    def enter(frame, event, _):
        nonlocal place
        if frame.f_code.co_filename == __file__ or (within and frame.f_code not in within):
            place = None
            return None
        frame.f_trace_opcodes, frame.f_trace_lines = bool(within), not within
        return step(frame, event, None)

    def step(frame, event, _):
        nonlocal place, since
        if place and (spent := thread_time_ns() - since) >= LONG:
            long[place].append(spent)
        frame = frame.f_back if event == "return" else frame
        traced = frame.f_trace or event == "call"
        place = (frame.f_code, frame.f_lineno, frame.f_lasti) if traced else None
        runs[place] += 1
        since = thread_time_ns()
        return step

    sys._getframe().f_trace_opcodes = True  # Python 3.12 looks for this as tracing starts.
    sys.settrace(enter)
    try:
        for work in batches:
            produce(work)
    finally:
        sys.settrace(None)
    return {own: sum(times) for own, times in long.items() if len(times) > 1 + OFTEN * runs[own]}


def long_instructions(produce, batches):
    """Nanoseconds by line. Only functions that had long lines in a few batches are looked into."""
    few = batches[: -(-32 // len(batches[0].indices))]
    within = {code for code, *_ in long_steps(produce, few)} | {None}
    found = collections.Counter()
    for (code, line, _), spent in long_steps(produce, batches, within).items():
        found[f"{'/'.join(Path(code.co_filename).parts[-2:])}:{line}"] += spent
    return found


def count_calls(profiler):
    """Of Python's and built-in functions, without those that the clock adds."""
    return sum(
        entry.callcount
        for entry in profiler.getstats()
        if getattr(entry.code, "co_filename", "") != __file__
        and "thread_time_ns" not in str(entry.code)
    )


def measure(clock, workload, top, images):
    """For a sample: its milliseconds in all, those of each long operation, and its calls."""
    worker, rng, size = BareWorker(workload.data(top)), random.Random(0), workload.batch

    def epoch():
        order = rng.sample(range(images), images)
        return [draw_work(order[at : at + size], rng) for at in range(0, images, size)]

    for work in epoch():
        worker.produce(work)
    clock.spent.clear()
    batches, begun = epoch(), thread_time_ns()
    for work in batches:
        worker.produce(work)
    total, spent = thread_time_ns() - begun, clock.spent.copy()
    spent += long_instructions(worker.produce, batches)
    long = {name: ns / 1e6 / images for name, ns in spent.items()}
    with cProfile.Profile() as profiler:
        for work in batches:
            worker.produce(work)
    return total / 1e6 / images, long, count_calls(profiler) / images


def kind_of(name):
    return next(kind for kind, pattern in KINDS.items() if re.search(pattern, name, re.I))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("recipes", nargs="*", type=named(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--coco", default=SAMPLE, help="a COCO file or its folder")
    parser.add_argument("--images", type=int, default=160, help="in an epoch")
    parser.add_argument("--detail", action="store_true", help="list the long operations too")
    options = parser.parse_args()
    clock = NativeClock()
    heads = "ms a sample", "Total", *KINDS, "Interpreter and small arrays", "Calls"
    print(f"| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    with laid_out(options.coco, options.images, masks=True) as top:
        for workload in map(WORKLOADS.get, options.recipes or WORKLOADS):
            total, long, calls = measure(clock, workload, top, options.images)
            kinds = [sum(long[name] for name in long if kind_of(name) == kind) for kind in KINDS]
            rest = total - sum(kinds)
            cells = " | ".join(f"{ms:.2f}" for ms in (total, *kinds, rest))
            print(f"| {workload.title} | {cells} ({rest / total:.0%}) | {calls:,.0f} |", flush=True)
            for name in sorted(long, key=long.get, reverse=True)[: 20 * options.detail]:
                print(f"    {long[name]:.3f}  {name}: {kind_of(name)}", file=sys.stderr)


if __name__ == "__main__":
    main()
