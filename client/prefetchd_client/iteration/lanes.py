"""The queue of a map-style DataLoader, which deals batches to lanes as torch does to workers."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from prefetchd_client.datasets.served import OpenDataset
from prefetchd_client.errors import BudgetError, PrefetchError, SampleError
from prefetchd_client.iteration.queue import PrefetchQueue, Requested
from prefetchd_client.iteration.replacement import Replacements
from prefetchd_client.iteration.stats import LaneEvents
from prefetchd_client.order.borrowed import LanePlan
from prefetchd_client.order.steps import Cursor, Epoch, Step
from prefetchd_client.protocol.encoding import MAX_MESSAGE_BYTES, encode
from prefetchd_client.protocol.failure import Failure
from prefetchd_client.protocol.lanes import (
    IndexedNote,
    IndexedWork,
    Portion,
    Resume,
    decode_indexed_note,
    store_portion,
)
from prefetchd_client.protocol.layout import Parts
from prefetchd_client.protocol.messages import Work
from prefetchd_client.session.handles import BatchRequest, LaneHandle, name_samples
from prefetchd_client.session.requests import DaemonSession

LONGEST_REPLAY = 60.0
"""Seconds of work, beyond which a lane that has lost its worker starts afresh."""

_MOST_BYTES = (
    MAX_MESSAGE_BYTES // 4
)  # Of a batch's indices, and of a history: they share a message.
_NO_STEP = Step([], [], Cursor(0))  # For a lane that only starts.


@dataclass(eq=False)
class _Lane:
    """What the rank keeps of one lane, so that a new worker can get back to its place."""

    id: int
    handle: LaneHandle
    requested: int = 0  # Batches, over all epochs.
    taken: int = 0
    must_resume: bool = False  # Whether the daemon has lost its place.
    is_replaying: bool = False  # From then until its next batch has come.
    born: int = 0  # The batch with which it last started.
    carried: bytes = b""  # Its generators, when they were last its whole state.
    history: list[Portion] | None = field(default_factory=list)  # Since then. None if too long.
    seconds: float = 0.0  # That this history took.
    size: int = 0  # Of this history, in bytes.
    marks: tuple[int, int] = (0, 0)

    def start_afresh(self) -> None:
        self.born = self.taken
        self.rebase(b"")

    def rebase(self, carried: bytes) -> None:
        self.carried, self.history, self.seconds, self.size = carried, [], 0.0, 0

    def remember(self, portion: Portion, note: IndexedNote) -> None:
        if not note.pinned:
            self.rebase(note.carried)
            return
        self.seconds, self.size = self.seconds + note.seconds, self.size + len(encode(portion))
        self.marks = note.marks
        if self.seconds > LONGEST_REPLAY or self.size > _MOST_BYTES or portion.file:
            self.history = None
        if self.history is not None:
            self.history.append(portion)


@dataclass(eq=False)
class _Dealt(Requested):
    lane: _Lane
    portion: Portion


class LaneQueue(PrefetchQueue):
    """The requested batches of all lanes, oldest first. Batch k of an epoch is lane k mod N's."""

    def __init__(
        self, dataset: OpenDataset, epoch: Epoch, replacements: Replacements, events: LaneEvents
    ) -> None:
        super().__init__(dataset, epoch)
        assert isinstance(epoch.plan, LanePlan)
        self._plan, self._replacements, self._events = epoch.plan, replacements, events
        self._session = session = dataset.session
        self._lanes = [_Lane(id, session.new_lane()) for id in range(self._plan.setup.lanes)]
        self._dealt, self._connection = 0, session.connections
        self._on_close(weakref.finalize(self, _end_lanes, session, self._lanes))

    def settle(self, timeout: float | None) -> None:
        """Finish the batches that were requested, as DataLoader's persistent workers do."""
        while self._requested:
            self.take(timeout)

    def go_on(self, epoch: Epoch) -> bool:
        self.epoch, self._dealt, self.broken = epoch, 0, False
        return True

    def fill(self, depth: int) -> int:
        """Request steps, and start the lanes that will get none, as DataLoader starts them all."""
        spare = super().fill(depth)
        for lane in self._lanes if spare and self._plan.initialises else ():
            if not lane.requested:
                self._requested.append(self._deal(_NO_STEP, lane, Portion(None, 0)))
        return spare

    @property
    def head(self) -> Step | None:
        step = super().head
        return None if step is _NO_STEP else step

    def end(self) -> Cursor:
        self.settle(None)
        return super().end()

    def take(self, timeout: float | None) -> Parts | Failure:
        dealt = self._requested[0]
        assert isinstance(dealt, _Dealt)
        lane = dealt.lane
        while True:
            answer = self._session.collect(dealt.request, timeout)
            if isinstance(answer, Failure):
                if self._may_try_again(dealt, answer):
                    self._resume(lane)
                    continue
                self._requested.popleft()
                lane.taken += 1
                self._resume(lane)
                slot = answer.slot if (answer.slot or 0) < len(dealt.step.indices) else None
                return replace(answer, slot=slot)
            note = decode_indexed_note(answer[1].pop().tobytes())
            if not note.is_lost:
                self._requested.popleft()
                self._learn(dealt, note)
                return note.failure or answer
            # With a new connection all lanes are lost, and they can replay side by side.
            all_are_lost = self._connection != self._session.connections
            self._connection = self._session.connections
            for lost in self._lanes if all_are_lost else [lane]:
                self._resume(lost)

    def _request(self, step: Step) -> Requested:
        pack, lane = self.dataset.served.pack_indices, self._lanes[self._dealt % len(self._lanes)]
        self._dealt += 1
        stand_ins = pack(step.nearby or []) if self._replacements.allowed else None
        indices = pack(step.indices if step.given is None else step.given)
        return self._deal(step, lane, Portion(indices, len(step.indices), stand_ins))

    def _deal(self, step: Step, lane: _Lane, portion: Portion) -> _Dealt:
        file = None
        if len(encoded := encode(portion)) > _MOST_BYTES and self.dataset.served.spec.from_rank:
            file, place = store_portion(encoded)
            portion = Portion(None, portion.samples, file=place)
        dealt = _Dealt(step, self._ask(step, lane, portion), lane, portion)
        if file:
            weakref.finalize(dealt, file.close)
        return dealt

    def _ask(self, step: Step, lane: _Lane, portion: Portion) -> BatchRequest:
        resume = Resume(lane.born, lane.carried, lane.history or []) if lane.must_resume else None
        work = IndexedWork(self._plan.setup, lane.id, lane.requested, portion, resume)
        lane.requested, lane.must_resume = lane.requested + 1, False
        packed, handle = encode(Work(encode(work), [])), self.dataset.handle
        return self._session.request(
            handle, packed, portion.samples, partial(name_samples, step.indices), lane.handle
        )

    def _resume(self, lane: _Lane) -> None:
        """Ask again for the lane's batches, of a worker that first gets back to its place."""
        too_long = lane.history is None
        if too_long:
            lane.start_afresh()
        waiting = [d for d in self._requested if isinstance(d, _Dealt) and d.lane is lane]
        self._session.abandoned.extend([*(dealt.request for dealt in waiting), lane.handle])
        lane.handle, lane.requested, lane.must_resume = self._session.new_lane(), lane.taken, True
        lane.is_replaying = True
        for dealt in waiting:
            dealt.request = self._ask(dealt.step, lane, dealt.portion)
        if too_long:
            self._lost_state(lane, "its worker was lost, and a replay would take over a minute")

    def _may_try_again(self, dealt: _Dealt, failure: Failure) -> bool:
        """Deal with a batch that no worker lived to finish. Returns whether to ask again."""
        lane, portion = dealt.lane, dealt.portion
        if failure.slot is not None and failure.kind == "sample" and self._replacements.allowed:
            self._skip(dealt.step, failure)
            dealt.portion = replace(portion, avoided=(*portion.avoided, failure.slot))
            return True
        if failure.slot is None and lane.is_replaying and lane.history:
            lane.start_afresh()
            self._lost_state(lane, f"its replay failed ({failure.message.rstrip('.')})")
            return True
        return False

    def _learn(self, dealt: _Dealt, note: IndexedNote) -> None:
        lane, expected = dealt.lane, dealt.lane.marks
        if note.short_of_memory:
            lane.start_afresh()
        lane.taken, lane.is_replaying = lane.taken + 1, False
        lane.remember(dealt.portion, note)
        self._events.counts.update(note.counts)
        self._events.pinned = self._events.pinned or note.pinned
        if note.short_of_memory:
            self._events.memory_advice = note.short_of_memory
            self._lost_state(lane, "the memory ran out", note.short_of_memory)
        elif note.replayed and note.replayed[0] != expected[0]:
            self._lost_state(lane, "its worker was lost, and a replay drew other random numbers")
        elif note.replayed and note.replayed != expected:
            # Samples may differ with no change of state, as when they hold a time or a pid.
            self._events.lost_state(self._name(lane), "its replay after a crash gave other samples")
        for failure in note.skipped:
            self._skip(dealt.step, failure)

    def _skip(self, step: Step, failure: Failure) -> None:
        error = failure.error(self._plan.setup.rank, [*step.indices, *(step.nearby or ())])
        assert isinstance(error, SampleError)
        self._replacements.record(error, self.dataset.served.culprit(error))

    def _lost_state(self, lane: _Lane, why: str, memory: str = "") -> None:
        if self._plan.strict:
            cure = f" It needs {memory} or more." if memory else ""
            raise (BudgetError if memory else PrefetchError)(
                f"{self._name(lane)} lost its state, since {why}. Its batches would no longer be "
                f"DataLoader's.{cure} Without --strict, it starts afresh and the job goes on."
            )
        self._events.lost_state(self._name(lane), why)

    def _name(self, lane: _Lane) -> str:
        return (
            f"Worker {lane.id} of {self.dataset.served.spec.name} on rank {self._plan.setup.rank}"
        )


def _end_lanes(session: DaemonSession, lanes: list[_Lane]) -> None:
    session.abandon(*(lane.handle for lane in lanes))
