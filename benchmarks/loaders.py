"""One rank's detection loader, from each contestant: `make(top, batch_size, rank, world)`.

All but YOLOX's and Ultralytics' letterbox to 640. Those two do what they do in training.
"""

import contextlib
import io
import itertools
from pathlib import Path

import torch
from torch.utils.data import DataLoader, DistributedSampler
from torchvision import datasets
from torchvision.transforms import v2

from benchmarks import peers
from benchmarks.data import annotation_file
from benchmarks.failures.training import collate
from benchmarks.harness import CPUS
from benchmarks.tuned import decoded
from prefetchd import ImageData, Lazy, PrefetchClient, recipes

SIZE = 640
USUAL, TUNED = "DataLoader, usual", "DataLoader, tuned"
BUILT_IN = "prefetchd, `ImageData`"


class Letterboxed(datasets.CocoDetection):
    """The usual one decodes with Pillow and gives float32. The tuned one does as tuned.py says."""

    def __init__(self, top, tuned):
        with contextlib.redirect_stdout(io.StringIO()):
            super().__init__(Path(top) / "images", annotation_file(top))
        self.tuned = tuned

    def __getitem__(self, index):
        image_id = self.ids[index]
        if self.tuned:
            image = decoded(self.root / self.coco.imgs[image_id]["file_name"])
        else:
            image = self._load_image(image_id)
        scale = SIZE / max(v2.functional.get_size(image))
        height, width = (round(side * scale) for side in v2.functional.get_size(image))
        image = v2.functional.resize(image, [height, width])
        image = v2.functional.pad(image, [0, 0, SIZE - width, SIZE - height], 114)
        objects = self._load_target(image_id)
        boxes = torch.tensor([own["bbox"] for own in objects]).reshape(-1, 4) * scale
        boxes[:, 2:] += boxes[:, :2]
        labels = torch.tensor([own["category_id"] for own in objects], dtype=torch.int64)
        if self.tuned:
            return image, {"boxes": boxes.numpy(), "labels": labels.numpy()}
        return v2.functional.pil_to_tensor(image) / 255, {"boxes": boxes, "labels": labels}


def _data_loader(dataset, batch_size, rank, world, **options):
    options |= {"collate_fn": collate, "multiprocessing_context": "fork"}
    return DataLoader(
        dataset, batch_size, sampler=DistributedSampler(dataset, world, rank), **options
    )


def usual(top, *shape):
    return _data_loader(Letterboxed(top, False), *shape, num_workers=4)


def tuned(top, batch_size, rank, world):
    options = {"num_workers": _share(world), "persistent_workers": True}
    return _data_loader(Letterboxed(top, True), batch_size, rank, world, **options)


def built_in(top, batch_size, rank, world, **options):
    data = ImageData(annotation_file(top), recipes.letterbox(SIZE))
    return PrefetchClient(data, batch_size, True, shard=(rank, world), **options)


def _client(dataset, batch_size, rank, world, **options):
    options |= {"collate_fn": collate, "persistent_workers": True}
    return PrefetchClient(dataset, batch_size, True, shard=(rank, world), **options)


def own_dataset(top, *shape, **options):
    return _client(Letterboxed(top, True), *shape, **options)


def lazy_dataset(top, *shape, **options):
    return _client(Lazy(Letterboxed, top, True), *shape, **options)


OURS = {
    BUILT_IN: built_in,
    "prefetchd, the tuned Dataset": own_dataset,
    "prefetchd, through `Lazy`": lazy_dataset,
}


class _Epochs:
    """Of a loader that has no end."""

    def __init__(self, batches, length):
        self._batches, self._length = iter(batches), length

    def __iter__(self):
        return itertools.islice(self._batches, self._length)


def dali(top, batch_size, rank, world):
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=batch_size, num_threads=_share(world), device_id=None, seed=0)
    def letterbox():
        files, boxes, labels = fn.readers.coco(
            file_root=str(top / "images"),
            annotations_file=str(annotation_file(top)),
            shard_id=rank,
            num_shards=world,
            shuffle_after_epoch=True,
            ratio=True,
            name="reader",
        )
        images = fn.resize(fn.decoders.image(files), resize_longer=SIZE)
        return fn.pad(images, axes=[0, 1], shape=[SIZE, SIZE], fill_value=114), boxes, labels

    pipeline = letterbox()
    pipeline.build()
    length = pipeline.epoch_size("reader") // (world * batch_size)
    return _Epochs((pipeline.run() for _ in itertools.count()), length)


def yolox(top, batch_size, rank, world):
    loader = peers.yolox_loader(top, batch_size, workers=_share(world))
    return _Epochs(loader, len(loader) // world)


def ultralytics(top, batch_size, rank, world):
    return peers.ultralytics_loader(top, batch_size, workers=_share(world))


def _share(world):
    return max(1, CPUS // world)


def contestants():
    theirs = {"DALI on the CPU": ("nvidia.dali", dali), "YOLOX's loader": ("yolox", yolox)}
    theirs["Ultralytics' loader"] = "ultralytics", ultralytics
    present = {name: make for name, (module, make) in theirs.items() if peers.present(module)}
    return {USUAL: usual, TUNED: tuned} | present | OURS


def preload(make):
    """Imports are no part of a loader's time or memory."""
    module = {dali: "nvidia.dali", yolox: "yolox", ultralytics: "ultralytics"}.get(make)
    peers.load(module)
