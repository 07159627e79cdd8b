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


_new = tuple.__new__  # Half the cost of a named tuple's own constructor.


class Rectangle(tuple[Point, Point, Point, Point]):
    """A polygon that is known to be upright, from its top left corner. Most windows are."""

    __slots__ = ()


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
        return _new(cls, (x, 0.0, 0.0, 0.0, y, 0.0))

    @classmethod
    def shift(cls, x: float, y: float) -> Affine:
        return _new(cls, (1.0, 0.0, x, 0.0, 1.0, y))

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
        x, y = p * c + q * f + r, s * c + t * f + u
        return _new(Affine, (p * a + q * d, p * b + q * e, x, s * a + t * d, s * b + t * e, y))

    def shifted(self, x: float, y: float) -> Affine:
        a, b, c, d, e, f = self
        return _new(Affine, (a, b, c + x, d, e, f + y))

    def inverse(self) -> Affine:
        a, b, c, d, e, f = self
        n = a * e - b * d
        x, y = (b * f - e * c) / n, (d * c - a * f) / n
        return _new(Affine, (e / n, -b / n, x, -d / n, a / n, y))

    def map(self, points: Polygon) -> Polygon:
        a, b, c, d, e, f = self
        if type(points) is Rectangle and not (b or d):
            (x0, y0), _, (x1, y1), _ = points
            x0, x1 = (a * x0 + c, a * x1 + c) if a > 0 else (a * x1 + c, a * x0 + c)
            y0, y1 = (e * y0 + f, e * y1 + f) if e > 0 else (e * y1 + f, e * y0 + f)
            return _new(Rectangle, ((x0, y0), (x1, y0), (x1, y1), (x0, y1)))
        return [(a * x + b * y + c, d * x + e * y + f) for x, y in points]

    def is_identity(self) -> bool:
        return math.dist(self, IDENTITY) < EPSILON

    def is_upright(self) -> bool:
        """Tell whether rectangles keep their sides along the axes."""
        return min(abs(self.b) + abs(self.d), abs(self.a) + abs(self.e)) < EPSILON**2


IDENTITY = Affine()


def corners(rect: Sequence[float]) -> Rectangle:
    x0, y0, x1, y1 = rect
    return _new(Rectangle, ((x0, y0), (x1, y0), (x1, y1), (x0, y1)))


def bounds(polygon: Polygon) -> Rect:
    if type(polygon) is Rectangle:
        return polygon[0] + polygon[2]
    x0, y0 = x1, y1 = polygon[0] if polygon else (0.0, 0.0)
    for x, y in polygon:  # Three times as fast as min and max, at this length.
        x0, x1 = x if x < x0 else x0, x if x > x1 else x1
        y0, y1 = y if y < y0 else y0, y if y > y1 else y1
    return x0, y0, x1, y1


def pixels_in(rect: Rect) -> Box:
    """Return the box of the pixels whose centres lie in a rectangle.

    A tie goes one way, so that neighbours leave no seam.
    """
    (x0, y0, x1, y1), half, up = rect, 0.5 + EPSILON, math.ceil
    return up(x0 - half), up(y0 - half), up(x1 - half), up(y1 - half)


def edges(polygon: Polygon) -> Iterable[tuple[Point, Point]]:
    return zip(polygon, [*polygon[1:], *polygon[:1]], strict=True)


def signed_area(polygon: Polygon) -> float:
    twice, (x, y) = 0.0, polygon[-1] if polygon else (0, 0)
    for u, v in polygon:
        twice, x, y = twice + (x * v - u * y), u, v
    return twice / 2


def is_rectangle(polygon: Polygon) -> bool:
    """Tell whether a polygon is a rectangle with its sides along the axes."""
    if type(polygon) is Rectangle or len(polygon) != 4:
        return len(polygon) == 4
    (x0, y0), (x1, y1), (x2, y2), (x3, y3) = polygon
    across = abs(y0 - y1) + abs(x1 - x2) + abs(y2 - y3) + abs(x3 - x0)
    return across < EPSILON or abs(x0 - x1) + abs(y1 - y2) + abs(x2 - x3) + abs(y3 - y0) < EPSILON


def half_planes(window: Polygon) -> list[tuple[float, float, float]]:
    """Return (a, b, c) for each side of a convex window: a point is a x + b y + c inside it."""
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
    """Return what is inside all the half planes, by Sutherland and Hodgman's method."""
    for a, b, c in planes:
        depths = [a * x + b * y + c for x, y in polygon]
        if not depths or min(depths) >= -EPSILON:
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
    """Return the part of a polygon inside a convex window, or no points if it has no area."""
    if type(polygon) is type(window) is Rectangle:
        ((x0, y0), _, (x1, y1), _), ((u0, v0), _, (u1, v1), _) = polygon, window
        x0, y0 = x0 if x0 > u0 else u0, y0 if y0 > v0 else v0
        x1, y1 = x1 if x1 < u1 else u1, y1 if y1 < v1 else v1
        return corners((x0, y0, x1, y1)) if x1 - x0 > EPSILON < y1 - y0 else []
    if not polygon or not window:
        return []
    if type(window) is Rectangle:
        (x0, y0, x1, y1), ((u0, v0), _, (u1, v1), _) = bounds(polygon), window
        if min(x0 - u0, y0 - v0, u1 - x1, v1 - y1) < -EPSILON:
            polygon = clipped(polygon, half_planes(window))
    else:
        polygon = clipped(polygon, half_planes(window))
    if abs(signed_area(polygon)) <= EPSILON:
        return []
    return corners(bounds(polygon)) if is_rectangle(polygon) else polygon
