"""Ops that cut or extend the canvas."""

from __future__ import annotations

import math

from prefetchd.data.ops.op import MAX_SIDE, Draw, Op, Sized, check_range, check_within
from prefetchd.data.ops.resize import ShortSide
from prefetchd.data.scene import Collage, Scene


class CenterCrop(Sized, frozen=True):
    """Cut out the middle, padding all round if the image is smaller.

    Args:
        size: A square's side, or (height, width), in pixels.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.CenterCrop(224)])
    """

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        width, height = self.width_and_height
        left, top = round((scene.width - width) / 2), round((scene.height - height) / 2)
        return scene.cropped(left, top, width, height)


class RandomCrop(Sized, frozen=True):
    """Cut out a random part, padding right and below if the image is smaller.

    Args:
        size: A square's side, or (height, width), in pixels.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.RandomCrop(512)])
    """

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        width, height = self.width_and_height
        return cropped_anywhere(scene, width, height, draw)


class RandomSizeCrop(Op, frozen=True):
    """Resize by the short side, and cut out a part whose sides are drawn apart, as DETR does.

    Args:
        sides: The (low, high) of each side of the part, in pixels. It never leaves the image.
        short: The short side before the cut, or (low, high) to draw it from. None keeps the size.
        step: The short sides that are drawn lie this far apart.
        p: The chance that the op is applied.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.RandomSizeCrop((384, 600), short=(400, 600), step=100, p=0.5)])
    """

    sides: tuple[int, int]
    short: int | tuple[int, int] | None = None
    step: int = 1
    p: float = 1.0

    def check(self) -> None:
        check_range(sides=self.sides)
        ShortSide(1 if self.short is None else self.short, MAX_SIDE, self.step)

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        if self.short:
            scene = ShortSide(self.short, MAX_SIDE, self.step).apply(scene, draw)
        low, high = self.sides
        width, height = (
            min(side, low + draw.up_to(min(side, high) - low))
            for side in (scene.width, scene.height)
        )
        return cropped_anywhere(scene, width, height, draw)


class ZoomOut(Op, frozen=True):
    """Put the image anywhere on a larger canvas, whose `fill` then counts as image.

    Args:
        scale: The (low, high) of the canvas's sides over the image's, from 1 to 16.
        p: The chance that the op is applied.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.ZoomOut((1, 4), p=0.5), ops.Resize(640)])
    """

    scale: tuple[float, float] = (1.0, 4.0)
    p: float = 0.5

    def check(self) -> None:
        check_range(scale=self.scale)
        for factor in self.scale:
            check_within(1, 16, scale=factor)

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        factor = draw.uniform(*self.scale)
        width, height = int(scene.width * factor), int(scene.height * factor)
        left, top = draw.up_to(width - scene.width), draw.up_to(height - scene.height)
        scene = scene.cropped(-left, -top, width, height)
        return scene.showing(Collage([scene], antialias=True))


class Pad(Sized, frozen=True):
    """Pad right and below, to at least `size`, with the `fill` of the recipe's `Output`.

    Args:
        size: A square's side, or (height, width), in pixels.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.Pad(640)])
    """

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        width, height = self.width_and_height
        return scene.cropped(0, 0, max(width, scene.width), max(height, scene.height))


class RandomResizedCrop(Sized, frozen=True):
    """Cut out a random part and resize it to `size`, as torchvision's op of this name does.

    Args:
        size: A square's side, or (height, width), in pixels.
        scale: The (low, high) of the part's share of the area.
        ratio: The (low, high) of its width over its height.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.RandomResizedCrop(224, scale=(0.3, 1.0))])
    """

    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)

    def check(self) -> None:
        super().check()
        check_range(scale=self.scale, ratio=self.ratio)

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        return self._crop(scene, draw).resized(*self.width_and_height)

    def _crop(self, scene: Scene, draw: Draw) -> Scene:
        for _ in range(10):
            area = scene.width * scene.height * draw.uniform(*self.scale)
            ratio = math.exp(draw.uniform(math.log(self.ratio[0]), math.log(self.ratio[1])))
            width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < width <= scene.width and 0 < height <= scene.height:
                return cropped_anywhere(scene, width, height, draw)
        # No draw fitted, so take the middle at the nearest allowed ratio.
        width = max(1, min(scene.width, round(scene.height * self.ratio[1])))
        height = max(1, min(scene.height, round(scene.width / self.ratio[0])))
        left, top = (scene.width - width) // 2, (scene.height - height) // 2
        return scene.cropped(left, top, width, height)


def cropped_anywhere(scene: Scene, width: int, height: int, draw: Draw) -> Scene:
    left, top = draw.up_to(scene.width - width), draw.up_to(scene.height - height)
    return scene.cropped(left, top, width, height)
