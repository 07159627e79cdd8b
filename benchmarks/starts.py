"""One rank: the time to the first batch, and the wait as a later epoch starts."""

import argparse
import statistics
import time

from benchmarks import loaders
from benchmarks.data import laid_out
from benchmarks.harness import empty_cache, interleave
from benchmarks.ranks import run_ranks, service

BATCH, SHORT_EPOCH, PAUSE = 8, 5, 0.4


def first_batch(rank, world, meet, make, top):
    begun = time.perf_counter()
    batches = iter(make(top, BATCH, rank, world))
    next(batches)
    return time.perf_counter() - begun


def epoch_wait(rank, world, meet, make, top):
    loader, waits = make(top, BATCH, rank, world), []
    for _ in range(2):
        begun = time.perf_counter()
        for step, _batch in enumerate(loader):
            waits += [] if step else [time.perf_counter() - begun]
            time.sleep(PAUSE)
    return waits[-1]


def measure(make, long, short):
    """Nothing is kept from an earlier run: neither prefetchd's index nor Ultralytics' labels."""
    loaders.preload(make)
    (long / "labels.cache").unlink(missing_ok=True)
    ours = make in loaders.OURS.values()
    with empty_cache(), service(ours):
        return *run_ranks(1, first_batch, make, long), *run_ranks(1, epoch_wait, make, short)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", help="a COCO file or its folder")
    parser.add_argument("--images", type=int, default=20_000, help="the dataset's length")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with (
        laid_out(options.coco, options.images) as long,
        laid_out(options.coco, BATCH * SHORT_EPOCH) as short,
    ):
        runs = {name: (measure, make, long, short) for name, make in loaders.contestants().items()}
        results = interleave(runs, options.rounds)
    print("| Loader | First batch, s | Wait at an epoch's start, ms |\n|---|---|---|")
    for name, rounds in results.items():
        first, wait = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {name} | {first:.1f} | {1000 * wait:.0f} |")


if __name__ == "__main__":
    main()
