"""The messages between a client and the daemon.

A client has two sockets. The lifeline, a plain Unix socket, carries the greeting and whatever
comes with a file descriptor, and its EOF means that the other side is dead. ZeroMQ carries the
traffic of each batch. Order holds within a socket, not between the two.
"""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta

from prefetchd_client.protocol.encoding import Count, Decoder, Message, Record
from prefetchd_client.protocol.failure import Failure
from prefetchd_client.protocol.figures import BatchCost, LoaderFigures
from prefetchd_client.protocol.messages.common import Notice, Printed, Progress, Spec
from prefetchd_client.protocol.status import (
    Bottleneck,
    CacheStatus,
    ClusterStatus,
    RankStatus,
    StorageStatus,
)

VERSION = 5
MAX_JOBS = 4096
"""Batches that one client may have requested and not released."""


class Request(Record, frozen=True):
    """Asks for one batch. Those that name the same `lane` are computed in order.

    `can_restart` says that the lane may start afresh if the budget cannot hold its state.
    """

    job: Count
    handle: Count
    work: bytes
    samples: Count = 0
    lane: Count | None = None
    can_restart: bool = True


# Client to daemon


class Hello(Message, frozen=True):
    """The first message on a lifeline. Every version opens it with the version."""

    version: int
    rank: int = 0
    cpus: tuple[Annotated[int, Meta(ge=0, lt=2**16)], ...] = ()
    release: str = ""
    pid: int = 0  # As its own container knows it.
    run: str = ""  # The name of the `prefetchd run` that it is under, if any.


class AskStatus(Message, frozen=True):
    """In place of Hello, from someone who only looks, and so keeps no idle daemon alive."""

    version: int
    release: str


class Open(Message, frozen=True):
    """Load a dataset under a handle of the client's choice. Answered by Opened or NotOpened.

    A user's Dataset comes with a descriptor: of its pickle, or of a socket to the template that the
    rank forked. Ranks of one job that open it at the same point of their program give the same
    `tag`, by which the daemon sees that they could not share.
    `most_workers`, unless 0, is as far as the pool grows past the CPUs for this client.
    A user's Dataset is shared only within one `job`, which has one process for each `member`.
    """

    handle: Count
    spec: Spec
    tag: str = ""
    most_workers: Count = 0
    job: str = ""
    member: Count = 0


class Close(Message, frozen=True):
    handle: Count


class EndLane(Message, frozen=True):
    """The lane has no further batch, so its state and any worker that holds it can go."""

    lane: Count


class Renew(Message, frozen=True):
    """Replace the dataset's workers, unless another rank has asked for the same `count`-th time."""

    handle: Count
    count: Count


class Pull(Message, frozen=True):
    """Ask for batches, give back others (computed or not), and name the one being waited for."""

    holds_no_text = True

    requests: list[Request]
    release: list[Count]
    waiting: Count | None


class Bye(Message, frozen=True):
    """The client is closed, but its views of these jobs live on until the lifeline's EOF."""

    keep: list[Count]


class NoLinger(Message, frozen=True):
    """A daemon that started itself is to leave as soon as it has no client."""


class Explain(Message, frozen=True):
    """Why is this job not ready, or with None, a dataset not open? Answered by Explained."""

    job: Count | None


class Profile(Message, frozen=True):
    """Profile the loaders of this run, or of all jobs, until this client leaves."""

    run: str = ""


# Daemon to client


class Welcome(Message, frozen=True):
    """Comes with the ring's descriptor. `token` is the client's name on the ZeroMQ socket."""

    token: bytes
    depth: Count
    mount_namespace: int
    pid_namespace: int


class Refused(Message, frozen=True):
    """The last message to a client that is turned away. Its form is the same in every version."""

    reason: str


class Opened(Message, frozen=True):
    handle: Count
    info: bytes
    code: dict[str, int]  # Fingerprints of what a pickled Dataset imported.


class NotOpened(Message, frozen=True):
    handle: Count
    failure: Failure


class Ready(Message, frozen=True):
    """A lease on a batch. With no offset it is a spill, and comes with its own descriptor."""

    holds_no_text = True

    job: Count
    offset: Count | None
    size: Count
    depth: Count


class NotReady(Message, frozen=True):
    job: Count
    failure: Failure


class Overdue(Message, frozen=True):
    """A worker has been on one sample of this job for a long time. It is left to go on."""

    job: Count
    slot: int | None
    report: str


class Explained(Message, frozen=True):
    reason: str


class Measured(Message, frozen=True):
    """The client's own figures so far."""

    figures: LoaderFigures


class Profiled(Message, frozen=True):
    """A batch of a loader that this client profiles. The times are on the daemon's clock."""

    figures: LoaderFigures
    cost: BatchCost
    worker: int  # Its pid, or 0 for a batch from a cluster.
    begun: float
    awaited: float | None  # Since when its rank had been waiting for it.
    ended: float
    rank_memory: int
    service_memory: int


class Reset(Message, frozen=True):
    """The daemon lost a dataset of this client's, which should connect and ask again."""

    reason: str
    failure: Failure | None = None  # To raise first, if asking again would not help.


class Status(Message, frozen=True):
    """The whole service. docs/monitoring.md has the fields."""

    release: str
    pid: int
    uptime: float
    options: dict[str, str]
    window: float  # The seconds that rates are taken over.
    bottleneck: Bottleneck
    budget: int
    memory: dict[str, int]
    old_pages: int  # That ranks have rewritten and their forks keep. It is outside the budget.
    ring: int
    leased: int
    cache: CacheStatus
    storage: StorageStatus
    cpus: int
    slots: int
    templates: list[int]
    workers: list[int]
    workers_by_state: dict[str, float]
    worker_seconds: dict[str, float]
    counters: dict[str, int]  # Those of COUNTERS that are not 0.
    clients: int
    ranks: list[RankStatus]
    cluster: ClusterStatus | None = None


from_client: Decoder[Message] = Decoder(
    Hello | Open | Close | EndLane | Renew | Pull | Bye | NoLinger | Explain | Profile | AskStatus
)
to_client: Decoder[Message] = Decoder(
    Welcome
    | Refused
    | Progress
    | Opened
    | NotOpened
    | Ready
    | NotReady
    | Overdue
    | Explained
    | Notice
    | Printed
    | Measured
    | Profiled
    | Reset
    | Status
)
