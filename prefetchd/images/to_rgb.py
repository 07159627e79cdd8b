"""Turns a Pillow image of any mode into three channels of 8 bits."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_STRIP_PIXELS = 2**20


def three_channels(image: Image.Image, bgr: bool) -> NDArray[np.uint8]:
    """Convert an image in strips, since converting it whole would hold it in memory three times."""
    width, height = image.size
    pixels, rows = np.empty((height, width, 3), np.uint8), max(1, _STRIP_PIXELS // width)
    for top in range(0, height, rows):
        strip = np.asarray(image.crop((0, top, width, min(height, top + rows))).convert("RGB"))
        pixels[top : top + rows] = strip[..., ::-1] if bgr else strip
    return pixels


def eight_bits(image: Image.Image, value_range: tuple[int, int] | None) -> Image.Image:
    """Scale a 16-bit grey image, in which `value_range` is black and white if it is given."""
    deep = np.asarray(image).astype(np.uint32)
    if not value_range:
        return Image.fromarray((deep >> 8).astype(np.uint8))
    black, white = value_range
    scaled = (deep.clip(black, white) - black) * 255 // (white - black)
    return Image.fromarray(scaled.astype(np.uint8))


def on_visible_ground(image: Image.Image) -> Image.Image:
    """Lay the image on white or black, if dropping its transparency would hide what it shows.

    Any other image keeps the colours that Pillow's `convert("RGB")` gives it.
    """
    rgba = image.convert("RGBA")
    low, high = rgba.getchannel("A").getextrema()
    if low == high:
        return image
    pixels = np.asarray(rgba)
    clear = pixels[..., 3] <= np.mean([low, high])
    ground = np.median(pixels[clear, :3], axis=0)
    if (abs(pixels[~clear, :3] - ground).max(axis=1) < 8).mean() < 0.5:
        return image
    behind = Image.new("RGBA", image.size, "white" if ground.mean() < 128 else "black")
    return Image.alpha_composite(behind, rgba)
