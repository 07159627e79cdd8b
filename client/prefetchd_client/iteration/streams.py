"""The queue of a stream: reads its lanes in turn, and takes up again any that lost its worker."""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections import deque
from collections.abc import Iterator

from msgspec.structs import replace

from prefetchd_client.datasets.served import OpenDataset
from prefetchd_client.errors import DataError, SampleError
from prefetchd_client.iteration.queue import PrefetchQueue
from prefetchd_client.iteration.stats import LaneEvents
from prefetchd_client.order.checkpoint import StreamPlace
from prefetchd_client.order.steps import Cursor, Epoch, Step
from prefetchd_client.order.streamed import StreamPlan
from prefetchd_client.protocol.encoding import encode
from prefetchd_client.protocol.failure import Failure
from prefetchd_client.protocol.lanes import (
    LanePlace,
    Method,
    StreamNote,
    StreamWork,
    decode_stream_note,
)
from prefetchd_client.protocol.layout import Parts
from prefetchd_client.protocol.messages import Work
from prefetchd_client.session.handles import BatchRequest, LaneHandle, Naming
from prefetchd_client.session.requests import DaemonSession


class _LaneWorker:
    """One worker's service of one lane. It ends at the daemon when this is garbage."""

    def __init__(self, session: DaemonSession, methods: list[Method]) -> None:
        self.handle = session.new_lane(can_restart=False)
        self.methods = methods  # To get it to the lane's place. It has been given the first.
        self.requests: deque[BatchRequest] = deque()  # For the lane's next batches.
        self.begun = self.answered = False
        weakref.finalize(self, _abandon, session, self.requests, self.handle).atexit = False


class StreamQueue(PrefetchQueue):
    """The requested batches of all lanes. A step is known only once its batch has arrived."""

    def __init__(self, dataset: OpenDataset, epoch: Epoch, events: LaneEvents) -> None:
        super().__init__(dataset, epoch)
        self._events = events
        self._limits: list[int] | None = None  # While settling: the batch at which each lane stops.
        self._workers: dict[int, _LaneWorker] = {}
        self._connection = dataset.session.connections
        self._ready: tuple[Step, Parts] | None = None
        self._place: StreamPlace = epoch.start.start
        self._begin(epoch)

    def settle(self, timeout: float | None) -> None:
        """Finish the batches that were requested, as DataLoader's persistent workers do."""
        if self._plan.steps:
            return
        self._ready = None
        self._limits = limits = [place.number + self._plan.ahead for place in self._place.lanes]
        try:
            for lane, limit in enumerate(limits):
                while not (place := self._place.lanes[lane]).ended and place.number < limit:
                    with contextlib.suppress(SampleError):
                        self._read(lane, timeout)
        finally:
            self._limits = None
        self._plan.moved(self._place)

    def close(self) -> None:
        self._workers.clear()
        super().close()

    def go_on(self, epoch: Epoch) -> bool:
        """Begin another epoch on the same workers, if it follows this one."""
        assert isinstance(epoch.plan, StreamPlan)
        if epoch.plan.follows is None or epoch.plan.follows.seed != self._place.seed:
            return False
        if epoch.start.start.lanes != self._place.lanes:
            self._drop_requests()
        self._begin(epoch)
        return True

    def _begin(self, epoch: Epoch) -> None:
        assert isinstance(epoch.plan, StreamPlan)
        self.epoch, self._plan, self._place = epoch, epoch.plan, epoch.start.start
        self._position, self._ready = epoch.start.position, None
        self._stumbled: set[int] = set()  # Lanes whose last answer was a new worker's failure.
        fresh = not any(lane.number or lane.earlier for lane in self._place.lanes)
        self._first_marks: dict[int, int] | None = {} if fresh else None
        self._plan.ledger.begin()

    @property
    def head(self) -> Step | None:
        return self._ready[0] if self._ready else None

    def upcoming(self) -> Iterator[BatchRequest]:
        turns = {
            (self._place.lanes[lane].number + ahead, lane): request
            for lane, worker in self._workers.items()
            for ahead, request in enumerate(worker.requests)
        }
        return (turns[turn] for turn in sorted(turns))

    def end(self) -> Cursor:
        return Cursor(self.epoch.start.epoch + 1, start=self._place)

    def fill(self, depth: int) -> int:
        session, places = self.dataset.session, self._place.lanes
        if self._connection != session.connections:  # All lanes are lost, and can replay at once.
            self._connection = session.connections
            self._workers.clear()
        live = [lane for lane, place in enumerate(places) if not place.ended]
        for ahead, lane in itertools.product(range(self._plan.ahead), live):
            if lane not in self._workers:
                self._workers[lane] = _LaneWorker(session, _methods(places[lane]))
            is_wanted = not self._limits or places[lane].number + ahead < self._limits[lane]
            if is_wanted and len(self._workers[lane].requests) == ahead:
                self._request_next(lane)
        return 0

    def next_step(self, timeout: float | None) -> Step | None:
        if self._is_cut():
            return None
        while self._ready is None and (lane := self._next_lane()) is not None:
            self._read(lane, timeout)
            if self._plan.steps and self._next_lane() is None:
                self._start_over()
        self._compare_first_batches()
        if self._plan.steps or self._plan.ledger.may_take(self._position, bool(self._ready)):
            return self.head
        self._ready = None
        return None

    def take(self, timeout: float | None) -> Parts:
        assert self._ready is not None
        (_, parts), self._ready = self._ready, None
        self._position += 1
        return parts

    def _is_cut(self) -> bool:
        return self._plan.steps is not None and self._position >= self._plan.steps

    def _next_lane(self) -> int | None:
        turns = ((p.number, lane) for lane, p in enumerate(self._place.lanes) if not p.ended)
        return min(turns, default=(0, None))[1]

    def _request_next(self, lane: int) -> None:
        worker, place, setup = self._workers[lane], self._place.lanes[lane], self._plan.setup
        work = StreamWork(setup, lane, len(place.earlier), place.number + len(worker.requests))
        if worker.methods and not worker.begun:
            work = replace(work, place=place, method=worker.methods[0])
        worker.begun, dataset = True, self.dataset
        packed, size = encode(Work(encode(work), [])), setup.batch_size or 1
        name = _naming(f"lane {lane} of {dataset.served.spec.name}", work.number * size)
        request = dataset.session.request(dataset.handle, packed, size, name, worker.handle)
        worker.requests.append(request)

    def _read(self, lane: int, timeout: float | None) -> None:
        """Take the lane's next answer, and move its place."""
        self.fill(self.dataset.session.depth)
        worker, place = self._workers[lane], self._place.lanes[lane]
        first = place.number * (self._plan.setup.batch_size or 1)
        answer = self.dataset.session.collect(worker.requests[0], timeout)
        name = worker.requests.popleft().name
        new, worker.answered = not worker.answered, True
        if isinstance(answer, Failure):
            where = name(answer.slot)
            raise self._pass_over(lane, answer, new).error(
                self._plan.setup.common.rank, where=where
            )
        note = decode_stream_note(answer[1].pop().tobytes())
        if note.kind in ("lost", "differs"):
            self._replace_worker(lane, note)
            return
        self._stumbled.discard(lane)
        self._events.counts.update(note.counts)
        generators = note.began_with or place.generators
        place = replace(place, state=note.state, generators=generators, epoch=note.epoch)
        if note.kind == "end":
            self._move(lane, replace(place, ended=True, dataset=note.dataset))
            self._drop_requests(lane)
            return
        if self._first_marks is not None and not place.number:
            self._first_marks[lane] = note.trace
        self._move(
            lane, replace(place, number=place.number + 1, trace=note.trace, before=place.trace)
        )
        last = self._position + 1 == self._plan.steps
        after = Cursor(self.epoch.start.epoch, self._position + 1, last, start=self._place)
        self._ready = Step(list(range(first, first + note.samples)), [], after), answer

    def _pass_over(self, lane: int, failure: Failure, by_new_worker: bool) -> Failure:
        """Skip a failed batch, as DataLoader does, and end a lane that kills each new worker."""
        place, stuck = self._place.lanes[lane], by_new_worker and lane in self._stumbled
        self._move(lane, replace(place, number=place.number + 1, state=b"", ended=stuck))
        self._stumbled = self._stumbled | {lane} if by_new_worker else self._stumbled - {lane}
        if not stuck:
            return failure
        self._drop_requests(lane)
        ending = "No replay gets past this, so the lane ends here."
        return replace(failure, message=f"{failure.message} {ending}")

    def _move(self, lane: int, place: LanePlace) -> None:
        lanes = self._place.lanes
        self._place = replace(self._place, lanes=(*lanes[:lane], place, *lanes[lane + 1 :]))

    def _replace_worker(self, lane: int, note: StreamNote) -> None:
        methods, place = self._workers.pop(lane).methods[1:], self._place.lanes[lane]
        if note.kind == "lost":
            return
        if not methods:
            name, why = self.dataset.served.spec.name, note.why and f" It met {note.why}."
            raise DataError(
                f"Rank {self._plan.setup.common.rank} cannot take up lane {lane} of {name} after "
                f"its batch {place.number}: a replay gives other samples than were delivered, so "
                f"going on would repeat or miss some.{why} Make the stream repeatable, by seeding "
                "its shuffles and setting the same epoch, or give it a state_dict()."
            )
        self._workers[lane] = _LaneWorker(self.dataset.session, methods)

    def _start_over(self) -> None:
        """Begin a stream again that has ended, as `steps_per_epoch` needs."""
        if not any(lane.number for lane in self._place.lanes):
            name, rank = self.dataset.served.spec.name, self._plan.setup.common.rank
            raise DataError(
                f"{name} gives rank {rank} no batch, so it cannot fill steps_per_epoch. "
                "Check how it is divided among the ranks, and drop_last."
            )
        self._place = self._place.next_pass()

    def _compare_first_batches(self) -> None:
        lanes, marks = self._place.lanes, self._first_marks
        if marks is not None and all(p.number or p.ended or p.earlier for p in lanes):
            self._first_marks = None
            self._plan.ledger.compare_first_batches(marks)

    def _drop_requests(self, only: int | None = None) -> None:
        for lane, worker in list(self._workers.items()):
            if only in (None, lane):
                self.dataset.session.abandoned.extend(worker.requests)
                worker.requests.clear()
                if only is not None and not self._plan.lasting:
                    del self._workers[lane]


def _naming(lane: str, first: int) -> Naming:
    return lambda slot: (
        f"the batch from sample {first} of {lane}" if slot is None else f"sample {slot} of {lane}"
    )


def _methods(place: LanePlace) -> list[Method]:
    """Return the ways in which a new worker could get to this place, cheapest first."""
    can_be_checked = place.number or place.dataset is not None
    usable: dict[Method, object] = {
        "state": place.state,
        "quick": place.earlier and can_be_checked,
        "full": place.earlier or place.number,
    }
    return [method for method, given in usable.items() if given]


def _abandon(session: DaemonSession, requests: deque[BatchRequest], lane: LaneHandle) -> None:
    session.abandon(*requests, lane)
