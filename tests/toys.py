"""Datasets for tests, importable by workers, and a strict comparison of batches."""

import os
import random
import signal
import time
from dataclasses import is_dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset, IterableDataset, get_worker_info

GENERATOR = np.random.default_rng(2)


class Listed(Dataset):
    def __init__(self, samples):
        self.samples = samples

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        return self.samples[index]


class Computed(Dataset):
    def __init__(self, size, function):
        self.size, self.function = size, function

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.function(index)


class Noisy(Dataset):
    """Its index, a draw from each global generator, and `bytes` random bytes."""

    def __init__(self, size, bytes=8, seconds=0.0):
        self.size, self.bytes, self.seconds = size, bytes, seconds

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        time.sleep(self.seconds)
        draws = torch.tensor([random.random(), np.random.rand(), torch.rand(()).item()])
        return index, draws, torch.randint(256, (self.bytes,), dtype=torch.uint8)


class NoisyStream(IterableDataset):
    """Each lane's part of a dataset."""

    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return len(self.dataset)

    def __iter__(self):
        info = get_worker_info()
        return map(self.dataset.__getitem__, range(info.id, len(self), info.num_workers))


class Faulty(Noisy):
    """The samples in `bad` misbehave: always, or with a `folder` only the first `times` times."""

    def __init__(self, size, bad, fault, folder=None, times=1):
        super().__init__(size)
        self.bad, self.fault, self.folder, self.times = bad, fault, folder, times

    def __getitem__(self, index):
        if index in self.bad and self._due(index):
            getattr(self, self.fault)()
        return super().__getitem__(index)

    def _due(self, index):
        if self.folder is None:
            return True
        with open(Path(self.folder) / f"tries-{index}", "ab") as file:
            file.write(b".")
            return file.tell() <= self.times

    def throw(self):
        raise ValueError("a bad sample")

    def misread(self):
        raise OSError(5, "Input/output error", "/data/some.jpg")

    def die(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def segfault(self):
        os.kill(os.getpid(), signal.SIGSEGV)

    def hang(self):
        time.sleep(3600)

    def swell(self):
        hoard = []
        while True:
            hoard.append(np.ones(2**22, np.uint8))


class Leaky(Dataset):
    def __init__(self, size, leak):
        self.size, self.leak, self.hoard = size, leak, []

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        self.hoard.append(np.ones(self.leak, np.uint8))
        return index


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, torch.Tensor):
        for trait in ("dtype", "shape", "layout", "requires_grad"):
            assert getattr(ours, trait) == getattr(theirs, trait)
        if ours.layout is torch.strided:
            assert ours.stride() == theirs.stride()
        assert torch.equal(ours.to_dense(), theirs.to_dense())
        assert_same(vars(ours), vars(theirs))
    elif isinstance(ours, np.ndarray):
        assert (ours.dtype, ours.strides) == (theirs.dtype, theirs.strides)
        assert ours.flags.writeable
        assert np.array_equal(ours, theirs)
    elif isinstance(ours, dict):
        assert_same(list(ours.items()), list(theirs.items()))
    elif isinstance(ours, list | tuple):
        for own, other in zip(ours, theirs, strict=True):
            assert_same(own, other)
    elif is_dataclass(ours):
        assert_same(vars(ours), vars(theirs))
    elif isinstance(ours, Image.Image):
        assert (ours.mode, ours.size, ours.tobytes()) == (
            theirs.mode,
            theirs.size,
            theirs.tobytes(),
        )
    else:
        assert ours == theirs
