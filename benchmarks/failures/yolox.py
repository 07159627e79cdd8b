"""YOLOX's data: a mosaic of four images, warped to 640 and mixed with a fifth, as float32."""

import random

import cv2
import numpy as np

from benchmarks.failures.training import CocoImages, arguments, sharded, train

SIZE, BATCH, MOST_OBJECTS, GREY = 640, 8, 120, (114, 114, 114)


class Mosaics(CocoImages):
    def __getitem__(self, index):
        canvas, rows = np.full((2 * SIZE, 2 * SIZE, 3), GREY[0], np.uint8), []
        *others, partner = random.sample(range(len(self)), 4)
        for corner, own in enumerate([index, *others]):
            image, boxes = self._fitted(own)
            height, width = image.shape[:2]
            x, y = SIZE - width * (corner % 2), SIZE - height * (corner // 2)
            canvas[y : y + height, x : x + width] = image
            rows.append(boxes + np.array([x, y, x, y, 0]))
        scale = random.uniform(0.1, 2.0)
        x, y = (SIZE * (random.uniform(0.4, 0.6) - scale) for _ in "xy")
        matrix = np.array([[scale, 0, x], [0, scale, y]])
        mosaic = cv2.warpAffine(canvas, matrix, (SIZE, SIZE), borderValue=GREY).astype(np.float32)
        rows = np.concatenate(rows) * [*[scale] * 4, 1] + [x, y, x, y, 0]
        image, boxes = self._fitted(partner)
        below = mosaic[: image.shape[0], : image.shape[1]]
        below += image
        below /= 2
        rows = np.concatenate([rows, boxes]).clip(0, SIZE)[:MOST_OBJECTS].astype(np.float32)
        targets = np.pad(rows, [(0, MOST_OBJECTS - len(rows)), (0, 0)])
        return np.ascontiguousarray(mosaic.transpose(2, 0, 1)), targets

    def _fitted(self, index):
        image = self.image(index)
        scale = SIZE / max(image.shape)
        return cv2.resize(image, None, fx=scale, fy=scale), self.boxes(index) * [*[scale] * 4, 1]


def make_loader(rank, options):
    return sharded(Mosaics(options.annotations, options.pictures), BATCH, rank, options)


if __name__ == "__main__":
    train(make_loader, arguments())
