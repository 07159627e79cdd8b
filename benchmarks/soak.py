"""Clients of three kinds come and go, some by kill -9, while the service's memory is sampled."""

import argparse
import itertools
import multiprocessing
import random
import statistics
import time

import numpy as np
import torch

from benchmarks.harness import MIB, daemon, sampled
from prefetchd import ImageData, Lazy, PrefetchClient, recipes
from prefetchd.cli.bench.footprint import footprint
from prefetchd_client.session.status import read_status

BUDGET = 1536 * MIB
CONTEXT = multiprocessing.get_context("forkserver")


class Leaky:
    def __init__(self):
        self.hoard = []

    def __len__(self):
        return 500

    def __getitem__(self, index):
        self.hoard.append(np.ones(MIB, np.uint8))
        return torch.rand(3, 128, 128), index


def visit(kind, coco, socket, steps):
    torch.set_num_threads(1)
    datasets = {
        "boxes": ImageData(coco, recipes.letterbox(320)),
        "crops": ImageData(coco, recipes.classify_train(224)),
        "leaky": Lazy(Leaky),
    }
    with PrefetchClient(datasets[kind], 16, True, socket=socket) as loader:
        for _ in itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), steps):
            time.sleep(0.02)


def churn(rng, coco, socket, seconds):
    """Returns the number of clients that came."""
    visitors, came, end = [], 0, time.monotonic() + seconds
    while time.monotonic() < end:
        time.sleep(rng.uniform(0.2, 1))
        if visitors and rng.random() < 0.1:
            rng.choice(visitors).kill()
        assert all(visitor.exitcode in (None, 0, -9) for visitor in visitors), "a client failed"
        visitors = [visitor for visitor in visitors if visitor.is_alive()]
        if len(visitors) < 3:
            arguments = rng.choice(["boxes", "crops", "leaky"]), coco, socket, rng.randint(1, 60)
            visitors.append(CONTEXT.Process(target=visit, args=arguments))
            visitors[-1].start()
            came += 1
    for visitor in visitors:
        visitor.join()
    return came


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", help="a COCO file or its folder")
    parser.add_argument("--minutes", type=float, default=20)
    options = parser.parse_args()
    CONTEXT.set_forkserver_preload(["torch", "prefetchd_client.datasets.pickled"])
    rng, calm, came = random.Random(0), [], 0
    flags = "--memory", str(BUDGET), "--ring", "128M", "--workers", "2"
    with daemon(*flags) as (socket, pid), sampled(lambda: footprint(pid)) as samples:
        # One client stays throughout, so that its template and workers age with the daemon.
        data = ImageData(options.coco, recipes.letterbox(320))
        resident = PrefetchClient(data, 16, True, socket=socket)
        for part in range(11):  # The first is the warm-up.
            came += churn(rng, options.coco, socket, 6 * options.minutes)
            quiet_until = time.monotonic() + 12  # The ring gives back idle pages within 10 s.
            while time.monotonic() < quiet_until:
                for _ in resident:
                    pass
            time.sleep(1)
            calm.append(statistics.median(samples[-5:]))
            parts = {name: round(n / MIB, 1) for name, n in read_status(socket).memory.items()}
            print(
                f"{part * options.minutes / 10:4.0f} min: {calm[-1] / MIB:.1f} MiB {parts}",
                flush=True,
            )
        counters = read_status(socket).counters
    print(f"{came} clients came and went: {counters}")
    print(f"It ended {calm[-1] / calm[0] - 1:+.1%} from its warm memory")
    print(f"The highest of {len(samples)} samples: {max(samples) / MIB:.0f} of {BUDGET // MIB} MiB")


if __name__ == "__main__":
    main()
