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

from prefetchd_client.order.steps import PARTNERS, Cursor, Step, shared_key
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
    weights: bytes = b""  # As float64, one for each index of the dataset.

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
        partial = not np.frombuffer(self.weights).all()  # A weight of 0 sets an image aside.
        for step in range(self._steps_in(positions)):
            batch = positions[step * self.batch_size : (step + 1) * self.batch_size]
            wrapped = [position % self.size for position in batch]
            indices = wrapped if order is None else order[wrapped].tolist()
            reached = min(self.size, cursor.position + (step + 1) * stride)
            after = Cursor(cursor.epoch, reached, self.size - reached < least)
            number = cursor.position // stride + step
            partners = None
            if partial and order is not None:
                partners = order[max(0, reached - PARTNERS) : max(reached, PARTNERS)].tolist()
            seeds = seeds_at(key, batch)
            yield Step(indices, seeds, after, shared=(shared, number), partners=partners)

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
        visited, blocks = ordering.visited(), ordering.blocks()
        kept = slice(None) if visited is None else visited
        if self.weights:
            order = _drawn(np.frombuffer(self.weights)[kept], self.size, rng).astype(order.dtype)
        if ordering.packed_repeats:
            order = _repeated(ordering.repeats(), self.size, rng).astype(order.dtype)
        if self.shuffle:
            rng.shuffle(order)
        if self.shuffle and blocks is not None:
            order = _in_windows(order, blocks[kept], ordering.window, rng)
        if ordering.packed_groups:
            _group(order, ordering.groups(), self.batch_size * self.world)
        return order if visited is None else visited.astype(order.dtype)[order]


def _drawn(weights: NDArray[np.float64], size: int, rng: np.random.RandomState) -> NDArray[Any]:
    """Draw indices with replacement, each with a chance in proportion to its weight."""
    ends = weights.cumsum()
    if not ends[-1]:
        raise ValueError("The weights of all images that have objects are 0.")
    return np.searchsorted(ends / ends[-1], rng.random_sample(size), side="right")


def _in_windows(
    order: NDArray[Any], blocks: NDArray[np.uint32], window: int, rng: np.random.RandomState
) -> NDArray[Any]:
    """Shuffle the blocks, and spread each one's images over the turns of the next `window`.

    The last blocks wrap around to the start, so the epoch's ends are mixed as well as its middle.
    """
    present, inverse = np.unique(blocks[order], return_inverse=True)
    turns = rng.permutation(len(present))[inverse] + rng.random_sample(len(order)) * window
    return order[np.argsort(turns % len(present), kind="stable")]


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
