"""A rank's time for a step beside busy workers, under prefetchd and under DataLoader.

There is a rank for each CPU. One that `bursts` launches kernels for a millisecond at a time, and
sleeps in between. One that `spins` holds its CPU until the GPU's step is over, as CUDA does by
default. Samples cost plain CPU time, so nothing is accelerated. "In line" is the time for which
the scheduler kept the rank's thread from a CPU.
"""

import argparse
import statistics
import time
from pathlib import Path

import torch
from torch.utils.data import DataLoader, Dataset

import prefetchd
from benchmarks.harness import CPUS, ratio, rotated
from benchmarks.ranks import run_ranks, service

STEP, BURSTS = 0.020, 5
LOADERS = "DataLoader", "prefetchd run", "PrefetchClient"


def compute(seconds, clock=time.thread_time):
    end = clock() + seconds
    while clock() < end:
        pass


def bursts():
    for _ in range(BURSTS):
        compute(0.001)
        time.sleep(STEP / BURSTS - 0.001)


def spins():
    compute(STEP, time.monotonic)


class Costly(Dataset):
    def __init__(self, seconds):
        self.seconds = seconds

    def __len__(self):
        return 10**4

    def __getitem__(self, index):
        compute(self.seconds)
        return torch.zeros(16)


def in_line():
    return int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9


def timed(loader, step, meet, options):
    """Return a step's seconds: in all, in `next()`, and in line for a CPU."""
    prefetchd.install(strict=True) if loader == "prefetchd run" else prefetchd.uninstall()
    make = prefetchd.PrefetchClient if loader == "PrefetchClient" else DataLoader
    batches = iter(make(Costly(options.load * STEP), num_workers=options.workers))
    for _ in range(10):
        next(batches)
        step()
    meet.wait()
    begun, queued, waited = time.monotonic(), in_line(), 0.0
    for _ in range(options.steps):
        asked = time.monotonic()
        next(batches)
        waited += time.monotonic() - asked
        step()
    totals = time.monotonic() - begun, waited, in_line() - queued
    meet.wait()
    return [total / options.steps for total in totals]


def rank_main(rank, world, meet, options):
    torch.set_num_threads(1)
    found = {}
    for number in range(options.rounds):
        for step in (bursts, spins):
            for loader in rotated(LOADERS, number):
                seconds = timed(loader, step, meet, options)
                found.setdefault((step.__name__, loader), []).append(seconds)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=CPUS)
    parser.add_argument("--workers", type=int, default=2, help="each loader's num_workers")
    parser.add_argument("--load", type=float, default=0.5, help="a batch's CPU time, in steps")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with service(wanted=True):
        ranks = run_ranks(options.ranks, rank_main, options)
    print("| Rank | Loader | Step, ms | In `next()` | In line | Step against DataLoader's |")
    print("|---|---|---|---|---|---|")
    steps = {}
    for kind, loader in ranks[0]:
        slowest = [max(each) for each in zip(*(rank[kind, loader] for rank in ranks), strict=True)]
        columns = list(zip(*slowest, strict=True))
        steps[loader] = columns[0]
        figures = " | ".join(f"{1000 * statistics.median(column):.1f}" for column in columns)
        against = ratio(steps[loader], steps["DataLoader"]) if loader != "DataLoader" else ""
        print(f"| {kind} | {loader} | {figures} | {against} |")


if __name__ == "__main__":
    main()
