"""Datasets with each kind of state that a DataLoader's worker can have."""

import itertools
import multiprocessing
import os
import random
from pathlib import Path
from signal import SIGKILL

import cv2
import numpy as np
import torch
from torch.utils.data import Dataset, get_worker_info

import prefetchd

SIZE = 23
SEEN_BY_MODULE = []


class Draws(Dataset):
    """Draws from each global generator. Subclasses add a number of their own."""

    fuse = None  # A folder, in which a file that is named after a sample kills its worker once.

    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        more = self.more(index)
        if self.fuse and os.path.exists(path := f"{self.fuse}/{index}"):
            Path(path).unlink(missing_ok=True)
            os.kill(os.getpid(), SIGKILL)
        draws = [random.gauss(0, 1), np.random.randn(), torch.rand(()).item(), more]
        return index, torch.tensor(draws, dtype=torch.float64)

    def more(self, index):
        return 0


class Holds(Draws):
    def __init__(self):
        self.steps = [np.random.default_rng(1), random.Random(2), np.random.RandomState(3)]
        self.torch = torch.Generator().manual_seed(4)

    def more(self, index):
        return (
            sum(step.random() for step in self.steps) + torch.rand((), generator=self.torch).item()
        )


class KnowsItsWorker(Draws):
    def more(self, index):
        info, process = get_worker_info(), multiprocessing.current_process()
        return (
            info.id
            + 10 * info.num_workers
            + info.seed % 997
            + torch.initial_seed() % 991
            + process.daemon
        )


class Counts(Draws):
    count = 0

    def more(self, index):
        self.count += 1
        return self.count


class BeginsLate(Draws):
    last = -1

    def more(self, index):
        if index > 17:
            self.last = index
        return self.last


class Mosaic(Draws):
    def __init__(self):
        self.parts = {"recent": [[]]}

    def more(self, index):
        self.parts["recent"][0].append(index)
        return random.choice(self.parts["recent"][0])


class UsesItsModule(Draws):
    def more(self, index):
        SEEN_BY_MODULE.append(index)
        return len(SEEN_BY_MODULE)


class UsesItsClass(Draws):
    calls = 0

    def more(self, index):
        UsesItsClass.calls += 1
        return self.calls


class UsesAClosure(Draws):
    def __init__(self):
        total = 0

        def more(index):
            nonlocal total
            total += index
            return total

        self.more = more


class UsesADefault(Draws):
    def more(self, index, seen={}):  # noqa: B006
        return seen.setdefault(index % 3, index)


class UsesAnIterator(Draws):
    def __init__(self):
        self.numbers = itertools.count()

    def more(self, index):
        return next(self.numbers)


class UsesOpenCV(Draws):
    def more(self, index):
        return cv2.randu(np.zeros(1), 0, 1).item()


class WritesToAnArray(Draws):
    def __init__(self, size=8):
        self.sums = np.zeros(size)

    def more(self, index):
        view = self.sums[len(self.sums) // 2 :]
        view += index
        return view[0]


class WritesToALargeArray(WritesToAnArray):
    def __init__(self):
        super().__init__(200_000)

    def more(self, index):
        self.sums[100_000] += index
        return self.sums[100_000]


class WritesToALongList(Draws):
    def __init__(self):
        self.cache = [None] * 200_000

    def more(self, index):
        self.cache[7777 + index % 4] = first = self.cache[7777 + index % 4] or index
        return first


class WritesToRecords(Draws):
    def __init__(self, size=40):
        self.records = [{"box": [0, 0, 1, 1]} for _ in range(size)]

    def more(self, index):
        self.records[33]["box"][2] += index
        return self.records[33]["box"][2]


class WritesToManyRecords(WritesToRecords):
    def __init__(self):
        super().__init__(20_000)


class MakesAGenerator(Draws):
    generator = None

    def more(self, index):
        self.generator = self.generator or np.random.default_rng(get_worker_info().seed)
        return self.generator.random()


class Raises(Counts):
    def more(self, index):
        return super().more(index) + random.random() / (index != 11)


class FetchesBatches(Holds):
    def __getitems__(self, indices):
        return [self[index] for index in random.sample(indices, len(indices))]


SHARING = [Draws, Holds, FetchesBatches]
KEEPING = [
    *(
        KnowsItsWorker,
        Counts,
        BeginsLate,
        Mosaic,
        UsesItsModule,
        UsesItsClass,
        UsesAClosure,
        UsesADefault,
    ),
    *(UsesAnIterator, UsesOpenCV, WritesToAnArray, WritesToALargeArray, WritesToALongList),
    *(WritesToRecords, WritesToManyRecords, MakesAGenerator, Raises),
]


class CountingCollate:
    calls = 0

    def __call__(self, samples):
        self.calls += 1
        return self.calls, random.random(), samples


def drawing_collate(samples):
    return np.random.rand(), samples


def seeding_init(worker):
    np.random.seed(worker + torch.initial_seed() % 1000)
    random.seed(worker)


def marking_init(worker):
    dataset = get_worker_info().dataset
    inner = dataset.more
    dataset.more = lambda index: inner(index) + worker


def with_and_without(job, **options):
    """What a job gives under prefetchd, and under torch's own DataLoader."""
    results = []
    for served in (False, True):
        prefetchd.install(**{"strict": True} | options) if served else prefetchd.uninstall()
        random.seed(0)
        np.random.seed(0)
        torch.manual_seed(0)
        results.append(job(served))
    return results[::-1]
