"""What every order gives: epochs of steps, and the places between them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from prefetchd_client.protocol.seeds import hash_of

PARTNERS = 256
"""How many indices a step offers as partners, where its order covers a part of the dataset."""


class Cursor(NamedTuple):
    """A place between two steps, which is all that a checkpoint needs.

    In a plan, `position` counts the whole world's samples. With a sampler it counts this rank's
    steps, `trace` is a checksum of their indices, and `start` is how the sampler stood at first.
    In a stream it counts steps too, and `start` is how far each lane has come.
    """

    epoch: int
    position: int = 0
    last: bool = False  # The epoch has no further step.
    trace: int | None = None
    start: Any = None


class Step(NamedTuple):
    """What one batch is made of, and where the order stands once it has been yielded."""

    indices: list[Any]
    seeds: list[int]
    after: Cursor
    given: Any = None  # What a batch sampler gave, if that was no list.
    nearby: list[Any] | None = None  # Other indices of a sampler's, to stand in for bad ones.
    shared: tuple[int, int] = (0, 0)  # A key and the step's number, the same on all ranks.
    partners: list[Any] | None = None  # If given, all that a mosaic or a mix may bring in.

    def neighbours(self, slot: int) -> list[Any]:
        """Return the batch's indices other than the one at `slot`, and then the nearby ones."""
        return [*self.indices[:slot], *self.indices[slot + 1 :], *(self.nearby or ())]


@dataclass(frozen=True)
class Epoch:
    """The steps of one `iter()`. Two equal epochs have the same steps."""

    start: Cursor
    steps: Iterator[Step] = field(compare=False)
    plan: object = field(default_factory=object)  # What, with `start`, decides the steps.


def shared_key(epoch: int) -> int:
    """Return a seed for what all ranks must draw alike. It leaves out `seed`, which may differ."""
    return hash_of("steps", epoch)
