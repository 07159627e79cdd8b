"""Draws a scene's label map, by the nearest pixel, so that no class is ever invented."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from prefetchd.data import geometry
from prefetchd.data.geometry import EPSILON, Affine, Box, Polygon, bounds, corners
from prefetchd.data.render.map_sources import LabelMap, Values
from prefetchd.data.render.stencil import stencil
from prefetchd.data.scene import Blend, Scene, Shot, Tinted


class _Layer(NamedTuple):
    window: Polygon
    matrix: Affine
    shot: Shot | None  # None for padding that hides what lies beneath.


def render(scene: Scene, ignore: int) -> Values:
    """Padding is `ignore`. Of two images that are blended, the stronger gives the classes."""
    dtype = np.uint8 if 0 <= ignore < 256 else np.int32
    out: Values = np.full((scene.height, scene.width), ignore, dtype)
    for window, matrix, shot in _layers(scene, Affine(), corners((0, 0, *out.shape[::-1]))):
        x0, y0, x1, y1 = box = geometry.pixels_in(bounds(window))
        if x0 == x1 or y0 == y1:
            continue
        own = _nearest(_values(shot), matrix.inverse(), box) if shot else np.array([ignore], dtype)
        out = out.astype(np.result_type(out, own), copy=False)
        inside = True if geometry.is_rectangle(window) else stencil(window, box).view(bool)
        np.copyto(out[y0:y1, x0:x1], own, where=inside)
    return out


def _layers(scene: Scene, outer: Affine, clip: Polygon) -> Iterator[_Layer]:
    matrix, window = scene.matrix.then(outer), geometry.overlap(outer.map(scene.window), clip)
    match scene.picture:
        case Shot() as shot:
            yield _Layer(window, matrix, shot)
        case Tinted(inner):
            yield from _layers(inner, matrix, window)
        case Blend(both, weight):
            yield from _layers(both[weight < 0.5], matrix, window)
        case collage:
            for number, inner in enumerate(collage.scenes):
                if number and not isinstance(inner.picture, Shot):
                    yield _Layer(geometry.overlap(matrix.map(inner.window), window), matrix, None)
                yield from _layers(inner, matrix, window)


def _values(shot: Shot) -> Values:
    if not isinstance(own := shot.targets["label_maps"], LabelMap):
        return np.asarray(own)
    shot.blame()
    return own.values(shot.size)


def _nearest(values: Values, back: Affine, box: Box) -> Values:
    """For each pixel of `box`, the value under its centre."""
    x0, y0, x1, y1 = box
    height, width = values.shape
    xs, ys = np.arange(x0, x1) + 0.5, np.arange(y0, y1) + 0.5

    def places(coordinates: Values, size: int) -> Values:
        return np.asarray(coordinates.astype(np.intp).clip(0, size - 1))

    a, b, c, d, e, f = back.shifted(EPSILON, EPSILON)  # A tie always goes one way.
    if not b and not d:
        rows = places(e * ys + f, height)
        top, bottom = min(rows[0], rows[-1]), max(rows[0], rows[-1])
        # NumPy moves whole rows far faster than it moves columns.
        columns = cv2.transpose(values[top : bottom + 1]).take(places(a * xs + c, width), 0)
        return np.asarray(cv2.transpose(columns).take(rows - top, 0))
    columns = places(np.add.outer(b * ys + c, a * xs), width)
    rows = places(np.add.outer(e * ys + f, d * xs), height)
    return np.asarray(values.take(rows * width + columns))
