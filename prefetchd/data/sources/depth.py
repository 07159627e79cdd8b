"""Warns of images whose pixels would lose most of what they hold in becoming 8-bit RGB."""

from __future__ import annotations

import warnings
from typing import NamedTuple

import numpy as np
from PIL import Image, TiffImagePlugin

from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.storage import ahead
from prefetchd.data.storage.path import DataPath

_DEEP = (".png", ".tif", ".tiff", ".pgm")
_DARK = 2**14  # Sensors of up to 14 bits stay below this.
_MOST_PIXELS, _MOST_DECODED = 2**25, 8


class _Depth(NamedTuple):
    """What one image holds. `highest` is its greatest value if it has 16 bits, and else 0."""

    highest: int
    further: str


def doubt_pixels(builder: Builder, max_value: int | None) -> None:
    """Judges by a sample of the images."""
    files = [builder.root / name for name in builder.sampled if name.lower().endswith(_DEEP)]
    highest: list[tuple[int, DataPath]] = []
    for file in ahead(files, lambda file: [file]):
        own = _inspect(file, decode=max_value is None and len(highest) < _MOST_DECODED)
        highest += [(own.highest, file)] if own.highest else []
        if own.further:
            detail = f"it has {own.further}. Save what is to be trained on as one RGB image"
            builder.note(Kind.FURTHER_BANDS, file, detail)
    if highest and (most := max(highest))[0] < _DARK:
        white = 2 ** most[0].bit_length() - 1
        detail = f"the values seen end at {most[0]:,} of 65,535. Pass max_value={white}"
        builder.note(Kind.NARROW_RANGE, most[1], detail)


def _inspect(file: DataPath, decode: bool) -> _Depth:
    try:
        with warnings.catch_warnings(), file.stream() as stream:
            warnings.simplefilter("ignore")
            with Image.open(stream, formats=("PNG", "TIFF", "PPM")) as image:
                deep = image.mode.startswith("I") and image.width * image.height <= _MOST_PIXELS
                highest = int(np.asarray(image).max()) if deep and decode else 0
                return _Depth(highest, _further(image))
    except Exception:  # Pillow has many kinds. Loading the image will report it.
        return _Depth(0, "")


def _further(image: Image.Image) -> str:
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        return ""
    bands, size = image.tag_v2.get(TiffImagePlugin.SAMPLESPERPIXEL, 1), image.size
    if bands > 4:
        return f"{bands} bands"
    if image.is_animated:
        image.seek(1)
        if image.size == size:  # A smaller page is a thumbnail.
            return "several pages"
    return ""
