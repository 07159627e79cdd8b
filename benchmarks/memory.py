"""Total memory over time and against the number of ranks, for trainers that the loader can feed."""

import argparse
import gc
import itertools
import os
import re
import time
from pathlib import Path

import prefetchd
from benchmarks import loaders
from benchmarks.data import laid_out
from benchmarks.harness import MIB, in_fresh_process, sampled
from benchmarks.ranks import run_ranks, service
from prefetchd.cli.bench.footprint import footprint
from prefetchd_client.session.status import read_status

WORLDS, BATCH, GIB = (1, 2, 4, 8), 8, 2**30
STEPS, PAUSE = 32, 0.25
"""For all ranks together."""


def under_run(top, *shape):
    prefetchd.install(strict=True)
    return loaders.usual(top, *shape)


UNCHANGED = "The usual DataLoader under `prefetchd run`"
PLOTTED = loaders.USUAL, UNCHANGED, loaders.BUILT_IN


def own_the_imports(meet):
    """Copies the pages of all Python objects, and returns the bytes that this took.

    A rank that torchrun starts has its own from the first, so they are no part of loading's memory.
    """
    gc.unfreeze()
    gc.collect()
    gc.freeze()
    meet.wait()
    rollup = Path("/proc/self/smaps_rollup").read_text()
    return 1024 * int(re.search(r"Private_Dirty: +(\d+)", rollup)[1])


def train(rank, world, meet, make, top):
    """Returns when it began, and what it held before that."""
    owned = own_the_imports(meet)
    meet.wait()
    begun = time.perf_counter()
    batches = iter(loader := make(top, BATCH, rank, world))
    for _batch in itertools.islice(batches, STEPS // world):
        meet.wait()
        time.sleep(PAUSE * world)
    meet.wait()
    del loader
    return begun, owned


def measure(make, top, world):
    """(seconds, bytes) beyond the bare ranks', and at its largest the service's memory by part."""
    loaders.preload(make)
    bare, parts = footprint(os.getpid()), []
    with service(make in (under_run, *loaders.OURS.values())) as socket:

        def reading():
            parts.append(read_status(socket).memory if socket else {})
            return time.perf_counter(), footprint(os.getpid()) - bare

        with sampled(reading, every=0.25) as samples:
            starts, owned = zip(*run_ranks(world, train, make, top), strict=True)
    samples = [(at - min(starts), size - sum(owned)) for at, size in samples if at > min(starts)]
    return samples, max(parts, key=lambda sizes: sum(sizes.values()))


def plot(runs, file):
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    figure, (by_time, by_ranks) = plt.subplots(1, 2, figsize=(9, 3), layout="constrained")
    for name in PLOTTED:
        by_world = runs[name]
        style = {"label": name.replace("`", ""), "linewidth": 2.5 if "prefetchd" in name else 1.2}
        seconds, sizes = zip(*by_world[WORLDS[-1]][0], strict=True)
        last = len(sizes) - 1 - sizes[::-1].index(max(sizes))  # After that the ranks are leaving.
        by_time.plot(seconds[: last + 1], [size / GIB for size in sizes[: last + 1]], **style)
        by_ranks.plot(
            WORLDS, [peak(by_world[world]) / GIB for world in WORLDS], marker=".", **style
        )
    by_time.set(xlabel=f"Seconds, with {WORLDS[-1]} ranks", ylabel="Loading's memory, GiB", ylim=0)
    by_ranks.set(xlabel="Ranks", xticks=WORLDS, ylabel="Its peak, GiB", ylim=0)
    figure.legend(
        *by_ranks.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False
    )
    figure.savefig(file, dpi=100)


def peak(run):
    return max(size for _, size in run[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", help="a COCO file or its folder")
    parser.add_argument("--images", type=int, default=20_000, help="the dataset's length")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--no-peers", action="store_true", help="measure only what is plotted")
    options = parser.parse_args()
    everyone = {UNCHANGED: under_run} | loaders.contestants()
    contestants = {
        name: everyone[name] for name in (*PLOTTED, *([] if options.no_peers else everyone))
    }
    runs = {name: {} for name in contestants}
    with laid_out(options.coco, options.images) as top:
        for world, (name, make) in itertools.product(WORLDS, contestants.items()):
            runs[name][world] = in_fresh_process(measure, make, top, world)
    print("| Peak MiB, by ranks |", *(f"{world} |" for world in WORLDS))
    print("|---" * (1 + len(WORLDS)) + "|")
    for name, by_world in runs.items():
        print(f"| {name} |", *(f"{peak(run) / MIB:.0f} |" for run in by_world.values()))
    services = [parts for _, parts in runs[loaders.BUILT_IN].values()]
    print(
        "| With `ImageData`: the service alone |",
        *(f"{sum(s.values()) / MIB:.0f} |" for s in services),
    )
    print("| With `ImageData`: its ring |", *(f"{s['ring'] / MIB:.0f} |" for s in services))
    if options.plot:
        plot(runs, options.plot)


if __name__ == "__main__":
    main()
