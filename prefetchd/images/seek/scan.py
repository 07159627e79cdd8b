"""One baseline JPEG's scan: records its seek points, and decodes or splices a region from them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefetchd.kernels.library import call

DECODED_REDUCTIONS = 1, 2, 4
_MCU_GROWTH = 40  # Bytes. Splicing may code an MCU's ten DC values again, each 4 bytes longer.
_ADDED_BYTES = 2**14  # More than a splice adds before and after its scan.


class Points(NamedTuple):
    """Where each `stride`th MCU of each row begins. `c/scan.h` has the format of `packed`."""

    stride: int
    packed: bytes


class Splice(NamedTuple):
    """A smaller JPEG, in whose picture the wanted region begins at `x` and `y`."""

    jpeg: bytes
    x: int
    y: int


class Scan(NamedTuple):
    """An MCU is `mcu_width` by `mcu_height` pixels, and there are `columns` by `rows` of them.

    `decodable` is true for the usual kinds of JPEG, which `decode` takes.
    """

    data: bytes
    width: int
    height: int
    mcu_width: int
    mcu_height: int
    columns: int
    rows: int
    components: int
    decodable: bool

    def record(self, stride: int) -> Points:
        """Find the points. None are packed if the scan is flawed."""
        points = np.empty(self.rows * -(-self.columns // stride) + 1, np.int64)
        flawed = call("record_points", self.data, len(self.data), stride, points, points.nbytes)
        return Points(stride, b"" if flawed else points.tobytes())

    def decode(
        self,
        points: Points,
        bgr: bool,
        rows: range,
        columns: range,
        out: NDArray[np.uint8] | None = None,
        reduction: int = 1,
    ) -> NDArray[np.uint8] | None:
        """Return that region as libjpeg-turbo decodes it, or None if only libjpeg can.

        The result is `out`, if that is given: [h, w, 3], or [h, w, 4] for a last channel of 255,
        with contiguous rows. `reduction` is one of DECODED_REDUCTIONS.
        """
        shape = len(rows), len(columns)
        if out is None:
            out = np.empty((*shape, 3), np.uint8)
        elif not _takes_pixels(out, shape):
            raise ValueError(f"{shape} pixels do not fit {out.shape} with strides {out.strides}.")
        region = columns.start, rows.start, columns.start + shape[1], rows.start + shape[0]
        target = out, out.strides[0], out.shape[2]
        failed = call("decode_region", *self._with(points), *region, reduction, bgr, *target)
        return None if failed else out

    def splice(self, points: Points, reduction: int, rows: range, columns: range) -> Splice | None:
        """Return a JPEG with that region of the picture at `reduction`, or None for bad points."""
        left, right = self._columns_to_splice(columns, reduction, points.stride)
        top, bottom = _cover(rows, self.mcu_height, reduction, self.rows)
        growth = (bottom - top) * (right - left) * _MCU_GROWTH
        # At worst every byte is 0xFF, which a JPEG follows with a zero.
        jpeg = np.empty(2 * (len(self.data) + growth) + _ADDED_BYTES, np.uint8)
        length = call("splice_jpeg", *self._with(points), left, top, right, bottom, jpeg, len(jpeg))
        if length < 0:
            return None
        x = columns.start - left * self.mcu_width // reduction
        return Splice(jpeg[:length].tobytes(), x, rows.start - top * self.mcu_height // reduction)

    def _with(self, points: Points) -> tuple[bytes | int, ...]:
        return self.data, len(self.data), points.stride, points.packed, len(points.packed)

    def _columns_to_splice(self, columns: range, reduction: int, stride: int) -> tuple[int, int]:
        left, right = _cover(columns, self.mcu_width, reduction, self.columns)
        # libjpeg does not interpolate the colour of a picture that comes out 4 pixels wide or less.
        while self._width_between(left, right) <= 4 * reduction and right - left < self.columns:
            left, right = max(left - 1, 0), min(right + 1, self.columns)
        # Walking over an MCU costs two fifths of decoding it, so a near point is worth going to.
        further = min(right + -right % stride, self.columns)
        return left, further if 5 * (further - right) < 2 * (right % stride) else right

    def _width_between(self, left: int, right: int) -> int:
        return min(right * self.mcu_width, self.width) - left * self.mcu_width


def read_scan(data: bytes) -> Scan | None:
    """Return None unless the file is 8-bit, sequential and Huffman-coded, with a single scan."""
    layout = np.empty(8, np.int64)
    failed = call("read_layout", data, len(data), layout)
    return None if failed else Scan._make((data, *layout.tolist()))


def _takes_pixels(out: NDArray[np.uint8], shape: tuple[int, int]) -> bool:
    fits = out.shape in ((*shape, 3), (*shape, 4)) and out.strides[1:] == (out.shape[2], 1)
    return fits and out.dtype == np.uint8 and out.flags.writeable


def _cover(pixels: range, mcu_size: int, reduction: int, count: int) -> tuple[int, int]:
    """Return the MCUs, of `count` along one axis, that decide those pixels.

    Subsampled colour is interpolated from its neighbours, so the outermost pixel of a part is off.
    """
    margin, size = int(mcu_size > 8), mcu_size // reduction
    return max((pixels.start - margin) // size, 0), min(-(-(pixels.stop + margin) // size), count)
