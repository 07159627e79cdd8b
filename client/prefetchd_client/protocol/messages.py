"""Every message between client, daemon, template and worker, and their msgpack form.

A client has two sockets. The lifeline, a plain Unix socket, carries the greeting and whatever
comes with a file descriptor, and its EOF means that the other side is dead. ZeroMQ carries the
traffic of each batch. Order holds within a socket, not between the two.
"""

from __future__ import annotations

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from prefetchd_client.protocol.encoding import Count, Decoder, Message, Record
from prefetchd_client.protocol.failure import Failure
from prefetchd_client.protocol.status import Bottleneck, CacheStatus, RankStatus, StorageStatus

VERSION = 4
MAX_JOBS = 4096
"""Batches that one client may have requested and not released."""


class Runtime(Record, frozen=True):
    """How to start a template that runs a rank's code."""

    executable: str
    env: dict[str, str]
    python: str = ""  # The version that the executable must turn out to be.


class Spec(Record, frozen=True):
    """A dataset as the daemon knows it. Equal specs share one template."""

    kind: Literal["images", "dataset", "forked"]
    name: str
    description: bytes
    runtime: Runtime | None = None


class Work(Record, frozen=True):
    """One batch to compute. A `Request` holds it encoded, and the daemon passes it on unread."""

    indices: list[int] | bytes
    seeds: list[int]
    step: tuple[int, int] = (0, 0)
    """A seed that all ranks share, and the step's number in the epoch."""


class Request(Record, frozen=True):
    job: Count
    handle: Count
    work: bytes
    samples: Count = 0
    lane: Count | None = None  # Of a stream. Its jobs run in order, on a worker of their own.


# Client to daemon


class Hello(Message, frozen=True):
    """The first message on a lifeline. Every version opens it with the version."""

    version: int
    rank: int = 0
    cpus: tuple[Annotated[int, Meta(ge=0, lt=2**16)], ...] = ()
    release: str = ""
    pid: int = 0  # As its own container knows it.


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
    """

    handle: Count
    spec: Spec
    tag: str = ""
    most_workers: Count = 0


class Close(Message, frozen=True):
    handle: Count


class EndLane(Message, frozen=True):
    """The lane's worker is no longer needed."""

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


class Progress(Message, frozen=True):
    """How far a template has come in loading its dataset."""

    label: str
    fraction: float


class Opened(Message, frozen=True):
    handle: Count
    info: bytes
    code: dict[str, int]  # Fingerprints of what a pickled Dataset imported,
    settings: dict[str, dict[str, int]]  # and of the values in those modules.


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


class Explained(Message, frozen=True):
    reason: str


class Notice(Message, frozen=True):
    """A warning for the rank's log, since a daemon that started itself has no terminal."""

    text: str
    once: bool = False  # Each worker may send it, and the rank shows the first.


class Printed(Message, frozen=True):
    """What a user's code printed in a process that the daemon started, for the rank to print."""

    text: str
    to_stderr: bool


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


# Daemon to template and worker


class Serve(Message, frozen=True):
    """From a rank to the template that it forked. Comes with a socket to a daemon."""


class Load(Message, frozen=True):
    """Comes with the ring's and the cache's descriptors. Answered by Loaded or Failed."""

    spec: Spec


class Verify(Message, frozen=True):
    """Is what was loaded still what is on disk? Answered by Verified."""


class Fork(Message, frozen=True):
    """Start a worker. Comes with the descriptors of its socket and its status file."""

    worker: int
    number: int
    count: int


class Reap(Message, frozen=True):
    """The daemon has seen this worker dead, and will not signal its pid again."""

    worker: int


class Space(Message, frozen=True):
    """Where a worker may write. With no offset it is a spill, and comes with its descriptor."""

    offset: Count | None
    size: Count


class Task(Message, frozen=True):
    """Compute a batch. Ends in Done, in Failed, or in a Need that is answered by Drop."""

    holds_no_text = True

    work: bytes
    space: Space | None


class Drop(Message, frozen=True):
    pass


# Template and worker to daemon


class Loaded(Message, frozen=True):
    info: bytes
    code: dict[str, int] = msgspec.field(default_factory=dict)
    settings: dict[str, dict[str, int]] = msgspec.field(default_factory=dict)


class Verified(Message, frozen=True):
    fresh: bool


class Started(Message, frozen=True):
    """A child's first message. `inherited` is the memory that a worker shares with its template."""

    pid: int
    inherited: int


class NotForked(Message, frozen=True):
    """In place of Started, from the template, when the system refused it a process."""

    reason: str


class CompileKernels(Message, frozen=True):
    """A template found no compiled kernels, and asks the daemon to have them made."""


class Need(Message, frozen=True):
    """The batch is larger than the task's space. Answered at once, by Space or Drop."""

    size: Count


class Done(Message, frozen=True):
    holds_no_text = True

    size: Count
    samples: Count | None = None  # If the request could not know.


class Failed(Message, frozen=True):
    failure: Failure


from_client: Decoder[Message] = Decoder(
    Hello | Open | Close | EndLane | Renew | Pull | Bye | NoLinger | Explain | AskStatus
)
to_client: Decoder[Message] = Decoder(
    Welcome
    | Refused
    | Progress
    | Opened
    | NotOpened
    | Ready
    | NotReady
    | Explained
    | Notice
    | Printed
    | Reset
    | Status
)
to_child: Decoder[Message] = Decoder(Serve | Load | Verify | Fork | Reap | Task | Space | Drop)
from_child: Decoder[Message] = Decoder(
    Progress
    | Notice
    | Printed
    | Loaded
    | Verified
    | Started
    | NotForked
    | CompileKernels
    | Need
    | Done
    | Failed
)
decode_work: Decoder[Work] = Decoder(Work)
