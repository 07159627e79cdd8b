"""What the scheduler remembers about jobs, lanes, clients and workers.

A job is one requested batch:

    QUEUED ──run──► RUNNING ──done──► READY ──release──► gone
      ▲               │ └──failed, or its worker died too often──► gone
      └───────────────┘ no room for it yet, or its worker died

A job has a place only while RUNNING or READY. One released while RUNNING keeps its place until
its worker has finished or is seen dead.

Every job belongs to a lane, whose jobs run one at a time and in order. A lane is held by a worker
from the start of a job until that worker hands the lane's state back, after which it may move to
any other. A job that depends on no other is a lane by itself.
"""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import islice, takewhile

from prefetchd.scheduling.effects import Place

_REMEMBERED = 64  # Batches, until a slow one no longer deepens prefetch.


class Phase(Enum):
    QUEUED = auto()
    RUNNING = auto()
    READY = auto()


@dataclass(slots=True, eq=False)
class LaneState:
    """Jobs of which each goes on from the state that the one before has left."""

    lasting: bool = False  # False for a job that is a lane by itself, and so has no state.
    can_restart: bool = True  # Whether it may start afresh when the budget cannot hold it.
    jobs: deque[Job] = field(default_factory=deque)  # Queued or running, oldest first.
    worker: WorkerState | None = None  # That holds it.
    carried: bytes | None = None  # Its whole state, if its last worker could hand that back.
    loss: str = ""  # Why its state was given up, until its next batch is done.

    @property
    def may_move(self) -> bool:
        """Whether any worker can compute its next job."""
        return not self.lasting or self.carried is not None


@dataclass(slots=True, eq=False)
class Job:
    """One requested batch."""

    client: ClientState
    id: int
    dataset: int
    work: bytes
    samples: int
    lane: LaneState
    leading: bool = False  # Requested with none under way, so no prefetch could hide a wait for it.
    phase: Phase = Phase.QUEUED
    place: Place | None = None
    claim: int = 0  # The room that it counts on, while it runs without a place.
    size: int | None = None  # Known once a worker has asked for bytes.
    waited_since: float | None = None
    started: float = 0.0
    released: bool = False
    deaths: tuple[object, ...] = ()  # Where in the batch each of its workers died.
    rival: Job | None = None  # Another attempt at the same batch. The first to finish counts.

    @property
    def is_due(self) -> bool:
        """Whether no earlier job of its lane is unfinished."""
        return self.lane.jobs[0] is self


@dataclass(slots=True, eq=False)
class ClientState:
    """One client's jobs, and how large, how slow and how frequent they are."""

    id: int
    jobs: dict[int, Job] = field(default_factory=dict)
    queue: deque[Job] = field(default_factory=deque)
    lanes: dict[int, LaneState] = field(default_factory=dict)  # The lasting ones.
    running: int = 0
    held: int = 0  # Bytes of the ring.
    turn: int = 0  # When it last got a worker, in turns.
    last_request: float = float("-inf")
    last_release: float = float("-inf")
    first_request: float | None = None
    estimate: int | None = None
    samples: int = 0  # Delivered.
    awaited: Job | None = None
    ran_dry: bool = False  # Whether it has ever waited for a job that was not leading.
    most_workers: int = 0  # That the pool should grow to for it, or 0 for any number.
    batch_seconds: float = math.inf  # A worker's time for one. Slow, until one has been seen.
    _steps: deque[float] = field(default_factory=lambda: deque([0.0], maxlen=16))
    _waited_by_request: float = 0.0
    _waited: float = 0.0
    _counted_at: float = 0.0
    _sizes: deque[int] = field(default_factory=lambda: deque(maxlen=32))
    _lateness: deque[float] = field(default_factory=lambda: deque([0.0], maxlen=_REMEMBERED))
    _slowest: float = 0.0  # The most of `_lateness`. Each dispatch asks for it and for the next.
    _usual_step: float = 0.0  # The mean of `_steps`, without the longest.
    _kept: int = 1  # The batches that the rank held when it last waited.

    def can_spare(self, job: Job, now: float, returns_at_once: bool) -> bool:
        """Return whether starting the job now would only take memory.

        A rank that has had to wait gets as many batches ahead as would have hidden the slowest of
        late. One whose step grows long, as when it validates, so gets fewer again.
        """
        ahead = 1
        if self.ran_dry:
            # Near an epoch's end a rank asks for nothing more, but still gives batches back.
            step = max(self._usual_step, min(self._current_step(now), now - self.last_release))
            ahead = math.ceil(1.25 * self._slowest / max(step, 1e-6))
        window = self._kept + (not returns_at_once) + max(1, ahead)
        return window < len(self.jobs) and job not in islice(self.jobs.values(), window)

    def is_next(self, job: Job) -> bool:
        """Return whether only the batches that the rank keeps come before this one."""
        return job in islice(self.jobs.values(), self._kept + 1)

    def waits_for(self, job: Job) -> None:
        self.awaited = job
        earlier = takewhile(lambda other: other is not job, self.jobs.values())
        self._kept = max(1, sum(other.phase is Phase.READY for other in earlier))

    @property
    def has_pinned_lane(self) -> bool:
        return any(lane.worker and lane.worker.pinned for lane in self.lanes.values())

    def waited(self, now: float) -> float:
        """Return the seconds that the client has waited for batches so far."""
        return self._waited + (now - self._counted_at if self.awaited else 0.0)

    def count_wait(self, now: float) -> None:
        """Bring the time waited up to date. Call it before `awaited` changes."""
        self._waited, self._counted_at = self.waited(now), now

    def requested(self, now: float) -> None:
        if self.first_request is None:
            self.first_request = now
        elif math.isfinite(self.last_request):
            self._steps.append(self._current_step(now))
            self._usual_step = (sum(self._steps) - max(self._steps)) / (len(self._steps) - 1)
        self.last_request, self._waited_by_request = now, self.waited(now)

    def step_seconds(self, now: float) -> float:
        """Return the rank's own time between requests. One long pause that is over is left out."""
        return max(self._usual_step, self._current_step(now))

    def _current_step(self, now: float) -> float:
        return now - self.last_request - (self.waited(now) - self._waited_by_request)

    def finished(self, job: Job, now: float) -> None:
        """Learn how long a batch takes, with any time that its rank waited for it to start."""
        seconds = now - job.started
        self._lateness.append(now - min(job.started, job.waited_since or now))
        self._slowest = max(self._lateness)
        before = self.batch_seconds if math.isfinite(self.batch_seconds) else seconds
        self.batch_seconds = 0.75 * before + 0.25 * seconds

    def answered(self, job: Job) -> None:
        if self.awaited is job:
            self.awaited = None

    def learn(self, size: int) -> None:
        """Expect the largest recent size, rounded up so that nearly equal batches swap blocks."""
        self._sizes.append(size)
        largest = max(self._sizes)
        step = 1 << max(0, largest.bit_length() - 6)
        self.estimate = -(-largest // step) * step


@dataclass(slots=True, eq=False)
class WorkerState:
    """One worker, from its `Spawn` until it is seen dead."""

    id: int
    dataset: int
    lane: LaneState | None = None  # That it holds.
    pinned: bool = False  # Whether it kept that lane after its last job.
    job: Job | None = None
    idle_since: float = math.inf  # The first review that found it idle.
    is_blank: bool = False  # Whether it is known to hold nothing that a new fork lacks.
    overdue: bool = False  # So long on its job that it no longer takes up a slot.
    dying: bool = False
    stale: bool = False  # To be replaced after the job in hand.
    blameless: bool = False  # Killed for the pool's sake, not its job's.

    def hold(self, lane: LaneState) -> None:
        self.lane, lane.worker = lane, self

    def let_go(self) -> None:
        if self.lane:
            self.lane.worker = None
            self.lane = None
