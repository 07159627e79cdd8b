"""Ops that cut or extend the canvas."""

from __future__ import annotations

import math

from prefetchd.data.ops.op import Draw, Sized, check_range
from prefetchd.data.scene import Scene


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

    crops = True

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        width, height = self.width_and_height
        left, top = draw.up_to(scene.width - width), draw.up_to(scene.height - height)
        return scene.cropped(left, top, width, height)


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

    crops = True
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
                left, top = draw.up_to(scene.width - width), draw.up_to(scene.height - height)
                return scene.cropped(left, top, width, height)
        # No draw fitted, so take the middle at the nearest allowed ratio.
        width = max(1, min(scene.width, round(scene.height * self.ratio[1])))
        height = max(1, min(scene.height, round(scene.width / self.ratio[0])))
        left, top = (scene.width - width) // 2, (scene.height - height) // 2
        return scene.cropped(left, top, width, height)
