"""The base class of ops, what an op may draw on, and the checks of ops' fields."""

from __future__ import annotations

import math
import random
from typing import TYPE_CHECKING, ClassVar, Literal

import msgspec

from prefetchd.data.scene import Scene, Targets
from prefetchd_client.batches.output import plain, plain_fields
from prefetchd_client.text import brief

if TYPE_CHECKING:
    from prefetchd.data.targets.held import HeldKinds
    from prefetchd.images.image_file import Pixels

MAX_SIDE = 2**14

Size = int | tuple[int, int]
"""A square's side, or (height, width)."""


Partners = Literal["dataset", "batch"]


class Draw(random.Random):
    """An op's random generator, seeded for one sample, and its way to other samples."""

    kinds: HeldKinds
    """The kinds of target that the dataset has."""
    may_mirror = True
    """False if a mirror image would have wrong targets."""

    def up_to(self, most: int) -> int:
        """Draw a whole number from 0 to `most`, or 0 if that is negative."""
        return int(self.random() * (max(0, most) + 1))

    def around(self, centre: float, reach: float) -> float:
        return self.uniform(centre - reach, centre + reach)

    def shared(self, every: int) -> int:
        """Return a large number that all ranks' samples get alike, and that lasts `every` steps."""
        raise NotImplementedError

    def partner(self, among: Partners) -> Scene:
        """Return another sample, as the ops before this one leave it."""
        raise NotImplementedError

    def plain_partner(self, among: Partners) -> Scene:
        """Return another image as it is, and one with objects if a few tries can find one."""
        raise NotImplementedError

    def targets(self, scene: Scene) -> Targets:
        """Return a scene's moved targets, as the recipe would yield them. No pixel is decoded."""
        raise NotImplementedError

    def flatten(self, scene: Scene) -> tuple[Pixels, Targets]:
        """Render a scene now: RGB pixels, and all its moved targets."""
        raise NotImplementedError


class Op(msgspec.Struct, frozen=True, tag=True, forbid_unknown_fields=True):
    """A step of a recipe. An op with a field `p` is applied with that probability.

    Those in `prefetchd.ops` reach the daemon as plain data. Any other is pickled, as a function is.
    """

    mixes: ClassVar[int] = 1
    """How many samples it makes one of."""
    needs: ClassVar[tuple[str, ...]] = ()
    """The kinds of target that it cannot do without."""

    def __post_init__(self) -> None:
        plain_fields(self)
        check_within(0, 1, p=getattr(self, "p", 1))
        if (partners := getattr(self, "partners", "batch")) not in ("dataset", "batch"):
            raise ValueError(f'partners must be "dataset" or "batch", not {brief(partners)}.')
        self.check()

    def check(self) -> None:
        """Raise ValueError for fields that make no sense."""

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        raise NotImplementedError


class Sized(Op, frozen=True):
    """An op whose first field is the size of its result."""

    size: Size

    def check(self) -> None:
        width_and_height(self.size)

    @property
    def width_and_height(self) -> tuple[int, int]:
        return width_and_height(self.size)


def width_and_height(size: object) -> tuple[int, int]:
    match plain(size):
        case int(side) if 0 < side <= MAX_SIDE:
            return side, side
        case (int(height), int(width)) if 0 < height <= MAX_SIDE and 0 < width <= MAX_SIDE:
            return width, height
    raise ValueError(
        f"A size is a whole number from 1 to {MAX_SIDE}, or (height, width), not {brief(size)}."
    )


def check_within(least: float, most: float, **values: object) -> None:
    for name, value in values.items():
        if not isinstance(value, int | float) or not least <= value <= most:
            raise ValueError(f"{name} must be from {least} to {most}, not {brief(value)}.")


def check_range(**ranges: object) -> None:
    for name, value in ranges.items():
        match value:
            case (int() | float() as low, int() | float() as high) if 0 < low <= high < math.inf:
                continue
        raise ValueError(f"{name} must be (low, high), both above 0, not {brief(value)}.")
