"""Ops that change an image's scale."""

from __future__ import annotations

from prefetchd.data.ops.op import MAX_SIDE, Draw, Op, Sized, check_range, check_within
from prefetchd.data.scene import Scene


class Resize(Sized, frozen=True):
    """Resize to exactly `size`, whatever that does to the aspect.

    Args:
        size: A square's side, or (height, width), in pixels.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.Resize((480, 640))])
    """

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        return scene.resized(*self.width_and_height)


class Fit(Sized, frozen=True):
    """Resize, keeping the aspect, to the largest size that fits in `size`.

    Args:
        size: A square's side, or (height, width), in pixels.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.Fit(640)])
    """

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        return scene.fitted(*self.width_and_height)


class Cover(Sized, frozen=True):
    """Resize, keeping the aspect, to the smallest size that covers `size`.

    Args:
        size: A square's side, or (height, width), in pixels.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.Cover(256)])
    """

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        width, height = self.width_and_height
        # Rounded down, as torchvision does, whose pretrained models were evaluated that way.
        if width * scene.height >= height * scene.width:
            return scene.resized(width, width * scene.height // scene.width)
        return scene.resized(height * scene.width // scene.height, height)


class ShortSide(Op, frozen=True):
    """Resize by the short side, keeping the aspect.

    Args:
        short: Its length, or (low, high) to draw one from.
        long: No side may end up longer than this.
        step: The lengths that are drawn lie this far apart, from `low` up.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.ShortSide((640, 800), long=1333)])
    """

    short: int | tuple[int, int]
    long: int = MAX_SIDE
    step: int = 1

    def check(self) -> None:
        check_range(short=self._range)
        check_within(1, MAX_SIDE, short=self._range[1], long=self.long, step=self.step)

    @property
    def _range(self) -> tuple[int, int]:
        return self.short if isinstance(self.short, tuple) else (self.short, self.short)

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        least, most = self._range
        short, long = sorted((scene.width, scene.height))
        length = least + self.step * draw.up_to((most - least) // self.step)
        return scene.scaled(min(length / short, self.long / long))


class ScaleJitter(Sized, frozen=True):
    """Resize, keeping the aspect, to fit in `size` times a random factor.

    Args:
        size: A square's side, or (height, width), in pixels.
        scale: The (low, high) of that factor.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.ScaleJitter(1024, scale=(0.1, 2.0))])
    """

    scale: tuple[float, float] = (0.1, 2.0)

    def check(self) -> None:
        super().check()
        check_range(scale=self.scale)

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        factor = draw.uniform(*self.scale)
        return scene.fitted(*(side * factor for side in self.width_and_height))


class MultiScale(Op, frozen=True):
    """Resize to a random size that all samples of a step share, on every rank.

    Args:
        sizes: The (low, high) of the long side.
        multiple: Both sides become multiples of this.
        every: How many steps a size lasts.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.MultiScale((480, 800), every=10)])
    """

    sizes: tuple[int, int]
    multiple: int = 32
    every: int = 1

    def check(self) -> None:
        check_range(sizes=self.sizes)
        check_within(1, MAX_SIDE, sizes=self.sizes[1], multiple=self.multiple)
        check_within(1, 2**31, every=self.every)
        if self.sizes[1] // self.multiple * self.multiple < self.sizes[0]:
            raise ValueError(f"No multiple of {self.multiple} lies in sizes={self.sizes}.")

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        least, most = -(-self.sizes[0] // self.multiple), self.sizes[1] // self.multiple
        units = least + draw.shared(self.every) % (most - least + 1)
        long = max(scene.width, scene.height)
        sides = (max(1, round(units * side / long)) for side in (scene.width, scene.height))
        return scene.resized(*(side * self.multiple for side in sides))
