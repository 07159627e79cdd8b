"""Decides whether a region is worth splicing, and finds or records the points to do it with."""

from __future__ import annotations

from collections.abc import Callable

from prefetchd.data.kernels.interface import Kernels
from prefetchd.images.image_file import ImageFile
from prefetchd.images.seek.scan import Scan, read_scan
from prefetchd.images.seek.splicer import Spliced, Splicer
from prefetchd.images.seek.store import OVERHEAD, Store

SHARE = 0.045
"""Of a file's size, the most that its points take on disk."""
_CLOSEST = 32  # Pixels between points. Any closer gains nothing.
LARGEST_PART = 0.8  # Of the image. Beyond it, splicing costs more than it saves.
LEAST_SPARED = 20_000  # Pixels, whose decoding pays for the fixed cost of a splice.


class Seeker:
    def __init__(self, kernels: Callable[[], Kernels | None], store: Store) -> None:
        self._kernels, self._store = kernels, store

    def read(
        self, image: ImageFile, reduction: int, bgr: bool, rows: slice, columns: slice
    ) -> Spliced | None:
        """As `RegionDecoder.read`, or None where the ordinary path is needed or quicker."""
        down = range(-(-image.height // reduction))[rows]
        across = range(-(-image.width // reduction))[columns]
        if not (image.is_ordinary_jpeg and down and across and down.step == across.step == 1):
            return None
        whole, part = image.width * image.height, len(down) * len(across) * reduction**2
        if part >= whole or whole <= LEAST_SPARED:
            return None
        # A region too large to gain has the points recorded all the same, for the next epoch's.
        splicer = self._splicer(image)
        points = splicer and self._points(splicer)
        if not splicer or not points or part > min(LARGEST_PART * whole, whole - LEAST_SPARED):
            return None
        return splicer.read(points, reduction, bgr, down, across)

    def _splicer(self, image: ImageFile) -> Splicer | None:
        if not (kernels := self._kernels()) or not (scan := read_scan(image.data())):
            return None
        replaced = (scan.width, scan.height) != (image.width, image.height)
        stride = _stride(scan)
        return None if replaced or not stride else Splicer(kernels, scan, stride)

    def _points(self, splicer: Splicer) -> bytes | None:
        key = splicer.key()
        points = self._store.get(key)
        if points is None and self._store.has_room():
            points = splicer.record()
            self._store.put(key, points)  # A flawed file's are empty, so it is not tried again.
        return points


def _stride(scan: Scan) -> int | None:
    """MCUs between points: as few as the file's share allows. None if that is not one a row."""
    in_a_row = (int(SHARE * len(scan.data) - OVERHEAD) // 8 - 1) // scan.rows
    if in_a_row < 1:
        return None
    return max(-(-scan.columns // in_a_row), _CLOSEST // scan.mcu_width)
