"""The client's own order, which follows from the seed alone and so resumes on any world size."""

from __future__ import annotations

import dataclasses
import operator
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from prefetchd_client.arguments import Arguments, Options
from prefetchd_client.errors import DataError
from prefetchd_client.order import advice
from prefetchd_client.order.checkpoint import State
from prefetchd_client.order.epochs import EpochChooser
from prefetchd_client.order.job_seed import JobSeed
from prefetchd_client.order.plan import Plan
from prefetchd_client.order.protocol import Order, OrderedDataset
from prefetchd_client.order.ranks import sharding_world
from prefetchd_client.order.steps import Cursor, Epoch, Step


class PlannedOrder(Order):
    """The order of `shuffle=` and `shard=`.

    It gives the steps of a `Plan`, for the epoch that `set_epoch`, a checkpoint or else its
    `EpochChooser` names.
    """

    def __init__(
        self, arguments: Arguments, options: Options, dataset: OrderedDataset, shuffle: bool
    ) -> None:
        super().__init__(arguments, options, dataset)
        self._weights = options.packed_weights()
        shuffle = shuffle or bool(self._weights)
        self._check_weights()
        self._job_seed: JobSeed | None = None
        if self._seed is None and options.shard:
            self._job_seed = JobSeed(options.shard, f"{len(dataset)} samples, shuffle={shuffle}")
        elif self._seed is None:
            self._seed = self._draw_seed()
        self._shuffle, self._advisor, self._epochs = shuffle, advice.Advisor(), EpochChooser()
        self._told_late = False  # Whether the sampler was told an epoch since `begin`.

    def __len__(self) -> int:
        return len(self.unseeded_plan())

    @property
    def sequential(self) -> bool:
        return not self._shuffle

    @property
    def batching(self) -> Any:
        """The object that holds `batch_size` and `drop_last`, which may change between epochs."""
        sampler = self._arguments.batch_sampler
        return self._arguments if sampler is None else sampler

    def plan(self) -> Plan:
        seed = self.seed
        assert seed is not None
        return dataclasses.replace(self.unseeded_plan(), seed=seed)

    def unseeded_plan(self) -> Plan:
        """Return a plan whose lengths are right. It never has to wait for rank 0's seed."""
        if self._job_seed:
            self._job_seed.announce()
        batching, ordering = self.batching, self._dataset.ordering()
        if ordering.size == 0 and len(self._dataset):
            raise DataError("No image of this Subset has an object that its recipe keeps.")
        size, batch_size = ordering.size or len(self._dataset), batching.batch_size or 1
        world = sharding_world(self._options.shard)
        options = self._shuffle, batching.drop_last, self._options.even, 0
        return Plan(size, batch_size, *options, *world, ordering, self._weights)

    def begin(self) -> Epoch:
        self._dataset.refresh()
        self._check_weights()
        plan = self.plan()
        if not self._shuffle:
            self._advisor.check_locality(plan.ordering, self.sequential)
        if self._options.shard is False:
            self._advisor.check_sharded(self._shuffle, [])
        if self.sequential:
            self._advisor.check_padding(plan)
        start = self._epochs.choose(self.cursor, self.next_start, plan)
        self._began(start)
        self._epochs.began(start)
        self._told_late = False
        return Epoch(start, plan.steps(start), plan)

    def confirm(self, epoch: Epoch) -> Epoch:
        if not self._told_late:
            if self._epochs.abandoned is not None:
                self._advisor.left_early(self._epochs.abandoned, epoch.start.epoch)
            return epoch
        if self.next_start.epoch != epoch.start.epoch:
            epoch = self._epoch_from(self.next_start)
        self._epochs.began(epoch.start)
        self.next_start, self._told_late = Cursor(epoch.start.epoch + 1), False
        return epoch

    def upcoming(self, epoch: Epoch) -> Epoch | None:
        following = self.next_start == Cursor(epoch.start.epoch + 1)
        return self._epoch_from(self.next_start) if following else None

    def replanned(self, epoch: Epoch, reached: Cursor) -> Epoch | None:
        plan = self.plan()
        if plan == epoch.plan or reached.last:
            return None
        return Epoch(epoch.start, plan.steps(reached), plan)

    def check_new_dataset(self, old: Any) -> None:
        self._check_weights()

    def stand_ins(self, step: Step, slot: int) -> Sequence[Any]:
        if step.partners is not None:  # The order covers only a part of the dataset.
            return step.partners
        visited = self._dataset.ordering().visited()
        return range(len(self._dataset)) if visited is None else visited.tolist()

    def sampler(self, name: str) -> Any:
        return PlanSampler(self, batched=name == "batch_sampler")

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self._epochs.name()

    def set_samplers_epoch(self, epoch: int) -> None:
        """Do as `set_epoch` does, and also reach an iterator that has yielded nothing yet."""
        cursor = self.cursor
        self.set_epoch(epoch)
        if cursor.epoch == epoch:
            self.cursor = cursor
        self._told_late = True

    def state(self) -> State:
        state, asked = super().state(), self._options.asked
        grouped = asked.group_by_aspect * state.shards * (self.batching.batch_size or 1)
        data, whole = state.data, f"{len(self._dataset)} images "
        if data.startswith(whole) and (visited := self._dataset.ordering().visited()) is not None:
            data = f"{len(visited)} images {data.removeprefix(whole)}"  # Positions count these.
        repeats = asked.repeat_threshold
        state = replace(state, weights=zlib.crc32(self._weights))
        return replace(
            state, data=data, shuffle=self._shuffle, grouped=grouped, repeat_threshold=repeats
        )

    def _check_weights(self) -> None:
        if self._weights and (count := len(self._weights) // 8) != len(self._dataset):
            raise ValueError(f"There are {count} weights for {len(self._dataset)} samples.")

    def _default_seed(self) -> int | None:
        return self._job_seed.get() if self._job_seed else None

    def _restore(self, saved: State, present: State) -> Cursor:
        # Ranks that each read all the data differ only by their seeds, so each keeps its own.
        apart = saved.shards == present.shards == 1 and saved.rank != present.rank
        if saved.seed is not None and not apart:
            self.seed = saved.seed
        self._epochs.name()
        return Cursor(saved.epoch, saved.position, saved.last)

    def _epoch_from(self, start: Cursor) -> Epoch:
        plan = self.plan()
        return Epoch(start, plan.steps(start), plan)


class PlanSampler:
    """The client's own order in a sampler's shape, for code that reaches for `loader.sampler`.

    Setting `batch_size` or `drop_last` changes the next epoch. Any other attribute is refused.
    """

    __slots__ = "_batched", "_order", "sampler"

    def __init__(self, order: PlannedOrder, batched: bool) -> None:
        self._order, self._batched = order, batched
        if batched:
            self.sampler = PlanSampler(order, batched=False)

    def set_epoch(self, epoch: int) -> None:
        self._order.set_samplers_epoch(operator.index(epoch))

    @property
    def batch_size(self) -> int:
        return int(self._order.batching.batch_size or 1)

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        if self._order.batching.batch_size is None or isinstance(size, bool) or size < 1:
            raise ValueError("batch_size must be a positive integer, on a loader that batches.")
        self._order.batching.batch_size = operator.index(size)

    @property
    def drop_last(self) -> bool:
        return bool(self._order.batching.drop_last)

    @drop_last.setter
    def drop_last(self, drop: bool) -> None:
        self._order.batching.drop_last = drop

    def __len__(self) -> int:
        plan = self._order.unseeded_plan()
        return len(plan if self._batched else plan.positions())

    def __iter__(self) -> Iterator[Any]:
        for step in self._order.plan().steps(self._order.next_start):
            yield from [step.indices] if self._batched else step.indices
