"""Maps one image's boxes, keypoints and masks from a batch's pixels back to the original's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefetchd_client.batches.arrays import Array, cast, filled, library, like


@dataclass(frozen=True)
class Restorer:
    matrix: NDArray[np.float64]  # [2, 3], from the original.
    height: int
    width: int
    mirrored: list[int] | None

    def __call__(self, found: Any) -> Any:
        if not isinstance(found, Mapping):
            return None if found is None else self._boxes(found)
        changes = {"boxes": self._boxes, "keypoints": self._points, "masks": self._masks}
        restored = {k: changes[k](v) if k in changes else v for k, v in found.items()}
        determinant = float(np.linalg.det(self.matrix[:, :2]))
        if "area" in found:
            restored["area"] = found["area"] / abs(determinant)
        if self.mirrored and determinant < 0:
            for name in restored.keys() & {"keypoints", "keypoints_scores"}:
                restored[name] = restored[name][:, self.mirrored]
        return restored

    def _boxes(self, rows: Array) -> Array:
        if len(rows.shape) != 2 or rows.shape[1] < 4:
            raise ValueError(f"Boxes are [n, 4] or wider, xyxy first, not {list(rows.shape)}.")
        module, rows = library(rows), _as_float(rows)
        corners = self._back(rows[:, [0, 2, 0, 2]], rows[:, [1, 1, 3, 3]])
        for axis, (values, side) in enumerate(zip(corners, (self.width, self.height), strict=True)):
            rows[:, axis] = module.amin(values, 1).clip(0, side)
            rows[:, axis + 2] = module.amax(values, 1).clip(0, side)
        return rows

    def _points(self, points: Array) -> Array:
        """One with a visibility of 0 is no point, and stays as it is."""
        points = _as_float(points)
        for axis, values in enumerate(self._back(points[..., 0], points[..., 1])):
            if points.shape[-1] > 2:
                values = library(points).where(points[..., 2] == 0, points[..., axis], values)
            points[..., axis] = values
        return points

    def _back(self, x: Array, y: Array) -> tuple[Array, Array]:
        (a, b), (d, e) = np.linalg.inv(self.matrix[:, :2]).tolist()
        x, y = x - float(self.matrix[0, 2]), y - float(self.matrix[1, 2])
        return a * x + b * y, d * x + e * y

    def _masks(self, masks: Array) -> Array:
        """Bilinear. Masks that are not floats are cut at a half."""
        module, (rows, columns) = library(masks), masks.shape[-2:]
        x, y = np.arange(self.width) + 0.5, np.arange(self.height)[:, None] + 0.5
        across, down = (a * x + b * y + c for a, b, c in self.matrix.tolist())
        inside = (across >= 0) & (across <= columns) & (down >= 0) & (down <= rows)
        taps = [
            (like(row * columns + column, masks, "int64"), like(v * u * inside, masks, "float32"))
            for row, v in _neighbours(down, rows)
            for column, u in _neighbours(across, columns)
        ]
        soft = "float" in str(masks.dtype)
        flat = masks.reshape(-1, rows * columns)
        out = filled((len(flat), self.height, self.width), 0, masks, "float32" if soft else "bool")
        for number, mask in enumerate(flat):
            values = sum(mask[places] * weights for places, weights in taps)
            out[number] = values if soft else module.greater_equal(values, 0.5)
        return cast(out, masks.dtype).reshape(*masks.shape[:-2], self.height, self.width)


def _neighbours(places: NDArray[Any], size: int) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    """The two pixels beside each place along an axis, each with its weight."""
    centred = (places - 0.5).clip(0, size - 1)
    low = np.floor(centred)
    return [(low, 1 - (centred - low)), (np.minimum(low + 1, size - 1), centred - low)]


def _as_float(array: Array) -> Array:
    """A copy, in which a large image's coordinates are exact enough."""
    module = library(array)
    return cast(array, module.float64 if array.dtype == module.float64 else module.float32)
