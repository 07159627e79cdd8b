"""Images of one grey each, so that a batch's pixels say which images are in it."""

import io

import torch
from PIL import Image

from prefetchd import PrefetchClient


def shade(number):
    return 10 + number


def encoded(number, size=(24, 16)):
    Image.new("RGB", size, (shade(number),) * 3).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write_shades(folder, count):
    """Return the names of the files."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        (folder / f"{number}.png").write_bytes(encoded(number))
    return [f"{number}.png" for number in range(count)]


def shown(images):
    """Return the numbers of all images that have a pixel here. Padding is black."""
    return {level - 10 for level in torch.unique(images).tolist() if level}


def whole(data, **options):
    """Return all of a dataset as one batch."""
    (batch,) = PrefetchClient(data, len(data), in_process=True, **options)
    return batch
