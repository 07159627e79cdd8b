"""WebDataset shards of real images: images/s through PrefetchClient and DataLoader, by lanes."""

import argparse
import itertools
import statistics
import tempfile
from pathlib import Path

import torch
import webdataset
from torch.utils.data import DataLoader
from torchvision import transforms

from benchmarks.harness import CPUS, daemon, ratio, rotated, steady_rate
from prefetchd import PrefetchClient

BATCH, WARM_UP, BATCHES = 16, 8 * CPUS, 48 * CPUS
LANES = CPUS, 4 * CPUS


def write_shards(images, folder):
    """One for each of the most lanes. They go round the images as often as it takes."""
    files = itertools.cycle(sorted(images.glob("*.jpg")))
    shards = [f"{folder}/{number}.tar" for number in range(max(LANES))]
    for shard in shards:
        with webdataset.TarWriter(shard) as tar:
            for number, file in zip(range(8 * BATCH), files, strict=False):
                tar.write({"__key__": str(number), "jpg": file.read_bytes(), "cls": number})
    return shards


def loader_of(kind, shards, lanes, **options):
    crops = transforms.Compose([transforms.RandomResizedCrop(224), transforms.ToTensor()])
    stream = webdataset.WebDataset(shards, shardshuffle=100, detshuffle=True, seed=0).repeat()
    stream = stream.compose(webdataset.detshuffle(100)).decode("pil").to_tuple("jpg", "cls")
    return kind(stream.map_tuple(crops), BATCH, num_workers=lanes, **options)


def theirs(shards, lanes):
    loader = loader_of(DataLoader, shards, lanes, multiprocessing_context="fork")
    return BATCH * steady_rate(loader, WARM_UP, BATCHES)[0]


def ours(shards, lanes):
    with daemon() as (socket, _), loader_of(PrefetchClient, shards, lanes, socket=socket) as loader:
        return BATCH * steady_rate(loader, WARM_UP, BATCHES)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a folder of JPEGs")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if not any(options.images.glob("*.jpg")):
        parser.error(f"{options.images} has no .jpg file")
    torch.set_num_threads(1)
    print("| Lanes | DataLoader, images/s | prefetchd | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        shards = write_shards(options.images, folder)
        for lanes in LANES:
            results = {theirs: [], ours: []}
            for number in range(options.rounds):  # Both fork their workers from this process.
                for way in rotated(results, number):
                    results[way].append(way(shards, lanes))
            rates = " | ".join(f"{statistics.median(rates):.0f}" for rates in results.values())
            print(f"| {lanes} | {rates} | {ratio(results[ours], results[theirs])} |", flush=True)


if __name__ == "__main__":
    main()
