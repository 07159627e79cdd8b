"""Images a second beside the fastest peers, and beside decoding alone, on the same cores."""

import argparse
import contextlib
import functools
import itertools
import os
import random
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch

from benchmarks import peers, tuned
from benchmarks.data import SAMPLE, annotation_file, files_in, laid_out, long_order
from benchmarks.harness import CPUS, daemon, empty_cache, endless, named, ratio
from benchmarks.turns import alternate
from benchmarks.workloads import WORKLOADS, BareWorker, draw_work
from prefetchd import PrefetchClient
from prefetchd.system import linux


@contextlib.contextmanager
def served(top, workload, order, *flags, **options):
    with (
        daemon(*flags) as (socket, _),
        PrefetchClient(
            workload.data(top), workload.batch, sampler=order, socket=socket, **options
        ) as loader,
    ):
        yield ((batch, workload.finish(batch)) for batch in endless(loader))


def later_epochs(top, workload, *flags, **options):
    count = len(files_in(top))
    with served(top, workload, long_order(count), *flags, **options) as batches:
        # A cache has an entry for each scale that an image is decoded at, so it fills more slowly.
        for _ in itertools.islice(batches, (2 if flags else 1) * -(-count // workload.batch)):
            pass
        yield from itertools.repeat(batches)


def first_epoch(top, workload):
    """Each turn has a new daemon and an empty cache, and sees no image twice."""
    count = 5 * len(files_in(top)) * CPUS // 2
    with laid_out(annotation_file(top), count, distinct=True) as many:
        while True:
            with empty_cache(), served(many, workload, random.sample(range(count), count)) as epoch:
                yield itertools.islice(epoch, count // workload.batch - CPUS)


def cached_in_memory(top, workload):
    yield from later_epochs(top, workload, "--cache", "4G")


def cached_in_files(top, workload):
    with tempfile.TemporaryDirectory() as folder:
        yield from later_epochs(top, workload, "--cache", "20G", "--cache-dir", folder)


def without_seek_points(top, workload):
    os.environ["PREFETCHD_SEEK_POINTS"] = "off"
    yield from later_epochs(top, workload)


def on_gpu(top, workload):
    yield from later_epochs(top, workload, device="cuda")


def decoding(top, workload):
    """The limit: OpenCV decodes each whole file, and nothing is done with it."""
    linux.keep_heap_warm()
    together = -(-16 // workload.batch)  # Small batches would make DataLoader's own cost count.

    def decode(files):
        for file in files:
            cv2.imdecode(np.fromfile(file, np.uint8), cv2.IMREAD_COLOR)

    loader = tuned.data_loader(files_in(top), together * workload.batch, decode)
    yield from itertools.repeat(None for _ in loader for _ in range(together))


def bare_workers(top, workload):
    """The pool's own work, with no daemon, no ring and no batch in the rank."""
    worker = functools.cache(lambda: BareWorker(workload.data(top)))
    indices = range(len(files_in(top)))

    def produce(own):
        worker().produce(draw_work(own, random))

    yield from itertools.repeat(tuned.data_loader(indices, workload.batch, produce))


def peer(make, **options):
    """Every peer gets the allocator settings that prefetchd's workers have."""

    def contender(top, workload):
        linux.keep_heap_warm()
        yield from itertools.repeat(endless(make(top, workload.batch, **options)))

    return contender


class Peer(NamedTuple):
    title: str
    contender: Callable
    module: str = "torchvision"


class Row(NamedTuple):
    title: str
    workload: str
    ours: Callable
    peer: Peer
    target: float | None


DALI = Peer("DALI on the CPU", peer(peers.dali_crops), "nvidia.dali")
DALI_GPU = Peer("DALI on the GPU", peer(peers.dali_crops, gpu=True), "nvidia.dali")
TUNED = Peer("Tuned DataLoader", peer(tuned.crops))
ULTRALYTICS = Peer("Its loader", peer(peers.ultralytics_loader), "ultralytics")
YOLOX = Peer("YOLOX's loader", peer(peers.yolox_loader), "yolox")
YOLOX_CACHED = Peer("YOLOX's, cached", peer(peers.yolox_loader, cache=True), "yolox")
BARE = Peer("Bare workers", bare_workers)


def _row(workload, against, target):
    return Row(WORKLOADS[workload].title, workload, later_epochs, against, target)


ROWS = {
    "crops-dali": Row("Crops, second epoch", "crops", later_epochs, DALI, 2.5),
    "crops": Row("Crops, second epoch", "crops", later_epochs, TUNED, 2.3),
    "crops-first": Row("Crops, first epoch", "crops", first_epoch, DALI, 1.3),
    "crops-cached": Row("Crops, `--cache-dir`", "crops", cached_in_files, TUNED, 5),
    "ultralytics": _row("ultralytics", ULTRALYTICS, 2.5),
    "yolox": _row("yolox", YOLOX, 4.5),
    "yolox-cached": Row("`yolox(640)`, `--cache`", "yolox", cached_in_memory, YOLOX_CACHED, None),
} | {
    name: _row(name, Peer("torchvision v2, tuned", peer(getattr(tuned, name))), target)
    for name, target in (("mask_rcnn", 3), ("detr", 2.2), ("semantic", 3))
}
ON_REQUEST = {
    "crops-gpu": Row("Crops, onto the GPU", "crops", on_gpu, DALI_GPU, None),
    "crops-pillow": _row("crops", Peer("DataLoader with Pillow", peer(tuned.pillow_crops)), None),
    "seek-points": _row("crops", Peer("No seek points", without_seek_points), None),
    "pool-crops": _row("crops", BARE, 0.9),
    "pool-ultralytics": _row("ultralytics", BARE, 0.9),
}


def measure(name, rows, options):
    """Prints the rows of one workload, whose contenders all take turns with each other."""
    workload, masks = WORKLOADS[name], name in ("mask_rcnn", "semantic")
    titles = {row.ours: f"prefetchd, {row.ours.__name__}" for row in rows}
    titles |= {row.peer.contender: row.peer.title for row in rows} | {decoding: "Decoding alone"}
    # Ultralytics keeps 128 decoded images in each worker, which must stay a small share of all.
    count = options.images * (4 if name == "ultralytics" else 1)
    with laid_out(options.coco, count, masks, distinct=True) as top, empty_cache():
        contenders = {title: (own, top, workload) for own, title in titles.items()}
        turns = alternate(contenders, options.rounds, options.seconds)
    rates = {}
    for own, title in titles.items():
        batches, seconds, cpu = map(sum, zip(*turns[title], strict=True))
        cost = f"{1000 * cpu / batches / workload.batch:.2f} ms of CPU an image"
        print(f"{title}: {cost}, cores {cpu / seconds / CPUS:.0%} busy", file=sys.stderr)
        rates[own] = [
            workload.batch * batches / (cpu / CPUS if options.cpu else seconds)
            for batches, seconds, cpu in turns[title]
        ]
    for row in rows:
        ours, theirs, limit = (rates[own] for own in (row.ours, row.peer.contender, decoding))
        cells = row.title, _median(ours), row.peer.title, _median(theirs), ratio(ours, theirs)
        print(f"| {' | '.join(cells)} | {_median(limit)} |", flush=True)
        if row.target:
            print(f"The target for that row is {row.target}×.", file=sys.stderr)


def _median(rates):
    return f"{statistics.median(rates):,.0f}"


def main():
    known = ROWS | ON_REQUEST
    parser = argparse.ArgumentParser(description=__doc__)
    choices = f"By default {', '.join(ROWS)}. There are also {', '.join(ON_REQUEST)}"
    parser.add_argument("rows", nargs="*", type=named(known), help=choices)
    parser.add_argument("--coco", type=Path, default=SAMPLE, help="a COCO file or its folder")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3, help="timed in each turn")
    parser.add_argument("--images", type=int, default=624, help="the dataset's length")
    parser.add_argument("--cpu", action="store_true", help="go by CPU time, on a busy machine")
    options = parser.parse_args()
    rows = [row for row in map(known.get, options.rows or ROWS) if peers.present(row.peer.module)]
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    heads = "Work", "Images/s", "Against", "Its images/s", "Ratio", "Decoding alone"
    print(f"| {' | '.join(heads)} |\n{'|---' * len(heads)}|", flush=True)
    for name in dict.fromkeys(row.workload for row in rows):
        measure(name, [row for row in rows if row.workload == name], options)


if __name__ == "__main__":
    main()
