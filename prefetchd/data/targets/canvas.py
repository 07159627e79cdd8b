"""The surface on which `prefetchd preview` has each kind of target draw itself."""

from __future__ import annotations

import colorsys
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from prefetchd_client.text import printable

FONT = ImageFont.load_default(12)
_LONGEST_NAME = 40


class Canvas:
    """One sample, fitted to a square of `side`. For `pen`, multiply coordinates by `scale`."""

    INK = 235, 235, 235

    def __init__(self, pixels: NDArray[np.uint8], side: int, classes: Sequence[str]) -> None:
        self.scale, self.classes = side / max(pixels.shape[:2]), classes
        height, width = (max(1, round(length * self.scale)) for length in pixels.shape[:2])
        self._image = Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR)
        self._lines = Image.new("RGBA", self._image.size)  # They lie above all veils.
        self.pen = ImageDraw.Draw(self._lines)

    @staticmethod
    def colour(number: int) -> tuple[int, ...]:
        """Steps of the golden ratio keep neighbours' hues far apart."""
        return tuple(round(255 * n) for n in colorsys.hsv_to_rgb(number * 0.618034 % 1, 0.7, 1))

    def veil(self, label: int, mask: NDArray[np.uint8]) -> None:
        """Tint, in the label's colour, where a mask of the sample's size is 1."""
        veil, size = Image.fromarray(mask * np.uint8(110)), self._image.size
        self._image.paste(self.colour(label), mask=veil.resize(size, Image.Resampling.BILINEAR))

    def tag(self, label: int, x: float, y: float, remark: str = "") -> None:
        """Write the class's name above that point."""
        name = self.classes[label] if 0 <= label < len(self.classes) else str(label)
        name = shortened(name, _LONGEST_NAME) + remark
        x, y = min(x, max(0, self._image.width - FONT.getlength(name) - 4)), max(0, y - 14)
        self.pen.rectangle((x, y, x + FONT.getlength(name) + 4, y + 14), self.colour(label))
        self.pen.text((x + 2, y), name, "black", FONT)

    def picture(self) -> Image.Image:
        return Image.composite(self._lines.convert("RGB"), self._image, self._lines)


def shortened(text: str, most: int) -> str:
    return " ".join(printable(text[:most]).split())
