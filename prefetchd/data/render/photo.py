"""An image file that a batch shows, once or several times. It is decoded once, as far as needed."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from prefetchd.data.geometry import EPSILON, Affine, Polygon, Rect, bounds
from prefetchd.data.images.image_file import ImageFile, Pixels, Read
from prefetchd.data.render.resample import OVERSAMPLING, resample, spans, steps
from prefetchd.producer import retrying

Paint = Callable[[Pixels], None]
"""Writes every byte of the array that it is given."""


class _Decoded(NamedTuple):
    pixels: Pixels
    reduction: int
    top: int
    left: int


class Photo:
    """One image file in a batch, decoded once for all the places that show it."""

    def __init__(
        self, opener: Callable[[], ImageFile], read: Read, blame: Callable[[], None]
    ) -> None:
        """`blame` names the sample that a failure of this file counts against."""
        self._open, self._read, self.blame = opener, read, blame
        self._planned: list[tuple[Rect, float]] = []  # What is seen, and the reduction it allows.
        self._decoded: _Decoded | None = None
        self._unpainted = 0

    @cached_property
    def image(self) -> ImageFile:
        """Opened on first need, by when a slow storage has been asked for all the batch's files."""
        self.blame()
        return retrying(self._open)

    def plan(self, matrix: Affine, window: Polygon, antialias: bool, bgr: bool) -> Paint:
        """Plan all of a photo's uses before painting any, so that one decoding serves them all."""
        back = self.image.turn.then(matrix).inverse()
        seen = bounds(back.map(window))
        self._planned.append((seen, min(steps(back)) / (OVERSAMPLING if antialias else 1)))
        self._unpainted += 1

        def paint(out: Pixels) -> None:
            pixels, reduction, top, left = self._decoded = self._decoded or self._decode(bgr)
            self._unpainted -= 1
            if not self._unpainted:
                self._decoded = None
            rows, columns = self._spans(seen, reduction)
            own = pixels[
                rows.start - top : rows.stop - top, columns.start - left : columns.stop - left
            ]
            inward = Affine(1 / reduction, 0, -columns.start, 0, 1 / reduction, -rows.start)
            resample(own, reduction, back.then(inward), antialias, out)

        return paint

    def afresh(self) -> Photo:
        """The same file, for a rendering that cannot wait for the batch's."""
        return Photo(lambda: self.image, self._read, self.blame)

    def _decode(self, bgr: bool) -> _Decoded:
        allowed = min(allowed for _, allowed in self._planned) + EPSILON
        reducible = self.image.is_ordinary_jpeg
        reduction = next((k for k in (8, 4, 2) if reducible and k <= allowed), 1)
        rows, columns = (
            slice(min(span.start for span in axis), max(span.stop for span in axis))
            for axis in zip(*(self._spans(s, reduction) for s, _ in self._planned), strict=True)
        )
        self.blame()
        pixels = retrying(self._read, self.image, reduction, bgr, rows, columns)
        return _Decoded(pixels, reduction, rows.start, columns.start)

    def _spans(self, seen: Rect, reduction: int) -> tuple[slice, slice]:
        x0, y0, x1, y1 = (edge / reduction for edge in seen)
        width, height = (-(-side // reduction) for side in (self.image.width, self.image.height))
        return spans((x0, y0, x1, y1), width, height)
