"""Ops that change colour."""

from __future__ import annotations

import math
from functools import partial

from prefetchd.data.ops.op import Draw, Op, check_range, check_within
from prefetchd.data.scene import Scene

_SMOOTH = ("hsv", "brightness", "saturation", "reorder")


def tinted(scene: Scene, name: str, *arguments: object) -> Scene:
    """Apply a function of `tints`, which is imported late since ranks do without OpenCV."""
    from prefetchd.data.render import tints

    return scene.tinted(partial(getattr(tints, name), *arguments), name in _SMOOTH)


def _jittered(scene: Scene, name: str, reach: float, draw: Draw) -> Scene:
    if name == "hue":
        return tinted(scene, "hsv", round(180 * draw.around(0, reach)), (1, 1), (0, 0))
    return tinted(scene, name, draw.uniform(max(0, 1 - reach), 1 + reach))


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
            scene = _jittered(scene, name, getattr(self, name), draw)
        return scene


class PhotometricDistort(Op, frozen=True):
    """Change brightness, contrast, saturation and hue, each by its own chance, as SSD does.

    Args:
        brightness: Its factor is 1 ± this.
        contrast: Its factor is 1 ± this. It comes second or last, equally often.
        saturation: Its factor is 1 ± this.
        hue: The largest turn, as a fraction of the circle.
        shuffle: Whether the channels may be shuffled too.
        each: The chance of each change.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.PhotometricDistort(each=0.5)])
    """

    brightness: float = 0.125
    contrast: float = 0.5
    saturation: float = 0.5
    hue: float = 0.05
    shuffle: bool = True
    each: float = 0.5

    def check(self) -> None:
        ColorJitter(self.brightness, self.contrast, self.saturation, self.hue)
        check_within(0, 1, each=self.each)

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        names = ["brightness", "saturation", "hue"]
        names.insert(1 if draw.random() < 0.5 else 3, "contrast")
        for name in names:
            if draw.random() < self.each and getattr(self, name):
                scene = _jittered(scene, name, getattr(self, name), draw)
        if self.shuffle and draw.random() < self.each:
            scene = tinted(scene, "reorder", draw.sample(range(3), 3))
        return scene


class SwapChannels(Op, frozen=True):
    """Swap red and blue. For a model that always takes BGR, use `Output(channels="bgr")`.

    Args:
        p: The chance that the op is applied.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.SwapChannels(p=0.1)])
    """

    p: float = 0.5

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        return tinted(scene, "reorder", (2, 1, 0))


class RandomErasing(Op, frozen=True):
    """Fill a random rectangle with noise. Targets stay as they are. Put it after the crop.

    Args:
        p: The chance that the op is applied.
        scale: The (low, high) of the rectangle's share of the area.
        ratio: The (low, high) of its height over its width.
        value: A level from 0 to 255 to fill it with instead.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.RandomResizedCrop(224), ops.RandomErasing(p=0.25)])
    """

    p: float = 0.5
    scale: tuple[float, float] = (0.02, 1 / 3)
    ratio: tuple[float, float] = (0.3, 3.3)
    value: int | None = None

    def check(self) -> None:
        check_range(scale=self.scale, ratio=self.ratio)
        check_within(0, 1, scale=self.scale[1])
        check_within(0, 255, value=self.value or 0)

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        for _ in range(10):
            area = scene.width * scene.height * draw.uniform(*self.scale)
            ratio = math.exp(draw.uniform(*map(math.log, self.ratio)))
            width, height = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < width < scene.width and 0 < height < scene.height:
                left, top = draw.up_to(scene.width - width), draw.up_to(scene.height - height)
                box = left, top, left + width, top + height
                return tinted(scene, "erase", box, self.value, draw.getrandbits(64))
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


class GaussianBlur(Op, frozen=True):
    """Blur by a random amount. Put it after the crop, since `sigma` is in the canvas's pixels.

    Args:
        sigma: The (low, high) of the standard deviation, or one value.
        p: The chance that the op is applied.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.RandomResizedCrop(224), ops.GaussianBlur(p=0.5)])
    """

    sigma: float | tuple[float, float] = (0.1, 2.0)
    p: float = 1.0

    @property
    def _range(self) -> tuple[float, float]:
        return self.sigma if isinstance(self.sigma, tuple) else (self.sigma, self.sigma)

    def check(self) -> None:
        check_range(sigma=self._range)
        check_within(0, 100, sigma=self._range[1])

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        return tinted(scene, "blur", draw.uniform(*self._range))


class Solarize(Op, frozen=True):
    """Invert the levels from a threshold up.

    Args:
        threshold: The lowest level that is inverted, out of 255.
        p: The chance that the op is applied.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.Solarize(p=0.2)])
    """

    threshold: float = 128
    p: float = 1.0

    def check(self) -> None:
        check_within(0, 256, threshold=self.threshold)

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        return tinted(scene, "solarize", self.threshold)
