"""The order of a user's sampler."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from prefetchd_client.arguments import Arguments, Options, is_batched, overrides
from prefetchd_client.order.advice import Advisor
from prefetchd_client.order.checkpoint import SamplerState, State
from prefetchd_client.order.protocol import Order, OrderedDataset
from prefetchd_client.order.ranks import current_world
from prefetchd_client.order.sampling import SamplerReader, SamplerStart
from prefetchd_client.order.steps import Cursor, Epoch, Step


class SamplerOrder(Order):
    """The order that DataLoader would give, with the same draws from the rank's generators."""

    def __init__(
        self, arguments: Arguments, options: Options, dataset: OrderedDataset, sampler: Any
    ) -> None:
        super().__init__(arguments, options, dataset)
        measure = arguments if overrides(arguments, "__len__") else sampler
        self._reader = SamplerReader(sampler, is_batched(arguments), measure)
        self._draws = self.seed is None or arguments.generator is not None
        self._epoch_at_begin: int | None = None  # The sampler's `epoch` attribute.
        self._advisor = Advisor()

    def __len__(self) -> int:
        return len(self._reader)

    @property
    def sequential(self) -> bool:
        return self._reader.sequential

    def begin(self) -> Epoch:
        if self._options.shard is False:
            self._advisor.check_sharded(False, self._reader.chain())
        start, ended = self.next_start, self._finished and self._finished.start.ended
        # A loop that sets the sampler to the epoch that has ended finds that one empty.
        if self._finished and ended is not None and ended == self._reader.epoch:
            start = self._finished
        epoch = self._epoch_from(start)
        self.next_start, self._finished = Cursor(start.epoch + 1), None
        self._epoch_at_begin = self._reader.epoch
        self._advisor.check_locality(self._dataset.ordering(), self.sequential)
        return epoch

    def confirm(self, epoch: Epoch) -> Epoch:
        unchanged = self._reader.epoch == self._epoch_at_begin
        return epoch if unchanged or epoch.start.position else self._epoch_from(epoch.start)

    def check_new_dataset(self, old: Any) -> None:
        self._reader.check_size(len(self._dataset), old, self._arguments.dataset)

    def stand_ins(self, step: Step, slot: int) -> list[Any]:
        """Offer only indices that the sampler gave, since it may cover a part of the dataset."""
        return step.neighbours(slot)

    def set_epoch(self, epoch: int) -> None:
        self._reader.set_epoch(epoch)
        super().set_epoch(epoch)

    def state(self) -> State:
        start = self.cursor.start or self._reader.present_start()
        ended = start.ended
        if self.cursor.last and ended is None:
            ended, start = start.epoch, self._reader.present_start()
        sampler = SamplerState(
            world=current_world()[1],
            trace=self.cursor.trace,
            epoch=start.epoch,
            generator=start.generator,
            ended=ended,
        )
        return replace(super().state(), sampler=sampler)

    def _restore(self, saved: State, present: State) -> Cursor:
        """Restore the sampler. Another rank's state serves too, but without its checksum."""
        assert saved.sampler is not None
        start = SamplerStart(saved.sampler.epoch, saved.sampler.generator, saved.sampler.ended)
        self._reader.restore(start)
        self.seed = self.seed if saved.seed is None else saved.seed
        trace = saved.sampler.trace if saved.rank == present.rank else None
        return Cursor(saved.epoch, saved.position, saved.last, trace, start)

    def _epoch_from(self, start: Cursor) -> Epoch:
        """Start the sampler, and only then look at the dataset, which the sampler may change."""
        steps: Iterator[Step] = iter(())
        self.cursor = start
        if not start.last:
            if not start.position:
                self.cursor = start._replace(start=self._reader.present_start())
            partial = self._dataset.mixes() and not self._reader.covers(len(self._dataset))
            steps = self._reader.steps(start, self._seed_for(start), current_world()[0], partial)
            steps = itertools.chain(list(itertools.islice(steps, 1)), steps)
        self._dataset.refresh()
        return Epoch(start, steps)

    def _seed_for(self, start: Cursor) -> int:
        """Draw just when DataLoader does, so that samplers find their generator as they would."""
        again = self._draws and not start.position and not self._arguments.persistent_workers
        if self.seed is None or again or (self._draws and start == Cursor(0)):
            drawn = self._draw_seed()
            self.seed = drawn if self.seed is None else self.seed
        return self.seed
