"""torchvision's CocoDetection on a large file, annotations only: the ranks' memory by epoch.

The ranks are forks of one process that has read the file, so that eight fit on a small machine.
"""

import argparse
import contextlib
import io
import os
import threading

from torch.utils.data import DataLoader, DistributedSampler
from torchvision.datasets import CocoDetection

from benchmarks.harness import daemon, sampled
from benchmarks.ranks import FORK, run_ranks
from prefetchd import PrefetchClient
from prefetchd.cli.bench.footprint import footprint

GIB = 2**30


class Annotations(CocoDetection):
    """Reads each image's annotations, which is what makes workers copy them, and no pixels."""

    def __init__(self, path):
        with contextlib.redirect_stdout(io.StringIO()):
            super().__init__("", path)

    def __getitem__(self, index):
        objects = self._load_target(self.ids[index])
        outlines = [o["segmentation"] for o in objects if not o["iscrowd"]]
        return sum(sum(o["bbox"]) for o in objects) + sum(sum(p) for o in outlines for p in o) + 0.0


def train(rank, world, meet, dataset, socket, epochs, pause):
    if socket:
        options = {"shard": (rank, world), "socket": socket, "persistent_workers": True}
        loader = PrefetchClient(dataset, 16, True, **options)
    else:
        workers = {"num_workers": 2, "multiprocessing_context": "fork", "persistent_workers": True}
        loader = DataLoader(
            dataset, 16, sampler=DistributedSampler(dataset, world, rank), **workers
        )
    for epoch in range(epochs):
        loader.sampler.set_epoch(epoch)
        for _ in loader:
            pass
        pause.wait()
        pause.wait()


def measure(dataset, socket, bare, options):
    """For each epoch, the peak and the final memory beyond the dataset's one copy."""
    pause = FORK.Barrier(options.ranks + 1)
    arguments = options.ranks, train, dataset, socket, options.epochs, pause
    (ranks := threading.Thread(target=run_ranks, args=arguments)).start()
    for _ in range(options.epochs):
        with sampled(lambda: footprint(os.getpid()), every=3) as samples:
            pause.wait(900)
        samples.append(footprint(os.getpid()))
        yield f"{(samples[-1] - bare) / GIB:.2f} ({(max(samples) - bare) / GIB:.2f})"
        pause.wait()
    ranks.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations")
    parser.add_argument("--ranks", type=int, default=8)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--memory", default="3G")
    options = parser.parse_args()
    dataset = Annotations(options.annotations)
    bare = footprint(os.getpid())
    print(
        "| GiB at the end (and the peak) of epoch |", *(f"{n + 1} |" for n in range(options.epochs))
    )
    print("|---" * (1 + options.epochs) + "|")
    with daemon("--memory", options.memory) as (socket, _):
        epochs = " | ".join(measure(dataset, socket, bare, options))
    print(f"| prefetchd, `--memory {options.memory}` | {epochs} |", flush=True)
    print(f"| DataLoader | {' | '.join(measure(dataset, None, bare, options))} |")


if __name__ == "__main__":
    main()
