"""The rules by which every source's objects are kept, mended or dropped."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from prefetchd.data import outlines
from prefetchd.data.geometry import FARTHEST
from prefetchd.data.index.findings import Kind
from prefetchd.data.outlines import Shape as Shape
from prefetchd.data.targets.boxes import extents
from prefetchd_client.errors import DataError

UNLISTED = -1
LEFT_OUT = -2
NO_BOX = (math.nan,) * 4
_ROUNDING = 0.02  # Files have two decimals, so a box on the edge may pass it by this much.


@dataclass(frozen=True)
class Annotations:
    """Some objects as a source read them, in pixels.

    An owner is an image's position, UNLISTED, or LEFT_OUT for one that is itself reported. The
    functions take an object's number here, and are called only if their answer is needed. `place`
    gives a file, or an image's position, and where in it. `more` gives the object's other kinds of
    target, by name.
    """

    owners: ArrayLike
    labels: ArrayLike
    boxes: ArrayLike
    iscrowd: ArrayLike
    area: ArrayLike
    outline: Callable[[int], Shape]
    keypoints: Callable[[int], Sequence[float]]
    place: Callable[[int], tuple[str | int, str]]
    more: Callable[[int], Mapping[str, Any]] = lambda number: {}


class KeptObjects(NamedTuple):
    """Those of some `Annotations` that cleaning has kept, for each kind of target to store."""

    given: Annotations
    numbers: NDArray[np.intp]  # Each one's number in `given`.
    boxes: NDArray[np.float32]  # Clipped.
    sizes: NDArray[np.float32]  # The (w, h) of each one's image, or 0 if unknown.
    note: Callable[[str, int], None]  # Takes the name of a finding's `Kind`, and a number.


class Cleaner:
    """Decides by their boxes which objects are kept, and notes what it mends or drops."""

    def __init__(self, note: Callable[[Kind, str | int, str], None]) -> None:
        self._note = note
        self._in_pixels = self._in_fractions = False

    def clean(self, given: Annotations, sizes: NDArray[np.int32]) -> KeptObjects:
        """`sizes` are all images', or 0 if unknown."""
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
        clipped = boxes.clip(0, np.tile(np.where(limits > 0, limits, FARTHEST), 2))
        keep = owned & np.isfinite(boxes).all(axis=1) & (extents(clipped) > 0).all(axis=1)
        moved = (abs(clipped - boxes) > _ROUNDING).any(axis=1)
        self._note_each(Kind.EMPTY_BOX, given, owned & ~keep)
        self._note_each(Kind.CLIPPED_BOX, given, keep & moved)
        if not self._in_pixels:
            measured = boxes[keep & (limits > 2).all(axis=1)]
            self._in_pixels = bool((measured >= 2).any())
            self._in_fractions |= bool((measured % 1).any())
        return clipped, keep

    def _note_each(self, kind: Kind, given: Annotations, which: NDArray[np.bool_]) -> None:
        for number in np.flatnonzero(which).tolist():
            self._note(kind, *given.place(number))
