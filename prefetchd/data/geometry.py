"""The one matrix that all geometric ops compose, and the convex windows that it moves.

Coordinates are continuous: pixel (0, 0) covers the square from (0, 0) to (1, 1).
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

Rect = tuple[float, float, float, float]
Box = tuple[int, int, int, int]
Point = tuple[float, float]
Polygon = Sequence[Point]

EPSILON = 1e-6
FARTHEST = 2.0**24  # Beyond it, float32 cannot tell pixels apart.


class Affine(NamedTuple):
    """(x, y) goes to (a x + b y + c, d x + e y + f). Plain floats beat NumPy at this size."""

    a: float = 1.0
    b: float = 0.0
    c: float = 0.0
    d: float = 0.0
    e: float = 1.0
    f: float = 0.0

    @classmethod
    def scale(cls, x: float, y: float) -> Affine:
        return cls(a=x, e=y)

    @classmethod
    def shift(cls, x: float, y: float) -> Affine:
        return cls(c=x, f=y)

    @classmethod
    def turn(cls, degrees: float) -> Affine:
        """Anticlockwise, as seen."""
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        return cls(cos, sin, 0, -sin, cos, 0)

    @property
    def determinant(self) -> float:
        return self.a * self.e - self.b * self.d

    def then(self, after: Affine) -> Affine:
        a, b, c, d, e, f = self
        p, q, r, s, t, u = after
        return Affine(
            p * a + q * d,
            p * b + q * e,
            p * c + q * f + r,
            s * a + t * d,
            s * b + t * e,
            s * c + t * f + u,
        )

    def inverse(self) -> Affine:
        a, b, c, d, e, f = self
        n = self.determinant
        return Affine(e / n, -b / n, (b * f - e * c) / n, -d / n, a / n, (d * c - a * f) / n)

    def map(self, points: Iterable[Point]) -> Polygon:
        a, b, c, d, e, f = self
        return [(a * x + b * y + c, d * x + e * y + f) for x, y in points]

    def is_identity(self) -> bool:
        return math.dist(self, Affine()) < EPSILON

    def is_upright(self) -> bool:
        """Whether rectangles keep their sides along the axes."""
        return min(abs(self.b) + abs(self.d), abs(self.a) + abs(self.e)) < EPSILON**2


def corners(rect: Sequence[float]) -> Polygon:
    x0, y0, x1, y1 = rect
    return [(x0, y0), (x1, y0), (x1, y1), (x0, y1)]


def bounds(polygon: Polygon) -> Rect:
    x0, y0 = x1, y1 = polygon[0] if polygon else (0.0, 0.0)
    for x, y in polygon:  # Three times as fast as min and max, at this length.
        x0, x1 = x if x < x0 else x0, x if x > x1 else x1
        y0, y1 = y if y < y0 else y0, y if y > y1 else y1
    return x0, y0, x1, y1


def pixels_in(rect: Rect) -> Box:
    """Those whose centres it holds. A tie goes one way, so that neighbours leave no seam."""
    x0, y0, x1, y1 = (math.ceil(edge - 0.5 - EPSILON) for edge in rect)
    return x0, y0, x1, y1


def edges(polygon: Polygon) -> Iterable[tuple[Point, Point]]:
    return zip(polygon, [*polygon[1:], *polygon[:1]], strict=True)


def signed_area(polygon: Polygon) -> float:
    return sum(x * v - u * y for (x, y), (u, v) in edges(polygon)) / 2


def is_rectangle(polygon: Polygon) -> bool:
    """With its sides along the axes."""
    if len(polygon) != 4:
        return False
    (x0, y0), (x1, y1), (x2, y2), (x3, y3) = polygon
    across = abs(y0 - y1) + abs(x1 - x2) + abs(y2 - y3) + abs(x3 - x0)
    return across < EPSILON or abs(x0 - x1) + abs(y1 - y2) + abs(x2 - x3) + abs(y3 - y0) < EPSILON


def half_planes(window: Polygon) -> list[tuple[float, float, float]]:
    """For each side of a convex window, (a, b, c): a point is a x + b y + c inside it."""
    if is_rectangle(window):
        x0, y0, x1, y1 = bounds(window)
        return [(1, 0, -x0), (0, 1, -y0), (-1, 0, x1), (0, -1, y1)]
    sign = math.copysign(1, signed_area(window))
    planes = []
    for (x, y), (u, v) in edges(window):
        if (length := math.hypot(u - x, v - y)) > EPSILON:
            a, b = sign * (y - v) / length, sign * (u - x) / length
            planes.append((a, b, -a * x - b * y))
    return planes


def clipped(polygon: Polygon, planes: Iterable[tuple[float, float, float]]) -> Polygon:
    """What is inside all the half planes, by Sutherland and Hodgman's method."""
    for a, b, c in planes:
        depths = [a * x + b * y + c for x, y in polygon]
        if min(depths, default=0) >= -EPSILON:
            continue
        kept = []
        (u, v), before = polygon[-1], depths[-1]
        for (x, y), depth in zip(polygon, depths, strict=True):
            if (before > 0) != (depth > 0):
                part = before / (before - depth)
                kept.append((u + part * (x - u), v + part * (y - v)))
            if depth > 0:
                kept.append((x, y))
            u, v, before = x, y, depth
        polygon = kept
    return polygon


def overlap(polygon: Polygon, window: Polygon) -> Polygon:
    """Empty if it has no area."""
    if is_rectangle(window) and is_rectangle(polygon):
        (x0, y0, x1, y1), (u0, v0, u1, v1) = bounds(polygon), bounds(window)
        x0, y0, x1, y1 = max(x0, u0), max(y0, v0), min(x1, u1), min(y1, v1)
        return corners((x0, y0, x1, y1)) if min(x1 - x0, y1 - y0) > EPSILON else []
    both = clipped(polygon, half_planes(window)) if window else []
    return both if abs(signed_area(both)) > EPSILON else []
