"""Each object's box, with what always goes with one: its label, its crowd flag and its area."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from prefetchd.data import geometry
from prefetchd.data.geometry import EPSILON, Rect, bounds, signed_area
from prefetchd.data.scene import Sight, Targets
from prefetchd.data.targets.given import KeptObjects
from prefetchd.data.targets.kind import BatchForm, Columns, ObjectKind, Returned
from prefetchd.data.targets.placement import Placement, as_float
from prefetchd_client.batches.arrays import library
from prefetchd_client.protocol.layout import Arrays

if TYPE_CHECKING:
    from prefetchd.data.targets.canvas import Canvas

_COLUMNS = "boxes", "labels", "iscrowd", "area"
_XS, _YS = np.array([0, 2, 2, 0]), np.array([1, 1, 3, 3])  # Of the four corners.


class Boxes(ObjectKind):
    """Pixel xyxy. A moved box bounds what is visible of its four moved corners."""

    name = "boxes"

    def store(self, objects: KeptObjects) -> Columns:
        given, kept, boxes = objects.given, objects.numbers, objects.boxes
        area = np.asarray(given.area, np.float32)[kept]
        return {
            "boxes": boxes,
            "labels": np.asarray(given.labels, np.int32)[kept],
            "iscrowd": np.asarray(given.iscrowd, np.uint8)[kept],
            "area": np.where(np.isfinite(area) & (area > 0), area, extents(boxes).prod(axis=1)),
        }

    def load(self, stored: Mapping[str, Any]) -> Targets:
        crowds = stored["iscrowd"].astype(np.int64)
        return {name: stored[name] for name in _COLUMNS} | {"iscrowd": crowds}

    def move_all(self, objects: Targets, sights: Sequence[Sight]) -> Targets:
        """Cutting to the window's bounds is all it takes, unless the box or window is slanted."""
        owners, stored = objects["sight"], objects["boxes"].T
        facts = np.array([(*sight.matrix, *bounds(sight.window)) for sight in sights])[owners].T
        (a, b, c, d, e, f), low, high = facts[:6], facts[6:8], facts[8:]
        x, y = stored[_XS], stored[_YS]
        shapes = np.array([a * x + b * y + c, d * x + e * y + f])
        least, most = shapes.min(axis=1), shapes.max(axis=1)
        cut = np.array([least, most]).clip(low, high)
        (width, height), whole = cut[1] - cut[0], (most - least).prod(axis=0)
        boxes, visible = cut.reshape(4, -1).T, width * height / np.maximum(whole, EPSILON**2)
        slanted = [not (s.matrix.is_upright() and geometry.is_rectangle(s.window)) for s in sights]
        if len(numbers := np.flatnonzero(np.array(slanted)[owners] & (visible > 0))):
            own = [sights[owner].planes for owner in owners[numbers].tolist()]
            boxes[numbers], visible[numbers] = _clipped(shapes.T[numbers], own)
        area = (objects["area"] * abs(a * e - b * d) * visible).astype(np.float32)
        boxes = np.maximum(boxes, 0).astype(np.float32, order="C")
        return {"boxes": boxes, "area": area, "visible": visible}

    def to_function(self, targets: Targets, height: int, width: int) -> Arrays:
        return {name: targets[name].copy() for name in ("boxes", "labels", "iscrowd")}

    def from_function(self, returned: Returned) -> Targets:
        """A function may forget `iscrowd`, unless that leaves it unclear."""
        count, crowds = len(returned.target["boxes"]), returned.given["iscrowd"]
        if len(returned.target.get("iscrowd", ())) != count:
            if crowds.any() and count != len(crowds) and count:
                what = "other boxes, but not which are crowds. Return their iscrowd too"
                raise returned.wrong(what)
            returned.target["iscrowd"] = crowds if count == len(crowds) else np.zeros(count)
        columns = {name: returned.column(name) for name in ("boxes", "labels", "iscrowd")}
        return columns | {"area": extents(columns["boxes"]).prod(axis=1)}

    def pack(self, samples: Sequence[Targets], form: BatchForm) -> Arrays:
        return {name: np.concatenate([own[name] for own in samples]) for name in _COLUMNS}

    def assemble(self, packed: Mapping[str, Any]) -> Targets:
        return {name: packed[name] for name in _COLUMNS}

    def restore(self, found: Mapping[str, Any], placement: Placement) -> Targets:
        if len((rows := found["boxes"]).shape) != 2 or rows.shape[1] < 4:
            raise ValueError(f"Boxes are [n, 4] or wider, xyxy first, not {list(rows.shape)}.")
        module, rows = library(rows), as_float(rows)
        corners = placement.back(rows[:, [0, 2, 0, 2]], rows[:, [1, 1, 3, 3]])
        for axis, side in enumerate((placement.width, placement.height)):
            rows[:, axis] = module.amin(corners[axis], 1).clip(0, side)
            rows[:, axis + 2] = module.amax(corners[axis], 1).clip(0, side)
        return {"boxes": rows}

    def draw(self, target: Mapping[str, Any], canvas: Canvas) -> None:
        boxes, labels = (target["boxes"] * canvas.scale).tolist(), target["labels"].tolist()
        for label, box, crowd in zip(labels, boxes, target["iscrowd"], strict=True):
            if "oriented_boxes" not in target:
                canvas.pen.rectangle(box, outline=canvas.colour(label), width=1 if crowd else 2)
            canvas.tag(label, box[0], box[1], " (crowd)" if crowd else "")


def _clipped(
    shapes: NDArray[np.float64], windows: Sequence[list[tuple[float, float, float]]]
) -> tuple[list[Rect], list[float]]:
    """Of shapes [n, 4, 2], each in a window: the bounds of what is left, and its share."""
    rects, shares = [], []
    for whole, planes in zip(shapes.tolist(), windows, strict=True):
        (x0, y0), (x1, y1), (x2, y2), (x3, y3) = whole
        crossed = [
            (a, b, c)
            for a, b, c in planes
            if min(a * x0 + b * y0, a * x1 + b * y1, a * x2 + b * y2, a * x3 + b * y3) + c < 0
        ]
        part = geometry.clipped(whole, crossed) if crossed else whole
        rects.append(bounds(part))
        shares.append(1 if part is whole else signed_area(part) / (signed_area(whole) or 1))
    return rects, shares


def extents(boxes: NDArray[np.float32]) -> NDArray[np.float32]:
    return boxes[:, 2:] - boxes[:, :2]


def intersections(some: NDArray[Any], others: NDArray[Any]) -> NDArray[Any]:
    """Return [n, m]: the area that each of some boxes shares with each of the others."""
    low = np.maximum(some[:, None, :2], others[:, :2])
    return np.asarray((np.minimum(some[:, None, 2:], others[:, 2:]) - low).clip(0).prod(axis=2))


def is_large(boxes: NDArray[np.float32], min_side: float) -> NDArray[np.bool_]:
    return np.asarray((extents(boxes) > max(min_side, 1e-3)).all(axis=1))
