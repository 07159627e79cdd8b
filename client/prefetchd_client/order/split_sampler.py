"""A user's sampler under `shard=`: all ranks draw the same epoch from it, and each takes a part."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import itertools
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from msgspec.structs import replace

from prefetchd_client.arguments import Arguments, Options
from prefetchd_client.order.advice import shards_itself
from prefetchd_client.order.checkpoint import State
from prefetchd_client.order.plan import Plan
from prefetchd_client.order.planned import PlannedOrder
from prefetchd_client.order.protocol import OrderedDataset
from prefetchd_client.order.ranks import sharding_world
from prefetchd_client.order.sampling import SamplerReader
from prefetchd_client.order.steps import PARTNERS, Cursor, Epoch, Step
from prefetchd_client.protocol.seeds import hash_of, seeds_at


@dataclasses.dataclass(frozen=True, kw_only=True)
class _SampledPlan(Plan):
    """A plan whose positions count what a sampler gave: indices, or else whole batches."""

    draw: Callable[[int, int], list[list[Any]]]
    partial: bool

    def steps(self, cursor: Cursor) -> Iterator[Step]:
        drawn = self.draw(self.seed, cursor.epoch)
        reach = max(1, PARTNERS // len(drawn[0])) if drawn else 0
        for step in super().steps(cursor):
            indices = [index for position in step.indices for index in drawn[position]]
            seeds = [
                seed
                for position, key in zip(step.indices, step.seeds, strict=True)
                for seed in seeds_at(key, range(len(drawn[position])))
            ]
            end = max(step.after.position, reach)
            near = list(itertools.chain(*drawn[end - reach : end]))
            partners = near if self.partial else None
            yield step._replace(indices=indices, seeds=seeds, nearby=near, partners=partners)


class SplitSamplerOrder(PlannedOrder):
    """Splits a sampler's epoch as the client's own is split, so it resumes on any world size."""

    def __init__(
        self, arguments: Arguments, options: Options, dataset: OrderedDataset, sampler: Any
    ) -> None:
        super().__init__(arguments, options, dataset, shuffle=False)
        self._batched = arguments.batch_size is None and arguments.batch_sampler is not None
        source = sampler if self._batched else arguments.sampler
        self._reader = SamplerReader(source, self._batched, source)
        self._epoch_seen = self._reader.epoch
        if shards_itself(self._reader.chain()):
            raise ValueError("This sampler shards by itself, so leave out shard.")
        if not hasattr(source, "__len__") or isinstance(source, Iterator):
            raise ValueError("shard needs a sampler that has a len(), and starts anew each epoch.")

    @property
    def sequential(self) -> bool:
        return self._reader.sequential

    def unseeded_plan(self) -> Plan:
        if self._job_seed:
            self._job_seed.announce()
        batching = self.batching
        size, drop = (1, False) if self._batched else (batching.batch_size or 1, batching.drop_last)
        partial = self._dataset.mixes() and not self._reader.covers(len(self._dataset))
        options = size, False, drop, self._options.even, 0, *sharding_world(self._options.shard)
        return _SampledPlan(len(self._reader), *options, draw=self._draw, partial=partial)

    def begin(self) -> Epoch:
        told = self._reader.epoch
        if told is not None and told != self._epoch_seen:  # The user told the sampler itself.
            self.set_epoch(told)
        self._advisor.check_locality(self._dataset.ordering(), self.sequential)
        return super().begin()

    def upcoming(self, epoch: Epoch) -> None:
        """Foresee no epoch, since the user may change the sampler before it."""

    def check_new_dataset(self, old: Any) -> None:
        self._reader.check_size(len(self._dataset), old, self._arguments.dataset)

    def stand_ins(self, step: Step, slot: int) -> list[Any]:
        return step.nearby or []

    def sampler(self, name: str) -> Any:
        return getattr(self._arguments, name)

    def state(self) -> State:
        return replace(super().state(), split_sampler=True)

    def _draw(self, seed: int, epoch: int) -> list[list[Any]]:
        """Return the sampler's whole epoch, as a list of indices for each position."""
        reader = self._reader
        reader.set_epoch(epoch)
        self._epoch_seen = reader.epoch
        with _seeded(reader.chain(), hash_of("sampler", seed, epoch)):
            given = itertools.islice(reader.sampler, len(reader) + 1)
            drawn = [list(item) if self._batched else [item] for item in given]
        if len(drawn) != len(reader):
            count = "more" if len(drawn) > len(reader) else len(drawn)
            raise ValueError(f"The sampler has a len() of {len(reader)}, and gave {count}.")
        return drawn


@contextlib.contextmanager
def _seeded(samplers: list[Any], seed: int) -> Iterator[None]:
    """Seed the global generators and those that the samplers hold, and afterwards restore them."""
    import torch

    held = [value for sampler in samplers for value in getattr(sampler, "__dict__", {}).values()]
    everyones = vars(random)["_inst"], vars(np.random.mtrand)["_rand"], torch.default_generator
    with contextlib.ExitStack() as undo:
        for place, value in enumerate([*everyones, *held]):
            number = hash_of(seed, place) >> 32
            if isinstance(value, torch.Generator):
                undo.callback(value.set_state, value.get_state())
                value.manual_seed(number)
            elif isinstance(value, np.random.RandomState):
                undo.callback(value.set_state, value.get_state(legacy=False))
                value.seed(number)
            elif isinstance(value, np.random.Generator):
                bits = value.bit_generator
                undo.callback(setattr, bits, "state", copy.deepcopy(bits.state))
                bits.state = type(bits)(number).state
            elif type(value) is random.Random:
                undo.callback(value.setstate, value.getstate())
                value.seed(number)
        yield
