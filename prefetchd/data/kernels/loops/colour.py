"""Hue, saturation and value, changed in one vectorised pass."""

from __future__ import annotations

import numpy as np

from prefetchd.data.kernels import formulas
from prefetchd.data.kernels.interface import Rows, Singles
from prefetchd.data.kernels.loops.arrays import row
from prefetchd.data.kernels.loops.jit import index, kernel, share

share(formulas.within, lambda value, low, high: np.minimum(np.maximum(value, low), high))
share(formulas.shade)
share(formulas.changed_hsv)


@kernel
def hsv(image: Rows, change: Singles) -> int:
    """`formulas.changed_hsv` of every pixel, in place."""
    own = change[0], change[1], change[2], change[3], change[4], change[5], change[6], change[7]
    for y in range(image.shape[0]):
        line = row(image, y)
        for x in range(image.shape[1]):
            r, g, b = index(3 * x), index(3 * x + 1), index(3 * x + 2)
            red, green, blue = formulas.changed_hsv(line[r], line[g], line[b], own)
            line[r], line[g], line[b] = np.int32(red), np.int32(green), np.int32(blue)
    return 0
