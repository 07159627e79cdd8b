"""RandAugment and TrivialAugment: random picks from a list of changes of geometry and colour."""

from __future__ import annotations

from typing import NamedTuple

from prefetchd.data.geometry import Affine
from prefetchd.data.ops.colour import tinted
from prefetchd.data.ops.op import Draw, Op, check_within
from prefetchd.data.scene import Scene

_STRONGEST, _TIMM_STRONGEST = 30, 10
_CHANGES = (
    *("none", "shear x", "shear y", "shift x", "shift y", "turn"),
    *("brightness", "saturation", "contrast", "sharpness"),
    *("posterize", "solarize", "autocontrast", "equalize"),
)
_TIMM_CHANGES = (*_CHANGES[1:], "invert", "solarize add")


class _Limits(NamedTuple):
    """How far each change goes at full strength."""

    shear: float
    shift: tuple[float, float]
    degrees: float
    factor: float
    bits_lost: int


class RandAugment(Op, frozen=True):
    """Apply some of torchvision's fourteen changes of geometry and colour, picked at random.

    Args:
        count: How many, up to 16.
        magnitude: The strength of each, out of 30.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.RandAugment(count=2, magnitude=9)])
    """

    count: int = 2
    magnitude: int = 9

    def check(self) -> None:
        check_within(0, 16, count=self.count)
        check_within(0, _STRONGEST, magnitude=self.magnitude)

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        limits = _Limits(0.3, (scene.width * 150 / 331, scene.height * 150 / 331), 30, 0.9, 4)
        for _ in range(self.count):
            scene = _change(scene, draw, self.magnitude / _STRONGEST, limits)
        return scene


class TrivialAugment(Op, frozen=True):
    """Apply one of torchvision's fourteen changes, at a random strength from its wide ranges.

    Example:
        >>> recipe = Recipe([ops.TrivialAugment()])
    """

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        limits = _Limits(0.99, (32, 32), 135, 0.99, 6)
        return _change(scene, draw, draw.up_to(_STRONGEST) / _STRONGEST, limits)


class TimmRandAugment(Op, frozen=True):
    """Apply timm's RandAugment. The defaults are its "rand-m9-mstd0.5-inc1", which DeiT uses.

    Args:
        count: How many of its fifteen changes are picked, up to 16.
        magnitude: The mean strength of each, out of 10.
        spread: The standard deviation of that strength.
        each: The chance that a picked change is applied.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.TimmRandAugment(count=2, magnitude=9)])
    """

    count: int = 2
    magnitude: float = 9
    spread: float = 0.5
    each: float = 0.5

    def check(self) -> None:
        check_within(0, 16, count=self.count)
        check_within(0, _TIMM_STRONGEST, magnitude=self.magnitude, spread=self.spread)
        check_within(0, 1, each=self.each)

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        for name in draw.choices(_TIMM_CHANGES, k=self.count):
            if draw.random() < self.each:
                strength = draw.gauss(self.magnitude, self.spread) / _TIMM_STRONGEST
                scene = timm_change(scene, name, min(max(strength, 0), 1), draw.choice((1, -1)))
        return scene


def timm_change(scene: Scene, name: str, strength: float, sign: int) -> Scene:
    """Apply one of timm's changes, at a strength from 0 to 1."""
    match name:
        case "invert":
            return tinted(scene, "solarize", 0)
        case "posterize":
            return tinted(scene, name, 4 - int(4 * strength))
        case "solarize":
            return tinted(scene, name, 256 - int(256 * strength))
        case "solarize add":
            return tinted(scene, "lighten_shadows", int(110 * strength))
    limits = _Limits(0.3, (0.45 * scene.width, 0.45 * scene.height), 30, 0.9, 4)
    return _named_change(scene, name, sign * strength, limits)


def _change(scene: Scene, draw: Draw, strength: float, limits: _Limits) -> Scene:
    """Apply one of torchvision's changes, picked at random, in a random direction."""
    name = _CHANGES[draw.up_to(len(_CHANGES) - 1)]
    return _named_change(scene, name, strength if draw.random() < 0.5 else -strength, limits)


def _named_change(scene: Scene, name: str, signed: float, limits: _Limits) -> Scene:
    strength = abs(signed)
    centre = Affine.shift(scene.width / 2, scene.height / 2)
    moves = {
        "none": Affine(),
        "shear x": Affine(b=signed * limits.shear),
        "shear y": Affine(d=signed * limits.shear),
        "shift x": Affine(c=int(signed * limits.shift[0])),
        "shift y": Affine(f=int(signed * limits.shift[1])),
        "turn": centre.inverse().then(Affine.turn(signed * limits.degrees)).then(centre),
    }
    if name in moves:
        return scene.mapped(moves[name], scene.width, scene.height)
    arguments: dict[str, list[float]] = {
        "posterize": [8 - round(strength * limits.bits_lost)],
        "solarize": [255 * (1 - strength)],
        "autocontrast": [],
        "equalize": [],
    }
    return tinted(scene, name, *arguments.get(name, [1 + signed * limits.factor]))
