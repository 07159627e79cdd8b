"""The orders under `prefetchd run`, where torch's iterator has made every draw already."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from prefetchd_client.arguments import Arguments, Options, is_batched
from prefetchd_client.order.checkpoint import State
from prefetchd_client.order.protocol import Order, OrderedDataset
from prefetchd_client.order.ranks import current_world
from prefetchd_client.order.sampling import copy_draw
from prefetchd_client.order.steps import Cursor, Epoch, Step
from prefetchd_client.order.streamed import StreamOrder
from prefetchd_client.protocol.lanes import LaneSetup
from prefetchd_client.protocol.seeds import hash_of, seeds_at


@dataclass(frozen=True, eq=False)
class LanePlan:
    """How a map-style DataLoader's batches are dealt to its lanes."""

    setup: LaneSetup
    lasting: bool  # Whether the lanes serve the next epoch too.
    initialises: bool  # Whether starting a lane runs code of the user's own.
    strict: bool  # Whether it is an error for a lane to lose its state.


class BorrowedOrder(Order):
    """Reads `indices`, a DataLoader's running sampler, exactly as far ahead as torch would.

    A sampler may draw from the generator that the model uses, so the timing decides the weights.
    Checkpoints stay the framework's own. A loader without workers has no `plan`, since it has no
    lanes: each of its samples gets a seed of its own.
    """

    indices: Iterator[Any]
    obeys_stop = True

    def __init__(
        self, arguments: Arguments, options: Options, dataset: OrderedDataset, plan: LanePlan | None
    ) -> None:
        super().__init__(arguments, options, dataset)
        self.lookahead = (arguments.prefetch_factor or 0) * arguments.num_workers or None
        self._plan = plan

    def __len__(self) -> int:
        sampler = self._arguments.batch_sampler
        return len(self._arguments.sampler if sampler is None else sampler)

    def begin(self) -> Epoch:
        self._began(start := self.next_start)
        return Epoch(start, self._steps(self.indices, start.epoch), self._plan or object())

    def stand_ins(self, step: Step, slot: int) -> list[Any]:
        """Return nearby indices, or none for a lane, which replaces its bad samples itself."""
        return [] if self._plan else step.neighbours(slot)

    def _steps(self, indices: Iterator[Any], epoch: int) -> Iterator[Step]:
        key, position = hash_of("samples", self.seed, epoch, current_world()[0]), 0
        draws = (copy_draw(given, is_batched(self._arguments)) for given in indices)
        # The first batch's stand-ins are the second's samples, and any other's are the last one's.
        first_two = list(islice(draws, 2 * (self._options.on_error == "replace")))
        nearby = first_two[1][0] if len(first_two) == 2 else []
        for number, (batch, given) in enumerate(chain(first_two, draws), start=1):
            positions = range(position, position := position + len(batch))
            seeds = [] if self._plan else seeds_at(key, positions)
            yield Step(batch, seeds, Cursor(epoch, number), given, nearby)
            nearby = batch

    def _restore(self, saved: State, present: State) -> Cursor:
        raise TypeError("A DataLoader has no checkpoint of prefetchd's.")


class BorrowedStreamOrder(StreamOrder):
    """A stream whose lanes are set up as the DataLoader's workers, and whose dataset is open."""

    def __init__(
        self, arguments: Arguments, options: Options, dataset: OrderedDataset, setup: LaneSetup
    ) -> None:
        super().__init__(arguments, options, dataset)
        self._common = setup

    def _base_seed(self, start: Cursor) -> int:
        return self._common.seed

    def _setup(self, seed: int) -> LaneSetup:
        return self._common

    def _refresh(self) -> None:
        pass
