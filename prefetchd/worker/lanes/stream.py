"""The producer for an `IterableDataset`: runs one lane, as a DataLoader's worker would."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Iterator
from typing import Any

import torch
from msgspec.structs import replace
from torch.utils.data import IterDataPipe, graph_settings

from prefetchd.producer import Outcome, TaskSink
from prefetchd.worker.arena import on_the_heap
from prefetchd.worker.lanes.fingerprint import fingerprint
from prefetchd.worker.lanes.producer import LaneProducer
from prefetchd_client.pickling.walk import attributes, walk
from prefetchd_client.protocol.lanes import LanePlace, StreamNote, StreamWork, decode_stream_work
from prefetchd_client.protocol.messages import Work
from prefetchd_client.protocol.plain import pack_plain, unpack_plain

log = logging.getLogger("prefetchd")

REPORT_REPLAY_AFTER, _REPORT_EVERY = 5.0, 30.0
_Answer = tuple[StreamNote, Any]


class StreamProducer(LaneProducer):
    """Answers requests for one lane's batches. The lane is pinned to this worker."""

    _lane: LiveStream | None = None
    _unsent: tuple[tuple[int, int], _Answer] | None = None  # For which the ring had no room.

    def compute(self, work: Work, sink: TaskSink) -> Outcome:
        assert isinstance(work.indices, bytes)
        asked = decode_stream_work(work.indices)
        if not self._unsent or self._unsent[0] != (asked.passes, asked.number):
            self._unsent = (asked.passes, asked.number), self._answer(asked, sink)
        note, batch = self._unsent[1]
        self.write(batch, replace(note, counts=self.take_counts()), sink)
        self._unsent = None
        return Outcome(note.samples)

    def close(self) -> None:
        """Drops the lane's iterator, so that its `finally` and `with` blocks end."""
        self._lane = None

    def _answer(self, asked: StreamWork, sink: TaskSink) -> _Answer:
        if self._lane is None:
            if asked.place is None and (asked.passes or asked.number):
                return StreamNote("lost"), None
            lane = LiveStream(self, asked, sink)
            if asked.place and (why := lane.return_to(asked.place, asked)) is not None:
                return StreamNote("differs", why=why), None
            self._lane = lane
        return self._lane.answer(asked)


class LiveStream:
    """One live iterator over a stream.

    Its generators are seeded once, as DataLoader's worker seeds them, and not for each sample:
    many streams rely on all lanes drawing the same shuffle.
    """

    def __init__(self, producer: LaneProducer, asked: StreamWork, sink: TaskSink) -> None:
        self._producer, self._setup, self._id, self._sink = producer, asked.setup, asked.lane, sink
        self._dataset = producer.code.dataset
        self._samples: Iterator[Any] = iter(())
        self._passes, self._number, self._trace = -1, 0, 0
        self._began_with = b""
        self._epoch: int | None = None
        self._stateful = True  # Until `state_dict()` turns out to be missing.
        self._loaded = False
        self._start()

    def answer(self, asked: StreamWork) -> _Answer:
        if asked.passes > self._passes and not asked.number:
            self._begin_pass(asked.passes, asked.setup.epoch)
        if (asked.passes, asked.number) != (self._passes, self._number):
            return StreamNote("lost"), None
        state = self._state() if self._number else b""
        samples = self._next_samples()
        try:
            batch = self._producer.collate(samples) if samples else None
        except StopIteration:  # DataLoader takes it for the stream's end.
            samples = []
        began_with, self._began_with = self._began_with, b""
        if samples:
            return StreamNote(
                "batch", len(samples), self._trace, began_with, state, None, self._epoch
            ), batch
        dataset = fingerprint(vars(self._dataset))
        return StreamNote("end", 0, self._trace, began_with, self._generators(), dataset), None

    def return_to(self, place: LanePlace, asked: StreamWork) -> str | None:
        """Bring the lane to a place. Return None if that worked, and else any known reason."""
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
                self._producer.generators.restore(unpack_plain(place.generators))
            self._begin_pass(len(place.earlier), place.epoch if place.number else asked.setup.epoch)
            return self._replay(place.number, place.trace)
        except Exception as error:
            return f"{type(error).__name__}: {error}"

    def _start(self) -> None:
        setup, init = self._setup.common, self._producer.code.worker_init_fn
        self._producer.enter_lane(setup, self._id, setup.seed)
        self._producer.seed_lane(self._id, setup.seed)
        if isinstance(self._dataset, IterDataPipe):
            parts, part = setup.lanes * setup.world, self._id * setup.world + setup.rank
            graph_settings.apply_sharding(self._dataset, parts, part)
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
            common = self._setup.common
            seed = common.seed if common.world == 1 else self._setup.shared_seed
            shared = torch.Generator().manual_seed(seed + self._passes)
            graph_settings.apply_random_seed(self._dataset, shared)

    def _next_samples(self) -> list[Any]:
        """Return the next batch's samples, or none at the end. An error uses the batch up."""
        size = self._setup.batch_size or 1
        first, self._number = self._number * size, self._number + 1
        samples = []
        for position in range(first, first + size):
            try:
                samples.append(
                    self._producer.run_sample(self._sink, position % 2**31, next, self._samples)
                )
            except StopIteration:
                self._samples = iter(())
                break
        self._sink.note(None)
        if self._setup.drop_last and len(samples) < size:
            return []
        reads_images = not self._producer.code.in_lanes  # DataLoader leaves them as they are.
        for sample in samples:
            self._trace = fingerprint(sample, self._trace, reads_images)
        return samples

    def _replay(self, batches: int, trace: int | None) -> str | None:
        """Compute batches up to this number, and drop them. Returns as `return_to` does."""
        due, why = time.monotonic() + REPORT_REPLAY_AFTER, ""
        while self._number < batches:
            try:
                if not (samples := self._next_samples()):
                    return why
                if self._producer.code.collate_fn is not None:  # It may draw from a generator.
                    with on_the_heap():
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
        return pack_plain(self._producer.generators.states())

    def _holders(self) -> list[Any]:
        """By torchdata's convention the dataset, its iterator or both may have a state."""
        holders = [self._dataset, None if self._samples is self._dataset else self._samples]
        return [holder if hasattr(holder, "load_state_dict") else None for holder in holders]

    def _state(self) -> bytes:
        if self._stateful and any(holder is not None for holder in self._holders()):
            with contextlib.suppress(
                Exception
            ):  # It may hold more than plain data. Replay will do.
                states = [None if part is None else part.state_dict() for part in self._holders()]
                return pack_plain((states, self._producer.generators.states()))
            self._stateful = False
        return b""

    def _load(self, place: LanePlace) -> None:
        (of_dataset, of_iterator), generators = unpack_plain(place.state)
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
        """Keep a Hugging Face stream from beginning every later pass at the loaded state."""
        for _, part in walk({"dataset": self._dataset}) if self._loaded else ():
            if attributes(part).get("_starting_state_dict") is not None:
                vars(part)["_starting_state_dict"] = None
        self._loaded = False
