"""Mirroring, and quarter turns."""

from __future__ import annotations

from prefetchd.data.geometry import Affine
from prefetchd.data.ops.op import Draw, Op
from prefetchd.data.scene import Scene
from prefetchd_client.text import brief


class Flip(Op, frozen=True):
    """Mirror the image. Left and right keypoints swap.

    Args:
        p: The chance that the op is applied.
        vertical: Whether top and bottom swap, instead of left and right.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.Flip(p=0.5)])
    """

    p: float = 0.5
    vertical: bool = False

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        if not draw.may_mirror:
            return scene
        mirror = Affine(e=-1, f=scene.height) if self.vertical else Affine(a=-1, c=scene.width)
        return scene.mapped(mirror, scene.width, scene.height)


class Rotate90(Op, frozen=True):
    """Turn the image anticlockwise by a random number of quarter turns.

    Args:
        turns: The numbers to pick from, from 0 to 3.
        p: The chance that the op is applied.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.Rotate90()])
    """

    turns: tuple[int, ...] = (0, 1, 2, 3)
    p: float = 1.0

    def check(self) -> None:
        if not (isinstance(self.turns, tuple) and self.turns and {*self.turns} <= {0, 1, 2, 3}):
            raise ValueError(f"turns must list numbers from 0 to 3, not {brief(self.turns)}.")

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        for _ in range(draw.choice(self.turns)):
            scene = scene.mapped(Affine(0, 1, 0, -1, 0, scene.width), scene.height, scene.width)
        return scene
