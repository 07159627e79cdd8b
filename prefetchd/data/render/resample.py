"""Resamples decoded pixels through a matrix, straight into their place.

What stays upright goes through the filters of Pillow's resize. The rest goes to a warp,
which does not antialias. A small blur first, sized so that the two together spread as widely as
Pillow's triangle, gives nearly the same result.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from prefetchd.data.geometry import EPSILON, Affine, Rect
from prefetchd.images.image_file import Pixels
from prefetchd.kernels.pixels import Axis, can_warp, resize, warp

Resample = Callable[[Pixels, Pixels], None]
"""Fills the second image from the first."""

OVERSAMPLING = 2
"""Antialiasing keeps this many pixels for each output pixel. At 1, fine detail is 5 levels off."""
_LEAST_REACH = 1.03  # Of a filter that is worth applying.


def into(out: Pixels, written: Any) -> None:
    """Copy what OpenCV returned into `out`, unless it wrote there.

    OpenCV ignores a `dst` that it dislikes, which would leave an older batch there.
    """
    if written is not out:
        out[:] = written


def steps(back: Affine) -> tuple[float, float]:
    """Return how many source pixels one output pixel spans, along the source's x and y."""
    return math.hypot(back.a, back.b), math.hypot(back.d, back.e)


def spans(seen: Rect, width: int, height: int) -> tuple[slice, slice]:
    """Return the rows and columns of a source that showing `seen` of it takes."""
    return _span(seen[1], seen[3], height), _span(seen[0], seen[2], width)


def resampler(
    shape: tuple[int, int], reduction: int, back: Affine, antialias: bool, cubic: bool = False
) -> Resample:
    """Return the cheapest way to fill an output that keeps Pillow's quality.

    `back` maps the output into pixels of `shape`, each a mean of `reduction`² originals.
    """
    across, down = steps(back) if antialias else (1, 1)
    if min(across, down) >= 2 * OVERSAMPLING and min(shape) >= 2:
        halved = shape[0] // 2, shape[1] // 2  # Halving is far cheaper than a wide filter.
        rest = resampler(halved, 2 * reduction, back.then(Affine.scale(0.5, 0.5)), True, cubic)
        return lambda pixels, out: rest(_halved(pixels), out)
    across, down = _reach(across, reduction), _reach(down, reduction)
    if max(across, down) < _LEAST_REACH:
        across = down = 1
    if not (back.b or back.d or back.is_identity()):
        return partial(resize, Axis(back.a, back.c, across), Axis(back.e, back.f, down), cubic)
    plain_warp = warper(back, cubic)
    if across == down == 1:
        return plain_warp
    blurs = _blur(across), _blur(down)

    def blur_and_warp(pixels: Pixels, out: Pixels) -> None:
        blurred = cv2.sepFilter2D(pixels, -1, *blurs, borderType=cv2.BORDER_REPLICATE)
        plain_warp(np.asarray(blurred, np.uint8), out)

    return blur_and_warp


def warper(back: Affine, cubic: bool = False) -> Resample:
    """Interpolate without antialiasing, for any matrix and any number of channels."""
    a, b, c, d, e, f = back  # Both warps put whole coordinates at pixels' centres.
    matrix = a, b, (a + b) / 2 + c - 0.5, d, e, (d + e) / 2 + f - 0.5
    flags = (cv2.INTER_CUBIC if cubic else cv2.INTER_LINEAR) | cv2.WARP_INVERSE_MAP
    unmoved = back.is_identity()

    def resample(pixels: Pixels, out: Pixels) -> None:
        if unmoved and pixels.shape == out.shape:
            out[:] = pixels
        elif not cubic and can_warp(matrix, pixels, out):
            warp(matrix, pixels, out)
        else:
            rows, size = np.array([matrix[:3], matrix[3:]], np.float64), out.shape[1::-1]
            into(out, cv2.warpAffine(pixels, rows, size, out, flags, cv2.BORDER_REPLICATE))

    return resample


def _halved(pixels: Pixels) -> Pixels:
    rows, columns = pixels.shape[0] // 2, pixels.shape[1] // 2
    even = pixels[: 2 * rows, : 2 * columns]
    return np.asarray(cv2.resize(even, (columns, rows), interpolation=cv2.INTER_AREA), np.uint8)


def _span(low: float, high: float, size: int) -> slice:
    """A cut between pixels is a crop, past which nothing is read. Others use their neighbours."""
    start = math.floor(low + EPSILON if (low + EPSILON) % 1 < 2 * EPSILON else low - 0.5)
    stop = math.ceil(high - EPSILON if (high + EPSILON) % 1 < 2 * EPSILON else high + 0.5)
    start = 0 if start < 0 else start if start < size else size - 1
    return slice(start, size if stop > size else stop if stop > start else start + 1)


def _reach(step: float, reduction: int) -> float:
    """Of the triangle. Its variance is reach² / 6, and reducing has already added some."""
    return math.sqrt(max(1, step**2 - (1 - reduction**-2) / 2))


def _blur(reach: float) -> NDArray[np.float32]:
    """The kernel for one axis, whose variance and the warp's 1 / 6 add up to the triangle's."""
    variance = (reach**2 - 1) / 6
    if reach < _LEAST_REACH:
        return np.ones(1, np.float32)
    if variance <= 0.5:
        return np.array([variance / 2, 1 - variance, variance / 2], np.float32)
    triangle = reach - abs(np.arange(-int(reach), int(reach) + 1))
    return np.asarray(triangle / triangle.sum(), np.float32)
