"""Runs contestants in turn, each time in a fresh process, and measures rates and memory."""

import argparse
import contextlib
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import psutil

CPUS = len(os.sched_getaffinity(0))
MIB = 2**20
FORK, SPAWN = multiprocessing.get_context("fork"), multiprocessing.get_context("spawn")


def named(choices):
    """An argument's type. Before Python 3.12, argparse's own `choices` refuse an empty list."""

    def check(name):
        if name not in choices:
            raise argparse.ArgumentTypeError(f"{name!r} is none of {', '.join(choices)}")
        return name

    return check


@contextlib.contextmanager
def empty_cache():
    """Until it ends, prefetchd's cache folder is a new, empty one."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, XDG_CACHE_HOME=folder),
    ):
        yield


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, mp_context=SPAWN) as pool:
        return pool.submit(function, *arguments).result()


def rotated(names, number):
    """Their order in a round: each round starts with the next one."""
    first = number % len(names := list(names))
    return names[first:] + names[:first]


def interleave(contestants, rounds):
    """`contestants` maps names to (function, *arguments)."""
    results = {name: [] for name in contestants}
    for number in range(rounds):
        for name in rotated(contestants, number):
            results[name].append(in_fresh_process(*contestants[name]))
        print(f"round {number + 1} of {rounds}", file=sys.stderr)
    return results


def ratio(ours, theirs):
    """The median of the rounds' own ratios, and their range."""
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    spread = f" ({min(ratios):.2f}–{max(ratios):.2f})" if len(ratios) > 1 else ""
    return f"{statistics.median(ratios):.2f}×{spread}"


def cpu_seconds(top=None):
    """Add up the process `top`, by default this one, and all below it, the dead included."""
    top, total = psutil.Process(top), 0.0
    for process in (top, *top.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def endless(loader):
    while True:
        yield from loader


def steady_rate(loader, warm_up, batches):
    """Batches a second in the middle of an epoch, and the seconds until the first."""
    begun = time.perf_counter()
    iterator = iter(loader)
    next(iterator)
    first = time.perf_counter() - begun
    for _ in range(warm_up - 1):
        next(iterator)
    begun = time.perf_counter()
    for _ in range(batches):
        _batch = next(iterator)  # Held until the next arrives, as in a training loop.
    return batches / (time.perf_counter() - begun), first


@contextlib.contextmanager
def daemon(*flags):
    """Yields the directory and pid of a daemon of our own."""
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "prefetchd", "--socket", directory, *flags]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                yield directory, process.pid
            finally:
                process.terminate()


@contextlib.contextmanager
def sampled(measure, every=0.05):
    """Yields a list that fills with samples of `measure()`."""
    samples, stop = [], threading.Event()

    def sample():
        while not stop.wait(every):
            samples.append(measure())

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        stop.set()
        thread.join()
