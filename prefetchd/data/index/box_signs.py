"""Tells whether a dataset's boxes end in a second corner, or in a width and a height."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from prefetchd_client.errors import DataError

_SLACK = 1.05  # Tools let boxes overshoot a little.
_ENOUGH = 10


class BoxSigns:
    """Counts what speaks for and against each reading of four numbers."""

    def __init__(self) -> None:
        self._count = self._not_corners = self._not_sizes = 0
        self._area_of_corners = self._area_of_sizes = 0

    def add(
        self, boxes: NDArray[np.float64], sizes: NDArray[np.int32], area: ArrayLike = 0.0
    ) -> None:
        """Count some boxes, given each one's image's (w, h) and stated area, or 0 if unknown."""
        # At the origin, the two readings are the same.
        telling = np.isfinite(boxes).all(axis=1) & boxes[:, :2].any(axis=1)
        start, end, area = (
            boxes[telling, :2],
            boxes[telling, 2:],
            np.broadcast_to(area, len(boxes))[telling],
        )
        limits = np.where(sizes[telling] > 0, sizes[telling] * _SLACK, np.inf)
        with np.errstate(all="ignore"):
            as_corners = abs((end - start).prod(axis=1) / area - 1) < 0.01
            as_sizes = abs(end.prod(axis=1) / area - 1) < 0.01
            in_far_corner = (start + end == sizes[telling]).all(axis=1)  # Seldom true of a box.
            self._not_sizes += int(((start + end > limits).any(axis=1) | in_far_corner).sum())
        self._count += len(start)
        self._not_corners += int((end < start).any(axis=1).sum())
        self._area_of_corners += int((as_corners & ~as_sizes).sum())
        self._area_of_sizes += int((as_sizes & ~as_corners).sum())

    def refuse_corners(self, path: object) -> None:
        """For a format of sizes: refuse boxes that are corners throughout."""
        by_area = 2 * self._area_of_corners > self._count
        outside = self._count >= _ENOUGH and 4 * self._not_sizes > self._count
        if (by_area or outside) and 100 * self._not_corners <= self._count:  # A few may be wrong.
            why = 'its "area" fits that' if by_area else "as sizes, many reach outside their image"
            raise DataError(
                f"In {path}, each bbox seems to be two corners, [x0, y0, x1, y1]: {why}. COCO's is "
                "[x, y, width, height], so subtract the first corner from the second."
            )

    def refuse_sizes(self, path: object) -> None:
        """For a format of corners: refuse boxes that are sizes throughout."""
        if 5 * self._not_corners >= self._count > max(1, 20 * self._not_sizes):
            raise DataError(
                f"In {path}, xmax and ymax seem to be sizes, a width and a height: "
                f"{self._not_corners:,} of {self._count:,} boxes end before they start. Add xmin "
                'and ymin to them, or for a table pass columns={"xywh": [...]}.'
            )

    def are_corners(self) -> bool | None:
        """Tell whether the boxes end in a second corner. None if the numbers leave it open."""
        if 2 * max(self._area_of_corners, self._area_of_sizes) > self._count:
            return self._area_of_corners > self._area_of_sizes
        if self._not_corners > 10 * self._not_sizes or not self._count:
            return False
        return True if self._not_sizes > 10 * self._not_corners else None
