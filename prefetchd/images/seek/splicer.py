"""Decodes a region of one JPEG by giving OpenCV a smaller JPEG of just the MCUs that it needs."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import xxhash

from prefetchd.data.kernels.interface import (
    LOOKUP_BITS,
    MCU_BYTES,
    TABLES,
    Kernels,
    Numbers,
)
from prefetchd.images.image_file import Pixels, decode_jpeg
from prefetchd.images.seek.scan import Scan

Spliced = Callable[[], Pixels | None]
"""Decodes the smaller JPEG, and gives the region, or None if OpenCV refuses the header."""

_END = b"\xff\xd9" + bytes(5120)
"""libjpeg-turbo uses its fast Huffman decoder only while 512 bytes are left for each block."""


class Splicer:
    """One file, with a point at every `stride` MCUs of each row."""

    def __init__(self, kernels: Kernels, scan: Scan, stride: int) -> None:
        self._kernels, self._scan, self._stride = kernels, scan, stride
        self._count = scan.rows * -(-scan.columns // stride) + 1
        self._data = np.frombuffer(scan.data, np.uint8)
        lookup = np.empty(TABLES << LOOKUP_BITS, np.uint16)
        stream = np.empty(len(scan.data) + MCU_BYTES, np.uint8)
        self._reading = self._data, scan.plan(stride), lookup, stream

    def key(self) -> bytes:
        """Sixteen bytes that name these points: they depend on every byte of the file."""
        return xxhash.xxh3_128_digest(self._scan.data, self._stride)

    def record(self) -> bytes:
        """The points, or nothing if the scan is flawed."""
        points = np.empty(self._count, np.int64)
        data, plan, lookup, stream = self._reading
        longer = np.empty(2 * len(lookup), np.uint16)  # Leaps repay their table over a whole file.
        flawed = self._kernels.record(data, plan, longer, stream, points) < 0
        return b"" if flawed else points.tobytes()

    def read(
        self, points: bytes, reduction: int, bgr: bool, rows: range, columns: range
    ) -> Spliced | None:
        """That region of the picture at `reduction`. None if the points are unfit."""
        scan = self._scan
        if len(points) != 8 * self._count:
            return None
        left, right = self._columns(columns, reduction)
        top, bottom = _cover(rows, scan.mcu_height, reduction, scan.rows)
        part = self._splice(np.frombuffer(points, np.int64), left, top, right, bottom)
        if part is None:
            return None
        x = columns.start - left * scan.mcu_width // reduction
        y = rows.start - top * scan.mcu_height // reduction
        region = slice(y, y + len(rows)), slice(x, x + len(columns))

        def decode() -> Pixels | None:
            pixels = decode_jpeg(part, reduction, bgr)
            return None if pixels is None else pixels[region]

        return decode

    def _columns(self, columns: range, reduction: int) -> tuple[int, int]:
        scan, stride = self._scan, self._stride
        left, right = _cover(columns, scan.mcu_width, reduction, scan.columns)
        # libjpeg does not interpolate the colour of a picture that comes out 4 pixels wide or less.
        while self._width(left, right) <= 4 * reduction and right - left < scan.columns:
            left, right = max(left - 1, 0), min(right + 1, scan.columns)
        # Walking over an MCU costs two fifths of decoding it, so a near point is worth going to.
        further = min(right + -right % stride, scan.columns)
        return left, further if 5 * (further - right) < 2 * (right % stride) else right

    def _width(self, left: int, right: int) -> int:
        return min(right * self._scan.mcu_width, self._scan.width) - left * self._scan.mcu_width

    def _splice(
        self, points: Numbers, left: int, top: int, right: int, bottom: int
    ) -> bytes | None:
        scan = self._scan
        height = min(bottom * scan.mcu_height, scan.height) - top * scan.mcu_height
        # Each row and each restart opens a run, in whose first MCU every block may grow 4 bytes.
        runs = (bottom - top) * (2 + (right - left) // scan.interval)
        joined = np.empty(len(scan.data) + runs * 4 * len(scan.blocks) // 3 + MCU_BYTES, np.uint8)
        body = np.empty(2 * len(joined), np.uint8)
        cut = np.array([left, top, right, bottom, *scan.spares], np.int64)
        length = self._kernels.splice(*self._reading, points, cut, joined, body)
        if length < 0:
            return None
        return b"".join((scan.header(self._width(left, right), height), body.data[:length], _END))


def _cover(pixels: range, mcu_size: int, reduction: int, count: int) -> tuple[int, int]:
    """The MCUs, of `count` along one axis, that decide those pixels.

    Subsampled colour is interpolated from its neighbours, so the outermost pixel of a part is off.
    """
    margin, size = int(mcu_size > 8), mcu_size // reduction
    return max((pixels.start - margin) // size, 0), min(-(-(pixels.stop + margin) // size), count)
