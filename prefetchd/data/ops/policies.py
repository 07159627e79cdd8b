"""RandAugment and TrivialAugment: draws from fourteen changes, at torchvision's strengths."""

from __future__ import annotations

from typing import NamedTuple

from prefetchd.data.geometry import Affine
from prefetchd.data.ops.colour import tinted
from prefetchd.data.ops.op import Draw, Op, check_within
from prefetchd.data.scene import Scene

_STRONGEST = 30
_CHANGES = (
    *("none", "shear x", "shear y", "shift x", "shift y", "turn"),
    *("brightness", "saturation", "contrast", "sharpness"),
    *("posterize", "solarize", "autocontrast", "equalize"),
)


class _Limits(NamedTuple):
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


def _change(scene: Scene, draw: Draw, strength: float, limits: _Limits) -> Scene:
    name = _CHANGES[draw.up_to(len(_CHANGES) - 1)]
    signed = strength if draw.random() < 0.5 else -strength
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
