"""An object's mask as files give it, as the index stores it, and as it is once drawn.

In the index it is a string of 4-byte words:

    polygons    count | points in each ... | x, y, x, y ... (float32)
    runs        0 | width | height | counts ...
"""

from __future__ import annotations

import math
from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefetchd.data.geometry import FARTHEST, Box


class Runs(NamedTuple):
    """A mask as COCO's run lengths: down each column in turn, beginning with the background."""

    width: int
    height: int
    counts: NDArray[np.uint32]


class Patch(NamedTuple):
    """A mask that has been drawn: 0 or 1 for each pixel of a box, and 0 outside it."""

    left: int
    top: int
    pixels: NDArray[np.uint8]

    @property
    def box(self) -> Box:
        height, width = self.pixels.shape
        return self.left, self.top, self.left + width, self.top + height

    def every(self, stride: int) -> Patch:
        """Return the mask on a grid `stride` times as coarse, by the middle pixel of each cell."""
        x, y = ((stride // 2 - edge) % stride for edge in (self.left, self.top))
        left, top = (self.left + x) // stride, (self.top + y) // stride
        pixels = self.pixels[y::stride, x::stride]
        return Patch(left, top, pixels) if pixels.size else Patch(0, 0, pixels[:0, :0])


EMPTY_PATCH = Patch(0, 0, np.zeros((0, 0), np.uint8))

Shape = Sequence[Sequence[float]] | Runs | None
"""An outline as a file gives it: polygons of x, y, x, y..., or runs."""

Outline = list[NDArray[np.float32]] | Runs | Patch
"""An object's mask. A list is the union of polygons, each [points, 2] in pixels."""


def union(patches: Sequence[Patch]) -> Patch:
    """Return one mask of every pixel that any of the patches holds."""
    if not (patches := [patch for patch in patches if patch.pixels.size]):
        return EMPTY_PATCH
    lefts, tops, rights, bottoms = zip(*(patch.box for patch in patches), strict=True)
    left, top = min(lefts), min(tops)
    pixels = np.zeros((max(bottoms) - top, max(rights) - left), np.uint8)
    for patch in patches:
        x0, y0, x1, y1 = patch.box
        pixels[y0 - top : y1 - top, x0 - left : x1 - left] |= patch.pixels
    return Patch(left, top, pixels)


def usable(shape: Shape, size: NDArray[np.float32]) -> Shape:
    """Return what can be drawn of a shape on an image of that (w, h), which is 0 if unknown."""
    if isinstance(shape, Runs):
        fits = size.min() <= 0 or [shape.width, shape.height] == size.tolist()
        whole = 0 < shape.counts.sum(dtype=np.int64) == shape.width * shape.height
        return shape if fits and whole else None
    return [
        polygon
        for polygon in shape or ()
        if len(polygon) >= 6 and len(polygon) % 2 == 0 and math.hypot(*polygon) < FARTHEST
    ]


def pack_outline(outline: Sequence[Sequence[float]] | Runs) -> bytes:
    if isinstance(outline, Runs):
        return array("I", [0, outline.width, outline.height]).tobytes() + outline.counts.tobytes()
    head = array("I", [len(outline), *(len(polygon) // 2 for polygon in outline)])
    return b"".join([head, *(array("f", polygon) for polygon in outline)])


def unpack_outline(packed: NDArray[np.uint8]) -> Outline:
    words = packed.view(np.uint32)
    count = int(words[0])
    if not count:
        return Runs(int(words[1]), int(words[2]), words[3:])
    points = words[1 + count :].view(np.float32).reshape(-1, 2)
    return [points] if count == 1 else np.split(points, words[1:count].cumsum().tolist())


def decode_counts(text: str) -> list[int] | None:
    """Decode a mask's run lengths, or return None if the text is not valid.

    COCO writes five bits in each character, as differences from two runs back.
    """
    counts: list[int] = []
    value = shift = 0
    for code in text.encode(errors="replace"):
        code -= 48
        if not 0 <= code < 64 or shift > 35:
            return None
        value |= (code & 0x1F) << shift
        shift += 5
        if not code & 0x20:
            if code & 0x10:
                value -= 1 << shift
            counts.append(value + counts[-2] if len(counts) > 2 else value)
            value = shift = 0
    return None if shift else counts


def box_of(outline: Sequence[Sequence[float]] | Runs) -> list[float]:
    if isinstance(outline, Runs):
        return _box_of_runs(outline)
    xs = [x for polygon in outline for x in polygon[::2]]
    ys = [y for polygon in outline for y in polygon[1::2]]
    return [min(xs), min(ys), max(xs), max(ys)]


def _box_of_runs(runs: Runs) -> list[float]:
    ends = runs.counts.cumsum(dtype=np.int64)
    first, last = ends[:-1:2], ends[1::2] - 1
    first, last = first[last >= first], last[last >= first]
    if not len(first):
        return [0, 0, 0, 0]
    (x0, y0), (x1, y1) = np.divmod(first, runs.height), np.divmod(last, runs.height)
    if (x0 != x1).any():  # A run that goes on in the next column touches both edges.
        return [x0[0], 0, x1[-1] + 1, runs.height]
    return [x0[0], y0.min(), x1[-1] + 1, y1.max() + 1]
