"""Iterates a well-known pipeline under torch's DataLoader. Nothing here knows of prefetchd.

For each epoch it prints a line of JSON with the seconds, the CPU seconds and the batches' digest.
"""

import contextlib
import json
import os
import random
import sys
import time
from pathlib import Path

import numpy as np
import torch
import xxhash
from PIL import Image, ImageFilter, ImageOps
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from benchmarks.harness import cpu_seconds

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Images(Dataset):
    """Loads as torchvision's ImageFolder does. With `boxes`, it is a detection dataset."""

    def __init__(self, top, transform, boxes=False):
        self.files = sorted(map(str, (top / "images").iterdir()))
        self.transform, self.boxes = transform, boxes

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        with open(self.files[index], "rb") as file:
            image = Image.open(file).convert("RGB")
        if not self.boxes:
            return self.transform(image), index
        path = Path(self.files[index])
        text = (path.parents[1] / f"labels/{path.stem}.txt").read_text()
        rows = torch.tensor([float(word) for word in text.split()]).reshape(-1, 5)
        centres, sizes = (rows[:, at : at + 2] * torch.tensor(image.size) for at in (1, 3))
        corners = torch.cat([centres - sizes / 2, centres + sizes / 2], 1)
        boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=image.size[::-1])
        return self.transform(image, {"boxes": boxes, "labels": rows[:, 0].long()})


def imagenet(top):
    steps = [v1.RandomResizedCrop(224), v1.RandomHorizontalFlip(), v1.ToTensor()]
    return Images(top, v1.Compose([*steps, v1.Normalize(MEAN, STD)])), None


def imagenet_v2(top):
    steps = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.ToImage()]
    steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    return Images(top, v2.Compose(steps)), None


def imagenet_v2_tensors(top):
    """The order that torchvision's guide advises, in which torch itself crops and resizes."""
    steps = [v2.ToImage(), v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]
    steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    return Images(top, v2.Compose(steps)), None


def timm(top):
    from timm.data import create_transform

    options = {"auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic", "re_prob": 0.25}
    return Images(top, create_transform(224, is_training=True, re_mode="pixel", **options)), None


def _pillow_blur(image):
    return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))


def contrastive(top, blur=_pillow_blur):
    """BYOL's two views, which MoCo v3 and Barlow Twins use too."""

    def view(blurred, solarised):
        steps = [v1.RandomResizedCrop(224, interpolation=v1.InterpolationMode.BICUBIC)]
        steps += [
            v1.RandomHorizontalFlip(),
            v1.RandomApply([v1.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
        ]
        steps += [v1.RandomGrayscale(0.2), v1.RandomApply([blur], blurred)]
        steps += [v1.RandomApply([ImageOps.solarize], solarised)]
        return v1.Compose([*steps, v1.ToTensor(), v1.Normalize(MEAN, STD)])

    first, second = view(1, 0), view(0.1, 0.2)
    return Images(top, lambda image: (first(image), second(image))), None


def contrastive_torchvision_blur(top):
    return contrastive(top, v1.GaussianBlur(23))


def _stack_images(samples):
    images, targets = zip(*samples, strict=True)
    return torch.cat([image[None] for image in images]), targets


def rtdetr(top):
    steps = [v2.RandomPhotometricDistort(p=0.5), v2.RandomZoomOut(fill=0)]
    steps += [v2.RandomApply([v2.RandomIoUCrop()], 0.8), v2.SanitizeBoundingBoxes()]
    steps += [v2.RandomHorizontalFlip(), v2.Resize((640, 640)), v2.SanitizeBoundingBoxes()]
    steps += [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    return Images(top, v2.Compose(steps), boxes=True), _stack_images


def detr(top):
    """Its samples go as a list, as they do in Detectron2, which pads them on the GPU."""
    scales = v2.RandomShortestSize(list(range(480, 801, 32)), max_size=1333)
    cropped = [
        v2.RandomShortestSize([400, 500, 600]),
        v2.RandomCrop(384, pad_if_needed=True),
        scales,
    ]
    steps = [v2.RandomHorizontalFlip(), v2.RandomChoice([scales, v2.Compose(cropped)])]
    geometry, finish = v2.Compose(steps), v1.Compose([v1.ToTensor(), v1.Normalize(MEAN, STD)])

    def transform(image, target):
        image, target = geometry(image, target)
        return finish(image), target

    return Images(top, transform, boxes=True), list


def ultralytics(top):
    from benchmarks import peers

    peers.load("ultralytics")
    dataset = peers.ultralytics_dataset(top, 16)
    return dataset, dataset.collate_fn


def yolox(top):
    from benchmarks import peers

    return peers.yolox_loader(top, 16, workers=0).dataset, None


def add_to_digest(digest, batch):
    for leaf in tree_leaves(batch):
        if isinstance(leaf, torch.Tensor):
            digest.update(repr((type(leaf), leaf.dtype, leaf.shape)).encode())
            digest.update(leaf.as_subclass(torch.Tensor).contiguous().numpy())


def main(pipeline, top, batch_size, workers, epochs):
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    with contextlib.redirect_stdout(sys.stderr):
        dataset, collate = globals()[pipeline](Path(top))
    # YOLOX's dataset takes the indices of its own sampler, which say whether to make a mosaic.
    order = [(True, index) for index in range(len(dataset))] if pipeline == "yolox" else None
    options = {"num_workers": int(workers), "collate_fn": collate}
    loader = DataLoader(dataset, int(batch_size), not order, order, **options)
    tree = os.getsid(0)  # This process, or `prefetchd run` with its daemon.
    for _ in range(int(epochs)):
        digest, hashing = xxhash.xxh3_64(), 0
        began, cpu = time.perf_counter(), cpu_seconds(tree)
        for batch in loader:
            hashing -= time.thread_time()
            add_to_digest(digest, batch)
            hashing += time.thread_time()
        seconds, cpu = time.perf_counter() - began, cpu_seconds(tree) - cpu - hashing
        print(json.dumps({"seconds": seconds, "cpu": cpu, "digest": digest.hexdigest()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
