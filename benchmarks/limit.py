"""How near the pool comes to the same work in bare processes, and to decoding alone."""

import argparse
import itertools
import random
import statistics
import time

import cv2
import numpy as np

from benchmarks.data import annotation_file, laid_out
from benchmarks.harness import CPUS, daemon, interleave, ratio
from benchmarks.ranks import run_ranks
from prefetchd import ImageData, PrefetchClient, recipes
from prefetchd.system import linux
from prefetchd.system.linux import create_memory
from prefetchd.worker.images import ImageProducer
from prefetchd_client.wire import layout
from prefetchd_client.wire.messages import Work
from prefetchd_client.wire.ordering import Asked

BATCH, WARM_UP, SECONDS = 16, 2.0, 4.0
RECIPES = {"classify_train": recipes.classify_train(), "letterbox": recipes.letterbox()}
RECIPES["yolox"] = recipes.yolox()


class OneBuffer(layout.HeapBlock):
    block = np.zeros(2**26, np.uint8)

    def reserve(self, header, sizes):
        return layout.lay_out(self.block, header, sizes)


def images_per_second(batches):
    for seconds in (WARM_UP, SECONDS):
        next(batches)
        begun, count = time.perf_counter(), 0
        while time.perf_counter() - begun < seconds:
            _batch, count = next(batches), count + 1
    return BATCH * count / (time.perf_counter() - begun)


def in_bare_processes(make_batch):
    def run(rank, world, meet):
        cv2.setNumThreads(0)
        linux.keep_heap_warm()
        rng = random.Random(rank)
        meet.wait()
        return images_per_second(make_batch(rng) for _ in itertools.count())

    return sum(run_ranks(CPUS, run))


def decoding(top):
    files = list(map(str, (top / "images").iterdir()))
    return in_bare_processes(lambda rng: [cv2.imread(f).shape for f in rng.sample(files, BATCH)])


def bare(data):
    spec, _ = data._describe(Asked())
    producer = ImageProducer(spec.description, create_memory("no cache", 0), lambda *_: None)
    indices = range(len(data))
    return in_bare_processes(
        lambda rng: producer.produce(
            Work(rng.sample(indices, BATCH), [rng.getrandbits(64) for _ in range(BATCH)]),
            OneBuffer(),
        )
    )


def pool(data):
    import torch

    torch.set_num_threads(1)
    with daemon() as (socket, _), PrefetchClient(data, BATCH, True, socket=socket) as loader:
        return images_per_second(batch for _ in itertools.count() for batch in loader)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", help="a COCO file or its folder")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with laid_out(options.coco, 32 * BATCH) as top:
        contestants = {"decoding": (decoding, top)}
        for (name, recipe), run in itertools.product(RECIPES.items(), (bare, pool)):
            contestants[name, run] = run, ImageData(annotation_file(top), recipe)
        interleave({"seek points": contestants["classify_train", pool]}, 1)
        results = interleave(contestants, options.rounds)
    print("| Images/s | Bare processes | The pool | Its share |\n|---|---|---|---|")
    print(f"| Decoding whole images alone | {statistics.median(results['decoding']):.0f} | | |")
    for name in RECIPES:
        alone, ours = results[name, bare], results[name, pool]
        rates = (f"{statistics.median(own):.0f} |" for own in (alone, ours))
        print(f"| `{name}` |", *rates, f"{ratio(ours, alone)} |")


if __name__ == "__main__":
    main()
