"""Makes the images that Pillow's faster calls are probed on, and reads results to compare them."""

from __future__ import annotations

from typing import Any

import xxhash
from PIL import Image

from prefetchd.accelerate.arrays import noise
from prefetchd.accelerate.calls import MOST_PIXELS_COMPARED
from prefetchd.accelerate.pillow_memory import Core, wrap


def first_rows(image: Core) -> Core:
    """Return the image, or of a large one a copy of its top."""
    width, height = image.size
    rows = max(1, MOST_PIXELS_COMPARED // max(1, width))
    return image if height <= rows else image.crop((0, 0, width, rows))


def core_contents(image: Core, _: Any = None) -> object:
    """Return what to compare of an `ImagingCore`, read by Pillow alone."""
    top = first_rows(image)
    bands = top.split() if top.bands > 1 else [top]
    return image.mode, image.size, [xxhash.xxh3_64_digest(wrap(band).tobytes()) for band in bands]


def image_contents(image: Any, _: Any = None) -> object:
    """Return what to compare of an `Image`."""
    return type(image), core_contents(image.im), vars(image) | {"_im": None}


def noisy_image(mode: str = "RGB", size: tuple[int, int] = (67, 41), seed: int = 0) -> Image.Image:
    data = noise(*size, Image.getmodebands(mode), seed=seed)
    return Image.frombytes(mode, size, data.tobytes())
