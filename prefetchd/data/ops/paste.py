"""Ops that bring objects of another sample into this one."""

from __future__ import annotations

from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from prefetchd.data.ops.flip import Flip
from prefetchd.data.ops.mix import random_hole, seen_through
from prefetchd.data.ops.op import Draw, Op, Partners, check_within
from prefetchd.data.outlines import union
from prefetchd.data.scene import Collage, Pasted, Scene
from prefetchd.data.targets.boxes import extents, intersections

_HOLES = 3


class CopyPaste(Op, frozen=True):
    """Paste objects of another sample by their masks, which the data must have.

    That sample goes through the earlier ops too, and is resized to this one.

    Args:
        share: The part of its objects that is pasted, those that cover least first. None takes a
            random subset, as "Simple Copy-Paste" does.
        max_cover: An object is not pasted if its box covers more than this of another's.
        mirror: Whether the objects come from the sample's own mirror image instead.
        cut: Whether what they cover is cut from the masks and boxes beneath.
        partners: Where the other images come from: the whole "dataset", or the same "batch", which
            is faster but makes a sample depend on its batch.
        p: The chance that the op is applied.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.ScaleJitter(512), ops.RandomCrop(512), ops.CopyPaste(p=0.5)])
    """

    mixes, needs = 2, ("masks",)
    share: float | None = None
    max_cover: float = 1.0
    mirror: bool = False
    cut: bool = True
    partners: Partners = "dataset"
    p: float = 1.0

    def check(self) -> None:
        check_within(0, 1, share=self.share or 0, max_cover=self.max_cover)

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        if self.mirror:
            other = Flip().apply(scene, draw)
        else:
            other = draw.partner(self.partners).resized(scene.width, scene.height)
        under, over = draw.targets(scene), draw.targets(other)
        over = draw.kinds.select(over, self._chosen(under["boxes"], over, draw))
        if not (cover := union(over["outlines"])).pixels.size:
            return scene
        targets = draw.kinds.paste(under, over, cover, self.cut)
        pixels = scene.showing(Pasted((scene, other), cover))
        (x0, y0, x1, y1), (u0, v0, u1, v1) = scene.unpadded, cover.box
        extent = min(x0, u0), min(y0, v0), max(x1, u1), max(y1, v1)
        return replace(pixels, extent=extent).annotated(targets)

    def _chosen(self, beneath: NDArray[Any], over: dict[str, Any], draw: Draw) -> NDArray[np.bool_]:
        areas = extents(beneath).prod(axis=1)
        covered = (intersections(over["boxes"], beneath) / areas).max(axis=1, initial=0)
        free = np.flatnonzero((covered.clip(max=1) <= self.max_cover) & (over["iscrowd"] == 0))
        if self.share is not None:
            free = free[np.argsort(covered[free], kind="stable")][: round(self.share * len(free))]
        elif len(free):
            free = np.array(draw.sample(free.tolist(), 1 + draw.up_to(len(free) - 1)))
        return np.isin(np.arange(len(covered)), free)


class CutPaste(Op, frozen=True):
    """Paste in a rectangle of another sample, with its objects, where it hides none.

    It is Ultralytics' CutMix for boxes. Nothing is pasted if three random rectangles all touch an
    object, or if no object would come.

    Args:
        partners: Where the other images come from: the whole "dataset", or the same "batch", which
            is faster but makes a sample depend on its batch.
        p: The chance that the op is applied.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.Resize(640), ops.CutPaste(p=0.5)])
    """

    mixes, needs = 2, ("boxes",)
    partners: Partners = "dataset"
    p: float = 1.0

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        holes = np.array([random_hole(scene, 1.0, draw) for _ in range(_HOLES)])
        clear = ~intersections(holes, draw.targets(scene)["boxes"]).any(axis=1)
        if not clear.any():
            return scene
        other = draw.partner(self.partners).resized(scene.width, scene.height)
        patch = seen_through(other, holes[clear][0].tolist())
        if not len(draw.targets(patch)["boxes"]):
            return scene
        return scene.showing(Collage([scene, patch], antialias=True))
