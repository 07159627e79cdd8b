"""The order of an `IterableDataset`: its lanes in turn, as DataLoader reads its workers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from prefetchd_client.arguments import Arguments, Options
from prefetchd_client.order.checkpoint import State, StreamPlace, StreamState
from prefetchd_client.order.ledger import RankLedger
from prefetchd_client.order.protocol import Order, OrderedDataset
from prefetchd_client.order.ranks import current_world, has_process_group
from prefetchd_client.order.steps import Cursor, Epoch, shared_key
from prefetchd_client.protocol.lanes import LanePlace, LaneSetup, StreamSetup
from prefetchd_client.protocol.seeds import hash_of


@dataclass(frozen=True, eq=False)
class StreamPlan:
    """How to read one epoch of a stream. Its steps show only as the lanes answer."""

    setup: StreamSetup
    steps: int | None  # `steps_per_epoch`
    follows: StreamPlace | None  # Where workers must be if they are to go on from the last epoch.
    lasting: bool  # Whether its workers serve the next epoch too.
    ledger: RankLedger
    ahead: int  # Batches that each lane is asked for before they are due.
    moved: Callable[[StreamPlace], None]  # Is told of batches that nobody took.


def lane_setup(lanes: int, seed: int, dataset: Any) -> LaneSetup:
    """Return what a loader's lanes have in common. `dataset` is its `CurrentDataset`."""
    from_rank = dataset.opened().served.spec.from_rank
    return LaneSetup(lanes, seed, *current_world(), has_process_group(), not from_rank)


class StreamOrder(Order):
    """Decides where each epoch of a stream begins. A cursor's `start` is a `StreamPlace`."""

    def __init__(self, arguments: Arguments, options: Options, dataset: OrderedDataset) -> None:
        self._place: StreamPlace | None = None  # After the last batch, whatever `set_epoch` says.
        super().__init__(arguments, options, dataset)
        self._loaded = False  # Whether that place is a checkpoint's.
        self._told: int | None = None
        self._ledger = RankLedger(type(arguments.dataset).__name__, options.end_together)

    @property
    def cursor(self) -> Cursor:
        return self._cursor

    @cursor.setter
    def cursor(self, cursor: Cursor) -> None:
        self._cursor, self._place = cursor, cursor.start or self._place

    def __len__(self) -> int:
        if self._options.steps_per_epoch:
            return self._options.steps_per_epoch
        whole, rest = divmod(len(self._dataset), self._arguments.batch_size or 1)
        return whole + bool(rest and not self._arguments.drop_last)

    def begin(self) -> Epoch:
        start, last, steps = self.next_start, self._place, self._options.steps_per_epoch
        lasting = bool(steps or self._arguments.persistent_workers)
        if last and (steps or (self._loaded and last.epoch == start.epoch)):
            place = replace(last, epoch=start.epoch)
        elif last and lasting:
            place = replace(last.next_pass(), epoch=start.epoch)
        else:
            place = StreamPlace(start.epoch, self._base_seed(start), (LanePlace(),) * self._lanes)
        if not (lasting and last):
            self._refresh()
        follows, self._loaded = None if self._loaded else last, False
        self._began(start := start._replace(start=place))
        shared_seed = shared_key(0 if lasting else start.epoch) >> 2
        setup = StreamSetup(self._setup(place.seed), *self._batching, shared_seed, self._told)
        ahead = self._arguments.prefetch_factor or 2
        plan = StreamPlan(setup, steps, follows, lasting, self._ledger, ahead, self._moved)
        return Epoch(start, iter(()), plan)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next epoch, and tell the dataset, here and in the workers."""
        if hasattr(self._arguments.dataset, "set_epoch"):
            self._arguments.dataset.set_epoch(epoch)
        self._told = epoch
        super().set_epoch(epoch)

    def state(self) -> State:
        about = current_world()[1], self._lanes, self._batching[0], self._told
        return replace(super().state(), stream=StreamState(*about, self._place))

    def _restore(self, saved: State, present: State) -> Cursor:
        assert saved.stream is not None
        self._place, self._loaded, self._told = saved.stream.place, True, saved.stream.told
        self.seed = saved.seed
        return Cursor(saved.epoch, saved.position, saved.last)

    @property
    def _lanes(self) -> int:
        return max(1, self._arguments.num_workers)

    @property
    def _batching(self) -> tuple[int | None, bool]:
        """The batch size, which DataLoader takes from its batch sampler, and `drop_last`."""
        given = self._arguments
        return getattr(given.batch_sampler, "batch_size", given.batch_size), given.drop_last

    def _setup(self, seed: int) -> LaneSetup:
        return lane_setup(self._lanes, seed, self._dataset)

    def _moved(self, after: StreamPlace) -> None:
        if not self._loaded:
            self._place = after

    def _refresh(self) -> None:
        self._dataset.refresh()

    def _base_seed(self, start: Cursor) -> int:
        if self.seed is None:
            return self._draw_seed()
        return hash_of("lanes", self.seed, start.epoch, current_world()[0]) >> 2
