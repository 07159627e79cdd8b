"""Upright shrinking by a triangle filter: down the columns, and then along each row.

Weights are 256ths, so a sum fits 16 bits. Along a row, a pixel's three sums share one 64-bit word,
and one multiplication serves them all. `render.shrinking` has the same steps in NumPy.
"""

from __future__ import annotations

import math

import numpy as np

from prefetchd.data.kernels.interface import Doubles, Numbers, Rows, Shorts
from prefetchd.data.kernels.loops.arrays import row
from prefetchd.data.kernels.loops.jit import helper, index, inline, kernel, wide
from prefetchd.data.kernels.loops.words import load_lanes, store_lanes

_HALVES = 0x0080008000800080


@helper
def _fill_taps(step: float, start: float, reach: float, size: int, n: int, taps: Numbers) -> int:
    """For each of `n` output pixels: its first source pixel, and its weights. Says how many."""
    count = min(wide(np.ceil(2 * reach)), size)
    for pixel in range(n):
        centre = min(max(step * (pixel + 0.5) + (start - 0.5), 0.0), size - 1.0)
        first = min(max(math.floor(centre - reach) + 1, 0), size - count)
        at, total, part, given = pixel * (count + 1), 0.0, 0.0, 0
        for tap in range(count):
            total += max(reach - abs(first + tap - centre), 0.0)
        taps[at] = first
        for tap in range(count):
            part += max(reach - abs(first + tap - centre), 0.0)
            taps[at + 1 + tap] = wide(part / total * 256 + 0.5) - given
            given += taps[at + 1 + tap]
    return count


@inline
def _sum_along(line: Shorts, taps: Numbers, count: int, width: int, sums: Shorts) -> None:
    for x in range(width):
        at, total = x * (count + 1), _HALVES
        first = 3 * taps[index(at)]
        for tap in range(count):
            total += load_lanes(line, first + 3 * tap) * taps[index(at + 1 + tap)]
        store_lanes(sums, 3 * x, total)


@kernel
def shrink(source: Rows, out: Rows, axes: Doubles, taps: Numbers, shorts: Shorts) -> int:
    """`axes` is the step, start and reach of x, and then of y. The last two are room to work in.

    `shorts` is three lines of zeros, each longer than any row, and a multiple of 64.
    """
    height, width, length = out.shape[0], out.shape[1], len(shorts) // 3
    across = _fill_taps(axes[0], axes[1], axes[2], source.shape[1], width, taps)
    rows = taps[width * (across + 1) :]
    down = _fill_taps(axes[3], axes[4], axes[5], source.shape[0], height, rows)
    totals, line, sums = shorts, shorts[length:], shorts[2 * length :]
    for y in range(height):
        at = y * (down + 1)
        for tap in range(0, down, 2):
            other = min(tap + 1, down - 1)
            upper, lower = row(source, rows[at] + tap), row(source, rows[at] + other)
            a, b = np.uint16(rows[at + 1 + tap]), np.uint16(rows[at + 1 + other] * (other - tap))
            for x in range(len(upper) if a or b else 0):
                totals[x] += upper[x] * a + lower[x] * b
        for x in range(length):
            line[x], totals[x] = np.uint16(totals[x] + np.uint16(128)) >> 8, 0
        # With the count known, the inner loop is unrolled.
        if across == 3:
            _sum_along(line, taps, wide(3), width, sums)
        elif across == 4:
            _sum_along(line, taps, wide(4), width, sums)
        elif across == 5:
            _sum_along(line, taps, wide(5), width, sums)
        else:
            _sum_along(line, taps, across, width, sums)
        target = row(out, y)
        for x in range(len(target)):
            target[x] = sums[x] >> 8
    return 0
