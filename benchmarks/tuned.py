"""prefetchd's recipes as DataLoaders with torchvision v2, made as cheap as those steps allow.

Each choice took the least CPU time of those tried:

- OpenCV decodes. torchvision's decoder and torchcodec's took 5 to 10% longer, and Pillow's 20%.
- The kernels of `v2.functional` are called directly, with draws from `random`. A crop's steps
  then take under half the time of `v2.Compose`.
- Pixels stay uint8 until the rank has them, and it converts them as prefetchd's does.
- Masks are resized, and colours changed, on Pillow images, for which v2's kernels are faster.
- A batch is built in shared memory, and small targets travel as NumPy arrays.
"""

import functools
import json
import math
import random

import cv2
import numpy as np
import torch
from PIL import Image
from pycocotools import mask as coco
from torch.utils.data import DataLoader, default_collate
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as F

from benchmarks.data import annotation_file, files_in, long_order
from benchmarks.harness import CPUS, endless
from prefetchd.data.recipes import IMAGENET_MEAN, IMAGENET_STD


def data_loader(items, batch_size, make_batch):
    """An iterator without end."""
    options = {"num_workers": CPUS, "prefetch_factor": 4, "multiprocessing_context": "fork"}
    order = long_order(len(items))
    return endless(DataLoader(items, batch_size, sampler=order, collate_fn=make_batch, **options))


def crops(top, batch_size):
    """uint8 images and labels."""

    def make_batch(files):
        return _padded(list(map(_crop, files)), (3, 224, 224)), np.zeros(len(files), np.int64)

    for images, labels in data_loader(files_in(top), batch_size, make_batch):
        yield images, torch.from_numpy(labels)


def pillow_crops(top, batch_size):
    """The usual way, which is not tuned, but for giving uint8."""
    steps = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.PILToTensor()])

    def make_batch(files):
        return default_collate([(steps(Image.open(file).convert("RGB")), 0) for file in files])

    return data_loader(files_in(top), batch_size, make_batch)


def mask_rcnn(top, batch_size):
    """float32 images from 0 to 1, and boxes, labels and uint8 masks."""

    def make_batch(records):
        images, targets = zip(*map(_jittered, records), strict=True)
        return _padded(images, (3, 1024, 1024)), targets

    for images, targets in data_loader(_records(top), batch_size, make_batch):
        yield images.float().mul_(1 / 255), list(map(_tensors, targets))


def detr(top, batch_size):
    """Normalised float32 images, the mask of their padding, and boxes in fractions with labels."""

    def make_batch(records):
        images, targets = zip(*map(_detr_sample, records), strict=True)
        sizes = [image.shape[1:] for image in images]
        return _padded(images, (3, *map(max, zip(*sizes, strict=True)))), sizes, targets

    for images, sizes, targets in data_loader(_records(top), batch_size, make_batch):
        mask = torch.zeros(len(images), *images.shape[2:], dtype=torch.bool)
        for own, (height, width) in zip(mask, sizes, strict=True):
            own[:height, :width] = True
        yield _normalised(images, sizes), mask, list(map(_tensors, targets))


def semantic(top, batch_size):
    """Normalised float32 images, and int64 label maps."""

    def make_batch(records):
        images, maps = zip(*map(functools.partial(_segmented, top), records), strict=True)
        sizes = [own.shape for own in maps]
        return _padded(images, (3, 512, 512)), sizes, _padded(maps, (512, 512), 255)

    for images, sizes, maps in data_loader(_records(top), batch_size, make_batch):
        yield _normalised(images, sizes), maps.long()


def _crop(file):
    image = decoded(file)
    image = _resized(F.crop_image(image, *_crop_window(*image.shape[1:])), [224, 224])
    return F.horizontal_flip_image(image) if random.random() < 0.5 else image


def _crop_window(height, width):
    for _ in range(10):
        area = height * width * random.uniform(0.08, 1)
        aspect = (4 / 3) ** random.uniform(-1, 1)
        h, w = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if h <= height and w <= width:
            return _anywhere(height, width, h, w)
    h, w = min(height, width * 4 // 3), min(width, height * 4 // 3)
    return (height - h) // 2, (width - w) // 2, h, w


def _jittered(record):
    """Flip, scale by 0.1 to 2 of 1024, and crop to 1024."""
    image, boxes, flip = _flipped(record)
    height, width = image.shape[1:]
    image, boxes = _scaled(image, boxes, random.uniform(0.1, 2) * 1024 / max(height, width))
    size = list(image.shape[1:])
    top, left, h, w = window = _anywhere(*size, 1024, 1024)
    image, boxes, kept = _cropped(image, boxes, window, least=1)
    masks = []
    for number in np.flatnonzero(kept):
        runs = coco.merge(coco.frPyObjects(record["polygons"][number], height, width))
        mask = Image.fromarray(coco.decode(runs).T).transpose(Image.Transpose.TRANSPOSE)
        mask = F.resize(F.horizontal_flip(mask) if flip else mask, size, InterpolationMode.NEAREST)
        masks.append(_tensor(F.crop(mask, top, left, h, w)))
    target = {"boxes": boxes[kept], "labels": record["labels"][kept]}
    return image, target | {"masks": _padded(masks, (1024, 1024))}


def _detr_sample(record):
    image, boxes, _ = _flipped(record)
    labels = record["labels"]
    if random.random() < 0.5:
        image, boxes = _scaled(image, boxes, random.choice((400, 500, 600)) / min(image.shape[1:]))
        sides = (random.randint(384, min(side, 600)) for side in image.shape[1:])
        image, boxes, kept = _cropped(image, boxes, _anywhere(*image.shape[1:], *sides), least=0)
        boxes, labels = boxes[kept], labels[kept]
    short, long = sorted(image.shape[1:])
    image, boxes = _scaled(image, boxes, min(random.randrange(480, 801, 32) / short, 1333 / long))
    low, high = np.hsplit(boxes / np.tile(np.float32(image.shape[:0:-1]), 2), 2)
    return image, {"boxes": np.hstack([(low + high) / 2, high - low]), "labels": labels}


def _segmented(top, record):
    """Scale, crop until no class has 75%, flip, and distort the colours."""
    image = decoded(record["file"])
    factor = random.randint(256, 1024) / min(image.shape[1:])
    size = [round(side * factor) for side in image.shape[1:]]
    stored = Image.open(top / f"maps/{record['id']}.png")
    whole = F.resize(stored, size, InterpolationMode.NEAREST)
    for _ in range(9):
        classes = F.crop(whole, *(window := _anywhere(*size, 512, 512)))
        counts = classes.histogram()[:255]
        if classes.size == whole.size or max(counts) < 0.75 * sum(counts):
            break
    else:
        classes = F.crop(whole, *(window := _anywhere(*size, 512, 512)))
    pixels = _resized(image, size).permute(1, 2, 0).numpy()
    y, x, h, w = window
    image = Image.fromarray(np.ascontiguousarray(pixels[y : y + h, x : x + w]))
    if random.random() < 0.5:
        image, classes = F.horizontal_flip(image), F.horizontal_flip(classes)
    changes = [(F.adjust_brightness, 1, 0.125), (F.adjust_saturation, 1, 0.5)]
    changes.append((F.adjust_hue, 0, 0.1))
    changes.insert(random.choice((1, 3)), (F.adjust_contrast, 1, 0.5))
    for adjust, middle, reach in changes:
        if random.random() < 0.5:
            image = adjust(image, random.uniform(middle - reach, middle + reach))
    return _tensor(image).permute(2, 0, 1), _tensor(classes)


def _records(top):
    document = json.loads(annotation_file(top).read_text())
    objects = {image["id"]: [] for image in document["images"]}
    for own in document["annotations"]:
        objects[own["image_id"]].append(own)
    records = []
    for file, (number, own) in zip(files_in(top), objects.items(), strict=True):
        boxes = np.array([one["bbox"] for one in own], np.float32).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        labels = np.array([one["category_id"] for one in own], np.int64)
        record = {"id": number, "file": file, "boxes": boxes, "labels": labels}
        records.append(record | {"polygons": [one.get("segmentation") for one in own]})
    return records


def decoded(file):
    pixels = cv2.imdecode(np.fromfile(file, np.uint8), cv2.IMREAD_COLOR_RGB)
    return torch.from_numpy(pixels).permute(2, 0, 1)


def _flipped(record):
    image, boxes = decoded(record["file"]), record["boxes"].copy()
    if flip := random.random() < 0.5:
        image, boxes[:, ::2] = F.horizontal_flip_image(image), image.shape[2] - boxes[:, 2::-2]
    return image, boxes, flip


def _resized(image, size):
    """A crop is copied first, since only whole rows with their channels last stay that way."""
    return F.resize_image(image.permute(1, 2, 0).contiguous().permute(2, 0, 1), size)


def _scaled(image, boxes, factor):
    size = [max(1, round(side * factor)) for side in image.shape[1:]]
    return _resized(image, size), boxes * np.float32(factor)


def _anywhere(height, width, h, w):
    h, w = min(h, height), min(w, width)
    return random.randint(0, height - h), random.randint(0, width - w), h, w


def _cropped(image, boxes, window, least):
    top, left, h, w = window
    boxes = (boxes - np.float32([left, top] * 2)).clip(0, np.float32([w, h] * 2))
    kept = (boxes[:, 2:] - boxes[:, :2] > least).all(axis=1)
    return F.crop_image(image, *window), boxes, kept


def _padded(arrays, shape, fill=0):
    """In new shared memory, whose zeros cost nothing. Images keep their channels last."""
    size = len(arrays) * math.prod(shape)
    batch = torch.empty(0, dtype=torch.uint8)
    batch = batch.set_(torch.UntypedStorage._new_shared(size)) if size else batch
    if len(shape) == 3:
        batch = batch.view(len(arrays), *shape[1:], 3).permute(0, 3, 1, 2)
    else:
        batch = batch.view(len(arrays), *shape)
    if fill:
        batch.fill_(fill)
    for place, own in zip(batch, arrays, strict=True):
        place[..., : own.shape[-2], : own.shape[-1]] = own
    return batch


def _tensor(image):
    return torch.from_numpy(np.array(image))


def _tensors(target):
    return {name: torch.as_tensor(own) for name, own in target.items()}


def _normalised(images, sizes):
    """By whole rows, since torch does not vectorise over a last dimension of 3. Padding is 0."""
    pixels = images.permute(0, 2, 3, 1).float()
    mean, std = torch.tensor([IMAGENET_MEAN, IMAGENET_STD]).repeat(1, pixels.shape[2])
    rows = pixels.view(-1, len(mean))
    torch.addcmul(-mean / std, rows, 1 / 255 / std, out=rows)
    for own, (height, width) in zip(pixels, sizes, strict=True):
        own[height:], own[:height, width:] = 0, 0
    return pixels.permute(0, 3, 1, 2)
