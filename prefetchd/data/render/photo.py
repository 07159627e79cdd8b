"""An image file that a batch shows, once or several times. It is decoded once, as far as needed."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from msgspec import Struct

from prefetchd.data.geometry import EPSILON, Affine, Polygon, Rect, bounds
from prefetchd.data.render.resample import OVERSAMPLING, Resample, resampler, spans, steps
from prefetchd.images.image_file import Decode, ImageFile, Pixels, Read

Paint = Callable[[Pixels], None]
"""Writes every byte of the array that it is given."""


class _Use(Struct, frozen=True):
    """One place that shows a photo."""

    back: Affine
    seen: Rect
    antialias: bool
    cubic: bool


class Photo:
    """One image file in a batch, decoded once for all the places that show it.

    All of a batch's photos are planned, then prepared, then painted. Python runs several times
    slower right after a decoder has been through the processor's caches, so painting has little.
    """

    def __init__(
        self, opener: Callable[[], ImageFile], read: Read, blame: Callable[[], None]
    ) -> None:
        """`blame` names the sample that a failure of this file counts against."""
        self._open, self._read, self.blame = opener, read, blame
        self._image: ImageFile | None = None
        self._uses: list[_Use] = []
        self._bgr = False
        self._decode: Decode | None = None
        self._unpainted: dict[int, tuple[tuple[slice, slice], Resample]] = {}  # By use.
        self._pixels: Pixels | None = None

    @property
    def image(self) -> ImageFile:
        """Opened on first need, by when a slow storage has been asked for all the batch's files."""
        if self._image is None:
            self.blame()
            self._image = self._open()
        return self._image

    def plan(
        self, matrix: Affine, window: Polygon, antialias: bool, cubic: bool, bgr: bool
    ) -> Paint:
        back, self._bgr = Affine(*self.image.turn).then(matrix).inverse(), bgr
        self._uses.append(_Use(back, bounds(back.map(window)), antialias, cubic))
        return partial(self._paint, len(self._uses) - 1)

    def prepare(self) -> None:
        """Settle the one decoding that serves all uses, and how each is cut from it."""
        if not self._uses:
            return
        image, reduction = self.image, self._reduction()
        width, height = image.reduced_size(reduction)
        shrunk, each, top, left, bottom, right = 1 / reduction, [], height, width, 0, 0
        for use in self._uses:
            x0, y0, x1, y1 = use.seen
            rows, columns = spans(
                (x0 * shrunk, y0 * shrunk, x1 * shrunk, y1 * shrunk), width, height
            )
            each.append((use, rows.start, rows.stop, columns.start, columns.stop))
            top, bottom = min(top, rows.start), max(bottom, rows.stop)
            left, right = min(left, columns.start), max(right, columns.stop)
        for number, (use, y0, y1, x0, x1) in enumerate(each):
            back = use.back.then(Affine.scale(shrunk, shrunk)) if reduction > 1 else use.back
            resample = resampler(
                (y1 - y0, x1 - x0), reduction, back.shifted(-x0, -y0), use.antialias, use.cubic
            )
            part = slice(y0 - top, y1 - top), slice(x0 - left, x1 - left)
            self._unpainted[number] = part, resample
        self.blame()
        region = slice(top, bottom), slice(left, right)
        self._decode = self._read(image, reduction, self._bgr, *region)

    def afresh(self) -> Photo:
        """Return the same file, for a rendering that cannot wait for the batch's."""
        return Photo(lambda: self.image, self._read, self.blame)

    def _reduction(self) -> int:
        if not self.image.is_ordinary_jpeg:
            return 1
        allowed = 8.0
        for use in self._uses:
            allowed = min(allowed, min(steps(use.back)) / (OVERSAMPLING if use.antialias else 1))
        return 1 << max(0, int(allowed + EPSILON).bit_length() - 1)

    def _paint(self, use: int, out: Pixels) -> None:
        if (pixels := self._pixels) is None:
            if self._decode is None:
                self.prepare()
            assert self._decode
            self.blame()
            pixels, self._decode = self._decode(), None
        part, resample = self._unpainted.pop(use)
        self._pixels = pixels if self._unpainted else None
        resample(pixels[part], out)
