"""Detectron's data: all annotations as Python objects, and settings in a global `cfg`.

Its samples hold no pixels, so that days of reading annotations pass in seconds.
"""

import json
import types

import numpy as np

from benchmarks.failures.training import CocoImages, arguments, sharded, train

IMAGES, BATCH, EPOCHS = 20_000, 64, 5
cfg = types.SimpleNamespace(scale=None)
"""A worker that missed the script's setting would fail on this default."""


class Annotations(CocoImages):
    def __init__(self, *paths):
        super().__init__(*paths)
        texts = [json.dumps(self.objects(index)) for index in range(len(self.ids))]
        self.records = [json.loads(texts[index % len(texts)]) for index in range(IMAGES)]

    def __len__(self):
        return IMAGES

    def __getitem__(self, index):
        outlines = (own["segmentation"] for own in self.records[index] if not own["iscrowd"])
        points = [point for parts in outlines for part in parts for point in part]
        return np.float32(max(points, default=0) * cfg.scale)


def make_loader(rank, options):
    dataset = Annotations(options.annotations, options.pictures)
    return sharded(dataset, BATCH, rank, options, persistent_workers=True)


if __name__ == "__main__":
    cfg.scale = 1.5
    train(make_loader, arguments(), EPOCHS)
