"""Refuses images whose pixels would lose most of what they hold in becoming 8-bit RGB."""

import contextlib
import io
import warnings

import numpy as np
from PIL import Image, TiffImagePlugin

from prefetchd.data.index.builder import Builder
from prefetchd.data.storage.path import ahead
from prefetchd_client.errors import DataError

_DEEP = (".png", ".tif", ".tiff", ".pgm")
_NARROW = 2**14  # Sensors of up to 14 bits stay within this.
_MOST_PIXELS, _MOST_DECODED = 2**25, 8


def refuse_lost_pixels(builder: Builder) -> None:
    """Judge by a sample of the images. One that cannot be read is reported when it is loaded."""
    origin, ends, layered = builder.origin, list[int](), []
    deep = [
        (builder.root / name, at) for name, at in builder.sampled if name.lower().endswith(_DEEP)
    ]
    for file, member in ahead(deep, lambda image: [None if image[1] else image[0]]):
        # Pillow has many kinds of error and warning for damaged files.
        with contextlib.suppress(Exception), warnings.catch_warnings(record=True):
            stream = io.BytesIO(file.storage.read(*member)[0]) if member else file.stream()
            with stream, Image.open(stream, formats=("PNG", "TIFF", "PPM")) as image:
                wanted = not origin.value_range and len(ends) < 2 * _MOST_DECODED
                if wanted and image.mode[0] == "I" and image.width * image.height <= _MOST_PIXELS:
                    ends += [int((values := np.asarray(image)).min()), int(values.max())]
                    example = file
                layered += [file] * _has_further_bands(image)
    if layered and not origin.format:
        raise DataError(
            f"{layered[0]} has several pages or over four bands, and only the first are read. Save "
            "what is to be trained on as one RGB image, or pass format= to read it as it is."
        )
    if ends and 0 <= (low := min(ends)) < (high := max(ends)) < min(low + _NARROW, 2**16):
        likely = (0, 2 ** high.bit_length() - 1) if high < _NARROW else (low, high)
        raise DataError(
            f"16-bit images such as {example} have values only from {low:,} to {high:,}, which "
            f"would leave few of the 256 levels. Give black and white, as in value_range={likely}"
            + (f" or max_value={likely[1]}." if high < _NARROW else ".")
        )


def _has_further_bands(image: Image.Image) -> bool:
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        return False
    bands, size = image.tag_v2.get(TiffImagePlugin.SAMPLESPERPIXEL, 1), image.size
    image.seek(int(image.is_animated))
    return bool(bands > 4 or (image.is_animated and image.size == size))  # Else it is a thumbnail.
