"""Which pixels a convex window holds."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from prefetchd.data.geometry import EPSILON, Box, Polygon, half_planes
from prefetchd.images.image_file import Pixels
from prefetchd.kernels.pixels import paste_window


def stencil(window: Polygon, box: Box) -> NDArray[np.uint8]:
    """Return 1 for each pixel of `box` whose centre is inside. Windows that meet leave no gap."""
    x0, y0, x1, y1 = box
    width, ys = x1 - x0, np.arange(y0, y1) + 0.5
    starts, stops = np.zeros(len(ys)), np.full(len(ys), float(width))
    for a, b, c in _sides(window, x0):
        depths = b * ys + c
        if a > 0:
            np.maximum(starts, np.ceil(depths / -a), out=starts)
        elif a < 0:
            np.minimum(stops, np.floor(depths / -a) + 1, out=stops)
        else:
            stops[depths < 0] = 0
    stops = stops.clip(0, width)
    starts = np.minimum(starts, stops)
    runs = np.stack([starts, stops - starts, width - stops], axis=1).astype(np.intp)
    values = np.tile(np.array([0, 1, 0], np.uint8), len(ys))
    return np.repeat(values, runs.ravel()).reshape(len(ys), width)


def paste(source: Pixels, window: Polygon, box: Box, out: Pixels) -> None:
    """Copy what the stencil sets. Both images are of the size of `box`."""
    paste_window(source, _sides(window, box[0]), box[1] + 0.5, out)


def _sides(window: Polygon, left: int) -> list[tuple[float, float, float]]:
    """(a, b, c) for each: the row at y begins b y + c inside it, and each pixel adds a."""
    return [
        (a if abs(a) > EPSILON**2 else 0.0, b, a * (left + 0.5) + c + EPSILON)
        for a, b, c in half_planes(window)
    ]
