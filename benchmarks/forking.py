"""A Dataset of 1 GiB in Python lists: the time to the first batch, and what the node then holds."""

import argparse
import os
import signal
import statistics
import tempfile
import time

import torch
from torch.utils.data import DataLoader

from benchmarks.harness import CPUS, MIB, daemon, interleave, ratio
from prefetchd import PrefetchClient
from prefetchd.cli.bench.footprint import footprint
from prefetchd_client.session.status import read_status

RECORDS = 500_000


class Records:
    def __init__(self):
        self.records = [{"id": n, "outline": bytes([n % 256]) * 1900} for n in range(RECORDS)]

    def __len__(self):
        return RECORDS

    def __getitem__(self, index):
        return torch.tensor(list(self.records[index]["outline"][:8]))


def first_batch(make):
    bare, begun = footprint(os.getpid()), time.perf_counter()
    next(batches := iter(make()))
    seconds = time.perf_counter() - begun
    for _ in range(20):
        next(batches)
    return seconds, (footprint(os.getpid()) - bare) / MIB


def theirs():
    dataset = Records()
    options = {"num_workers": CPUS, "multiprocessing_context": "fork"}
    return first_batch(lambda: DataLoader(dataset, 16, True, **options))


def started_by_the_client():
    dataset = Records()
    with tempfile.TemporaryDirectory() as os.environ["XDG_RUNTIME_DIR"]:
        try:
            return first_batch(lambda: PrefetchClient(dataset, 16, True))
        finally:
            os.kill(read_status().pid, signal.SIGTERM)


def already_running():
    dataset = Records()
    with daemon() as (socket, _):
        own = read_status(socket, 30).memory["daemon"] / MIB
        seconds, grown = first_batch(lambda: PrefetchClient(dataset, 16, True, socket=socket))
    return seconds, grown + own


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    contestants = {
        "DataLoader": (theirs,),
        "prefetchd, with a daemon running": (already_running,),
        "prefetchd, starting its daemon": (started_by_the_client,),
    }
    results = interleave(contestants, parser.parse_args().rounds)
    print(
        "| Loader | First batch, s | Against DataLoader | MiB more on the node |\n|---|---|---|---|"
    )
    reference = [seconds for seconds, _ in results["DataLoader"]]
    for name, rounds in results.items():
        seconds, grown = zip(*rounds, strict=True)
        first, more = statistics.median(seconds), statistics.median(grown)
        print(f"| {name} | {first:.2f} | {ratio(seconds, reference)} | {more:.0f} |")


if __name__ == "__main__":
    main()
