"""Each object's oriented box. It is four corners in a worker, and five numbers for the user."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from prefetchd.data import geometry, outlines
from prefetchd.data.geometry import EPSILON, FARTHEST
from prefetchd.data.scene import Sight, Targets
from prefetchd.data.targets.given import KeptObjects
from prefetchd.data.targets.kind import BatchForm, Columns, MissingKind, ObjectKind, Returned
from prefetchd.data.targets.placement import Placement, as_float
from prefetchd_client.batches.arrays import like
from prefetchd_client.protocol.layout import Arrays

if TYPE_CHECKING:
    from prefetchd.data.targets.canvas import Canvas

Floats = NDArray[np.floating[Any]]

_SIGNS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
_SQUARE = 1e-3  # Sides that differ by less than this many pixels count as equal.


@dataclass
class OrientedBoxes(ObjectKind):
    """float32 [n, 5]: cx, cy, w, h and the angle, and until then the column `corners`.

    `w` is the longer side. The angle runs from the x axis to it, clockwise as seen, from -π/4 up to
    3π/4, so that no upright box lies where the range wraps.
    """

    name = "oriented_boxes"
    oriented: int = 0  # How many objects have corners or a polygon on file.

    def store(self, objects: KeptObjects) -> Columns:
        """An object with no corners gets the smallest rectangle around its polygons, or its box."""
        rows = objects.boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)
        for row, number, size in zip(rows, objects.numbers.tolist(), objects.sizes, strict=True):
            given = objects.given.more(number).get(self.name)
            if given is None:
                given = _around(outlines.usable(objects.given.outline(number), size))
            if given is not None and (np.abs(given) < FARTHEST).all():
                row[:] = np.reshape(given, (4, 2))
                self.oriented += 1
        return {"corners": np.ascontiguousarray(rows)}

    def join(self, parts: Sequence[OrientedBoxes], path: str) -> OrientedBoxes:
        if not (oriented := sum(own.oriented for own in parts)):
            raise MissingKind(path, "oriented boxes", "oriented")
        return OrientedBoxes(oriented)

    def load(self, stored: Mapping[str, Any]) -> Targets:
        return {"corners": stored["corners"]}

    def move(self, objects: Targets, sight: Sight) -> Targets:
        """A cut box keeps its direction, and shrinks to what is visible."""
        shapes = sight.map(objects["corners"])
        axes, areas = _axes(shapes), _areas(shapes)
        fitted, visible = _fitted(shapes, axes), np.ones(len(shapes))
        boxes = np.concatenate([shapes.min(axis=1), shapes.max(axis=1)], axis=1)
        for number in np.flatnonzero((sight.depths(shapes) < -EPSILON).any(axis=(1, 2))).tolist():
            part = geometry.clipped(shapes[number].tolist(), sight.planes)
            boxes[number] = geometry.bounds(part)
            visible[number] = abs(geometry.signed_area(part)) / (areas[number] or 1)
            if part:
                fitted[number] = _fitted(np.array([part]), axes[number : number + 1])[0]
        return {
            "corners": fitted.astype(np.float32),
            "boxes": np.maximum(boxes, 0).astype(np.float32),
            "area": (areas * visible).astype(np.float32),
            "visible": visible,
        }

    def to_function(self, targets: Targets, height: int, width: int) -> Arrays:
        return {self.name: rows_of(targets["corners"])}

    def from_function(self, returned: Returned) -> Targets:
        return {"corners": corners_of(returned.column(self.name)).astype(np.float32)}

    def pack(self, samples: Sequence[Targets], form: BatchForm) -> Arrays:
        return {self.name: rows_of(np.concatenate([own["corners"] for own in samples]))}

    def restore(self, found: Mapping[str, Any], placement: Placement) -> Targets:
        if len((rows := found[self.name]).shape) != 2 or rows.shape[1] < 5:
            raise ValueError(f"Oriented boxes are [n, 5] or wider, not {list(rows.shape)}.")
        rows = as_float(rows)
        shapes = corners_of(np.array(rows[:, :5].tolist()).reshape(-1, 5))
        shapes = np.stack(placement.back(shapes[..., 0], shapes[..., 1]), axis=-1)
        rows[:, :5] = like(rows_of(_fitted(shapes, _axes(shapes))), rows, "float32")
        return {self.name: rows}

    def draw(self, target: Mapping[str, Any], canvas: Canvas) -> None:
        shapes = corners_of(target[self.name]) * canvas.scale
        for label, shape in zip(target["labels"].tolist(), shapes, strict=True):
            canvas.pen.line(shape[[0, 1, 2, 3, 0]].ravel().tolist(), canvas.colour(label), 2)


def corners_of(rows: Floats) -> Floats:
    """Return corners [n, 4, 2], from rows of cx, cy, w, h and the angle."""
    cos, sin = np.cos(rows[:, 4]), np.sin(rows[:, 4])
    axes = np.stack([cos, sin, -sin, cos], axis=1).reshape(-1, 2, 2)
    return np.asarray(rows[:, None, :2] + (_SIGNS * rows[:, None, 2:4] / 2) @ axes)


def rows_of(rectangles: Floats) -> NDArray[np.float32]:
    """Return rows of cx, cy, w, h and the angle, from corners [n, 4, 2]."""
    shapes = rectangles.astype(np.float64)
    sides = shapes[:, 1:3] - shapes[:, :2]
    lengths, angles = np.hypot(sides[..., 0], sides[..., 1]), np.arctan2(*sides.T[::-1]).T
    longer = np.where(lengths[:, 0] >= lengths[:, 1], angles[:, 0], angles[:, 1])
    period = np.where(abs(lengths[:, 0] - lengths[:, 1]) < _SQUARE, math.pi / 2, math.pi)
    angle = (longer + math.pi / 4) % period - math.pi / 4
    columns = [shapes.mean(axis=1), lengths.max(axis=1), lengths.min(axis=1), angle]
    return np.column_stack(columns).astype(np.float32)


def _axes(shapes: Floats) -> Floats:
    """[n, 2, 2]: unit vectors along and across the side on which the smallest rectangle lies."""
    sides = np.roll(shapes, -1, axis=1) - shapes
    angles = np.arctan2(sides[..., 1], sides[..., 0])
    cos, sin = np.cos(angles), np.sin(angles)
    axes = np.stack([cos, sin, -sin, cos], axis=-1).reshape(-1, 4, 2, 2)
    spans = np.ptp(axes @ shapes.transpose(0, 2, 1)[:, None], axis=-1)
    return np.asarray(axes[np.arange(len(axes)), spans.prod(axis=-1).argmin(axis=1)])


def _fitted(polygons: Floats, axes: Floats) -> Floats:
    """Return the corners of the rectangles with those axes that bound the polygons."""
    along = polygons @ axes.transpose(0, 2, 1)
    low, high = along.min(axis=1, keepdims=True), along.max(axis=1, keepdims=True)
    return np.asarray(np.where(_SIGNS < 0, low, high) @ axes)


def _areas(shapes: Floats) -> Floats:
    (a, b), (c, d) = (shapes[:, 2] - shapes[:, 0]).T, (shapes[:, 3] - shapes[:, 1]).T
    return np.asarray(abs(a * d - b * c) / 2)


def _around(shape: outlines.Shape) -> Any:
    if not shape or isinstance(shape, outlines.Runs):
        return None
    import cv2

    points = np.concatenate(shape).astype(np.float32).reshape(-1, 2)
    return cv2.boxPoints(cv2.minAreaRect(points))
