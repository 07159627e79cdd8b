"""Pipelines with one planted fault each. Faults are large, and slow ones burn CPU time."""

import functools
import time

import albumentations
import numpy as np
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

from tests.support import picture

PICTURE = picture(96, 96)


def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


class Pictures(torch.utils.data.Dataset):
    def __init__(self, transform, size=24):
        self.transform, self.size = transform, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.transform(PICTURE.copy())


def sharpen_slowly(image):
    burn(0.01)
    return image


class Denoise:
    def __call__(self, image):
        burn(0.01)
        return image


def with_v1():
    slow = v1.RandomApply([v1.ElasticTransform(sigma=4.0)], p=1)
    return v1.Compose([v1.RandomHorizontalFlip(), slow, v1.ToTensor()])


def with_v2():
    return v2.Compose([v2.ToImage(), v2.ElasticTransform(sigma=4.0), v2.RandomHorizontalFlip()])


def with_albumentations():
    slow = albumentations.GlassBlur(iterations=12, p=1)
    steps = albumentations.Compose([albumentations.HorizontalFlip(), slow])
    return lambda image: steps(image=np.asarray(image))["image"]


def with_function():
    return v1.Compose([v1.Lambda(sharpen_slowly), v1.ToTensor()])


def with_class():
    return v2.Compose([Denoise(), v2.PILToTensor()])


def with_a_slow_start():
    once = functools.cache(lambda: burn(1.1))
    return v2.Compose([lambda image: once() or image, with_class()])


class Files(torch.utils.data.Dataset):
    def __init__(self, files):
        self.files = files

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        image = Image.open(self.files[index]).convert("RGB")  # decodes
        return np.array(image.resize((8, 8), Image.LANCZOS))


def fetch(index):
    time.sleep(0.02)  # sleeps
    return index


def pad_slowly(samples):
    burn(0.03)
    return len(samples)


class Hoarding(torch.utils.data.Dataset):
    def __init__(self, make):
        self.make, self.kept = make, []

    def __len__(self):
        return 160

    def __getitem__(self, index):
        scratch = np.ones(2**18)
        self.kept.append(self.make(2**19))  # leaks
        return scratch[:4].copy()


def line_of(marker):
    with open(__file__) as source:
        return next(n for n, line in enumerate(source, 1) if line.endswith(f"# {marker}\n"))
