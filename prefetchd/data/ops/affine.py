"""Rotation, scale, shear and shift in one draw."""

from __future__ import annotations

import math
from typing import Literal

from prefetchd.data.geometry import Affine
from prefetchd.data.ops.op import Draw, Op, Size, check_range, check_within, width_and_height
from prefetchd.data.scene import Scene


class RandomAffine(Op, frozen=True):
    """Turn, scale, shear and shift the image at random.

    Args:
        degrees: The largest turn, either way.
        scale: The (low, high) of the factor.
        shear: The largest shear, in degrees.
        translate: The largest shift, as a fraction of the new size.
        size: Of the result: a side, or (height, width). None keeps the size.
        anchor: The point that stays in place before the shift: the "centre", or the top left
            "corner".

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.RandomAffine(degrees=10, scale=(0.5, 1.5), size=640)])
    """

    degrees: float = 0.0
    scale: tuple[float, float] = (1.0, 1.0)
    shear: float = 0.0
    translate: float = 0.0
    size: Size | None = None
    anchor: Literal["centre", "corner"] = "centre"

    def check(self) -> None:
        check_within(0, 180, degrees=self.degrees)
        check_within(0, 40, shear=self.shear)  # At 45° both ways, the image collapses to a line.
        check_within(0, 1, translate=self.translate)
        check_range(scale=self.scale)
        if self.size is not None:
            width_and_height(self.size)

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        width, height = width_and_height(self.size) if self.size else (scene.width, scene.height)
        anchor = 0.5 if self.anchor == "centre" else 0.0
        factor = draw.uniform(*self.scale)
        across, down = (math.tan(math.radians(draw.around(0, self.shear))) for _ in range(2))
        change = (
            Affine.shift(-anchor * scene.width, -anchor * scene.height)
            .then(Affine.scale(factor, factor))
            .then(Affine.turn(draw.around(0, self.degrees)))
            .then(Affine(b=across, d=down))
            .then(Affine.shift(*(n * draw.around(anchor, self.translate) for n in (width, height))))
        )
        return scene.mapped(change, width, height)
