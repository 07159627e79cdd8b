"""Which samples a rank gets at each step of an epoch, and their seeds.

An epoch is one sequence of positions for the whole world. Rank r of W takes positions r, r + W,
..., so step k of all ranks together covers the same positions for any W with the same global batch.
Changing anything here changes what users' seeds and checkpoints mean.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefetchd_client.order.steps import Cursor, Step, shared_key
from prefetchd_client.protocol.ordering import REPEAT_UNIT, Ordering
from prefetchd_client.protocol.seeds import hash_of, seeds_at


@dataclass(frozen=True)
class Plan:
    """All that decides a rank's steps in any epoch of the client's own order."""

    size: int  # Of an epoch, which repeats make longer, and images that are left out shorter.
    batch_size: int
    shuffle: bool
    drop_last: bool
    even: bool
    seed: int
    rank: int
    world: int
    ordering: Ordering = Ordering()  # noqa: RUF009 (it is frozen)

    def __len__(self) -> int:
        return self._steps_in(self.positions())

    def positions(self, start: int = 0) -> range:
        """This rank's part of the epoch from `start` on."""
        end = self.size
        if self.even:
            left = max(0, end - start)
            end += -(left % self.world) if self.drop_last else -left % self.world
        return range(start + self.rank, end, self.world)

    def steps(self, cursor: Cursor) -> Iterator[Step]:
        positions = self.positions(cursor.position)
        order = self._order(cursor.epoch)
        key = hash_of("samples", self.seed, cursor.epoch)
        stride, shared = self.batch_size * self.world, shared_key(cursor.epoch)
        # What it takes for some rank to have another step.
        least = 1 if not self.drop_last else stride - (0 if self.even else self.world - 1)
        for step in range(self._steps_in(positions)):
            batch = positions[step * self.batch_size : (step + 1) * self.batch_size]
            wrapped = [position % self.size for position in batch]
            indices = wrapped if order is None else order[wrapped].tolist()
            reached = min(self.size, cursor.position + (step + 1) * stride)
            after = Cursor(cursor.epoch, reached, self.size - reached < least)
            number = cursor.position // stride + step
            yield Step(indices, seeds_at(key, batch), after, shared=(shared, number))

    def _steps_in(self, positions: range) -> int:
        whole, rest = divmod(len(positions), self.batch_size)
        return whole + bool(rest and not self.drop_last)

    def _order(self, epoch: int) -> NDArray[Any] | None:
        """Return the dataset's index at each position, or None if the two are the same."""
        ordering = self.ordering
        if not self.shuffle and ordering == Ordering():
            return None
        # NumPy promises that RandomState's stream never changes; Generator's may.
        key = hash_of("order", self.seed, epoch)
        rng = np.random.RandomState([key >> 32, key & 0xFFFFFFFF])
        order: NDArray[Any] = np.arange(
            self.size, dtype=np.int32 if self.size < 2**31 else np.int64
        )
        if ordering.packed_repeats:
            order = _repeated(ordering.repeats(), self.size, rng).astype(order.dtype)
        if self.shuffle:
            rng.shuffle(order)
        if ordering.packed_groups:
            _group(order, ordering.groups(), self.batch_size * self.world)
        visited = ordering.visited()
        return order if visited is None else visited.astype(order.dtype)[order]


def _repeated(factors: NDArray[np.uint32], size: int, rng: np.random.RandomState) -> NDArray[Any]:
    """Repeat each index by its factor, rounded by chance so that there are `size` in all."""
    counts, parts = np.divmod(factors.astype(np.int64), REPEAT_UNIT)
    lined_up = rng.permutation(np.flatnonzero(parts))
    if extra := size - int(counts.sum()):
        # Marks one unit apart fall on each index's part with a chance of just that part.
        ends = parts[lined_up].cumsum()
        marks = (rng.randint(ends[-1]) + REPEAT_UNIT * np.arange(extra)) % ends[-1]
        counts[lined_up[np.searchsorted(ends, marks, side="right")]] += 1
    return np.repeat(np.arange(len(factors)), counts)


def _group(order: NDArray[Any], groups: NDArray[np.uint8], stride: int) -> None:
    """Rearrange the order so that each step, over all ranks, takes one group or neighbours.

    The short last step stays as it is, or `drop_last` would always drop from the same group.
    """
    whole = order[: len(order) - len(order) % stride]
    steps = np.argsort(groups[whole], kind="stable").reshape(-1, stride)
    whole[:] = whole[steps[np.argsort(steps[:, 0])].ravel()]
