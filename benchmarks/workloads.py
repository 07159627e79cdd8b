"""The recipes that are timed and profiled, each with its data and its size of batch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.data import annotation_file
from prefetchd import Batch, ImageData, recipes
from prefetchd.system import linux
from prefetchd.worker.images import ImageProducer
from prefetchd_client.protocol import layout
from prefetchd_client.protocol.messages import Work
from prefetchd_client.protocol.ordering import Asked


class Workload(NamedTuple):
    title: str
    batch: int
    data: Callable  # From a folder that `laid_out` made.
    finish: Callable = tuple  # What a training step asks of each batch.


def _objects(recipe):
    return lambda top: ImageData(annotation_file(top), recipe)


def _crops(top):
    return ImageData(top / "images", recipes.classify_train(224), format="images")


def _semantic(top):
    return ImageData(top / "images", recipes.semantic(512), label_maps=top / "maps")


def _for_detr(batch):
    return batch.pixel_mask(), batch.relative_targets()


WORKLOADS = {
    "crops": Workload("`classify_train(224)`", 32, _crops),
    "ultralytics": Workload(
        "`ultralytics(640)`, batch partners", 16, _objects(recipes.ultralytics(partners="batch"))
    ),
    "yolox": Workload(
        "`yolox(640)`", 16, _objects(recipes.yolox(640, dtype="float32")), Batch.padded
    ),
    "mask_rcnn": Workload("`mask_rcnn(1024)`", 2, _objects(recipes.mask_rcnn(1024))),
    "detr": Workload("`detr()`", 2, _objects(recipes.detr()), _for_detr),
    "semantic": Workload("`semantic(512)`", 4, _semantic),
}


class BareWorker(layout.HeapBlock):
    """Does a worker's job in this process, into one buffer that stands for the ring."""

    def __init__(self, data):
        linux.keep_heap_warm()
        self.block = np.zeros(2**26, np.uint8)
        cache = linux.create_memory("no cache", 0)
        self._producer = ImageProducer(
            data._describe(Asked()).spec.description, cache, lambda *_: None
        )

    def produce(self, work):
        self._producer.produce(work, self)

    def reserve(self, header, sizes):
        return layout.lay_out(self.block, header, sizes)


def draw_work(indices, rng):
    return Work(indices, [rng.getrandbits(64) for _ in indices])
