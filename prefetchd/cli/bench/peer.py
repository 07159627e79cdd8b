"""The DataLoader to compare with: the same work in Pillow, written as a careful user would.

It returns uint8, lets JPEGs decode at a reduced scale by prefetchd's own rule, and reads the same
memory-mapped annotations, so its workers copy none.
"""

from __future__ import annotations

import io
import math
import random
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from prefetchd.data.catalog.catalog import Catalog
from prefetchd.data.catalog.part import IndexedImage
from prefetchd.data.storage import host_of
from prefetchd.data.storage.requester import REQUESTER

_FILL = 114, 114, 114


class PillowImages(Dataset[tuple[Tensor, Any]]):
    """A trial's images as an ordinary Dataset, for the DataLoader."""

    def __init__(self, catalog: Catalog, size: int) -> None:
        self._catalog, self._size = catalog, size

    def __len__(self) -> int:
        return self._catalog.info.size

    def __getitem__(self, index: int) -> tuple[Tensor, Any]:
        entry = self._catalog[index]
        target: Any = entry.target
        with Image.open(source_of(entry)) as image:
            if self._catalog.has_boxes:
                result, scale = self._letterbox(image)
                boxes = torch.tensor(target.boxes * scale)
                target = {"boxes": boxes, "labels": torch.tensor(target.labels)}
            else:
                result = self._crop(image)
        return torch.from_numpy(np.array(result)).permute(2, 0, 1), target

    def _letterbox(self, image: Image.Image) -> tuple[Image.Image, float]:
        scale = self._size / max(image.size)
        size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
        canvas = Image.new("RGB", (self._size, self._size), _FILL)
        canvas.paste(_resample(image, (0, 0, *image.size), size))
        return canvas, scale

    def _crop(self, image: Image.Image) -> Image.Image:
        box = 0, 0, image.width, image.height
        for _ in range(10):
            area = image.width * image.height * random.uniform(0.08, 1)
            ratio = math.exp(random.uniform(-1, 1) * math.log(4 / 3))
            width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < width <= image.width and 0 < height <= image.height:
                x, y = (
                    random.randint(0, image.width - width),
                    random.randint(0, image.height - height),
                )
                box = x, y, x + width, y + height
                break
        crop = _resample(image, box, (self._size, self._size))
        return crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else crop


def source_of(entry: IndexedImage) -> str | io.BytesIO:
    """Return an image's local path, or else its bytes."""
    name, offset, size = entry.member or (entry.file, 0, None)
    if host_of(name):
        REQUESTER.work_here()  # A DataLoader's worker does not fork.
        return io.BytesIO(entry.storages(name).read(name, offset, size)[0])
    if entry.member is None:
        return entry.file
    with open(entry.member.archive, "rb") as archive:
        archive.seek(entry.member.offset)
        return io.BytesIO(archive.read(entry.member.size))


def _resample(image: Image.Image, box: tuple[int, ...], size: tuple[int, int]) -> Image.Image:
    full_width, full_height = image.size
    needed = 2 * max(size[0] / (box[2] - box[0]), size[1] / (box[3] - box[1]))
    image.draft("RGB", (math.ceil(full_width * needed), math.ceil(full_height * needed)))
    x, y = image.width / full_width, image.height / full_height
    right, bottom = min(image.width, box[2] * x), min(image.height, box[3] * y)
    rgb = image if image.mode == "RGB" else image.convert("RGB")
    return rgb.resize(size, Image.Resampling.BILINEAR, (box[0] * x, box[1] * y, right, bottom))


def collate(samples: list[tuple[Tensor, Any]]) -> tuple[Tensor, Any]:
    """Make a batch, with all boxes in one tensor: each costs a DataLoader a shared-memory file."""
    images, targets = zip(*samples, strict=True)
    if not isinstance(targets[0], dict):
        return default_collate(list(images)), torch.tensor(targets)
    joined = {name: torch.cat([target[name] for target in targets]) for name in targets[0]}
    counts = [len(target["labels"]) for target in targets]
    return default_collate(list(images)), (joined, counts)
