"""Finds or records a JPEG's seek points, and uses them where that saves time."""

from __future__ import annotations

import xxhash

from prefetchd.images.seek.scan import Points, Scan, Splice, read_scan
from prefetchd.images.seek.store import OVERHEAD, Store
from prefetchd.kernels.build import PLAIN
from prefetchd.kernels.library import instruction_set

SWITCH = "PREFETCHD_SEEK_POINTS"
SHARE = 0.045
"""Of a file's size, the most that its points take on disk."""
LARGEST_PART = 0.8
"""Of the image, the most that is spliced. Beyond it, splicing costs more than it saves."""
LEAST_SPARED = 20_000
"""The pixels whose decoding pays for the fixed cost of using points."""
_CLOSEST = 32  # Pixels between points. Any closer gains nothing.


class Seeker:
    """Keeps JPEG files' seek points in a store, and records those that it lacks.

    None stands for a file that is flawed, unusual, or better decoded whole.
    """

    def __init__(self, store: Store) -> None:
        self._store = store

    def splice(self, data: bytes, reduction: int, rows: range, columns: range) -> Splice | None:
        """Return a smaller JPEG that holds the region of the picture at `reduction`."""
        if not (scan := read_scan(data)):
            return None
        whole, part = scan.width * scan.height, len(rows) * len(columns) * reduction**2
        gains = 0 < part <= min(LARGEST_PART * whole, whole - LEAST_SPARED)
        points = self.points(scan) if gains else None
        return scan.splice(points, reduction, rows, columns) if points else None

    def points(self, scan: Scan) -> Points | None:
        """Return a scan's points. With a full store they are recorded for each use, which pays."""
        if not (stride := _stride(scan)):
            return None
        key = xxhash.xxh3_128_digest(scan.data, stride)
        if (packed := self._store.get(key)) is None:
            packed = scan.record(stride).packed
            if self._store.has_room():
                self._store.put(key, packed)  # A flawed file's are empty, so it is not tried again.
        return Points(stride, packed) if packed else None


def is_worth_decoding(scan: Scan) -> bool:
    """Say whether the kernels can decode this file, and sooner than libjpeg-turbo."""
    is_large = scan.width * scan.height > LEAST_SPARED
    return scan.decodable and is_large and instruction_set() != PLAIN


def _stride(scan: Scan) -> int | None:
    """Return the fewest MCUs between points that the file's share allows, if that is one a row."""
    in_a_row = (int(SHARE * len(scan.data) - OVERHEAD) // 8 - 1) // scan.rows
    if in_a_row < 1:
        return None
    return max(-(-scan.columns // in_a_row), _CLOSEST // scan.mcu_width)
