"""The producer for an `IterableDataset`: runs one lane, as a DataLoader's worker would."""

from __future__ import annotations

import contextlib
import logging
import os
import pickle
import random
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import IterDataPipe, graph_settings
from torch.utils.data._utils import worker as torch_worker

from prefetchd.producer import Sink
from prefetchd.worker.fingerprint import fingerprint
from prefetchd.worker.user_code import UserProducer
from prefetchd_client.pickling.walk import attributes, walk
from prefetchd_client.protocol.encoding import encode
from prefetchd_client.protocol.lanes import LaneNote, LanePlace, LaneWork, decode_lane_work
from prefetchd_client.protocol.layout import Bytes
from prefetchd_client.protocol.messages import Work

log = logging.getLogger("prefetchd")

REPORT_REPLAY_AFTER, _REPORT_EVERY = 5.0, 30.0
_Answer = tuple[LaneNote, Any]


class StreamProducer(UserProducer):
    """Answers requests for one lane's batches. The daemon gives each lane a worker of its own."""

    _lane: Lane | None = None
    _unsent: tuple[tuple[int, int], _Answer] | None = None  # For which the ring had no room.

    def produce(self, work: Work, sink: Sink) -> int:
        assert isinstance(work.indices, bytes)
        asked = decode_lane_work(work.indices)
        if not self._unsent or self._unsent[0] != (asked.passes, asked.number):
            self._unsent = (asked.passes, asked.number), self._answer(asked, sink)
        note, batch = self._unsent[1]
        packed = np.frombuffer(encode(note), np.uint8)

        def reserve(header: bytes, sizes: Sequence[int]) -> list[Bytes]:
            *buffers, last = sink.reserve(header, [*sizes, len(packed)])
            last[:] = packed
            return buffers

        self.codec.pack(batch, reserve)
        self._unsent = None
        return note.samples

    def close(self) -> None:
        """Drops the lane's iterator, so that its `finally` and `with` blocks end."""
        self._lane = None

    def _answer(self, asked: LaneWork, sink: Sink) -> _Answer:
        if self._lane is None:
            if asked.place is None and (asked.passes or asked.number):
                return LaneNote("lost"), None
            lane = Lane(self, asked, sink)
            if asked.place and (why := lane.return_to(asked.place, asked)) is not None:
                return LaneNote("differs", why=why), None
            self._lane = lane
        return self._lane.answer(asked)


class Lane:
    """One live iterator over a stream.

    Its generators are seeded once, as DataLoader's worker seeds them, and not for each sample:
    many streams rely on all lanes drawing the same shuffle.
    """

    def __init__(self, producer: UserProducer, asked: LaneWork, sink: Sink) -> None:
        self._producer, self._setup, self._id, self._sink = producer, asked.setup, asked.lane, sink
        self._dataset = producer.code.dataset
        self._samples: Iterator[Any] = iter(())
        self._passes, self._number, self._trace = -1, 0, 0
        self._began_with = b""
        self._epoch: int | None = None
        self._stateful = True  # Until `state_dict()` turns out to be missing.
        self._loaded = False
        self._start()

    def answer(self, asked: LaneWork) -> _Answer:
        if asked.passes > self._passes and not asked.number:
            self._begin_pass(asked.passes, asked.setup.epoch)
        if (asked.passes, asked.number) != (self._passes, self._number):
            return LaneNote("lost"), None
        state = self._state() if self._number else b""
        samples = self._next_samples()
        batch = self._producer.collate(samples) if samples else None
        began_with, self._began_with = self._began_with, b""
        if samples:
            return LaneNote(
                "batch", len(samples), self._trace, began_with, state, None, self._epoch
            ), batch
        dataset = fingerprint(vars(self._dataset))
        return LaneNote("end", 0, self._trace, began_with, self._generators(), dataset), None

    def return_to(self, place: LanePlace, asked: LaneWork) -> str | None:
        """None if the lane is then at that place, and else what is known of the reason."""
        try:
            if asked.method == "state":
                self._load(place)
                return self._replay(place.number, place.trace)
            for earlier, batches in enumerate(place.earlier):
                self._begin_pass(earlier, None)
                self._replay(batches if asked.method == "full" else min(1, batches), None)
            if asked.method == "quick" and not place.number:
                self._samples = iter(())
                if place.dataset != fingerprint(vars(self._dataset)):
                    return ""
            if place.generators:
                self._producer.generators.restore(pickle.loads(place.generators))
            self._begin_pass(len(place.earlier), place.epoch if place.number else asked.setup.epoch)
            return self._replay(place.number, place.trace)
        except Exception as error:
            return f"{type(error).__name__}: {error}"

    def _start(self) -> None:
        setup, init = self._setup, self._producer.code.worker_init_fn
        _join_world(setup.rank, setup.world, setup.distributed)
        random.seed(seed := setup.seed + self._id)
        torch.default_generator.manual_seed(seed)
        np.random.seed(torch_worker._generate_state(setup.seed, self._id))  # type: ignore[no-untyped-call]
        torch_worker._worker_info = torch_worker.WorkerInfo(
            id=self._id, num_workers=setup.lanes, seed=seed, dataset=self._dataset
        )
        if isinstance(self._dataset, IterDataPipe):
            parts, own = setup.lanes * setup.world, self._id * setup.world + setup.rank
            graph_settings.apply_sharding(self._dataset, parts, own)
        if init:
            init(self._id)
            self._producer.generators.look_again()

    def _begin_pass(self, passes: int, epoch: int | None) -> None:
        self._passes, self._number, self._trace = passes, 0, 0
        self._samples = iter(())  # If it cannot begin, its error comes once.
        self._forget_loaded_state()
        self._tell_epoch(epoch)
        self._began_with = self._generators()
        self._samples = iter(self._dataset)

    def _tell_epoch(self, epoch: int | None) -> None:
        self._epoch = epoch
        if epoch is not None and hasattr(self._dataset, "set_epoch"):
            self._dataset.set_epoch(epoch)
        if isinstance(self._dataset, IterDataPipe):  # All ranks must shuffle alike.
            seed = self._setup.seed if self._setup.world == 1 else self._setup.shared_seed
            shared = torch.Generator().manual_seed(seed + self._passes)
            graph_settings.apply_random_seed(self._dataset, shared)

    def _next_samples(self) -> list[Any]:
        """The next batch's, or none at the end. One that raises is over too, as in DataLoader."""
        size = self._setup.batch_size or 1
        first, self._number = self._number * size, self._number + 1
        samples = []
        for position in range(first, first + size):
            self._sink.note(position % 2**31)
            try:
                samples.append(next(self._samples))
            except StopIteration:
                self._samples = iter(())
                break
        self._sink.note(None)
        if self._setup.drop_last and len(samples) < size:
            return []
        for sample in samples:
            self._trace = fingerprint(sample, self._trace)
        return samples

    def _replay(self, batches: int, trace: int | None) -> str | None:
        """Compute batches up to this number, and drop them. Returns as `return_to` does."""
        due, why = time.monotonic() + REPORT_REPLAY_AFTER, ""
        while self._number < batches:
            try:
                if not (samples := self._next_samples()):
                    return why
                if self._producer.code.collate_fn:  # It may draw from a generator.
                    self._producer.collate(samples)
            except Exception as error:  # If it raised the first time too, the trace will agree.
                why = f"{type(error).__name__}: {error}"
            if time.monotonic() >= due:
                due = time.monotonic() + _REPORT_EVERY
                log.warning(
                    "Lane %d of %s is replaying its pass %d to get back to its place: %d of %d "
                    "batches. A dataset with state_dict() and load_state_dict() need not.",
                    *(self._id, self._producer.code.name, self._passes, self._number, batches),
                )
        return None if trace in (None, self._trace) else why

    def _generators(self) -> bytes:
        return pickle.dumps(self._producer.generators.states(), 4)

    def _holders(self) -> list[Any]:
        """By torchdata's convention the dataset, its iterator or both may have a state."""
        holders = [self._dataset, None if self._samples is self._dataset else self._samples]
        return [own if hasattr(own, "load_state_dict") else None for own in holders]

    def _state(self) -> bytes:
        if self._stateful and any(own is not None for own in self._holders()):
            with contextlib.suppress(Exception):  # Then replay has to do.
                states = [None if own is None else own.state_dict() for own in self._holders()]
                return pickle.dumps((states, self._producer.generators.states()), 4)
            self._stateful = False
        return b""

    def _load(self, place: LanePlace) -> None:
        (of_dataset, of_iterator), generators = pickle.loads(place.state)
        self._passes, self._number, self._trace = len(place.earlier), place.number - 1, place.before
        self._tell_epoch(place.epoch)
        if of_dataset is not None:
            self._dataset.load_state_dict(of_dataset)
        self._samples = iter(self._dataset)
        if of_iterator is not None:
            self._holders()[1].load_state_dict(of_iterator)
        self._producer.generators.restore(generators)
        self._loaded = True

    def _forget_loaded_state(self) -> None:
        """Hugging Face's streams begin every pass from it, until their epoch is changed."""
        for _, part in walk({"dataset": self._dataset}) if self._loaded else ():
            if attributes(part).get("_starting_state_dict") is not None:
                vars(part)["_starting_state_dict"] = None
        self._loaded = False


def _join_world(rank: int, world: int, distributed: bool) -> None:
    """Streams shard by rank. A forked worker has its rank's view; others get it here."""
    if world > 1 and "RANK" not in os.environ and not dist.is_initialized():
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(world))
    if distributed and not dist.is_initialized():
        from torch.testing._internal.distributed.fake_pg import FakeStore

        dist.init_process_group("fake", rank=rank, world_size=world, store=FakeStore())
