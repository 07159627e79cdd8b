"""Where an image's label map comes from: a file, or its objects' outlines."""

from __future__ import annotations

import io
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from prefetchd.data.geometry import Affine, corners
from prefetchd.data.outlines import Outline
from prefetchd.data.render.masks import draw
from prefetchd.data.storage import Storages
from prefetchd.images.image_file import MAX_PIXELS, BadImage

Values = NDArray[Any]
"""Class numbers [h, w]: uint8, or int32 where bytes are not enough."""

MAX_VALUE = 2**16 - 1
_FORMATS = ("PNG", "BMP", "GIF", "TIFF", "PPM", "WEBP", "JPEG")


def _voc_colour(label: int) -> tuple[int, int, int]:
    """The label's bits are dealt in turn to red, green and blue, from their highest bit down."""
    red, green, blue = (
        sum((label >> (3 * place + channel) & 1) << (7 - place) for place in range(3))
        for channel in range(3)
    )
    return red, green, blue


VOC_COLOURS = [_voc_colour(label) for label in range(256)]


class LabelMap:
    """One image's label map, which is made only if a sample shows the image."""

    file: str | None = None
    table: Values | None = None  # The recipe's class for each stored value.
    _values: Values | None = None

    def values(self, size: tuple[int, int]) -> Values:
        """Return the classes for an image of that (w, h), or raise BadImage if they do not fit."""
        if self._values is None:
            self._values = stored = self._stored(size)
            if self.table is not None:
                table = self.table[: int(stored.max()) + 1]
                narrow = table.min() >= 0 and table.max() < 256
                self._values = (table.astype(np.uint8) if narrow else table).take(stored)
        return self._values

    def _stored(self, size: tuple[int, int]) -> Values:
        raise NotImplementedError


class DrawnMap(LabelMap):
    """Objects' labels on a background of 0. Where they overlap, the smaller lies on top."""

    def __init__(self, outlines: Sequence[Outline], labels: NDArray[np.int64]) -> None:
        self._outlines, self._labels = outlines, labels

    def _stored(self, size: tuple[int, int]) -> Values:
        values = np.zeros(size[::-1], np.uint8 if self._labels.max(initial=0) < 256 else np.int32)
        patches = [draw(own, size, Affine(), corners((0, 0, *size))) for own in self._outlines]
        areas = [-np.count_nonzero(patch.pixels) for patch in patches]
        for number in np.argsort(areas, kind="stable").tolist():
            x0, y0, x1, y1 = patches[number].box
            values[y0:y1, x0:x1][patches[number].pixels > 0] = self._labels[number]
        return values


class MapFile(LabelMap):
    """A palette or grey image of class numbers, or one of colours that `colours` lists by class."""

    file: str

    def __init__(self, file: str, colours: Sequence[Sequence[int]], storages: Storages) -> None:
        self.file, self._colours, self._storages = file, colours, storages

    def _stored(self, size: tuple[int, int]) -> Values:
        height, width = self.stored.shape
        if (width, height) != size:
            advice = " If EXIF turns the image, pass exif=False." * ((height, width) == size)
            raise self._bad(f"is {width} × {height}, and the image {size[0]} × {size[1]}.{advice}")
        return self.stored

    @cached_property
    def stored(self) -> Values:
        pixels = self._decode(self._storages(self.file).read(self.file)[0])
        if pixels.ndim == 3:
            return self._classes_of(pixels)
        if pixels.dtype == np.uint8:
            return pixels
        if pixels.dtype.kind == "f" or pixels.min() < 0 or int(pixels.max()) > MAX_VALUE:
            raise self._bad(f"holds other values than whole numbers from 0 to {MAX_VALUE}.")
        return pixels.astype(np.int32, copy=False)

    def _decode(self, data: bytes) -> NDArray[Any]:
        try:
            with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
                if image.format in ("JPEG", "MPO"):
                    raise self._bad("is a JPEG, whose losses invent classes. Save it as a PNG.")
                if image.width * image.height > MAX_PIXELS:
                    raise self._bad(f"has more than {MAX_PIXELS:,} pixels.")
                if image.mode == "1":
                    return np.asarray(image).astype(np.uint8)
                if image.mode == "P" and (classes := self._classes_of_palette(image)) is not None:
                    return classes
                if image.mode in ("LA", "PA"):
                    return np.asarray(image)[..., 0]
                if len(image.getbands()) > 1:
                    return np.asarray(image.convert("RGB"))
                step = _grey_step(image, data)
                return np.asarray(image) // step if step > 1 else np.asarray(image)
        except (BadImage, MemoryError):
            raise
        except UnidentifiedImageError:
            raise self._bad("is damaged, or is no image.") from None
        except Exception as error:  # Pillow has many kinds of error for damaged content.
            raise self._bad(f"is damaged: {error}.") from None

    def _classes_of_palette(self, image: Image.Image) -> Values | None:
        """By colour, if the table has each one that is used: optimisers reorder palettes."""
        if not self._colours:
            return None
        labels = {tuple(own): label for label, own in reversed([*enumerate(self._colours)])}
        palette = image.getpalette() or []
        used = [number for number, count in enumerate(image.histogram()) if count]
        found = [labels.get(tuple(palette[3 * number : 3 * number + 3]), -1) for number in used]
        if -1 in found or len(set(found)) < len(found) or found == used:
            return None
        table = np.zeros(256, np.int32)
        table[used] = found
        return table.take(np.asarray(image))

    def _classes_of(self, rgb: NDArray[np.uint8]) -> Values:
        """Greys are class numbers, unless the table explains them all."""
        codes = _codes(rgb)
        strange = np.ones(codes.shape, bool)
        if self._colours:
            known, labels = np.unique(_codes(np.array(self._colours)), return_index=True)
            places = np.searchsorted(known, codes).clip(max=len(known) - 1)
            if not (strange := known[places] != codes).any():
                return np.asarray(labels.astype(np.uint8 if labels.max() < 256 else "i4")[places])
        if not (coloured := codes != rgb[..., 0].astype(np.int32) * 0x010101).any():
            return np.ascontiguousarray(rgb[..., 0])
        y, x = np.argwhere(strange if self._colours else coloured)[0].tolist()
        cause = "its table of colours lacks" if self._colours else "no table explains"
        raise self._bad(
            f"has the colour {tuple(rgb[y, x].tolist())} at ({x}, {y}), which {cause}. List each "
            "class's colour in a labelmap.txt or class_dict.csv, or save class numbers."
        )

    def _bad(self, what: str) -> BadImage:
        return BadImage(f"its label map {self.file} {what}")


def _grey_step(image: Image.Image, data: bytes) -> int:
    """Pillow stretches a grey PNG of 2 or 4 bits to 8. The 25th byte of a PNG is its depth."""
    return {2: 85, 4: 17}.get(data[24], 1) if (image.format, image.mode) == ("PNG", "L") else 1


def _codes(rgb: NDArray[Any]) -> NDArray[np.int32]:
    red, green, blue = (rgb[..., channel].astype(np.int32) for channel in range(3))
    return np.asarray(red << 16 | green << 8 | blue, np.int32)
