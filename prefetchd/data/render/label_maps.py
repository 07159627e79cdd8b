"""Draws a scene's label map, by the nearest pixel, so that no class is ever invented."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from prefetchd.data import geometry
from prefetchd.data.geometry import EPSILON, IDENTITY, Affine, Box, Polygon, bounds, corners
from prefetchd.data.render.map_sources import LabelMap, Values
from prefetchd.data.render.stencil import stencil
from prefetchd.data.scene import Blend, Scene, Shot, Tinted


class _MapLayer(NamedTuple):
    window: Polygon
    matrix: Affine
    shot: Shot | None  # None for padding that hides what lies beneath.


def render(scene: Scene, ignore: int) -> Values:
    """Return a scene's label map.

    Padding is `ignore`. Of two images that are blended, the stronger gives the classes.
    """
    dtype = np.uint8 if 0 <= ignore < 256 else np.int32
    out: Values = np.full((scene.height, scene.width), ignore, dtype)
    for window, matrix, shot in _layers(scene, IDENTITY, corners((0, 0, *out.shape[::-1]))):
        x0, y0, x1, y1 = box = geometry.pixels_in(bounds(window))
        if x0 == x1 or y0 == y1:
            continue
        own = _nearest(_values(shot), matrix.inverse(), box) if shot else np.array([ignore], dtype)
        out = out.astype(np.result_type(out, own), copy=False)
        inside = True if geometry.is_rectangle(window) else stencil(window, box).view(bool)
        np.copyto(out[y0:y1, x0:x1], own, where=inside)
    return out


def class_areas(scene: Scene, ignore: int) -> NDArray[np.float64]:
    """Return how many pixels `render` would give each class that is not ignored, in no order."""
    values, heights, widths = _cells(scene, ignore)
    # Along each row, a run of one class begins wherever the value changes. Runs are few.
    changes = np.ones(values.shape, bool)
    np.not_equal(values[:, 1:], values[:, :-1], out=changes[:, 1:])
    rows, starts = np.divmod(changes.ravel().nonzero()[0], len(widths))
    ends = widths.cumsum()
    lengths = ends[np.concatenate((starts[1:], [0])) - 1] - (ends - widths)[starts]
    labels = values[rows, starts]
    return np.bincount(labels - labels.min(), lengths * heights[rows] * (labels != ignore)).astype(
        float
    )


def _cells(scene: Scene, ignore: int) -> tuple[Values, Values, Values]:
    """Return the map as a grid, with the heights of its rows and the widths of its columns.

    For one upright image that is a part of the stored map, so nothing need be drawn.
    """
    layers = [*_layers(scene, IDENTITY, corners((0, 0, scene.width, scene.height)))]
    window, matrix, shot = layers[0]
    x0, y0, x1, y1 = box = geometry.pixels_in(bounds(window))
    upright = not (matrix.b or matrix.d) and geometry.is_rectangle(window)
    if len(layers) > 1 or not (shot and upright and x0 < x1 and y0 < y1):
        return render(scene, ignore), np.ones(scene.height, int), np.ones(scene.width, int)
    rows, columns = _places(values := _values(shot), matrix.inverse(), box)
    top, left = min(rows[0], rows[-1]), min(columns[0], columns[-1])
    heights, widths = np.bincount(rows - top), np.bincount(columns - left)
    return values[top : top + len(heights), left : left + len(widths)], heights, widths


def _layers(scene: Scene, outer: Affine, clip: Polygon) -> Iterator[_MapLayer]:
    matrix, window = scene.matrix.then(outer), geometry.overlap(outer.map(scene.window), clip)
    match scene.picture:
        case Shot() as shot:
            yield _MapLayer(window, matrix, shot)
        case Tinted(inner):
            yield from _layers(inner, matrix, window)
        case Blend(both, weight):
            yield from _layers(both[weight < 0.5], matrix, window)
        case collage:
            for number, inner in enumerate(collage.scenes):
                if number and not isinstance(inner.picture, Shot):
                    yield _MapLayer(
                        geometry.overlap(matrix.map(inner.window), window), matrix, None
                    )
                yield from _layers(inner, matrix, window)


def _values(shot: Shot) -> Values:
    if not isinstance(own := shot.targets["label_maps"], LabelMap):
        return np.asarray(own)
    shot.blame()
    return own.values(shot.size)


def _nearest(values: Values, back: Affine, box: Box) -> Values:
    """For each pixel of `box`, the value under its centre."""
    rows, columns = _places(values, back, box)
    if rows.ndim == 2:
        return np.asarray(values.take(rows * values.shape[1] + columns))
    top, bottom = sorted((rows[0], rows[-1]))
    # NumPy moves whole rows far faster than it moves columns.
    turned = cv2.transpose(values[top : bottom + 1]).take(columns, 0)
    return np.asarray(cv2.transpose(turned).take(rows - top, 0))


def _places(values: Values, back: Affine, box: Box) -> tuple[Values, Values]:
    """The row and column of `values` under each pixel of `box`. Upright, each has one axis."""
    x0, y0, x1, y1 = box
    height, width = values.shape
    xs, ys = np.arange(x0 + 0.5, x1), np.arange(y0 + 0.5, y1)
    a, b, c, d, e, f = back.shifted(EPSILON, EPSILON)  # A tie always goes one way.
    if b or d:
        down, across = np.add.outer(e * ys + f, d * xs), np.add.outer(b * ys + c, a * xs)
    else:
        down, across = e * ys + f, a * xs + c
    return down.clip(0.0, height - 1.0).astype(np.intp), across.clip(0.0, width - 1.0).astype(
        np.intp
    )
