"""The pool under mixes of work. Samples sleep, so that a small machine can have many workers."""

import argparse
import itertools
import os
import statistics
import time
from threading import Thread

from torch.utils.data import DataLoader

from benchmarks.harness import MIB, daemon, ratio
from prefetchd import PrefetchClient
from prefetchd_client.session.status import read_status


class Sleepy:
    """Gives the worker's pid."""

    def __init__(self, seconds, size=10**5):
        self.seconds, self.size = seconds, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        time.sleep(self.seconds)
        return os.getpid()


class Caching:
    """Keeps 400 MiB in each worker, and gives whether the sample was there."""

    def __init__(self):
        self.cache = {}

    def __len__(self):
        return 400

    def __getitem__(self, index):
        hit = index in self.cache
        if not hit:
            self.cache[index] = b"x" * MIB
        return hit


def steps_a_second(batches, seconds):
    begun, steps = time.perf_counter(), 0
    while time.perf_counter() - begun < seconds:
        next(batches)
        time.sleep(0.05)
        steps += 1
    return steps / (time.perf_counter() - begun)


def quick_beside_slow(rounds):
    beside, alone = [], []
    with (
        daemon("--workers", "8") as (socket, _),
        PrefetchClient(Sleepy(0.002), 16, socket=socket) as quick,
    ):
        batches = iter(quick)
        steps_a_second(batches, 1)
        for _ in range(rounds):
            alone.append(steps_a_second(batches, 2))
            with PrefetchClient(Sleepy(1, size=48), 2, socket=socket) as slow:
                thread = Thread(target=list, args=(iter(slow),))
                thread.start()
                beside.append(steps_a_second(batches, 7))
                thread.join()
    return ratio(beside, alone) + " its rate alone"


def in_turn(_):
    with daemon("--workers", "2") as (socket, _):
        loaders = [PrefetchClient(Sleepy(0.002, 240 + n), 4, socket=socket) for n in range(5)]
        steps = itertools.islice(zip(*loaders, strict=False), 60)
        pids = {pid for step in steps for batch in step for pid in batch.tolist()}
        for loader in loaders:
            loader.close()
    return f"{len(pids)} workers in 60 steps"


def caching(_):
    with daemon("--memory", "12G", "--workers", "2") as (socket, _):
        options = {"num_workers": 2, "persistent_workers": True, "socket": socket}
        with PrefetchClient(Caching(), 8, True, **options) as loader:
            epochs = [[hit for batch in loader for hit in batch.tolist()] for _ in range(6)]
    return f"{statistics.mean(epochs[-1]):.0%} hits in epoch 6"


def epoch_rate(loader):
    """From the first batch on, so the pool's growth counts. `starts` times what comes before."""
    batches = iter(loader)
    next(batches)
    begun = time.perf_counter()
    return sum(map(len, batches)) / (time.perf_counter() - begun)


def blocked(rounds):
    ours, theirs, dataset = [], [], Sleepy(0.05, size=1600)
    for _ in range(rounds):
        theirs.append(epoch_rate(DataLoader(dataset, 8, num_workers=16)))
        with (
            daemon() as (socket, _),
            PrefetchClient(dataset, 8, num_workers=16, socket=socket) as loader,
        ):
            ours.append(epoch_rate(loader))
            slots = read_status(socket).slots
    return f"{ratio(ours, theirs)} DataLoader, growing to {slots} workers"


MIXES = {
    "2 ms samples and 50 ms steps, beside 1 s samples, on 8 workers": quick_beside_slow,
    "Five loaders read in turn on 2 workers": in_turn,
    "A Dataset that caches 400 MiB in each of 2 workers, shuffled, in 12 GiB": caching,
    "1,600 samples that wait 50 ms, `num_workers=16`, after the first batch": blocked,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    print("| Work | Result |\n|---|---|")
    for work, measure in MIXES.items():
        print(f"| {work} | {measure(rounds)} |", flush=True)


if __name__ == "__main__":
    main()
