"""The rules by which every format's objects are kept, mended or dropped."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from prefetchd.data import outlines
from prefetchd.data.geometry import FARTHEST
from prefetchd.data.index.findings import Kind
from prefetchd.data.targets.boxes import extents
from prefetchd.data.targets.given import Annotations, KeptObjects
from prefetchd_client.errors import DataError

UNLISTED = -1
LEFT_OUT = -2
NO_BOX = (math.nan,) * 4
_ROUNDING = 0.02  # Files have two decimals, so a box on the edge may pass it by this much.


class Cleaner:
    """Decides by their boxes which objects are kept, and notes what it mends or drops."""

    def __init__(self, note: Callable[[Kind, str | int, str], None]) -> None:
        self._note = note
        self._in_pixels = self._in_fractions = False
        # Some images with a box that would fit if they were turned.
        self.sideways: set[int] = set()

    def clean(self, given: Annotations, sizes: NDArray[np.int32]) -> KeptObjects:
        """Return the objects that are kept. `sizes` has each image's (w, h), or 0 if unknown."""
        owners = np.asarray(given.owners, np.int64)
        owned = owners >= 0
        limits = np.zeros((len(owners), 2), np.float32)
        limits[owned] = sizes[owners[owned]]
        self._note_each(Kind.STRAY_ANNOTATION, given, owners == UNLISTED)
        boxes, keep = self._boxes(given, owned, limits)

        def note(kind: str, number: int) -> None:
            self._note(Kind[kind], *given.place(number))

        return KeptObjects(given, np.flatnonzero(keep), boxes[keep], limits[keep], note)

    def finish(self, name: str) -> None:
        if self._in_fractions and not self._in_pixels:
            raise DataError(
                f"Every box in {name} lies within the first pixel of its image, so they seem to "
                "be fractions of the image's size. This format takes pixels, so multiply them by "
                "its width and height. In a table, columns cx, cy, w and h may be fractions."
            )

    def _boxes(
        self, given: Annotations, owned: NDArray[np.bool_], limits: NDArray[np.float32]
    ) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        boxes = np.array(given.boxes, np.float32).reshape(-1, 4)
        absent = owned & (np.isnan(boxes).all(axis=1) | ~boxes.any(axis=1))
        for number in np.flatnonzero(absent).tolist():
            if outline := outlines.usable(given.outline(number), limits[number]):
                boxes[number] = outlines.box_of(outline)
                self._note(Kind.BOX_FROM_OUTLINE, *given.place(number))
        self._note_each(Kind.REVERSED_BOX, given, owned & (extents(boxes) < 0).any(axis=1))
        boxes = np.hstack(
            [np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])]
        )
        clipped = boxes.clip(0, np.tile(np.where(limits > 0, limits, FARTHEST), 2))
        keep = owned & np.isfinite(boxes).all(axis=1) & (extents(clipped) > 0).all(axis=1)
        moved = (abs(clipped - boxes) > _ROUNDING).any(axis=1)
        self._note_each(Kind.EMPTY_BOX, given, owned & ~keep)
        self._note_each(Kind.CLIPPED_BOX, given, keep & moved)
        past = (boxes[:, 2:] > 1.05 * limits).any(axis=1) & (limits > 0).all(axis=1)
        sideways = past & (boxes[:, 2:] <= limits[:, ::-1] + 1).all(axis=1)
        self.sideways.update(np.asarray(given.owners)[sideways][: 64 - len(self.sideways)].tolist())
        if not self._in_pixels:
            measured = boxes[keep & (limits > 2).all(axis=1)]
            self._in_pixels = bool((measured >= 2).any())
            self._in_fractions |= bool((measured % 1).any())
        return clipped, keep

    def _note_each(self, kind: Kind, given: Annotations, which: NDArray[np.bool_]) -> None:
        for number in np.flatnonzero(which).tolist():
            self._note(kind, *given.place(number))
