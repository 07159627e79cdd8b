"""torchvision's CocoDetection on a large file, annotations only: two ranks' memory by epoch."""

import argparse
import contextlib
import io
import os

from torch.utils.data import DataLoader, DistributedSampler
from torchvision.datasets import CocoDetection

from benchmarks.harness import SPAWN, daemon, sampled
from prefetchd import Lazy, PrefetchClient
from prefetchd.cli.bench.footprint import footprint
from prefetchd.system.memory import pss_anon

RANKS, GIB = 2, 2**30


class Annotations(CocoDetection):
    """Reads each image's annotations, which is what makes workers copy them, and no pixels."""

    def __init__(self, path):
        with contextlib.redirect_stdout(io.StringIO()):
            super().__init__("", path)

    def __getitem__(self, index):
        objects = self._load_target(self.ids[index])
        outlines = [o["segmentation"] for o in objects if not o["iscrowd"]]
        return sum(sum(o["bbox"]) for o in objects) + sum(sum(p) for o in outlines for p in o) + 0.0


def rank(number, kind, options, socket, meet):
    os.environ["LOCAL_RANK"] = str(number)
    meet.wait()
    meet.wait()
    if kind == "DataLoader":
        dataset = Annotations(options.annotations)
        sampler = DistributedSampler(dataset, RANKS, number)
        workers = {"num_workers": 4, "multiprocessing_context": "fork", "persistent_workers": True}
        loader = DataLoader(dataset, 16, sampler=sampler, **workers)
    else:
        path = options.annotations
        dataset = Lazy(Annotations, path) if kind == "Lazy" else Annotations(path)
        ours = {"shard": (number, RANKS), "socket": socket, "persistent_workers": True}
        loader = PrefetchClient(dataset, 16, True, **ours)
    for epoch in range(options.epochs):
        loader.sampler.set_epoch(epoch)
        for _ in loader:
            pass
        meet.wait()
        meet.wait()


def measure(kind, options):
    """For each epoch, the peak and the final memory beyond what the bare ranks took."""
    with daemon() as (socket, pid):
        meet = SPAWN.Barrier(RANKS + 1)
        ranks = [
            SPAWN.Process(target=rank, args=(n, kind, options, socket, meet)) for n in range(RANKS)
        ]
        for process in ranks:
            process.start()
        meet.wait()
        bare = sum(pss_anon(process.pid) for process in ranks)
        pids = [process.pid for process in ranks] + ([] if kind == "DataLoader" else [pid])
        for _ in range(options.epochs):
            with sampled(lambda: footprint(*pids), every=0.5) as samples:
                meet.wait()
                meet.wait()
            samples.append(footprint(*pids))
            yield (max(samples) - bare) / GIB, (samples[-1] - bare) / GIB
        meet.wait()
        for process in ranks:
            process.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations")
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()
    print(
        "| GiB at the end (and the peak) of epoch |", *(f"{n + 1} |" for n in range(options.epochs))
    )
    print("|---" * (1 + options.epochs) + "|")
    for kind in ("Lazy", "Without Lazy", "DataLoader"):
        epochs = [f"{end:.2f} ({peak:.2f})" for peak, end in measure(kind, options)]
        print(f"| {kind} | {' | '.join(epochs)} |", flush=True)


if __name__ == "__main__":
    main()
