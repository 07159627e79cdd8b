"""The client's own order, which follows from the seed alone and so resumes on any world size."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from prefetchd_client.arguments import Arguments, Options
from prefetchd_client.order import advice
from prefetchd_client.order.checkpoint import State
from prefetchd_client.order.plan import Plan
from prefetchd_client.order.protocol import Order, OrderedDataset
from prefetchd_client.order.ranks import sharding_world
from prefetchd_client.order.steps import Cursor, Epoch, Step


class PlannedOrder(Order):
    """The order of `shuffle=` and `shard=`. Each `iter()` begins the next epoch of a `Plan`."""

    def __init__(
        self, arguments: Arguments, options: Options, dataset: OrderedDataset, shuffle: bool
    ) -> None:
        super().__init__(arguments, options, dataset)
        self.seed = self._draw_seed() if self.seed is None else self.seed
        self._shuffle, self._advisor = shuffle, advice.Advisor()
        self._peeked = False  # Whether the epoch before the latest was left after one batch.
        self._start = self.cursor  # Of the latest epoch.
        self._unfinished: Cursor | None = None  # Where the epoch before the latest was left.
        self._named = True  # Whether the next epoch was chosen by the user.
        self._told_late = False  # Whether the sampler was told an epoch since `begin`.

    def __len__(self) -> int:
        return len(self.plan())

    def plan(self) -> Plan:
        assert self.seed is not None
        given, ordering = self._arguments, self._dataset.ordering()
        size, batch_size = ordering.size or len(self._dataset), given.batch_size or 1
        options = self._shuffle, given.drop_last, self._options.even, self.seed
        return Plan(size, batch_size, *options, *sharding_world(self._options.shard), ordering)

    def begin(self) -> Epoch:
        self._dataset.refresh()
        plan = self.plan()
        if self._options.shard is False:
            self._advisor.check_sharded(self._shuffle, [])
        self._advisor.check_padding(plan)
        start = self._choose_start(plan)
        self._began(start)
        self._start, self._named, self._told_late = start, False, False
        return Epoch(start, plan.steps(start), plan)

    def _choose_start(self, plan: Plan) -> Cursor:
        """A rank that alone looks at one batch must stay in the other ranks' epoch.

        Only the first of several looks in a row is forgiven, or a loop over `next(iter(loader))`
        would get one batch for ever.
        """
        left = self.cursor.epoch == self._start.epoch and not self.cursor.last and not self._named
        self._unfinished = self.cursor if left and plan.world > 1 else None
        one_step = self._start.position + plan.batch_size * plan.world
        peeked = self._unfinished is not None and self.cursor.position == one_step
        forgiven, self._peeked = peeked and not self._peeked, peeked
        if forgiven:
            self._unfinished = None
        return self._start if forgiven else self.next_start

    def confirm(self, epoch: Epoch) -> Epoch:
        if not self._told_late:
            if self._unfinished:
                self._advisor.left_early(self._unfinished.epoch, epoch.start.epoch)
            return epoch
        if self.next_start.epoch != epoch.start.epoch:
            epoch = self._epoch_from(self.next_start)
        self._start, self.next_start = epoch.start, Cursor(epoch.start.epoch + 1)
        self._named = self._told_late = False
        return epoch

    def upcoming(self, epoch: Epoch) -> Epoch | None:
        following = self.next_start == Cursor(epoch.start.epoch + 1)
        return self._epoch_from(self.next_start) if following else None

    def replanned(self, epoch: Epoch, reached: Cursor) -> Epoch | None:
        plan = self.plan()
        if plan == epoch.plan or reached.last:
            return None
        return Epoch(epoch.start, plan.steps(reached), plan)

    def stand_ins(self, step: Step, slot: int) -> range:
        return range(len(self._dataset))

    def sampler(self, name: str) -> PlanSampler:
        return PlanSampler(self, batched=name == "batch_sampler")

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self._named = True

    def set_samplers_epoch(self, epoch: int) -> None:
        """As `set_epoch`, but it also reaches an iterator that has yielded nothing yet."""
        cursor = self.cursor
        self.set_epoch(epoch)
        if cursor.epoch == epoch:
            self.cursor = cursor
        self._told_late = True

    def state(self) -> State:
        state, asked = super().state(), self._options.asked
        grouped = asked.group_by_aspect * state.shards * (self._arguments.batch_size or 1)
        return replace(
            state, shuffle=self._shuffle, grouped=grouped, repeat_threshold=asked.repeat_threshold
        )

    def _restore(self, saved: State, present: State) -> Cursor:
        # Ranks that each read all the data differ only by their seeds, so each keeps its own.
        apart = saved.shards == present.shards == 1 and saved.rank != present.rank
        if saved.seed is not None and not apart:
            self.seed = saved.seed
        self._named = True
        return Cursor(saved.epoch, saved.position, saved.last)

    def _epoch_from(self, start: Cursor) -> Epoch:
        plan = self.plan()
        return Epoch(start, plan.steps(start), plan)


class PlanSampler:
    """The client's own order in a sampler's shape, for code that reaches for `loader.sampler`."""

    def __init__(self, order: PlannedOrder, batched: bool) -> None:
        self._order, self._batched = order, batched
        self.set_epoch = order.set_samplers_epoch
        if batched:
            self.sampler = PlanSampler(order, batched=False)

    def __getattr__(self, name: str) -> Any:
        if name not in ("batch_size", "drop_last"):
            raise AttributeError(f"The client's own order has no attribute {name!r}")
        return getattr(self._order.plan(), name)

    def __len__(self) -> int:
        plan = self._order.plan()
        return len(plan if self._batched else plan.positions())

    def __iter__(self) -> Iterator[Any]:
        for step in self._order.plan().steps(self._order.next_start):
            yield from [step.indices] if self._batched else step.indices
