"""What the loaders of well-known detection codebases need, each in miniature."""

import copy
import itertools
import random
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch.utils import data
from torchvision import tv_tensors

from prefetchd import PrefetchClient
from tests.toys import Computed, Listed, assert_same


def test_yolox():
    class Endless:
        mosaic = True

        def __len__(self):
            return 3

        def __iter__(self):
            order = torch.arange(100_000)
            for start in itertools.count(0, 2):
                yield [(self.mosaic, index) for index in order[start : start + 2]]

    class Loader(data.DataLoader):
        def close_mosaic(self):
            self.batch_sampler.mosaic = False

    dataset = Computed(6, lambda index: (index[0], index[1] + 0))
    dataset.rank = 0
    with PrefetchClient.wrap(Loader(dataset, batch_sampler=Endless())) as loader:
        batches = iter(loader)
        ahead, flags = next(batches), []
        for step in range(20):
            (mosaic, indices), ahead = ahead, next(batches)
            assert indices.tolist() == [2 * step, 2 * step + 1]
            flags.append(bool(mosaic[0]))
            if step == 4:
                loader.close_mosaic()
        assert len(loader) == 3
    assert flags[:6] == [True] * 6
    assert flags[12:] == [False] * 8


def test_a_loader_that_ends_an_endless_sampler_at_its_own_length():
    class Infinite(data.DataLoader):
        def __len__(self):
            return 2

        def __iter__(self):
            return itertools.islice(super().__iter__(), 2)

    reference = Infinite(Listed([4, 5, 6]), batch_sampler=itertools.repeat([2, 0]))
    with PrefetchClient.wrap(reference) as loader:
        assert_same((len(loader), list(loader)), (2, list(reference)))


def test_cvnets():
    class Varying:
        def __iter__(self):
            for size in random.Random(0).choices([512, 1024], k=4):
                yield [(size, size, index) for index in range(2048 // size)]

    def sample(index):
        height, width, number = index
        return {"label": {"mask": torch.full((height, width), number), "ids": [number]}}

    def collate(samples):
        return {"label": {key: [s["label"][key] for s in samples] for key in ("mask", "ids")}}

    reference = data.DataLoader(Computed(4, sample), batch_sampler=Varying(), collate_fn=collate)
    with PrefetchClient.wrap(reference) as loader:
        next(iter(loader))
        with copy.deepcopy(loader) as twin:
            assert twin.dataset is not loader.dataset
            assert_same(list(twin), list(reference))
        assert_same(list(loader), list(reference))


def test_efficientdet():
    def collate(indices):
        images = torch.arange(2.0 * 99 * 99 * 3).view(2, 99, 99, 3) + indices[0]
        return {"img": images.permute(0, 3, 1, 2), "annot": -torch.ones(2, indices[0], 5)}

    reference = data.DataLoader(Listed(list(range(8))), 2, collate_fn=collate)
    batches = list(PrefetchClient.wrap(reference))
    assert batches[0]["img"].is_contiguous(memory_format=torch.channels_last)
    assert_same(batches, list(reference))


def test_detectron2():
    @dataclass
    class Instances:
        boxes: torch.Tensor

    def sample(index):
        assert data.get_worker_info().num_workers == 2
        return {
            "image": torch.full((3, 99, 99), index),
            "instances": Instances(torch.ones(index, 4)),
        }

    with PrefetchClient(Computed(40, sample), 2, collate_fn=lambda batch: batch) as loader:
        buckets = [sample for batch in loader for sample in batch]
    for index, kept in enumerate(buckets):
        assert (kept["image"] == index).all()
        assert_same(kept["instances"], Instances(torch.ones(index, 4)))


def test_torchvisions_references():
    def sample(index):
        boxes = tv_tensors.BoundingBoxes([[0, 0, index, 1]], format="XYXY", canvas_size=(8, 8))
        return Image.new("RGB", (8, 8), index), {"boxes": boxes}

    dataset = Computed(12, sample)
    inner = data.DistributedSampler(dataset, 2, 0)
    batches = data.BatchSampler(inner, 2, drop_last=True)
    reference = data.DataLoader(
        dataset, batch_sampler=batches, collate_fn=lambda batch: tuple(zip(*batch, strict=True))
    )
    with PrefetchClient.wrap(reference) as loader:
        assert loader.dataset is dataset
        for epoch in range(2):
            loader.batch_sampler.sampler.set_epoch(epoch)
            assert_same(list(loader), list(reference))


def test_numpy_batches():
    dataset = Computed(4, lambda index: np.full((3, 99, 99), index, np.float32))
    reference = data.DataLoader(dataset, 2, collate_fn=np.stack)
    assert_same(list(PrefetchClient.wrap(reference)), list(reference))
