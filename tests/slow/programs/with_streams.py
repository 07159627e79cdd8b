"""Trains on streams over a folder of shards, under torchrun, or resumes from its checkpoints."""

import sys
from pathlib import Path

import datasets
import torch
import torch.distributed as dist
import webdataset
from datasets.distributed import split_dataset_by_node
from points import finish, network, step, weights

from prefetchd import PrefetchClient


def tars(folder):
    shards = sorted(map(str, folder.glob("*.tar")))
    options = {"shardshuffle": 4, "detshuffle": True, "nodesplitter": webdataset.split_by_node}
    stream = webdataset.WebDataset(shards, seed=1, **options)
    return stream.compose(webdataset.detshuffle(8, initial=8)).decode().rename(n="cls").map(point)


def tables(folder):
    files = sorted(map(str, folder.glob("*.parquet")))
    stream = datasets.IterableDataset.from_parquet(files)
    stream = stream.shuffle(seed=1, buffer_size=8, max_buffer_input_shards=1).map(point)
    return split_dataset_by_node(stream, dist.get_rank(), dist.get_world_size())


def point(sample):
    x = torch.rand(4) + sample["n"] / 100
    return {"n": sample["n"], "x": x, "labels": x.sum(0, keepdim=True)}


def train(stream, kind, file=None):
    """Two epochs, with a checkpoint after the second's third step. Gives each epoch's samples."""
    torch.manual_seed(dist.get_rank())
    model = torch.nn.parallel.DistributedDataParallel(network())
    loader, seen = kind(stream, 4, num_workers=2, persistent_workers=True), [[], []]
    if resumed := file and file.exists():
        saved = torch.load(file)
        model.load_state_dict(saved["model"])
        loader.load_state_dict(saved["loader"])
        torch.set_rng_state(saved["generator"])
    for epoch in range(bool(resumed), 2):
        getattr(loader if file else stream, "set_epoch", int)(epoch)
        for number, batch in enumerate(loader):
            step(model, batch)
            seen[epoch] += batch["n"].tolist()
            if file and not resumed and (epoch, number) == (1, 2):
                states = {"model": model.state_dict(), "loader": loader.state_dict()}
                torch.save(states | {"generator": torch.get_rng_state()}, file)
    return {"seen": seen, "weights": weights(model)}


if __name__ == "__main__":
    dist.init_process_group("gloo")
    folder, results = Path(sys.argv[1]), {}
    for make in (tars, tables):
        file = folder / f"{make.__name__}{dist.get_rank()}.pt"
        if not file.exists():
            results[f"{make.__name__} by torch"] = train(make(folder), torch.utils.data.DataLoader)
        results[make.__name__] = train(make(folder), PrefetchClient, file)
    finish(**results)
