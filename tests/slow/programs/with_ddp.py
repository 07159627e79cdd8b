"""DistributedDataParallel on two ranks, under torchrun or by `mp.spawn`."""

import itertools
import operator
import os
import random
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from points import Points, finish, loss_of, network, step, weights
from torch.utils import data


def by_epochs():
    model = torch.nn.parallel.DistributedDataParallel(network())
    sampler = data.DistributedSampler(train := Points(48))
    loader = data.DataLoader(train, 4, sampler=sampler, num_workers=2, **FORK)
    validation, losses = data.DataLoader(Points(10), 4, num_workers=1, **FORK), []
    for epoch in range(2):
        sampler.set_epoch(epoch)
        for batch in loader:
            step(model, batch)
        with torch.no_grad():
            losses += [loss_of(model.module, batch).item() for batch in validation]
    return weights(model), losses


class Endless(data.IterableDataset):
    """As Detectron2's training data: a map-style dataset, read by a sampler without an end."""

    def __init__(self, dataset):
        self.dataset, self.rank, self.world = dataset, dist.get_rank(), dist.get_world_size()

    def __iter__(self):
        generator, worker = torch.Generator().manual_seed(3), data.get_worker_info()
        orders = (torch.randperm(len(self.dataset), generator=generator) for _ in itertools.count())
        of_rank = itertools.islice(
            itertools.chain.from_iterable(orders), self.rank, None, self.world
        )
        for index in itertools.islice(of_rank, worker.id, None, worker.num_workers):
            sample = self.dataset[int(index)]
            yield sample | {"x": sample["x"] + np.random.rand() + random.random()}


def seed_worker(number):
    np.random.seed(torch.initial_seed() % 2**31 + number)


def by_steps():
    """Samples come one by one, and the rank groups them, as Detectron2 does by aspect ratio."""
    model = torch.nn.parallel.DistributedDataParallel(network())
    options = {"collate_fn": operator.itemgetter(0), "worker_init_fn": seed_worker}
    loader = data.DataLoader(Endless(Points(21)), num_workers=2, **options, **FORK)
    groups, steps = {False: [], True: []}, 0
    for sample in loader:
        (group := groups[bool(sample["x"][0] > 1)]).append(sample)
        if len(group) == 4:
            step(model, data.default_collate(group))
            group.clear()
            if (steps := steps + 1) == 10:
                break
    return weights(model)


def main(rank=None):
    own = {"init_method": Path("store").resolve().as_uri(), "rank": rank, "world_size": 2}
    dist.init_process_group("gloo", **({} if rank is None else own))
    torch.manual_seed(dist.get_rank())
    finish(by_epochs=by_epochs(), by_steps=by_steps())


FORK = {"multiprocessing_context": "fork"}  # Under mp.spawn, each worker would import torch anew.

if __name__ == "__main__":
    if "RANK" in os.environ:
        main()
    else:
        torch.multiprocessing.spawn(main, nprocs=2)
