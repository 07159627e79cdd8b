"""The messages between the daemon and its templates and workers, each over a Unix socket."""

from __future__ import annotations

from typing import Literal

import msgspec

from prefetchd_client.protocol.encoding import Count, Decoder, Message
from prefetchd_client.protocol.failure import Failure
from prefetchd_client.protocol.figures import BatchCost, Probing
from prefetchd_client.protocol.messages.common import Notice, Printed, Progress, Spec

# Daemon to template and worker


class Serve(Message, frozen=True):
    """From a rank to the template that it forked: serve the daemon whose socket comes with this."""


class Load(Message, frozen=True):
    """Load a dataset. Comes with the ring's and cache's descriptors. Ends in Loaded or Failed."""

    spec: Spec


class Verify(Message, frozen=True):
    """Is what was loaded still what is on disk? Answered by Verified."""


class Fork(Message, frozen=True):
    """Start a worker. Comes with the descriptors of its socket and its status file."""

    worker: int
    number: int  # The lowest that no living worker of this dataset has.
    count: int  # Larger than any such number.
    predecessors: int = 0  # Earlier workers that had this number.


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
    carried: bytes = b""  # What the worker of the lane's last batch handed over.
    loss: bytes = b""  # If the lane's state was given up for memory, the advice to report.
    again: bool = False  # Whether a worker has died on this batch.
    reference: Literal["digest", "export"] | None = None
    """Asks for a `Reference` too. With "export", the last descriptor is a file for the dataset."""
    probing: Probing = ""


class Drop(Message, frozen=True):
    """Give up the batch in hand, since there is no space for it."""


# Template and worker to daemon


class Loaded(Message, frozen=True):
    """The template holds its dataset, and can fork workers."""

    info: bytes
    code: dict[str, int] = msgspec.field(default_factory=dict)
    most_workers: Count = 0  # That may live at once, or 0 for any number.
    sees_rank: bool = True  # Whether its workers may see what the rank changes after the fork.


class Verified(Message, frozen=True):
    fresh: bool


class Started(Message, frozen=True):
    """A child's first message. `inherited` is the memory that a worker shares with its template."""

    pid: int
    inherited: int


class NotForked(Message, frozen=True):
    """In place of Started, from the template, when the system refused it a process."""

    reason: str


class Need(Message, frozen=True):
    """The batch is larger than the task's space. Answered at once, by Space or Drop."""

    size: Count


class Reference(Message, frozen=True):
    """What remote workers must give for the task in hand, or `why` none can compute its dataset."""

    digest: bytes = b""  # Empty if a sample failed.
    numbers: list[int] = msgspec.field(default_factory=list)  # Of the exported classes.
    marks: dict[str, str] = msgspec.field(default_factory=dict)  # Of the code that is loaded.
    why: str = ""


class Done(Message, frozen=True):
    """The batch is written."""

    holds_no_text = True

    size: Count
    samples: Count | None = None  # If the request could not know.
    carried: bytes | None = None  # The lane's whole state, if any worker may go on from it.
    cost: BatchCost | None = None


class Failed(Message, frozen=True):
    failure: Failure


to_child: Decoder[Message] = Decoder(Serve | Load | Verify | Fork | Reap | Task | Space | Drop)
from_child: Decoder[Message] = Decoder(
    Reference
    | Progress
    | Notice
    | Printed
    | Loaded
    | Verified
    | Started
    | NotForked
    | Need
    | Done
    | Failed
)
