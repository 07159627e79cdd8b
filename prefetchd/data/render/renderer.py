"""Turns scenes into strokes of paint: each visible photo is resampled once, into its place.

Planning pushes the matrices and windows down to the photos. What is hidden gets no stroke, and so
is never decoded.
"""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from prefetchd.data import geometry
from prefetchd.data.geometry import IDENTITY, Affine, Box, Polygon, bounds, corners
from prefetchd.data.render.masks import draw
from prefetchd.data.render.photo import Paint, Photo
from prefetchd.data.render.resample import into, resampler, spans
from prefetchd.data.render.stencil import paste
from prefetchd.data.scene import Blend, Collage, Pasted, Picture, Scene, Shot, Tinted
from prefetchd.images.image_file import Pixels
from prefetchd.kernels import pixels as kernels


class _View(Struct, frozen=True):
    """How a canvas or a picture appears in an array of `size`, of which only `window` matters."""

    matrix: Affine
    window: Polygon
    size: tuple[int, int]


class _Stroke(Struct, frozen=True):
    box: Box
    slanted: Polygon | None  # The window, if it is less than the box.
    paint: Paint


class Renderer(Struct, frozen=True):
    """Plans how scenes are painted, in one padding value and channel order."""

    fill: int
    bgr: bool
    cubic: bool = False
    antialias: bool = True
    early: bool = False  # Whether this is painted while other samples are still to be planned.

    def plan(self, scene: Scene) -> Paint:
        """Return what paints a scene into an array, padding right and below if that is larger."""
        size = scene.width, scene.height
        return self._scenes([scene], _View(IDENTITY, corners((0, 0, *size)), size))

    def _scenes(self, scenes: Sequence[Scene], view: _View, fill: int | None = None) -> Paint:
        strokes = [stroke for scene in scenes if (stroke := self._stroke(scene, view))]
        covered = strokes[0].box if strokes and not strokes[0].slanted else (0, 0, 0, 0)

        def paint(out: Pixels) -> None:
            if covered != (0, 0, out.shape[1], out.shape[0]):
                _fill_around(covered, self.fill if fill is None else fill, out)
            for stroke in strokes:
                x0, y0, x1, y1 = stroke.box
                place = out[y0:y1, x0:x1]
                if stroke.slanted is None:
                    stroke.paint(place)
                else:
                    stroke.paint(scratch := np.empty(place.shape, np.uint8))
                    paste(scratch, stroke.slanted, stroke.box, place)

        return paint

    def _stroke(self, scene: Scene, view: _View) -> _Stroke | None:
        window = geometry.overlap(view.matrix.map(scene.window), view.window)
        x0, y0, x1, y1 = box = geometry.pixels_in(bounds(window))
        if x0 == x1 or y0 == y1:
            return None
        size = x1 - x0, y1 - y0
        slanted = None if geometry.is_rectangle(window) else window
        inside = Affine.shift(-x0, -y0).map(slanted) if slanted else corners((0, 0, *size))
        inner = _View(scene.matrix.then(view.matrix).shifted(-x0, -y0), inside, size)
        return _Stroke(box, slanted, self._picture(scene.picture, inner))

    def _picture(self, picture: Picture, view: _View) -> Paint:
        match picture:
            case Shot(Photo() as photo):
                photo = photo.afresh() if self.early else photo
                return photo.plan(view.matrix, view.window, self.antialias, self.cubic, self.bgr)
            case Shot(np.ndarray() as rgb):
                return lambda out: self._resample(self._ordered(rgb), view, out)
            case Shot(Scene() as scene):
                return self._scenes([scene], view)
            case Collage(scenes, antialias, fill):
                renderer = replace(self, antialias=self.antialias and antialias)
                return renderer._scenes(scenes, view, fill)
            case Pasted():
                return self._pasted(picture, view)
            case Blend():
                return self._blend(picture, view)
        assert isinstance(picture, Tinted)
        return self._tinted(picture, view)

    def _pasted(self, pasted: Pasted, view: _View) -> Paint:
        """Only what lies around the cover is taken of the second scene."""
        under, over = pasted.scenes
        beneath = self._scenes([under], view)
        cover = draw(pasted.cover, (over.width, over.height), view.matrix, view.window)
        if not cover.pixels.size:
            return beneath
        x0, y0, x1, y1 = cover.box
        size, matrix = (x1 - x0, y1 - y0), view.matrix.shifted(-x0, -y0)
        above = self._scenes([over], _View(matrix, corners((0, 0, *size)), size))

        def paint(out: Pixels) -> None:
            beneath(out)
            above(scratch := np.empty((*cover.pixels.shape, 3), np.uint8))
            into(place := out[y0:y1, x0:x1], cv2.copyTo(scratch, cover.pixels, place))

        return paint

    def _blend(self, blend: Blend, view: _View) -> Paint:
        first, second = (self._scenes([scene], view) for scene in blend.scenes)

        def paint(out: Pixels) -> None:
            first(out)
            second(other := np.empty(out.shape, np.uint8))
            kernels.blend(other, blend.weight, out)

        return paint

    def _tinted(self, tinted: Tinted, view: _View) -> Paint:
        """A tint that depends on the whole canvas, or on its exact levels, gets it unmoved."""
        scene = tinted.scene
        unmoved = view.matrix.is_identity() and view.size == (scene.width, scene.height)
        in_place = tinted.smooth or (unmoved and geometry.is_rectangle(view.window))
        beneath = self._scenes([scene], view) if in_place else self.plan(scene)

        def paint(out: Pixels) -> None:
            canvas = out if in_place else np.empty((scene.height, scene.width, 3), np.uint8)
            beneath(canvas)
            tinted.tint(canvas, self.bgr)
            if not in_place:
                self._resample(canvas, view, out)

        return paint

    def _resample(self, pixels: Pixels, view: _View, out: Pixels) -> None:
        back = view.matrix.inverse()
        rows, columns = spans(bounds(back.map(view.window)), pixels.shape[1], pixels.shape[0])
        back = back.shifted(-columns.start, -rows.start)
        part = pixels[rows, columns]
        resampler(part.shape[:2], 1, back, self.antialias, self.cubic)(part, out)

    def _ordered(self, rgb: Pixels) -> Pixels:
        return np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), np.uint8) if self.bgr else rgb


def _fill_around(box: Box, value: int, out: Pixels) -> None:
    x0, y0, x1, y1 = box
    for margin in (out[:y0], out[y0:y1, :x0], out[y0:y1, x1:], out[y1:]):
        if margin.size:
            margin.fill(value)
