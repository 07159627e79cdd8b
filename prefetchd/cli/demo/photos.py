"""Makes the folder of images that the demo's unchanged script reads."""

from __future__ import annotations

import io
from pathlib import Path

import numpy as np
from PIL import Image

from prefetchd.cli.bench.peer import source_of
from prefetchd.data.catalog.catalog import Catalog

_COUNT = 1024  # Enough for a second or two of loading.
_SIZE = 640, 480


def copy_photos(catalog: Catalog, folder: Path) -> None:
    """Copy a dataset's first images, wherever they are stored, each under its first label."""
    for index in range(min(_COUNT, catalog.info.size)):
        entry = catalog[index]
        source = source_of(entry)
        content = source.read() if isinstance(source, io.BytesIO) else Path(source).read_bytes()
        _file(folder, next(iter(entry.target.labels), "none"), index).write_bytes(content)


def draw_photos(folder: Path) -> None:
    """Draw JPEGs with a photograph's size and detail, since flat colours cost nothing to decode."""
    rng = np.random.default_rng(0)
    canvas = np.zeros((2 * _SIZE[1], 2 * _SIZE[0], 3))
    for cells, strength in ((8, 0.55), (60, 0.25), (400, 0.2)):
        noise = Image.fromarray(rng.integers(0, 256, (cells, cells, 3), np.uint8))
        canvas += strength * np.array(noise.resize(canvas.shape[1::-1], Image.Resampling.BICUBIC))
    scene = Image.fromarray(canvas.astype(np.uint8))
    for index in range(_COUNT):
        y, x = divmod(index * 199, _SIZE[0])  # No two crops are alike.
        photo = scene.crop((x, y, x + _SIZE[0], y + _SIZE[1]))
        photo.save(_file(folder, 3 * x // _SIZE[0], index), "JPEG", quality=90)


def _file(folder: Path, label: object, index: int) -> Path:
    (folder / str(label)).mkdir(parents=True, exist_ok=True)
    return folder / str(label) / str(index)
