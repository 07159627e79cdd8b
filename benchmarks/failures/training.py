"""What the five programs share: arguments, a COCO Dataset, and a loop whose GPU is a sleep."""

import argparse
import contextlib
import hashlib
import io
import itertools
import time
from pathlib import Path

import cv2
import torch
from pycocotools.coco import COCO
from torch.utils.data import DataLoader, Dataset, DistributedSampler, default_collate

from benchmarks.ranks import run_ranks
from prefetchd.cli.bench.job.digest import digest

LENGTH = 4096


def arguments(words=None):
    parser = argparse.ArgumentParser()
    parser.add_argument("annotations", type=Path)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--workers", type=int, default=4, help="each rank's num_workers")
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--gpu-seconds", type=float, default=0.0, help="for each step")
    parser.add_argument("--saving-seconds", type=float, default=0.0, help="after the last step")
    parser.add_argument("--recipe", action="store_true", help="use prefetchd's, not the Dataset")
    parser.add_argument("--once", action="store_true", help="see simpledet.py")
    parser.add_argument("--sound", action="store_true", help="see simpledet.py")
    return parser.parse_args(words)


def set_up():
    cv2.setNumThreads(0)
    torch.set_num_threads(1)  # As torchrun does.
    torch.multiprocessing.set_start_method("fork", force=True)


class CocoImages(Dataset):
    """The images that have objects, gone round as often as it takes."""

    def __init__(self, annotations, pictures):
        with contextlib.redirect_stdout(io.StringIO()):
            self.coco = COCO(annotations)
        self.pictures, self.ids = pictures, sorted(self.coco.imgToAnns)

    def __len__(self):
        return LENGTH

    def objects(self, index):
        return self.coco.imgToAnns[self.ids[index % len(self.ids)]]

    def image(self, index):
        name = self.coco.imgs[self.ids[index % len(self.ids)]]["file_name"]
        return cv2.imread(str(self.pictures / name))

    def boxes(self, index):
        """Rows of x1, y1, x2, y2 and the class."""
        rows = torch.tensor([[*own["bbox"], own["category_id"]] for own in self.objects(index)])
        rows[:, 2:4] += rows[:, :2]
        return rows.float().numpy()


def collate(samples):
    images, targets = zip(*samples, strict=True)
    return default_collate(images), list(targets)


def sharded(dataset, batch_size, rank, options, **more):
    sampler = DistributedSampler(dataset, options.ranks, rank)
    return DataLoader(dataset, batch_size, sampler=sampler, num_workers=options.workers, **more)


def through_recipe(name, size, batch_size, rank, options):
    """A changed script: prefetchd's recipe for such batches takes the Dataset's place."""
    from prefetchd import ImageData, PrefetchClient, recipes

    data = ImageData(options.annotations, getattr(recipes, name)(size))
    order = range(rank, LENGTH, options.ranks)
    return PrefetchClient(data, batch_size, sampler=[index % len(data) for index in order])


def train(make_loader, options, epochs=1):
    """Each rank iterates over `make_loader(rank, options)`, in step with the others.

    The ranks are forks, made before any data is read, so they share only their imports.
    """
    set_up()
    digests = run_ranks(options.ranks, _train_rank, make_loader, options, epochs)
    print("Digests:", *digests)


def _train_rank(rank, _world, meet, make_loader, options, epochs):
    """Return a digest of all the rank's batches. Reading a batch is part of its step."""
    torch.manual_seed(rank)
    loader, ends, seen = make_loader(rank, options), [], hashlib.sha256()
    for epoch in range(epochs):
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        steps = min(options.steps, len(loader))
        for step, batch in enumerate(itertools.islice(loader, steps)):
            due = time.perf_counter() + options.gpu_seconds
            seen.update(digest(batch))
            time.sleep(max(0, due - time.perf_counter()))
            meet.wait()
            ends.append(time.perf_counter())
            if rank == 0:
                print(f"epoch {epoch + 1}, step {step + 1} of {steps}", flush=True)
            if step + 1 == steps:
                time.sleep(options.saving_seconds)  # The workers go on, and fill their queues.
    if rank == 0:
        print(f"GPU busy: {options.gpu_seconds * (len(ends) - 1) / (ends[-1] - ends[0]):.0%}")
    return seen.hexdigest()
