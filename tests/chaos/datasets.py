"""The files that the jobs read, and the Datasets that only these jobs use."""

import random
import threading
import time
from collections import deque

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image, ImageEnhance

from tests.support import make_coco, picture
from tests.toys import Noisy


def make_data(folder):
    """Neither the files nor their pixels fit in the node's caches, so there are hits and misses."""
    make_coco(folder, 48)
    files = sorted((folder / "images").iterdir())
    images = [{"bytes": file.read_bytes(), "path": None} for file in files]
    table = pa.table({"image": images, "label": [number % 3 for number in range(len(files))]})
    pq.write_table(table, folder / "images.parquet", row_group_size=6)
    for file in files:
        file.write_bytes(file.read_bytes().ljust(40_000, b"\0"))
    (folder / "photos").mkdir()
    for number in range(16):  # Large enough to be given seek points.
        picture(320, 240, number).save(folder / "photos" / f"{number}.jpg", quality=90)


class Photos:
    """Decodes and transforms JPEGs by accelerated calls, with draws from each global generator."""

    def __init__(self, folder, size, seconds):
        self.files = sorted(map(str, (folder / "photos").iterdir()))
        self.size, self.seconds = size, seconds

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        time.sleep(self.seconds)
        image = Image.open(self.files[index % len(self.files)]).convert("RGB")
        left, top = torch.randint(100, (2,)).tolist()
        image = image.crop((left, top, left + 200, top + 120)).resize((96, 96), Image.BILINEAR)
        image = ImageEnhance.Contrast(image).enhance(random.uniform(0.5, 1.5))
        return index, np.array(image.rotate(np.random.uniform(-30, 30), Image.BILINEAR))


class Unpicklable(Noisy):
    """Only a fork can serve it, so none of its batches may go to Dask."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.lock = threading.Lock()


class Mixing(Noisy):
    """Mixes each sample with one that its worker loaded earlier, as a mosaic's buffer does."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.earlier = deque(maxlen=16)

    def __getitem__(self, index):
        index, draws, pixels = super().__getitem__(index)
        self.earlier.append(pixels)
        return index, draws, torch.maximum(pixels, random.choice(self.earlier))
