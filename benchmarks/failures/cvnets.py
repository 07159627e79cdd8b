"""Mask R-CNN's data: large-scale jitter at 1024, with a mask of that size for each object."""

import random

import cv2
import numpy as np
import torch

from benchmarks.failures.training import (
    CocoImages,
    arguments,
    collate,
    sharded,
    through_recipe,
    train,
)

SIZE, BATCH = 1024, 4


class Jittered(CocoImages):
    def __getitem__(self, index):
        image = self.image(index)
        scale = random.uniform(0.1, 2.0) * SIZE / max(image.shape)
        x, y = (random.random() * min(0, SIZE - side * scale) for side in image.shape[1::-1])
        matrix = np.array([[scale, 0, x], [0, scale, y]])
        masks = [
            cv2.warpAffine(self.coco.annToMask(own), matrix, (SIZE, SIZE), flags=cv2.INTER_NEAREST)
            for own in self.objects(index)
        ]
        pixels = torch.from_numpy(cv2.warpAffine(image, matrix, (SIZE, SIZE)))
        boxes = np.clip(self.boxes(index)[:, :4] * scale + [x, y, x, y], 0, SIZE)
        target = {"boxes": torch.from_numpy(boxes), "masks": torch.from_numpy(np.stack(masks))}
        return pixels.permute(2, 0, 1).contiguous().float().div_(255), target


def make_loader(rank, options):
    if options.recipe:
        return through_recipe("mask_rcnn", SIZE, BATCH, rank, options)
    dataset = Jittered(options.annotations, options.pictures)
    return sharded(dataset, BATCH, rank, options, collate_fn=collate)


if __name__ == "__main__":
    train(make_loader, arguments())
