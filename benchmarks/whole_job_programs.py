"""The training programs of `whole_job`. Nothing here knows of prefetchd.

Each rank makes its loaders, and then trains and validates in turn, with a sleep for the GPU. Before
and after that the program prints a line and waits for one, so that it can be measured at rest.
"""

import contextlib
import gc
import itertools
import multiprocessing
import random
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, Subset, default_collate

from benchmarks.peers import load, ultralytics_dataset


def yolox(top, workers):
    load("yolox")
    from yolox.config import YoloxS

    config = YoloxS()
    config.data_dir, config.data_num_workers = str(top), workers
    config.train_ann = config.val_ann = "instances.json"
    config.train_img_dir = config.val_img_dir = "images"
    return config.get_data_loader(8, False), config.get_eval_loader(8, False)


def ultralytics(top, workers):
    load("ultralytics")
    from ultralytics.data import build_dataloader

    training, validation = (ultralytics_dataset(top, 32, mode=mode) for mode in ("train", "val"))
    return [build_dataloader(data, 32, workers) for data in (training, validation)]


def timm(top, workers):
    from timm.data import create_loader

    from benchmarks.unchanged_job import Images

    options = {"num_workers": workers, "device": torch.device("cpu"), "use_prefetcher": False}
    augment = {"is_training": True, "auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25}
    return [
        create_loader(Images(top, None), (3, 224, 224), 64, **options, **more)
        for more in (augment, {})
    ]


def _padded(samples):
    """As DETR collates: images of many sizes in one tensor, and a mask of the padding."""
    images, targets = zip(*samples, strict=True)
    height, width = (max(image.shape[axis] for image in images) for axis in (1, 2))
    batch = torch.zeros((len(images), 3, height, width))
    mask = torch.ones((len(images), height, width), dtype=torch.bool)
    for image, canvas, padding in zip(images, batch, mask, strict=True):
        canvas[:, : image.shape[1], : image.shape[2]].copy_(image)
        padding[: image.shape[1], : image.shape[2]] = False
    return batch, mask, targets


def _rescaled(samples):
    """As RT-DETR collates: the whole batch goes to a random size."""
    images, targets = zip(*samples, strict=True)
    batch = torch.cat([image[None] for image in images])
    return torch.nn.functional.interpolate(batch, random.choice(range(480, 801, 32))), targets


def _pair(dataset, batch_size, workers, collate=None):
    options = {"num_workers": workers, "collate_fn": collate}
    return [DataLoader(dataset, batch_size, shuffle, **options) for shuffle in (True, False)]


def detr(top, workers):
    from benchmarks import unchanged_job

    return _pair(unchanged_job.detr(top)[0], 4, workers, _padded)


def rtdetr(top, workers):
    from benchmarks import unchanged_job

    return _pair(unchanged_job.rtdetr(top)[0], 8, workers, _rescaled)


class Volumes(Dataset):
    """Samples of this many MiB, as of video or of medical scans."""

    def __init__(self, mib):
        self.values = int(mib * 2**18)

    def __len__(self):
        return 10**5

    def __getitem__(self, index):
        return torch.full((self.values,), random.random()), index


def large(_, workers):
    return _pair(Volumes(300 / 16), 16, workers)


def shared(top, workers):
    from benchmarks import unchanged_job

    return _pair(unchanged_job.imagenet(top)[0], 32, workers)[:1]


class Counted(Subset):
    """Counts its samples, so that each lane keeps a process."""

    count = 0

    def __getitems__(self, indices):
        self.count += len(indices)
        return super().__getitems__(indices)


def pinned(top, workers):
    dataset = shared(top, workers)[0].dataset
    return _pair(Counted(dataset, range(len(dataset))), 32, workers)[:1]


def _with_targets(samples):
    images, targets = zip(*samples, strict=True)
    return default_collate(images), list(targets)


def tuned(top, workers):
    from benchmarks.loaders import Letterboxed

    options = {"num_workers": workers, "collate_fn": _with_targets, "persistent_workers": True}
    return [DataLoader(Letterboxed(top, True), 8, True, **options)]


def daemon(_, workers):
    """A rank of 8 GiB."""
    dataset = Volumes(0.6)
    dataset.ballast = bytes([1]) * 2**33
    return _pair(dataset, 32, workers)[:1]


def _pause(word):
    print(word, flush=True)
    sys.stdin.readline()


def _train(rank, meet, loaders, epochs, steps, seconds):
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(rank)
    gc.collect()  # A fork so gets its own copy of every object, as if torchrun had started it.
    meet.wait()
    if rank == 0:
        _pause("ready")
    meet.wait()
    for _ in range(epochs):
        for loader, count in zip(loaders, (steps, steps // 2), strict=False):
            for _batch in itertools.islice(loader, count):
                time.sleep(seconds)
                meet.wait()


def main(name, top, *numbers):
    """The ranks are forks, which saves the time of their imports."""
    ranks, workers, epochs, steps, milliseconds = map(int, numbers)
    warnings.simplefilter("ignore")
    load(None)
    with contextlib.redirect_stdout(sys.stderr):
        loaders = globals()[name](Path(top), workers)
    meet = multiprocessing.Barrier(ranks)
    job = meet, loaders, epochs, steps, milliseconds / 1000
    others = [multiprocessing.Process(target=_train, args=(r, *job)) for r in range(1, ranks)]
    for process in others:
        process.start()
    _train(0, *job)
    for process in others:
        process.join()
    _pause("done")
    sys.exit(any(process.exitcode for process in others))


if __name__ == "__main__":
    main(*sys.argv[1:])
