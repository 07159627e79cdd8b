"""Decides where each `iter()` begins and in whose order, and knows how far iteration has come."""

from __future__ import annotations

import functools
import itertools
import operator
import sys
import weakref
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from prefetchd_client.arguments import Arguments, Options, is_batched, overrides
from prefetchd_client.attachment import Attachment
from prefetchd_client.iteration.iterator import Record, Stream
from prefetchd_client.iteration.queue import Window
from prefetchd_client.iteration.replacement import Replacements
from prefetchd_client.order.checkpoint import SamplerState, State
from prefetchd_client.order.plan import Cursor, Plan, Step
from prefetchd_client.order.ranks import current_world, sharding_world
from prefetchd_client.order.sampling import Sampling
from prefetchd_client.wire.ordering import Asked, Ordering

if TYPE_CHECKING:
    from prefetchd_client.batches.device import Mover


class Epochs:
    def __init__(
        self, arguments: Arguments, attachment: Attachment, shuffle: bool, options: Options
    ) -> None:
        self._arguments, self._attachment = arguments, attachment
        self._shard, self._even, seed = options.shard, options.even, options.seed
        self.sampling, self.shuffle = _choose_order(arguments, shuffle, options)
        # All ranks of a sharded job must agree, whatever their own generators hold.
        self.seed = operator.index(seed) if seed is not None else 0 if self._shard else None
        self._draws = self.seed is None or arguments.generator is not None
        if self.seed is None and self.sampling is None:
            self.seed = _draw(arguments.generator)
        self.mover: Mover | None = None
        if options.device is not None:
            from prefetchd_client.batches import device

            self.mover = device.Mover(options.device)
        self._streams: weakref.WeakSet[Stream] = weakref.WeakSet()
        replacements = Replacements(options.max_errors) if options.on_error == "replace" else None
        self.next = Cursor(0)
        self.record = Record(self.next, replacements)
        self._finished: Cursor | None = None  # A loaded state that stood at its epoch's very end.
        self._ahead: tuple[Plan, Window] | None = None
        self._told = 0  # Counts the calls of `set_samplers_epoch`.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_ahead": None, "_streams": None}

    def __len__(self) -> int:
        return len(self.plan() if self.sampling is None else self.sampling)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _streams=weakref.WeakSet())

    def plan(self) -> Plan:
        assert self.seed is not None
        described = self._attachment.described()
        ordering = described.ordering if described else Ordering()
        size, batch_size = ordering.size or len(self._attachment), self._arguments.batch_size or 1
        options = self.shuffle, self._arguments.drop_last, self._even, self.seed
        return Plan(size, batch_size, *options, *sharding_world(self._shard), ordering)

    def begin(self) -> Stream:
        with self._attachment.feed.lock:
            start = self.next
            if self.sampling is None:
                self._attachment.binding(refresh=True)
                window = self._planned(start)
                self.record.cursor = start
            else:
                # A loop that sets the sampler to the epoch that has ended finds that one empty.
                ended = self._finished and self._finished.start.ended
                if self._finished and ended is not None and ended == self.sampling.epoch:
                    start = self._finished
                window = self._sampled(self.sampling, start)
            self.next = Cursor(start.epoch + 1)
            self._ahead = self._finished = None
            confirm = functools.partial(self._confirm, self._samplers_epoch())
            stream = Stream(window, self, confirm, self._arguments.timeout or None)
            self._streams.add(stream)
            return stream

    def set_dataset(self, dataset: Any) -> None:
        """A live epoch goes on in its order, or at the same place in a plan that has changed."""
        with self._attachment.feed.lock:
            before = self.plan() if self.sampling is None else None
            old = self._attachment.dataset
            self._attachment.switch(dataset)
            if stale := self._made_for_another_length(old):
                self._attachment.switch(old)
                raise ValueError(
                    f"The new dataset has another length, and the {stale} was made for the old "
                    "one. Make a new PrefetchClient, or use shuffle= and shard= in its place."
                )
            after = self.plan() if self.sampling is None else None
            self._ahead = None
            for stream in list(self._streams):
                stream.switch(self._attachment.binding(), None if after == before else after)

    def set_epoch(self, epoch: int) -> None:
        """Naming the epoch of a state that was just loaded keeps the place in it."""
        if self.sampling is not None:
            self.sampling.set_epoch(epoch)
        if self._finished and self._finished.epoch == epoch:
            self.next = self._finished
        elif self.next.epoch != epoch:
            self.next = Cursor(epoch)
        self.record.cursor = self.next

    def set_samplers_epoch(self, epoch: int) -> None:
        """What `loader.sampler.set_epoch` does where the order is the client's own."""
        cursor = self.record.cursor
        self.set_epoch(epoch)
        if cursor.epoch == epoch:
            self.record.cursor = cursor
        self._told += 1

    def state(self) -> State:
        cursor, sampler = self.record.cursor, None
        rank, world = current_world()
        if self.sampling is not None:
            start = cursor.start or self.sampling.present_start()
            ended = start.ended
            if cursor.last and ended is None:
                ended, start = start.epoch, self.sampling.present_start()
            sampler = SamplerState(
                world=world,
                trace=cursor.trace,
                epoch=start.epoch,
                generator=start.generator,
                ended=ended,
            )
        asked, shards = self._attachment.asked, sharding_world(self._shard)[1]
        return State(
            data=self._attachment.identity(),
            seed=self.seed,
            shuffle=self.shuffle,
            rank=rank,
            shards=shards,
            epoch=cursor.epoch,
            position=cursor.position,
            last=cursor.last,
            sampler=sampler,
            grouped=asked.group_by_aspect * shards * (self._arguments.batch_size or 1),
            repeat_threshold=asked.repeat_threshold,
        )

    def resume(self, plain: Mapping[str, Any]) -> None:
        state, present = State.from_dict(plain), self.state()
        state.check_fits(present)
        cursor = state.cursor(present.rank)
        if self.sampling is not None:
            self.sampling.restore(cursor.start)
        # Ranks that each read all the data differ only by their seeds, so each keeps its own.
        apart = state.shards == present.shards == 1 and state.rank != present.rank
        if state.seed is not None and (self.sampling is not None or not apart):
            self.seed = state.seed
        self.record.cursor = cursor
        self._finished = cursor if cursor.last else None
        self.next = Cursor(cursor.epoch + 1) if cursor.last else cursor

    def _made_for_another_length(self, old: Any) -> str | None:
        """The name of a sampler that holds an earlier dataset, of a length that no longer fits."""
        for sampler in self.sampling.chain() if self.sampling is not None else ():
            held = getattr(sampler, "data_source", getattr(sampler, "dataset", None))
            if (held is old or held is self._arguments.dataset) and len(held) != len(
                self._attachment
            ):
                return type(sampler).__name__
        return None

    def _samplers_epoch(self) -> object:
        return self._told if self.sampling is None else self.sampling.epoch

    def _confirm(self, before: object, window: Window) -> Window:
        """A sampler's epoch may be set between `iter()` and the first `next()`. Lightning does."""
        if self._samplers_epoch() == before:
            return window
        if self.sampling is not None:
            return window if window.start.position else self._sampled(self.sampling, window.start)
        if self.next.epoch != window.start.epoch:
            window = self._planned(self.next)
        self.next, self._ahead = Cursor(window.start.epoch + 1), None
        return window

    def _sampled(self, sampling: Sampling, start: Cursor) -> Window:
        """The sampler starts before the dataset is looked at, since it may change the dataset."""
        steps: Iterator[Step] = iter(())
        self.record.cursor = start
        if not start.last:
            if not start.position:
                self.record.cursor = start._replace(start=sampling.present_start())
            steps = sampling.steps(start, self._sampling_seed(start), current_world()[0])
            steps = itertools.chain(list(itertools.islice(steps, 1)), steps)
        return Window(self._attachment.binding(refresh=True), start, steps)

    def _sampling_seed(self, start: Cursor) -> int:
        """Draw just when DataLoader does, so that samplers find their generator as they would."""
        again = self._draws and not start.position and not self._arguments.persistent_workers
        if self.seed is None or again or (self._draws and start == Cursor(0)):
            drawn = _draw(self._arguments.generator)
            self.seed = drawn if self.seed is None else self.seed
        return self.seed

    def _planned(self, start: Cursor) -> Window:
        """The window that was begun ahead of time, if it is the right one, or a new one."""
        plan, binding = self.plan(), self._attachment.binding()
        if self._ahead:
            planned, window = self._ahead
            if (planned, window.start, window.binding, window.broken) == (
                plan,
                start,
                binding,
                False,
            ):
                return window
        self._ahead = plan, Window(binding, start, plan.steps(start))
        return self._ahead[1]

    def following(self, epoch: int) -> Window | None:
        foreseeable = self.sampling is None and self._attachment.fixed
        return self._planned(self.next) if foreseeable and self.next == Cursor(epoch) else None

    def stand_ins(self) -> range | None:
        return range(len(self._attachment)) if self.sampling is None else None

    def pinned(self, batch: Any) -> Any:
        if self._arguments.pin_memory:
            import torch
            from torch.utils.data._utils.pin_memory import pin_memory

            if torch.cuda.is_available():
                return pin_memory(batch)  # type: ignore[no-untyped-call]
        return batch


def _choose_order(
    arguments: Arguments, shuffle: bool, options: Options
) -> tuple[Sampling | None, bool]:
    """The user's sampling, or None for the client's own order and whether that shuffles."""
    shard = options.shard
    if not isinstance(shard, bool):
        sharding_world(shard)
    sampler = arguments.sampler if arguments.batch_sampler is None else arguments.batch_sampler
    if sampler is None:
        return None, shuffle
    if shard in (False, (0, 1)) and options.asked == Asked():
        sized, iterated = (overrides(arguments, name) for name in ("__len__", "__iter__"))
        measure = arguments if sized else sampler
        return Sampling(sampler, is_batched(arguments), measure, sized and iterated), False
    from torch.utils.data import RandomSampler, SequentialSampler

    # Those that a DataLoader makes for itself say no more than `shuffle` does.
    inner = arguments.sampler
    made = arguments.batch_size is not None or arguments.batch_sampler is None
    if made and type(inner) in (RandomSampler, SequentialSampler):
        whole = inner.data_source is arguments.dataset and not getattr(inner, "_num_samples", None)
        if whole and not getattr(inner, "replacement", False) and arguments.generator is None:
            return None, type(inner) is RandomSampler
    raise ValueError(
        "shard splits the client's own order, but here a sampler or generator decides the order. "
        "Leave out shard and use a sampler that shards, such as DistributedSampler, or use "
        "shuffle=True and seed=."
        if options.asked == Asked()
        else "group_by_aspect and repeat_threshold change the client's own order, but here a "
        "sampler or generator decides the order. Use shuffle=True, shard= and seed= instead."
    )


def _draw(generator: Any) -> int:
    if not (torch := sys.modules.get("torch")):  # A trainer on another framework.
        return int(np.random.randint(2**63 - 1))
    return int(torch.empty((), dtype=torch.int64).random_(generator=generator).item())
