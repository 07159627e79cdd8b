"""EfficientDet's data: normalised at full size, then flipped, resized and padded to 512."""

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

SIZE, BATCH = 512, 8
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


class Normalised(CocoImages):
    def __getitem__(self, index):
        image, boxes = cv2.cvtColor(self.image(index), cv2.COLOR_BGR2RGB), self.boxes(index)
        image = (image.astype(np.float32) / 255 - MEAN) / DEVIATION
        if random.random() < 0.5:
            image, boxes[:, [2, 0]] = image[:, ::-1], image.shape[1] - boxes[:, [0, 2]]
        scale = SIZE / max(image.shape)
        image, padded = cv2.resize(image, None, fx=scale, fy=scale), np.zeros((SIZE, SIZE, 3))
        padded[: image.shape[0], : image.shape[1]] = image
        boxes[:, :4] *= scale
        return torch.from_numpy(padded).float().permute(2, 0, 1), torch.from_numpy(boxes)


def make_loader(rank, options):
    if options.recipe:
        return through_recipe("efficientdet", SIZE, BATCH, rank, options)
    dataset = Normalised(options.annotations, options.pictures)
    return sharded(dataset, BATCH, rank, options, collate_fn=collate)


if __name__ == "__main__":
    train(make_loader, arguments())
