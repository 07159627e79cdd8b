"""A large COCO file: the time to index it, and peak memory while four ranks read it."""

import argparse
import contextlib
import io
import itertools
import os
import statistics
import time

from benchmarks.harness import MIB, SPAWN, daemon, empty_cache, interleave, ratio, sampled
from prefetchd import ImageData, PrefetchClient, recipes
from prefetchd.cli.bench.footprint import footprint
from prefetchd.system.memory import pss_anon
from prefetchd_client.session.status import read_status

RANKS = 4


def pycocotools_seconds(path):
    from pycocotools.coco import COCO

    begun = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        _kept = COCO(path)
    return time.perf_counter() - begun


def prefetchd_seconds(path, images):
    """Until `len(loader)` is known: with no index, then with one. Each starts a template."""
    seconds = []
    with empty_cache(), daemon() as (socket, _):
        read_status(socket)
        for _ in range(2):
            begun = time.perf_counter()
            with PrefetchClient(ImageData(path, [], images=images), seed=0, socket=socket):
                seconds.append(time.perf_counter() - begun)
    return seconds


def rank(number, options, socket, start):
    import torch  # A trainer has it loaded anyway, so it is no part of the growth.

    torch.set_num_threads(1)
    os.environ["LOCAL_RANK"] = str(number)
    start.wait()
    start.wait()
    data = ImageData(options.annotations, recipes.letterbox(640), images=options.images)
    with PrefetchClient(data, options.batch, True, shard=(number, RANKS), socket=socket) as loader:
        for batch in itertools.islice(loader, options.steps):
            batch.images.numpy().max()  # Reads every byte; torch would first copy the batch.


def peak_memory(options):
    """From before the index exists until the last step."""
    with empty_cache(), daemon("--ring", "192M") as (socket, pid):
        start = SPAWN.Barrier(RANKS + 1)
        ranks = [SPAWN.Process(target=rank, args=(n, options, socket, start)) for n in range(RANKS)]
        for process in ranks:
            process.start()
        start.wait()
        before = {process.pid: pss_anon(process.pid) for process in ranks}

        def measure():
            growth = sum(max(0, pss_anon(rank) - size) for rank, size in before.items())
            return footprint(pid) + growth, growth

        with sampled(measure) as samples:
            start.wait()
            for process in ranks:
                process.join()
                assert process.exitcode == 0
        return max(samples)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations")
    parser.add_argument("images")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--steps", type=int, help="for each rank; by default a whole epoch")
    options = parser.parse_args()
    contestants = {
        "pycocotools": (pycocotools_seconds, options.annotations),
        "prefetchd": (prefetchd_seconds, options.annotations, options.images),
    }
    theirs, ours = interleave(contestants, options.rounds).values()
    build, reopen = zip(*ours, strict=True)
    total, growth = peak_memory(options)
    print("| What | Figure |\n|---|---|")
    print(f"| pycocotools loads the file | {statistics.median(theirs):.1f} s |")
    print(
        f"| The index builds | {statistics.median(build):.1f} s, {ratio(theirs, build)} as fast |"
    )
    print(f"| It reopens | {statistics.median(reopen):.2f} s |")
    print(f"| Peak memory | {total / MIB:.0f} MiB, of which the ranks grew by {growth / MIB:.0f} |")


if __name__ == "__main__":
    main()
