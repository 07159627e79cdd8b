"""The base class `Order`: what the iterator and the client need of any way to choose samples."""

from __future__ import annotations

import operator
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from prefetchd_client.arguments import Arguments, Options
from prefetchd_client.order.checkpoint import READERS, State
from prefetchd_client.order.ranks import current_world, sharding_world
from prefetchd_client.order.steps import Cursor, Epoch, Step
from prefetchd_client.protocol.ordering import Ordering


class OrderedDataset(Protocol):
    """What an order needs to know of the client's dataset."""

    def __len__(self) -> int: ...

    def refresh(self) -> None:
        """Let workers see the dataset as it is now, as DataLoader's do at each `iter()`."""

    def identity(self) -> str:
        """Return the text by which a checkpoint recognises the dataset."""

    def ordering(self) -> Ordering: ...

    def is_stream(self) -> bool: ...

    def mixes(self) -> bool:
        """Whether it is an `ImageData` whose recipe mixes in images from outside the batch."""


class Order(ABC):
    """Decides each epoch's steps, and remembers how far iteration has come.

    An `iter()` calls `begin`, and its first `next()` calls `confirm`. The iterator then moves
    `cursor` past each batch that it yields, so a checkpoint never counts what was only prefetched.
    """

    lookahead: int | None = None
    """How many steps to draw before they are due, if that is not the daemon's to choose."""

    obeys_stop = False
    """Whether a StopIteration from the user's code ends the loop, as it does under DataLoader."""

    def __init__(self, arguments: Arguments, options: Options, dataset: OrderedDataset) -> None:
        self._arguments, self._options, self._dataset = arguments, options, dataset
        self._seed = None if options.seed is None else operator.index(options.seed)
        self.cursor = self.next_start = Cursor(0)
        self._finished: Cursor | None = None  # A loaded state that stood at its epoch's very end.

    @property
    def seed(self) -> int | None:
        """The seed in use, or None until one has been drawn."""
        return self._seed if self._seed is not None else self._default_seed()

    @seed.setter
    def seed(self, seed: int | None) -> None:
        self._seed = seed

    @property
    def sequential(self) -> bool:
        """Whether every epoch visits the samples in the same plain order, as in validation."""
        return False

    @abstractmethod
    def __len__(self) -> int:
        """This rank's steps in a whole epoch."""

    @abstractmethod
    def begin(self) -> Epoch:
        """Return the epoch of a new `iter()`."""

    def confirm(self, epoch: Epoch) -> Epoch:
        """Return that epoch, or another if `set_epoch` came between `iter()` and `next()`.

        Lightning calls them in that order.
        """
        return epoch

    def upcoming(self, epoch: Epoch) -> Epoch | None:
        """Return the epoch after this one, if it is known well enough to prefetch."""
        return None

    def replanned(self, epoch: Epoch, reached: Cursor) -> Epoch | None:
        """Return the rest of a live epoch, if the dataset of `set_dataset` changes it."""
        return None

    def check_new_dataset(self, old: Any) -> None:  # noqa: B027 (most orders suit any dataset)
        """Raise ValueError if this order cannot go on after `set_dataset`."""

    def stand_ins(self, step: Step, slot: int) -> Sequence[Any]:
        """Return the indices that may replace a bad sample of this step."""
        return ()

    def sampler(self, name: str) -> Any:
        """Return what `loader.sampler` or `loader.batch_sampler` is."""
        return getattr(self._arguments, name)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next epoch. Naming that of a state just loaded keeps the place in it."""
        if self._finished and self._finished.epoch == epoch:
            self.next_start = self._finished
        elif self.next_start.epoch != epoch:
            self.next_start = Cursor(epoch)
        self.cursor = self.next_start

    def state(self) -> State:
        """Return the checkpoint. Each order adds its own part."""
        return State(
            data=self._dataset.identity(),
            seed=self.seed,
            shuffle=False,
            rank=current_world()[0],
            shards=sharding_world(self._options.shard)[1],
            epoch=self.cursor.epoch,
            position=self.cursor.position,
            last=self.cursor.last,
            sampler=None,
            readers=READERS,
        )

    def resume(self, plain: Mapping[str, Any]) -> None:
        """Make the next `begin` go on from a checkpoint."""
        saved, present = State.from_dict(plain), self.state()
        saved.check_fits(present)
        self.cursor = cursor = self._restore(saved, present)
        self._finished = cursor if cursor.last else None
        self.next_start = Cursor(cursor.epoch + 1) if cursor.last else cursor

    @abstractmethod
    def _restore(self, saved: State, present: State) -> Cursor:
        """Take up this order's own part of a checkpoint, and give its place."""

    def _default_seed(self) -> int | None:
        return None

    def _began(self, start: Cursor) -> None:
        self.cursor, self.next_start, self._finished = start, Cursor(start.epoch + 1), None

    def _draw_seed(self) -> int:
        """Make the one draw that DataLoader's iterator makes, for its workers' base seed."""
        if not (torch := sys.modules.get("torch")):  # A trainer on another framework.
            return int(np.random.randint(2**63 - 1))
        empty = torch.empty((), dtype=torch.int64)
        return int(empty.random_(generator=self._arguments.generator).item())
