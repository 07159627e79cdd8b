"""Users' Datasets: batches a second under `prefetchd run`, through PrefetchClient, and alone."""

import argparse
import os
import statistics
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, TensorDataset

from benchmarks.harness import CPUS, daemon, interleave, ratio, steady_rate
from prefetchd import PrefetchClient, install

WARM_UP = 8 * CPUS


class Made(Dataset):
    def __init__(self, sample, *arguments):
        self.sample, self.arguments = sample, arguments

    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        return self.sample(index, *self.arguments)


def large(index, image):
    return image, index


def tiny(index):
    return torch.full((4,), index), index


def photograph(index, files, transform):
    return transform(Image.open(files[index % len(files)]).convert("RGB")), index


def ragged(index):
    count = index % 20
    target = {"boxes": torch.rand(count, 4), "labels": np.arange(count), "name": str(index)}
    return torch.zeros(3, 400 + index % 99, 500, dtype=torch.uint8), target


def as_tuples(samples):
    return tuple(zip(*samples, strict=True))


def pillow_crops(images):
    from torchvision import transforms

    steps = transforms.Compose([transforms.RandomResizedCrop(224), transforms.ToTensor()])
    return Made(photograph, sorted(images.glob("*.jpg")), steps), 16, None, 60


# Each gives a dataset, a batch size, a collate_fn, and the batches to time for each CPU.
CASES = {
    "float32 3×640×640, 8 a batch": lambda _: (Made(large, torch.rand(3, 640, 640)), 8, None, 60),
    "JPEG crops by Pillow, 16 a batch": pillow_crops,
    "Ragged detection samples, 4 a batch": lambda _: (Made(ragged), 4, as_tuples, 200),
    "Tiny tensors, 4 a batch": lambda _: (Made(tiny), 4, None, 1000),
    "Tiny tensors, 256 a batch": lambda _: (Made(tiny), 256, None, 300),
    "Plain integers, 1 a batch": lambda _: (Made(int), 1, list, 3000),
    "TensorDataset, 256 a batch": lambda _: (
        TensorDataset(torch.rand(1_000_000, 16), torch.arange(1_000_000)),
        256,
        None,
        300,
    ),
}


def measure(case, images, way):
    torch.set_num_threads(1)
    dataset, batch_size, collate_fn, batches = CASES[case](images)
    options = {"batch_size": batch_size, "shuffle": True, "collate_fn": collate_fn}
    loader = DataLoader(dataset, num_workers=CPUS, multiprocessing_context="fork", **options)
    if way == "torch":
        return steady_rate(loader, WARM_UP, batches * CPUS)
    with daemon() as (socket, _):
        if way == "run":
            os.environ["PREFETCHD_SOCKET"] = socket
            install(strict=True)
            return steady_rate(loader, WARM_UP, batches * CPUS)
        with PrefetchClient(dataset, socket=socket, **options) as client:
            return steady_rate(client, WARM_UP, batches * CPUS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a folder of JPEGs")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="the cases whose name contains this")
    options = parser.parse_args()
    print("| Dataset | DataLoader | `run` | `PrefetchClient` | First batch of each (s) |")
    print("|---|---|---|---|---|")
    for case in (case for case in CASES if options.only in case):
        ways = {way: (measure, case, options.images, way) for way in ("torch", "run", "client")}
        results = [list(zip(*r, strict=True)) for r in interleave(ways, options.rounds).values()]
        theirs, *ours = (rates for rates, _ in results)
        ratios = " | ".join(ratio(rates, theirs) for rates in ours)
        firsts = ", ".join(f"{statistics.median(first):.1f}" for _, first in results)
        print(f"| {case} | {statistics.median(theirs):.0f} | {ratios} | {firsts} |", flush=True)


if __name__ == "__main__":
    main()
