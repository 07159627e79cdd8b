"""The way back from a batch's pixels to one image's own, for tensors and ndarrays alike."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefetchd_client.batches.arrays import Array, cast, filled, library, like


class Placement(NamedTuple):
    """Where an image of `height` by `width` went in a batch."""

    matrix: NDArray[np.float64]  # [2, 3], from the original.
    height: int
    width: int

    @property
    def determinant(self) -> float:
        """How much areas grew. It is negative for a mirror image."""
        return float(np.linalg.det(self.matrix[:, :2]))

    def back(self, x: Array, y: Array) -> tuple[Array, Array]:
        (a, b), (d, e) = np.linalg.inv(self.matrix[:, :2]).tolist()
        x, y = x - float(self.matrix[0, 2]), y - float(self.matrix[1, 2])
        return a * x + b * y, d * x + e * y

    def resampled(self, masks: Array) -> Array:
        """Resample masks [..., H, W] to the image's size, bilinearly. Integers are cut at 0.5."""
        module, (rows, columns) = library(masks), masks.shape[-2:]
        across, down, inside = self._centres(rows, columns)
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

    def nearest(self, maps: Array, outside: int) -> Array:
        """Resample integers [..., H, W] to the image's size, with `outside` where it was cut."""
        rows, columns = maps.shape[-2:]
        across, down, inside = self._centres(rows, columns)
        y, x = (like(n.clip(0, s - 1), maps, "int64") for n, s in ((down, rows), (across, columns)))
        out = maps[..., y, x]
        out[..., like(~inside, maps, "bool")] = outside
        return out

    def _centres(self, rows: int, columns: int) -> tuple[NDArray[Any], ...]:
        """Where the centre of each of the image's pixels went, and whether that is in the batch."""
        x, y = np.arange(self.width) + 0.5, np.arange(self.height)[:, None] + 0.5
        across, down = (a * x + b * y + c for a, b, c in self.matrix.tolist())
        return across, down, (across >= 0) & (across <= columns) & (down >= 0) & (down <= rows)


def _neighbours(places: NDArray[Any], size: int) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    """Return the two pixels beside each place along an axis, each with its weight."""
    centred = (places - 0.5).clip(0, size - 1)
    low = np.floor(centred)
    return [(low, 1 - (centred - low)), (np.minimum(low + 1, size - 1), centred - low)]


def as_float(array: Array) -> Array:
    """Return a copy in floats, in which a large image's coordinates are exact enough."""
    module = library(array)
    return cast(array, module.float64 if array.dtype == module.float64 else module.float32)
