"""Tells a process whose memory keeps rising from one that warms up or fluctuates."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise

_MOST_POINTS = 32
_PARTS = 4
_FEW_POINTS = 8  # With fewer, a rise must be this many times larger to count.


class GrowthTrend:
    """Keeps a few evenly spread readings of a process's memory, however long it lives.

    `rate` is the rise in bytes for each unit of work. It is 0 unless the memory rose through every
    quarter of the life so far, at a pace that adds up to `least` bytes.
    """

    def __init__(self, least: int) -> None:
        self.rate = 0.0
        self._least = least
        self._points: list[tuple[int, int]] = []
        self._calls, self._stride = 0, 1

    def observe(self, work: int, read_size: Callable[[], int]) -> None:
        """Call it after each batch, with the work so far. It reads the size ever more rarely."""
        self._calls += 1
        if self._calls % self._stride or (self._points and work <= self._points[-1][0]):
            return
        self._points.append((work, read_size()))
        if len(self._points) == _MOST_POINTS:
            self._points, self._stride = self._points[1::2], 2 * self._stride
        self.rate = self._steady_rate(self._points[1:])

    def _steady_rate(self, points: list[tuple[int, int]]) -> float:
        if (count := len(points)) < _PARTS:
            return 0.0
        parts = (points[n * count // _PARTS : (n + 1) * count // _PARTS] for n in range(_PARTS))
        floors = [min(part, key=lambda point: point[1]) for part in parts]
        slopes = [(y1 - y0) / (x1 - x0) for (x0, y0), (x1, y1) in pairwise(floors)]
        least = self._least * (_FEW_POINTS if count < _FEW_POINTS else 1)
        if min(slopes) * (points[-1][0] - points[0][0]) < least:
            return 0.0
        return sorted(slopes)[len(slopes) // 2]
