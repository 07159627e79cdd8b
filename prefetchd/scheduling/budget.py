"""Keeps the processes within what the budget leaves beside the ring: readings in, verdicts out.

Three lines of defence, mildest first:
1. Between batches, when room is short, a worker that has grown past its part of the room is
   replaced by a fresh fork, unless that would change its lane's batches. Until then it may grow,
   since it may be filling a cache.
2. The pool shrinks to as many workers as recent batches show there is room for.
3. If the total passes the limit all the same, a worker is killed and its batch redone. Only one
   that was fresh and had all the room to itself has its batch fail. A lane's worker goes only when
   killing a pooled one would not help.

Without --memory the limit leaves the ranks a margin of free memory. That margin is `overdraft`: it
is used up before a batch fails, a lane loses its state or a dataset is refused. But lanes that keep
growing do not get it: they would soon take that too, and leave the ranks nothing.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field

MIB = 2**20
MAX_COPIED = 192 * MIB
"""What a worker may copy on write after its first batch, in any budget: copies gain nothing."""

MIN_NEED = 16 * MIB
PRESSURE_LASTS = 30.0
_GROWTH_RATE = 8 * 2**30  # Bytes a second that one process can touch, with huge pages.
_MOST_GROWING = 32  # More than this many at that rate would outrun a node's memory bandwidth.


@dataclass(slots=True)
class WorkerUsage:
    """One worker's own memory, not counting what it shares with its template."""

    dataset: int | None  # None once that is gone.
    lane: bool = False  # Whether it holds a lane's state, and so is dear to replace.
    can_restart: bool = False  # Whether that lane may start afresh.
    size: int = 0
    copied: int = 0  # The part of `size` that was its template's.
    doubt: int = 0  # What it may have copied unseen.
    spill: int = 0  # What it is writing outside the ring.
    busy: bool = False
    at_start: int = 0  # Of the batch in hand.
    peak: int = 0
    settled: int | None = None  # Its size after its first batch,
    settled_copied: int = 0  # and what it had copied by then.


@dataclass(frozen=True, slots=True)
class Evict:
    """Kill this worker. If it was `alone` with all the room, its batch fails."""

    worker: int
    alone: bool


@dataclass(frozen=True, slots=True)
class RefuseLoad:
    """Give up on a dataset that is still loading."""

    dataset: int


@dataclass(frozen=True, slots=True)
class TooManyLanes:
    """Fail this worker's loader: lanes that take `each` cannot all live, and only `fit` could."""

    worker: int
    each: int
    fit: int


@dataclass
class _Needs:
    """What a fresh worker takes for one batch."""

    recent: deque[int] = field(default_factory=lambda: deque([MIN_NEED], maxlen=16))
    pressure: int = 0
    until: float = 0.0

    def at(self, now: float) -> int:
        return max(MIN_NEED, *self.recent, self.pressure if now < self.until else 0)


class Budget:
    """Accounts for the processes' memory, and says which must go to keep the limit."""

    def __init__(self, room: int, cpus: int = _MOST_GROWING) -> None:
        self._most_growing = min(cpus, _MOST_GROWING)
        self.resize(room, overdraft=0)
        self.workers: dict[int, WorkerUsage] = {}
        self.fixed = 0  # The daemon and the templates.
        self.spilled = 0
        self.reserve = 0  # Kept for one spill.
        self._needs: dict[int, _Needs] = {}

    def resize(self, room: int, overdraft: int) -> None:
        # The limit is a little lower, for what grows between two readings.
        self.limit, self.overdraft = room - min(64 * MIB, room // 8), overdraft

    @property
    def used(self) -> int:
        return self.fixed + self.spilled + sum(usage.size for usage in self.workers.values())

    @property
    def free(self) -> int:
        """The bytes that the workers and spills have between them."""
        return self.limit - self.fixed

    @property
    def headroom(self) -> int:
        return self.limit - self.used

    def need(self, now: float) -> int:
        return max((needs.at(now) for needs in self._needs.values()), default=MIN_NEED)

    def slots(self, most: int, now: float) -> int:
        return max(1, min(most, self.free // self.need(now)))

    def most_workers(self, slots: int, now: float) -> int:
        """Return how many pooled workers may live. Idle ones stay while there is room."""
        spare = (self.headroom - self.reserve) // self.need(now) - slots
        return max(2 * slots, sum(not usage.lane for usage in self.workers.values()) + spare)

    def known_need(self) -> int:
        """Return the most memory that any recent batch took and still succeeded."""
        return max([MIN_NEED, *(max(needs.recent) for needs in self._needs.values())])

    def spill_room(self) -> int:
        return max(0, self.free - self.known_need())

    def patience(self, growing: int, unseen: int = 0) -> float:
        """Return the seconds in which this many growing processes could use up all the room."""
        rate = _GROWTH_RATE * max(1, min(growing, self._most_growing))
        return max(0.005, (self.headroom + self.overdraft - unseen) / rate)

    def account(self, fixed: int, spilled: int, largest_batch: int) -> None:
        """Record the memory of everything but the workers."""
        self.fixed, self.spilled = fixed, spilled
        self.reserve = min(largest_batch, self.free // 2)

    def add(self, worker: int, dataset: int) -> None:
        self.workers[worker] = WorkerUsage(dataset)

    def holds(self, worker: int, lane: bool, can_restart: bool) -> None:
        usage = self.workers[worker]
        usage.lane, usage.can_restart = lane, can_restart

    def remove(self, worker: int) -> None:
        self.workers.pop(worker, None)

    def spilling(self, worker: int, size: int) -> None:
        self.workers[worker].spill = size

    def began(self, worker: int) -> None:
        usage = self.workers[worker]
        usage.busy, usage.at_start, usage.peak = True, usage.size, usage.size

    def read(self, worker: int, size: int, copied: int = 0, doubt: int = 0) -> None:
        usage = self.workers[worker]
        usage.size, usage.peak = size, max(usage.peak, size)
        usage.copied, usage.doubt = copied, doubt

    def ended(self, worker: int, slots: int) -> bool:
        """Return whether the worker should be replaced before its next batch."""
        usage = self.workers[worker]
        usage.busy = False
        step = usage.peak - usage.at_start
        self._needs_of(usage).recent.append(step)
        if usage.settled is None:
            usage.settled, usage.settled_copied = usage.size, usage.copied
            return False
        return self.is_overgrown(worker, slots, step)

    def is_overgrown(self, worker: int, slots: int, step: int = 0, unseen: int = 0) -> bool:
        """Return whether a fresh fork should take the worker's place.

        `step` is what its next batch will take, and `unseen` what it may have copied.
        """
        usage = self.workers[worker]
        size = usage.size + unseen
        if usage.lane and usage.can_restart:
            return False
        if usage.settled is None or size + step <= usage.settled + MIN_NEED:
            return False  # A fresh fork would be no smaller.
        copied = usage.copied + unseen - usage.settled_copied
        if not usage.lane and copied > max(MAX_COPIED, (size - usage.settled) / 2):
            return True
        room = self.free - self.reserve
        if size + step <= room // max(slots, len(self.workers)):
            return False
        taken = self.spilled + sum(other.size + other.doubt for other in self.workers.values())
        return room - taken < slots * self.known_need() + room // 8

    def forget_dataset(self, dataset: int) -> None:
        self._needs.pop(dataset, None)
        for usage in self.workers.values():
            usage.dataset = None if usage.dataset == dataset else usage.dataset

    def _needs_of(self, usage: WorkerUsage) -> _Needs:
        return (
            _Needs() if usage.dataset is None else self._needs.setdefault(usage.dataset, _Needs())
        )

    def _expendability(self, worker: int) -> tuple[bool, bool, int]:
        """Idle pooled workers go first, then those that have grown, and then the largest."""
        usage = self.workers[worker]
        has_grown = usage.settled is not None and usage.size > usage.settled + self.known_need()
        is_beside_lanes = not usage.lane and any(other.lane for other in self.workers.values())
        return not (usage.busy or usage.lane), is_beside_lanes and has_grown, usage.size

    def _fits_alone(self, usage: WorkerUsage, beside: int = 0) -> bool:
        return usage.size + usage.spill + beside <= self.free + self.overdraft

    def _victim(self, busy: int, is_loading: bool) -> int | None:
        """Choose the worker to kill. Within the overdraft, only one whose loss costs just time."""
        workers = self.workers
        lanes = [worker for worker, usage in workers.items() if usage.lane]
        # A fresh worker that computes the only batch would need just as much on its next try.
        last_try = [w for w, u in workers.items() if busy == 1 and u.busy and u.settled is None]
        growth = sum(u.size - (u.settled or u.size) for u in workers.values() if u.lane)
        spared = [*last_try, *lanes] if growth <= self.overdraft else last_try
        spared = spared if self.headroom + self.overdraft >= 0 else []
        worker = max((w for w in workers if w not in spared), key=self._expendability, default=None)
        if worker in last_try and worker not in lanes and not is_loading:
            usage, of_lanes = workers[worker], sum(workers[lane].size for lane in lanes)
            if self._fits_alone(usage) and not self._fits_alone(usage, beside=of_lanes):
                return max(lanes, key=self._expendability)
        return worker

    def relieve(
        self, loading: Mapping[int, int], now: float
    ) -> Evict | RefuseLoad | TooManyLanes | None:
        """Return the next step back within the limit, or None if there is none to take.

        `loading` has the sizes of the templates that are still loading their datasets.
        """
        if loading and self.free + self.overdraft < self.known_need():  # Running jobs come first.
            largest = max(loading, key=lambda dataset: loading[dataset])
            self.fixed -= loading[largest]
            return RefuseLoad(largest)
        if self.headroom >= 0:
            return None
        busy = sum(usage.busy for usage in self.workers.values())
        if (worker := self._victim(busy, bool(loading))) is None:
            return None
        lanes = [min(u.size, u.settled or u.size) for u in self.workers.values() if u.lane]
        usage = self.workers.pop(worker)
        runaway = usage.settled is None and usage.size > self.free * 3 // 4
        needs_its_state = usage.lane and not usage.can_restart
        if needs_its_state and not runaway and len(lanes) > 1 and sum(lanes) > self.free - MIN_NEED:
            return TooManyLanes(
                worker, max(lanes), max(1, min(len(lanes) - 1, self.free // max(1, *lanes)))
            )
        crowded = busy == 1 and self._fits_alone(usage)  # So others' spills took its room.
        if not usage.busy or usage.settled is not None or loading or crowded:
            return Evict(worker, alone=False)
        needs = self._needs_of(usage)
        if busy == 1:
            needs.pressure = 0  # The batch fails, so the others need not make way for it.
        else:
            needs.pressure = max(usage.size, self.free // busy + 1, needs.at(now))
            needs.until = now + PRESSURE_LASTS
        return Evict(worker, alone=busy == 1)
