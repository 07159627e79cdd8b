"""Upright shrinking by Pillow's triangle filter: down the columns, and then along the rows.

It is all whole numbers after the weights, so the kernel and NumPy give the same bytes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from prefetchd.data.kernels.start import kernels
from prefetchd.images.image_file import Pixels

Resample = Callable[[Pixels, Pixels], None]
"""Fills the second image from the first."""

_BAND = 2**16  # Values at a time, so that the passes over them stay in the processor's cache.


class Axis(NamedTuple):
    """The output's position p shows the source's `step * p + start`, and `reach` either side."""

    step: float
    start: float
    reach: float


def shrinker(across: Axis, down: Axis) -> Resample:
    """One of the two axes may grow."""
    axes = np.array(across + down, np.float64)
    columns, rows = math.ceil(2 * across.reach), math.ceil(2 * down.reach)

    def shrink(pixels: Pixels, out: Pixels) -> None:
        height, width, _ = out.shape
        if compiled := kernels(pixels, out):
            taps = np.empty(width * (columns + 1) + height * (rows + 1), np.int64)
            lines = np.zeros(3 * (3 * max(width, pixels.shape[1]) + 64 & ~63), np.uint16)
            compiled.shrink(pixels, out, axes, taps, lines)
        else:
            turned = cv2.transpose(_mixed_rows(pixels, down, height))
            out[:] = cv2.transpose(_mixed_rows(turned, across, width))

    return shrink


def _mixed_rows(source: NDArray[Any], axis: Axis, length: int) -> Pixels:
    out = np.empty((length, *source.shape[1:]), np.uint8)
    rows, weights = _taps(axis, len(source), len(out))
    band = max(1, _BAND // source[0].size)
    for top in range(0, len(out), band):
        own = slice(top, top + band)
        parts = source.take(rows[:, own], axis=0).astype(np.uint16)
        parts *= weights[:, own, None, None]
        total, *others = parts
        for part in others:
            total += part
        total += 128
        total >>= 8
        out[own] = total
    return out


def _taps(axis: Axis, size: int, length: int) -> tuple[NDArray[np.intp], NDArray[np.uint16]]:
    """[taps, length]: the source pixels of each output pixel, and weights that add up to 256."""
    step, start, reach = axis
    count = min(math.ceil(2 * reach), size)
    centres = (step * (np.arange(length) + 0.5) + (start - 0.5)).clip(0, size - 1)
    places = (np.floor(centres - reach) + 1).clip(0, size - count) + np.arange(count)[:, None]
    parts = np.maximum(reach - abs(places - centres), 0).cumsum(axis=0)
    shares = (parts / parts[-1] * 256 + 0.5).astype(np.uint16)
    shares[1:] -= shares[:-1].copy()
    return places.astype(np.intp), shares
