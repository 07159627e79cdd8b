"""The producer for a map-style Dataset under `prefetchd run`: DataLoader's workers, as lanes.

While a lane's only state is its generators, the worker hands that state back after each batch, and
any worker may go on from it. Once anything else has changed, or might have, the lane is pinned to
the process that it is on.
"""

from __future__ import annotations

import contextlib
import io
import pickle
import time
import zlib
from typing import Any

from msgspec.structs import replace

from prefetchd.producer import Outcome, TaskSink
from prefetchd.worker.arena import on_the_heap
from prefetchd.worker.failures import failure_of
from prefetchd.worker.gathering import gather
from prefetchd.worker.lanes.fingerprint import fingerprint
from prefetchd.worker.lanes.producer import LaneProducer
from prefetchd.worker.seeding import get_state, global_generators, set_state
from prefetchd.worker.sharing.audit import Audit, Doubt, UnwatchedData
from prefetchd_client.protocol.failure import Failure
from prefetchd_client.protocol.lanes import (
    IndexedNote,
    IndexedWork,
    Portion,
    Resume,
    decode_indexed_work,
    read_portion,
)
from prefetchd_client.protocol.messages import Work
from prefetchd_client.protocol.seeds import hash_of

_FREE_CHECK, _CHECK_SHARE, _MOST_OVERSPENT = 0.001, 0.05, 0.1
"""A check may take these seconds and this share of its batch, with this many seconds of grace."""


class _BatchFailed(Exception):
    """The user's code raised. As under DataLoader, the lane goes on with its next batch."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class IndexedLaneProducer(LaneProducer):
    """Computes the batches that were dealt to one lane after another, until one is pinned to it."""

    _audit: Audit | None = None
    _doubt = ""  # Why there is no audit.
    _pinned = ""  # Why this process must stay with its lane.
    _unsent: tuple[int, IndexedNote, Any] | None = None  # A batch for which the ring had no room.
    _unfit: Failure | None = None  # The error of the lane's `worker_init_fn`.
    _number = _born = _samples_mark = 0
    _overspent = 0.0

    def prepare(self, cache: io.FileIO) -> None:
        super().prepare(cache)
        self._audit = None
        try:
            if self.code.spawned:
                raise Doubt("its workers are spawned")
            self._audit = Audit(self.code.roots())
            self.may_reach_shared_memory = self._audit.maps_memory
        except Exception as error:  # Looking at a user's objects can raise anything.
            self.may_reach_shared_memory = not isinstance(error, UnwatchedData)
            self._doubt = (
                str(error) if isinstance(error, Doubt) else f"looking at it raised {error!r}"
            )
        self._generators = (
            self._audit.generators if self._audit else [*global_generators().values()]
        )
        self._first_states = self._states()

    def compute(self, work: Work, sink: TaskSink) -> Outcome:
        assert isinstance(work.indices, bytes)
        asked = decode_indexed_work(work.indices)
        if not self._unsent or self._unsent[0] != asked.number:
            self._unsent = asked.number, *self._answer(asked, sink)
        _, note, batch = self._unsent
        try:
            self.write(batch, note, sink)
        except Exception as error:
            note = replace(note, failure=failure_of(error, None, None, self))
            self.write(None, note, sink)
        self._unsent = None
        samples = 0 if note.is_lost or note.failure else asked.portion.samples
        return Outcome(samples, None if self._pinned else note.carried)

    def _answer(self, asked: IndexedWork, sink: TaskSink) -> tuple[IndexedNote, Any]:
        if (note := self._take_up(asked, sink)).is_lost:
            return note, None
        begun, batch, failure = time.perf_counter(), None, None
        skipped: list[Failure] = []
        samples: Any = ()
        try:
            samples, batch = self._batch(asked.portion, skipped, sink)
        except _BatchFailed as failed:
            failure = failed.failure
        self._number, seconds = asked.number + 1, time.perf_counter() - begun
        self._pinned = self._pinned or self._reason_to_pin(seconds)
        note = replace(note, failure=failure, skipped=skipped, counts=self.take_counts())
        if not self._pinned:
            return replace(
                note, carried=pickle.dumps((self._number, self._born, self._states()))
            ), batch
        self._mark(samples)
        return replace(note, pinned=self._pinned, seconds=seconds, marks=self._marks()), batch

    # Getting to the lane's place

    def _take_up(self, asked: IndexedWork, sink: TaskSink) -> IndexedNote:
        """Put this process in the state that the lane's last batch left, if that can be done."""
        if self._pinned:
            return IndexedNote(is_lost=asked.number != self._number)
        if sink.task.carried and self._load(sink.task.carried, asked, asked.number):
            return IndexedNote()
        if sink.task.loss and asked.number:
            self._start(asked, asked.number, sink)
            return IndexedNote(short_of_memory=sink.task.loss.decode())
        if asked.resume:
            return self._replay(asked, asked.resume, sink)
        if not asked.number:
            self._start(asked, 0, sink)
        return IndexedNote(is_lost=asked.number > 0)

    def _start(self, asked: IndexedWork, born: int, sink: TaskSink) -> None:
        """Do what a new worker of DataLoader's does. `born` is the number of its first batch."""
        self._restore(self._first_states, born, asked)
        self.seed_lane(asked.lane, self._base_seed(asked))
        if self.code.worker_init_fn:
            try:
                self.run_sample(sink, None, self.code.worker_init_fn, asked.lane)
            except (Exception, SystemExit) as error:
                self._unfit = failure_of(error, None, None, self)

    def _load(self, carried: bytes, asked: IndexedWork, wanted: int | None = None) -> bool:
        number, born, states = pickle.loads(carried)
        if fits := wanted in (None, number):
            self._restore(states, born, asked)
        return fits

    def _replay(self, asked: IndexedWork, resume: Resume, sink: TaskSink) -> IndexedNote:
        if resume.carried:
            self._load(resume.carried, asked)
        else:
            self._start(asked, resume.born, sink)
        quiet = _Unblamed(sink)
        for portion in resume.history:
            samples = ()
            with contextlib.suppress(_BatchFailed), on_the_heap():
                samples, _ = self._batch(portion, [], quiet)
            self._mark(samples)
        if not resume.history:
            return IndexedNote()
        self._pinned = self._reason_to_pin(0) or "it was pinned before"
        return IndexedNote(replayed=self._marks())

    def _restore(self, states: list[Any], born: int, asked: IndexedWork) -> None:
        for generator, state in zip(self._generators, states, strict=True):
            set_state(generator, state)
        self._born = born
        self.enter_lane(asked.setup, asked.lane, self._base_seed(asked))

    def _base_seed(self, asked: IndexedWork) -> int:
        """Return DataLoader's base seed, or a new one for a lane that has started afresh."""
        return hash_of(asked.setup.seed, self._born) >> 2 if self._born else asked.setup.seed

    def _states(self) -> list[Any]:
        return [get_state(generator) for generator in self._generators]

    def _mark(self, samples: Any) -> None:
        with contextlib.suppress(Exception):  # `__getitems__` may give anything.
            self._samples_mark = fingerprint(samples[0], self._samples_mark)

    def _marks(self) -> tuple[int, int]:
        """Return checksums of the generators, and of each pinned batch's first sample."""
        states = (pickle.dumps(get_state(generator)) for generator in global_generators().values())
        return zlib.crc32(b"".join(states)), self._samples_mark

    def _reason_to_pin(self, batch_seconds: float) -> str:
        if self._unfit:
            return "worker_init_fn failed"
        if not self._audit:
            return self._doubt
        begun = time.thread_time()
        if path := self._audit.watch.first_change():
            return f"{path} changes"
        allowed = _FREE_CHECK + _CHECK_SHARE * batch_seconds
        self._overspent = max(0.0, self._overspent + time.thread_time() - begun - allowed)
        return "watching its state takes too long" if self._overspent > _MOST_OVERSPENT else ""

    # The user's code

    def _batch(self, portion: Portion, skipped: list[Failure], sink: TaskSink) -> tuple[Any, Any]:
        """Return the samples and their batch. Those that were replaced go into `skipped`."""
        if self._unfit:
            raise _BatchFailed(self._unfit)
        if portion.file:
            portion = replace(read_portion(portion.file), avoided=portion.avoided)
        if portion.indices is None:
            return (), None
        indices, samples = self.codec.unpack_indices(portion.indices), None
        if self.fetches_batches and not portion.avoided:
            try:
                samples = self._run(sink, None, self.code.dataset.__getitems__, indices)
            except _BatchFailed:
                if portion.stand_ins is None:
                    raise
        if samples is None:
            samples = self._one_by_one(list(indices), portion, skipped, sink)
        return samples, self._run(sink, None, self.collate, samples)

    def _one_by_one(
        self, indices: list[Any], portion: Portion, skipped: list[Failure], sink: TaskSink
    ) -> list[Any]:
        """Fetch each sample. If that is allowed, a bad one is replaced by the next good one."""
        if portion.stand_ins is None:
            get = self.get_sample
            return gather(
                self.code, lambda slot: self._run(sink, slot, get, indices[slot]), len(indices)
            )
        candidates = [*indices, *self.codec.unpack_indices(portion.stand_ins)]
        samples: list[Any] = []
        for slot in range(len(indices)):
            bad = {*portion.avoided, *(failure.slot for failure in skipped)}
            for place in (*range(slot, len(candidates)), *range(slot)):
                try:
                    if place not in bad:
                        samples.append(self._run(sink, place, self._single, candidates[place]))
                        break
                except _BatchFailed as failed:
                    skipped.append(failed.failure)
            else:
                raise _BatchFailed(Failure("sample", "every stand-in for it failed too.", slot))
        return samples

    def _single(self, index: Any) -> Any:
        dataset = self.code.dataset
        return dataset.__getitems__([index])[0] if self.fetches_batches else dataset[index]

    def _run(self, sink: TaskSink, slot: int | None, function: Any, argument: Any) -> Any:
        try:
            return self.run_sample(sink, slot, function, argument)
        except (Exception, SystemExit) as error:
            raise _BatchFailed(failure_of(error, slot, None, self)) from None


class _Unblamed:
    """A sink for a replay, whose samples show progress but are not those of the batch in hand."""

    def __init__(self, sink: TaskSink) -> None:
        self.order, self.task, self.reserve, self._note = (
            sink.order,
            sink.task,
            sink.reserve,
            sink.note,
        )

    def note(self, slot: int | None, file: str | None = None) -> None:
        self._note(None)
