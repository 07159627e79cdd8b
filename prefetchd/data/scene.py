"""A sample as the ops so far would have left it, with no pixel touched yet.

A scene shows a picture through a matrix and a window. A picture is a photo, or is made of scenes,
so however deep they nest, the matrices multiply and each photo is resampled once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from prefetchd.data.geometry import (
    IDENTITY,
    Affine,
    Polygon,
    Rect,
    bounds,
    corners,
    half_planes,
    overlap,
)

if TYPE_CHECKING:
    from prefetchd.data.outlines import Patch
    from prefetchd.images.image_file import Pixels

Targets = dict[str, Any]
"""A sample's targets by name: columns with a row for each object, and values for the image."""

Tint = Callable[["Pixels", bool], None]
"""Changes pixels in place. They are BGR if the second argument is true, and else RGB."""


class FileSource(Protocol):
    """An image file, which only the render step looks into."""

    @property
    def blame(self) -> Callable[[], None]: ...


class Shot(Struct, frozen=True):
    """An image in its annotated frame.

    It is a file, pixels that a user's function returned, or a scene whose targets an op has set.
    """

    source: FileSource | Pixels | Scene
    size: tuple[int, int]
    targets: Targets

    def blame(self) -> None:
        """Have a failure from here on count against the sample that shows this file."""
        if blame := getattr(self.source, "blame", None):
            blame()


class Collage(Struct, frozen=True):
    """Scenes on one canvas, the later on top. Only the first may lie under another."""

    scenes: Sequence[Scene]
    antialias: bool
    fill: int | None = None  # Of what they leave bare, if that is not the recipe's padding.


class Pasted(Struct, frozen=True):
    """The second scene where `cover` is set, and the first elsewhere. It has pixels only."""

    scenes: tuple[Scene, Scene]
    cover: Patch


class Blend(Struct, frozen=True):
    """Two scenes of one size, mixed pixel by pixel."""

    scenes: tuple[Scene, Scene]
    weight: float  # Of the first.


class Tinted(Struct, frozen=True):
    """A `smooth` tint may wait until after the resampling, and then sees only what is visible."""

    scene: Scene
    tint: Tint
    smooth: bool


Picture = Shot | Collage | Pasted | Blend | Tinted


class Sight:
    """How one image lies in a sample: under `matrix`, and seen only inside the convex `window`.

    Objects that end up no larger than `min_side` are dropped.
    """

    def __init__(self, shot: Shot, matrix: Affine, window: Polygon, min_side: float) -> None:
        self.shot, self.matrix, self.window, self.min_side = shot, matrix, window, min_side

    @cached_property
    def planes(self) -> list[tuple[float, float, float]]:
        return half_planes(self.window)

    def map(self, points: NDArray[Any]) -> NDArray[np.float64]:
        """Return where points [..., 2] of the image lie in the sample."""
        a, b, c, d, e, f = self.matrix
        return np.asarray(points @ np.array([[a, d], [b, e]]) + (c, f))

    def depths(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return how far each of the sample's points [..., 2] is inside each side of the window."""
        sides = np.array(self.planes).T
        return np.asarray(points @ sides[:2] + sides[2])


class Scene(Struct, frozen=True):
    """`matrix` maps the picture onto a canvas of `width` by `height`.

    Only `window` of the canvas shows it. The rest is padding, so what was cropped never comes back.
    """

    picture: Picture
    matrix: Affine
    width: int
    height: int
    window: Polygon
    origin: Affine  # From the sample's own image to the picture.
    extent: Rect | None  # What of the canvas is no padding, where that is less than the window.

    @classmethod
    def of(cls, picture: Picture, width: int, height: int) -> Scene:
        whole = corners((0, 0, width, height))
        return cls(picture, IDENTITY, width, height, whole, IDENTITY, None)

    @property
    def from_original(self) -> Affine:
        return self.origin.then(self.matrix)

    @property
    def unpadded(self) -> Rect:
        return self.extent or bounds(self.window)

    def sights(self, min_side: float = 0) -> Iterator[Sight]:
        """Yield each image of the sample, from the bottom up. A hidden one has no window."""
        return self._sights(IDENTITY, corners((0, 0, self.width, self.height)), min_side)

    def _sights(self, outer: Affine, clip: Polygon, min_side: float) -> Iterator[Sight]:
        matrix, window = self.matrix.then(outer), overlap(outer.map(self.window), clip)
        if isinstance(picture := self.picture, Shot):
            yield Sight(picture, matrix, window, min_side)
            return
        for inner in [picture.scene] if isinstance(picture, Tinted) else picture.scenes:
            yield from inner._sights(matrix, window, min_side)

    def mapped(self, change: Affine, width: int, height: int) -> Scene:
        """Move the picture by `change`, onto a new canvas."""
        canvas = corners((0, 0, width, height))
        window = overlap(change.map(self.window), canvas)
        extent = self.extent and bounds(overlap(change.map(corners(self.extent)), canvas))
        matrix = self.matrix.then(change)
        return Scene(self.picture, matrix, width, height, window, self.origin, extent)

    def resized(self, width: int, height: int) -> Scene:
        return self.mapped(Affine.scale(width / self.width, height / self.height), width, height)

    def scaled(self, factor: float) -> Scene:
        return self.resized(max(1, round(self.width * factor)), max(1, round(self.height * factor)))

    def fitted(self, width: float, height: float) -> Scene:
        return self.scaled(min(width / self.width, height / self.height))

    def cropped(self, left: int, top: int, width: int, height: int) -> Scene:
        """Return that rectangle of the canvas, padded where it reaches outside."""
        return self.mapped(Affine.shift(-left, -top), width, height)

    def showing(self, picture: Picture, extent: Rect | None = None) -> Scene:
        """Return the same canvas, filled by a picture that was made of this scene."""
        whole = corners((0, 0, self.width, self.height))
        return Scene(picture, IDENTITY, self.width, self.height, whole, self.from_original, extent)

    def annotated(self, targets: Targets) -> Scene:
        """Return the same pixels, with these moved targets in place of its images' own."""
        shot = Shot(self, (self.width, self.height), targets)
        return self.showing(shot, self.unpadded)

    def tinted(self, tint: Tint, smooth: bool = True) -> Scene:
        return self.showing(Tinted(self, tint, smooth), self.unpadded)
