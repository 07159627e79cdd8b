"""Mosaic at 640: images/s beside YOLOX's and Ultralytics' loaders, and boxes beside YOLOX's."""

import argparse
import itertools
import statistics

import numpy as np
import torch

from benchmarks import peers
from benchmarks.data import annotation_file, laid_out
from benchmarks.harness import CPUS, daemon, in_fresh_process, interleave, ratio, steady_rate
from prefetchd import ImageData, PrefetchClient, recipes

BATCH, WARM_UP, BATCHES = 16, 10 * CPUS, 20 * CPUS
IMAGES = BATCH * (2 * WARM_UP + BATCHES)


def images_per_second(loader):
    torch.set_num_threads(1)
    return BATCH * steady_rate(loader, WARM_UP, BATCHES)[0]


def peer(make, *arguments):
    return images_per_second(make(*arguments))


def prefetchd(top, recipe, *flags):
    data = ImageData(annotation_file(top), recipe)
    with daemon(*flags) as (socket, _), PrefetchClient(data, BATCH, True, socket=socket) as loader:
        if flags:  # An epoch fills the cache.
            for _ in loader:
                pass
        return images_per_second(loader)


def speeds(top, rounds):
    yolox = {
        "prefetchd `yolox`": (prefetchd, top, recipes.yolox()),
        "prefetchd, partners from the batch": (prefetchd, top, recipes.yolox(partners="batch")),
        "prefetchd, `--cache`": (prefetchd, top, recipes.yolox(), "--cache", "4G"),
    }
    same = recipes.ultralytics(partners="batch")
    ultralytics = {"prefetchd, the same ops": (prefetchd, top, same)}
    if peers.present("yolox"):
        theirs = {"YOLOX's loader": (peer, peers.yolox_loader, top, BATCH)}
        theirs["YOLOX's loader, cached"] = peer, peers.yolox_loader, top, BATCH, True
        yolox = theirs | yolox
    if peers.present("ultralytics"):
        theirs = {"Ultralytics' loader": (peer, peers.ultralytics_loader, top, BATCH)}
        ultralytics = theirs | ultralytics
    results = interleave(yolox | ultralytics, rounds)
    rows = ["| Loader | Images/s | Against the first of its kind |", "|---|---|---|"]
    for group in (yolox, ultralytics):
        first = results[next(iter(group))]
        for name in group:
            rates = results[name]
            rows.append(f"| {name} | {statistics.median(rates):.0f} | {ratio(rates, first)} |")
    return "\n".join(rows)


def box_figures(padded):
    rows = np.concatenate([np.array(own) for own in itertools.islice(padded, 250)])
    real = rows[..., 3] > 0
    counts, sides = real.sum(axis=1), np.sqrt(rows[real][:, 3] * rows[real][:, 4])
    return [
        counts.mean(),
        *np.percentile(counts, [10, 50, 90]),
        *np.percentile(sides, [10, 50, 90]),
    ]


def their_boxes(top):
    return box_figures(batch[1] for batch in peers.yolox_loader(top, BATCH))


def our_boxes(top):
    data = ImageData(annotation_file(top), recipes.yolox())
    with daemon() as (socket, _), PrefetchClient(data, BATCH, True, socket=socket) as loader:
        return box_figures(batch.padded() for _ in itertools.count() for batch in loader)


def boxes(top):
    rows = ["| Loader | Boxes a sample | 10% | 50% | 90% | Side in pixels: 10% | 50% | 90% |"]
    rows.append("|---" * 8 + "|")
    loaders = {"YOLOX's loader": their_boxes} if peers.present("yolox") else {}
    for name, measure in (loaders | {"prefetchd `yolox`": our_boxes}).items():
        figures = " | ".join(f"{figure:.1f}" for figure in in_fresh_process(measure, top))
        rows.append(f"| {name} | {figures} |")
    return "\n".join(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", help="a COCO file or its folder")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--boxes", action="store_true", help="compare 4,000 samples' boxes instead")
    options = parser.parse_args()
    with laid_out(options.coco, IMAGES) as top:
        print(boxes(top) if options.boxes else speeds(top, options.rounds))


if __name__ == "__main__":
    main()
