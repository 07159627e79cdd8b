"""COCO files of several sizes: time and memory to index each, and memory to serve it."""

import argparse
import itertools
import os
from pathlib import Path

import psutil

from benchmarks.harness import MIB, daemon, empty_cache, in_fresh_process, sampled
from prefetchd import ImageData, PrefetchClient, recipes
from prefetchd.cli.bench.footprint import footprint
from prefetchd.system.memory import pss_anon
from prefetchd_client.session.status import read_status

COLUMNS = ("File, GB", "Images", "CPU, s", "CPU, s/GB", "Peak, MiB", "Index, MiB")
SERVING = ("Daemon's processes, MiB", "Rank's growth, MiB", "Order, MiB")


def measure(path, images, steps):
    """CPU time, and not the clock's, since a file this large is also a test of the disk."""
    import torch  # A trainer has it loaded anyway, so it is no part of the growth.

    torch.set_num_threads(1)
    with (
        empty_cache(),
        daemon("--workers", "1", "--memory", "2G", "--ring", "64M") as (socket, pid),
    ):
        read_status(socket)
        data = ImageData(path, recipes.letterbox(320), images=images)
        before = pss_anon(os.getpid())
        with sampled(lambda: footprint(pid), every=0.1) as samples:
            loader = PrefetchClient(data, 8, True, seed=0, socket=socket)
        seconds = sum(sum(own.cpu_times()[:2]) for own in psutil.Process(pid).children())
        with loader:
            batches = iter(loader)
            count = sum(len(batch.indices) for batch in itertools.islice(batches, steps))
            assert count == 8 * steps
            processes = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
            served = sum(pss_anon(process.pid) for process in processes)
            growth = pss_anon(os.getpid()) - before
        (index,) = Path(os.environ["XDG_CACHE_HOME"]).rglob("*.index")
        size, gigabytes = len(data), os.path.getsize(path) / 1e9
        memory = max(samples), index.stat().st_size, served, growth, 4 * size
        times = f"{gigabytes:.2f}", f"{size:,}", f"{seconds:.1f}", f"{seconds / gigabytes:.1f}"
        return *times, *(f"{value / MIB:.0f}" for value in memory)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images")
    parser.add_argument("annotations", nargs="+")
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()
    print("|", " | ".join(COLUMNS + SERVING), "|")
    print("|---" * len(COLUMNS + SERVING) + "|", flush=True)
    for path in options.annotations:
        row = in_fresh_process(measure, path, options.images, options.steps)
        print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
