"""The orders under `prefetchd run`, where torch's iterator has made every draw already."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from prefetchd_client.arguments import Arguments, Options, is_batched
from prefetchd_client.order.checkpoint import State
from prefetchd_client.order.protocol import Order, OrderedDataset
from prefetchd_client.order.ranks import current_world
from prefetchd_client.order.sampling import copied
from prefetchd_client.order.steps import Cursor, Epoch, Step
from prefetchd_client.order.streamed import StreamOrder
from prefetchd_client.protocol.seeds import hash_of, seeds_at


class BorrowedOrder(Order):
    """Reads `indices`, a DataLoader's running sampler, exactly as far ahead as torch would.

    A sampler may draw from the generator that the model uses, so the timing decides the weights.
    Checkpoints stay the framework's own.
    """

    indices: Iterator[Any]

    def __init__(self, arguments: Arguments, options: Options, dataset: OrderedDataset) -> None:
        super().__init__(arguments, options, dataset)
        self.lookahead = (arguments.prefetch_factor or 0) * arguments.num_workers or None

    def __len__(self) -> int:
        sampler = self._arguments.batch_sampler
        return len(self._arguments.sampler if sampler is None else sampler)

    def begin(self) -> Epoch:
        self._began(start := self.next_start)
        return Epoch(start, self._steps(self.indices, start.epoch))

    def _steps(self, indices: Iterator[Any], epoch: int) -> Iterator[Step]:
        key, position = hash_of("samples", self.seed, epoch, current_world()[0]), 0
        for number, given in enumerate(indices, start=1):
            own, kept = copied(given, is_batched(self._arguments))
            seeds = seeds_at(key, range(position, position := position + len(own)))
            yield Step(own, seeds, Cursor(epoch, number), kept)

    def _restore(self, saved: State, present: State) -> Cursor:
        raise TypeError("A DataLoader has no checkpoint of prefetchd's.")


class BorrowedStreamOrder(StreamOrder):
    """A stream whose `seed` is the DataLoader's base seed, and whose dataset is open already."""

    def _base_seed(self, start: Cursor) -> int:
        assert self.seed is not None
        return self.seed

    def _refresh(self) -> None:
        pass
