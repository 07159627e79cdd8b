"""Ops that change colour."""

from __future__ import annotations

from functools import partial

from prefetchd.data.ops.op import Draw, Op, check_within
from prefetchd.data.scene import Scene

_SMOOTH = ("hsv", "brightness", "saturation")


def tinted(scene: Scene, name: str, *arguments: object) -> Scene:
    """By a function of `tints`, which is imported late since ranks do without OpenCV."""
    from prefetchd.data.render import tints

    return scene.tinted(partial(getattr(tints, name), *arguments), name in _SMOOTH)


class HSV(Op, frozen=True):
    """Add random offsets to hue, saturation and value, as YOLOX does.

    Args:
        hue: The largest offset, on a circle of 180.
        saturation: The largest offset, out of 255.
        value: The largest offset, out of 255.
        each: The chance that each of the three is applied.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.HSV(hue=5, saturation=30, value=30)])
    """

    hue: float = 5
    saturation: float = 30
    value: float = 30
    each: float = 0.5

    def check(self) -> None:
        check_within(0, 90, hue=self.hue)
        check_within(0, 255, saturation=self.saturation, value=self.value)
        check_within(0, 1, each=self.each)

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        turn, *offsets = (
            int(draw.around(0, reach)) * (draw.random() < self.each)
            for reach in (self.hue, self.saturation, self.value)
        )
        return tinted(scene, "hsv", turn, (1, 1), offsets) if turn or any(offsets) else scene


class HSVGain(Op, frozen=True):
    """Turn the hue, and scale saturation and value, at random, as Ultralytics does.

    Args:
        hue: The largest turn, as a fraction of the circle.
        saturation: Its factor is 1 ± this.
        value: Its factor is 1 ± this.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.HSVGain(0.015, 0.7, 0.4)])
    """

    hue: float = 0.015
    saturation: float = 0.7
    value: float = 0.4

    def check(self) -> None:
        check_within(0, 0.5, hue=self.hue)
        check_within(0, 1, saturation=self.saturation, value=self.value)

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        gains = draw.around(1, self.saturation), draw.around(1, self.value)
        return tinted(scene, "hsv", round(180 * draw.around(0, self.hue)), gains, (0, 0))


class ColorJitter(Op, frozen=True):
    """Change brightness, contrast, saturation and hue at random, in a random order.

    Args:
        brightness: Its factor is 1 ± this.
        contrast: Its factor is 1 ± this.
        saturation: Its factor is 1 ± this.
        hue: The largest turn, as a fraction of the circle.
        p: The chance that the op is applied.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.ColorJitter(0.4, 0.4, 0.4, p=0.8)])
    """

    brightness: float = 0.0
    contrast: float = 0.0
    saturation: float = 0.0
    hue: float = 0.0
    p: float = 1.0

    def check(self) -> None:
        check_within(0, 0.5, hue=self.hue)
        check_within(
            0, 10, brightness=self.brightness, contrast=self.contrast, saturation=self.saturation
        )

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        names = [n for n in ("brightness", "contrast", "saturation", "hue") if getattr(self, n)]
        for name in sorted(names, key=lambda _: draw.random()):
            reach = getattr(self, name)
            if name == "hue":
                scene = tinted(scene, "hsv", round(180 * draw.around(0, reach)), (1, 1), (0, 0))
            else:
                scene = tinted(scene, name, draw.uniform(max(0, 1 - reach), 1 + reach))
        return scene


class Grayscale(Op, frozen=True):
    """Make the three channels equal. For one channel, use `Output(channels="gray")`.

    Args:
        p: The chance that the op is applied.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.Grayscale(p=0.2)])
    """

    p: float = 1.0

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        return tinted(scene, "saturation", 0.0)
