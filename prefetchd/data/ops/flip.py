"""Mirroring."""

from __future__ import annotations

from prefetchd.data.geometry import Affine
from prefetchd.data.ops.op import Draw, Op
from prefetchd.data.scene import Scene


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
