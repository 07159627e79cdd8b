"""Turns the shapes that labelling tools draw into boxes, corners and outlines."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from prefetchd.data.index.builder import Row
from prefetchd.data.index.cleaning import NO_BOX
from prefetchd.data.outlines import Runs

_ELLIPSE_POINTS = 64


def bounds(points: Sequence[float]) -> Sequence[float]:
    """Return the upright box around x, y, x, y..."""
    if len(points) < 2 or not math.isfinite(sum(points)):
        return NO_BOX
    xs, ys = points[::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def turned(box: Sequence[float], angle: float) -> list[float]:
    """A box's four corners, turned clockwise about its centre by so many radians."""
    return _placed(box, angle, [(-1, -1), (1, -1), (1, 1), (-1, 1)])


def ellipse(box: Sequence[float], angle: float = 0) -> list[float]:
    """Return the outline of the ellipse that fills a box, turned likewise."""
    steps = [2 * math.pi * n / _ELLIPSE_POINTS for n in range(_ELLIPSE_POINTS)]
    return _placed(box, angle, [(math.cos(step), math.sin(step)) for step in steps])


def oriented(label: int, corners: list[float], place: tuple[str, str], crowd: bool = False) -> Row:
    return Row(label, bounds(corners), place, crowd, [corners], more={"oriented_boxes": corners})


def runs_of(patch: NDArray[np.bool_], left: int, top: int, size: tuple[int, int]) -> Runs:
    """Return the runs of an image of that (w, h), with a mask at (left, top) cut to its edges."""
    width, height = size
    patch = patch[max(0, -top) : max(0, height - top), max(0, -left) : max(0, width - left)]
    xs, ys = np.nonzero(np.diff(patch.T, axis=1, prepend=False, append=False))
    changes = (xs + max(0, left)) * height + ys + max(0, top) if len(xs) else xs
    return Runs(width, height, np.diff(changes, prepend=0, append=width * height).astype(np.uint32))


def _placed(box: Sequence[float], angle: float, unit: list[tuple[float, float]]) -> list[float]:
    if not math.isfinite(angle):
        return [math.nan] * 2 * len(unit)
    x0, y0, x1, y1 = box
    x, y, w, h = (x0 + x1) / 2, (y0 + y1) / 2, (x1 - x0) / 2, (y1 - y0) / 2
    cos, sin = math.cos(angle), math.sin(angle)
    points = ((x + u * w * cos - v * h * sin, y + u * w * sin + v * h * cos) for u, v in unit)
    return [value for point in points for value in point]
