"""What the scheduler asks the daemon to do."""

from __future__ import annotations

from dataclasses import dataclass

from prefetchd.scheduling.allocator import Block


@dataclass(frozen=True, slots=True)
class Spill:
    """One-off memory outside the ring. It exists from its first mention until `FreeSpill`."""

    id: int
    size: int


Place = Block | Spill


@dataclass(frozen=True, slots=True)
class Spawn:
    """Fork a worker for this dataset."""

    worker: int
    dataset: int


@dataclass(frozen=True, slots=True)
class Kill:
    """Kill a worker. The daemon reports `worker_exited` once it has seen the process dead."""

    worker: int


@dataclass(frozen=True, slots=True)
class Run:
    """Give a worker a job. `carried` and `loss` are those of the job's `LaneState`."""

    worker: int
    work: bytes
    place: Place | None
    carried: bytes | None = None
    loss: str = ""
    again: bool = False  # Whether a worker has died on this job.


@dataclass(frozen=True, slots=True)
class Grant:
    """The answer to `need`. With no place, the worker drops its batch and is idle."""

    worker: int
    place: Place | None


@dataclass(frozen=True, slots=True)
class Deliver:
    """Tell a client where its batch lies, and how many to keep requested."""

    client: int
    job: int
    place: Place
    size: int
    depth: int


@dataclass(frozen=True, slots=True)
class Reject:
    """The job failed. `cause` is what the daemon gave with the event, or a `TooLarge`."""

    client: int
    job: int
    cause: object


@dataclass(frozen=True, slots=True)
class TooLarge:
    """Why a job failed: its batch fits neither in the ring nor in a spill."""

    size: int
    spill_room: int


@dataclass(frozen=True, slots=True)
class FreeSpill:
    """Close a spill's memory."""

    id: int


@dataclass(frozen=True, slots=True)
class FreePages:
    """Give these unused bytes of the ring back to the kernel."""

    block: Block


Effect = Spawn | Kill | Run | Grant | Deliver | Reject | FreeSpill | FreePages
