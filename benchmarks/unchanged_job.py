"""Iterates a well-known pipeline under torch's DataLoader. Nothing here knows of prefetchd.

For each epoch it prints a line of JSON: the seconds, the CPU seconds of this process's whole
session, and a digest of the batches.
"""

import random
from pathlib import Path

import torch
from PIL import Image, ImageFilter, ImageOps
from torch.utils.data import Dataset
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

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
    """Its samples go as a list, as in RT-DETR's and Detectron2's ports, which pad on the GPU."""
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

    dataset = peers.ultralytics_dataset(top, 16)
    return dataset, dataset.collate_fn


def yolox(top):
    from benchmarks import peers

    return peers.yolox_loader(top, 16, workers=0).dataset, None


PIPELINES = {
    "imagenet": (imagenet, 32),
    "imagenet-v2": (imagenet_v2, 32),
    "timm": (timm, 32),
    "contrastive": (contrastive, 32),
    "contrastive-torchvision-blur": (contrastive_torchvision_blur, 32),
    "rtdetr": (rtdetr, 4),
    "detr": (detr, 2),
    "ultralytics": (ultralytics, 16),
    "yolox": (yolox, 8),
}
"""Each has a function that gives its Dataset and collate function, and a batch size."""
