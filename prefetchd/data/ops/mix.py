"""Ops that make one sample of several images."""

from __future__ import annotations

import math

from msgspec.structs import replace

from prefetchd.data.geometry import Box, corners
from prefetchd.data.ops.flip import Flip
from prefetchd.data.ops.op import Draw, Op, Partners, Sized, check_range, check_within
from prefetchd.data.scene import Blend, Collage, Scene

_LEAST_ALPHA, _MOST_ALPHA = 0.01, 1000


class Mosaic(Sized, frozen=True):
    """Join four samples, each fitted to `size`, on a canvas of twice that size.

    Follow it with `RandomAffine(size=size)`. The other three go through the earlier ops too.

    Args:
        size: A square's side, or (height, width), in pixels.
        partners: Where the other images come from: the whole "dataset", or the same "batch", which
            is faster but makes a sample depend on its batch.
        p: The chance that the op is applied.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.Mosaic(640)])
    """

    mixes = 4
    partners: Partners = "dataset"
    p: float = 1.0

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        width, height = self.width_and_height
        x, y = (int(draw.uniform(0.5, 1.5) * side) for side in (width, height))
        tiles: list[Scene] = []
        for right, below in ((False, False), (True, False), (False, True), (True, True)):
            tile = (draw.partner(self.partners) if tiles else scene).fitted(width, height)
            left, top = x if right else x - tile.width, y if below else y - tile.height
            tiles.append(tile.cropped(-left, -top, 2 * width, 2 * height))
        return tiles[0].showing(Collage(tiles, antialias=False))


class Overlay(Op, frozen=True):
    """Blend half and half with one more image that has objects: YOLOX's mixup.

    That image skips the earlier ops. It is fitted to the canvas, scaled, perhaps flipped, and
    cut.

    Args:
        scale: The (low, high) of its scale.
        flip: The chance that it is mirrored.
        partners: Where the other images come from: the whole "dataset", or the same "batch", which
            is faster but makes a sample depend on its batch.
        p: The chance that the op is applied.
        fill: The value around it where it has shrunk, which YOLOX has as 0. None is the recipe's.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.Overlay(scale=(0.5, 1.5))])
    """

    mixes = 2
    scale: tuple[float, float] = (0.5, 1.5)
    flip: float = 0.5
    partners: Partners = "dataset"
    p: float = 1.0
    fill: int | None = None

    def check(self) -> None:
        check_range(scale=self.scale)
        check_within(0, 255, fill=self.fill or 0)
        check_within(0, 1, flip=self.flip)

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        size = scene.width, scene.height
        other = draw.plain_partner(self.partners).fitted(*size).cropped(0, 0, *size)
        if self.fill is not None:  # What pads it to the canvas keeps the recipe's value.
            other = other.showing(Collage([other], antialias=False))
        other = other.scaled(draw.uniform(*self.scale))
        if draw.random() < self.flip:
            other = Flip().apply(other, draw)
        left, top = draw.up_to(other.width - scene.width), draw.up_to(other.height - scene.height)
        other = other.cropped(left, top, *size)
        other = other.showing(Collage([other], antialias=False, fill=self.fill))
        return scene.showing(Blend((scene, other), 0.5))


class MixUp(Op, frozen=True):
    """Blend with another sample. Classes become soft labels, and objects of both are kept.

    Args:
        alpha: Of the Beta(alpha, alpha) distribution that the share is drawn from.
        partners: Where the other images come from: the whole "dataset", or the same "batch", which
            is faster but makes a sample depend on its batch.
        p: The chance that the op is applied.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.MixUp(alpha=0.2)])
    """

    mixes = 2
    alpha: float = 0.2
    partners: Partners = "dataset"
    p: float = 1.0

    def check(self) -> None:
        check_within(_LEAST_ALPHA, _MOST_ALPHA, alpha=self.alpha)

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        other = draw.partner(self.partners).resized(scene.width, scene.height)
        return scene.showing(Blend((scene, other), draw.betavariate(self.alpha, self.alpha)))


class CutMix(MixUp, frozen=True):
    """Paste in a rectangle of another sample, which gives soft labels. Not for data with boxes.

    Args:
        alpha: Of the Beta(alpha, alpha) distribution that the share is drawn from.
        partners: Where the other images come from: the whole "dataset", or the same "batch", which
            is faster but makes a sample depend on its batch.
        p: The chance that the op is applied.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.CutMix(alpha=1.0)])
    """

    alpha: float = 1.0

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        width, height = scene.width, scene.height
        other = draw.partner(self.partners).resized(width, height)
        patch = seen_through(other, random_hole(scene, self.alpha, draw))
        return scene.showing(Collage([scene, patch], antialias=True))


class MixUpOrCutMix(Op, frozen=True):
    """Apply `MixUp` or `CutMix`, equally often. Not for data with boxes.

    Args:
        mixup: The alpha of `MixUp`.
        cutmix: The alpha of `CutMix`.
        partners: Where the other images come from: the whole "dataset", or the same "batch", which
            is faster but makes a sample depend on its batch.
        p: The chance that the op is applied.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.MixUpOrCutMix(mixup=0.8, cutmix=1.0)])
    """

    mixes = 2
    mixup: float = 0.2
    cutmix: float = 1.0
    partners: Partners = "dataset"
    p: float = 1.0

    def check(self) -> None:
        check_within(_LEAST_ALPHA, _MOST_ALPHA, mixup=self.mixup, cutmix=self.cutmix)

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        kind, alpha = (MixUp, self.mixup) if draw.random() < 0.5 else (CutMix, self.cutmix)
        return kind(alpha, self.partners).apply(scene, draw)


def random_hole(scene: Scene, alpha: float, draw: Draw) -> Box:
    """Draw CutMix's rectangle, which may have no area."""
    width, height = scene.width, scene.height
    reach = math.sqrt(draw.betavariate(alpha, alpha)) / 2
    x, y = draw.up_to(width - 1), draw.up_to(height - 1)
    across, down = int(reach * width), int(reach * height)
    return max(0, x - across), max(0, y - down), min(width, x + across), min(height, y + down)


def seen_through(scene: Scene, hole: Box) -> Scene:
    """Return the scene with only that rectangle showing, to be laid over another."""
    return replace(scene.showing(Collage([scene], antialias=True)), window=corners(hole))
