"""Draws an object's mask at the output's size, in a patch no larger than the object."""

from __future__ import annotations

import math
from itertools import chain

import cv2
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco

from prefetchd.data import geometry
from prefetchd.data.geometry import Affine, Box, Polygon, Rect, bounds, corners
from prefetchd.data.outlines import EMPTY_PATCH, Outline, Patch, Runs
from prefetchd.data.render.resample import warper
from prefetchd.data.render.stencil import stencil
from prefetchd.kernels.pixels import paint_runs

_FAR = 4096  # pycocotools walks the whole outline, so one that strays this far is cut first.


def draw(outline: Outline, size: tuple[int, int], matrix: Affine, window: Polygon) -> Patch:
    """Return an outline's mask as it appears under `matrix`.

    `size` is that of the outline's image. Nothing outside `window` is set.
    """
    visible = geometry.pixels_in(bounds(window))
    if isinstance(outline, Runs):
        matrix = Affine.scale(size[0] / outline.width, size[1] / outline.height).then(matrix)
        transposed = Affine(0, 1, 0, 1, 0, 0).then(matrix)
        patch = _warped(Patch(0, 0, _columns(outline)), transposed, visible)
    elif isinstance(outline, Patch):
        patch = _warped(outline, matrix, visible)
    else:
        patch = _filled(outline, matrix, visible)
    if patch.pixels.size and not geometry.is_rectangle(window):
        patch.pixels[:] &= stencil(window, patch.box)
    return _trimmed(patch)


def without(patch: Patch, cover: Patch) -> Patch:
    """Return what `cover` leaves of a mask. It is the same object if nothing of it is covered."""
    x0, y0, x1, y1 = _within(patch.box, cover.box)
    if x0 >= x1 or y0 >= y1:
        return patch
    own, over = (np.s_[y0 - p.top : y1 - p.top, x0 - p.left : x1 - p.left] for p in (patch, cover))
    if not (hidden := patch.pixels[own] & cover.pixels[over]).any():
        return patch
    pixels = patch.pixels.copy()
    pixels[own] ^= hidden
    return _trimmed(Patch(patch.left, patch.top, pixels))


def _filled(polygons: list[NDArray[np.float32]], matrix: Affine, visible: Box) -> Patch:
    """Return the mask of some polygons, by COCO's rule for which pixels they hold."""
    moved = [matrix.map(polygon.tolist()) for polygon in polygons]
    left, top, right, bottom = bounds([*chain(*moved)])
    x0, y0, x1, y1 = _within((left, top, right, bottom), visible)
    if x0 >= x1 or y0 >= y1:
        return EMPTY_PATCH
    if max(x0 - left, y0 - top, right - x1, bottom - y1) > _FAR:
        near = geometry.half_planes(corners((x0 - 2, y0 - 2, x1 + 2, y1 + 2)))
        moved = [geometry.clipped(polygon, near) for polygon in moved]
    rings = [[n for x, y in own for n in (x - x0, y - y0)] for own in moved if len(own) > 2]
    if not rings:
        return EMPTY_PATCH
    each = coco.frPyObjects(rings, y1 - y0, x1 - x0)
    text = (coco.merge(each) if len(each) > 1 else each[0])["counts"]
    return Patch(x0, y0, paint_runs(text, x1 - x0, y1 - y0))


def _columns(runs: Runs) -> NDArray[np.uint8]:
    values = (np.arange(len(runs.counts)) % 2).astype(np.uint8)
    return np.repeat(values, runs.counts).reshape(runs.width, runs.height)


def _warped(patch: Patch, matrix: Affine, visible: Box) -> Patch:
    patch = _trimmed(patch)
    x0, y0, x1, y1 = _within(bounds(matrix.map(corners(patch.box))), visible)
    if x0 >= x1 or y0 >= y1 or not patch.pixels.size:
        return EMPTY_PATCH
    bordered = np.pad(patch.pixels * np.uint8(255), 1)
    back = Affine.shift(x0, y0).then(matrix.inverse())
    out = np.empty((y1 - y0, x1 - x0), np.uint8)
    warper(back.shifted(1 - patch.left, 1 - patch.top))(bordered, out)
    return Patch(x0, y0, out >> np.uint8(7))


def _within(rect: Rect, visible: Box) -> Box:
    x0, y0 = max(math.floor(rect[0]), visible[0]), max(math.floor(rect[1]), visible[1])
    return x0, y0, min(math.ceil(rect[2]), visible[2]), min(math.ceil(rect[3]), visible[3])


def _trimmed(patch: Patch) -> Patch:
    x, y, width, height = cv2.boundingRect(patch.pixels) if patch.pixels.size else (0, 0, 0, 0)
    return Patch(patch.left + x, patch.top + y, patch.pixels[y : y + height, x : x + width])
