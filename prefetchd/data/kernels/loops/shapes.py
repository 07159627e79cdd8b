"""Fills shapes: a convex window with another image's pixels, and a mask from its run lengths."""

from __future__ import annotations

import numpy as np

from prefetchd.data.kernels.interface import Bytes, Doubles, Rows
from prefetchd.data.kernels.loops.arrays import row
from prefetchd.data.kernels.loops.jit import index, inline, kernel, wide


@kernel
def paste(source: Rows, out: Rows, sides: Doubles) -> int:
    """Copy the pixels that `render.stencil` sets. `sides` is the top row's y, then its sides."""
    for y in range(out.shape[0]):
        start, stop = 0.0, float(out.shape[1])
        for side in range(1, len(sides), 3):
            slope, depth = sides[side], sides[side + 1] * (sides[0] + y) + sides[side + 2]
            if slope > 0:
                start = max(start, np.ceil(depth / -slope))
            elif slope < 0:
                stop = min(stop, np.floor(depth / -slope) + 1)
            elif depth < 0:
                stop = 0.0
        if start < stop:
            line, target = row(source, y), row(out, y)
            for x in range(3 * wide(start), 3 * wide(stop)):
                target[index(x)] = line[index(x)]
    return 0


@inline
def _next_number(text: Bytes, at: int) -> tuple[int, int]:
    """One signed number, of five bits a character, and where the next begins."""
    value, shift, code = wide(0), wide(0), wide(0x20)
    while code & 0x20 and at < len(text):
        code = wide(text[at]) - 48
        value, shift, at = value | (code & 0x1F) << shift, shift + 5, at + 1
    return value - (wide(1) << shift) if code & 0x10 else value, at


@kernel
def paint_runs(text: Bytes, mask: Rows) -> int:
    """Set a mask of zeros, [h, w, 1], from COCO's compressed run lengths.

    Runs go down the columns. So only their ends are marked, and then each row takes the one above.
    """
    height, width = mask.shape[0], mask.shape[1]
    at, number, begin, last, before = wide(0), 0, wide(0), wide(0), wide(0)
    while at < len(text):
        length, at = _next_number(text, at)
        length += before if number > 2 else 0
        end = begin + length
        if length < 0 or end > height * width:
            return -1
        while number % 2 and begin < end:
            x, y = begin // height, begin % height
            stop = min(y + end - begin, height)
            row(mask, y)[x] ^= 1
            if stop < height:
                row(mask, stop)[x] ^= 1
            begin += stop - y
        number, begin, last, before = number + 1, end, length, last
    for y in range(1, height):
        above, line = row(mask, y - 1), row(mask, y)
        for x in range(width):
            line[x] ^= above[x]
    return 0
