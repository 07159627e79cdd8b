"""What a session keeps for its client: open datasets, lanes and requested batches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.failure import Failure
from prefetchd_client.protocol.layout import Parts
from prefetchd_client.text import brief, first_few

Naming = Callable[[int | None], str]
"""Names a batch for a message, or with a slot that sample of it."""


def name_samples(indices: Sequence[object], slot: int | None) -> str:
    """Name a batch of these indices, or the sample at `slot`. See `Naming`."""
    if slot is not None and slot < len(indices):
        return f"sample {brief(indices[slot])}"
    return f"samples {first_few(indices)}"


class Sendable(Protocol):
    """What a user's Dataset gives the daemon, beside its spec, each time that it is opened."""

    def descriptor(self) -> int:
        """Return a new file descriptor, which the session closes once it has been sent."""

    def close(self) -> None: ...

    def join(self) -> None:
        """After `close`, wait for any processes that the rank has started for it to end."""


@dataclass(frozen=True)
class LaneHandle:
    """A lane, whose state the daemon keeps, in a worker or by itself, until it is abandoned."""

    id: int
    can_restart: bool = True


@dataclass(eq=False)
class DatasetHandle:
    """A dataset that this client has open."""

    id: int
    spec: m.Spec
    sent: Sendable | None
    tag: str
    info: bytes | None = None
    answer: m.Opened | m.NotOpened | None = None  # On the present connection.


@dataclass(eq=False, slots=True)
class BatchRequest:
    """A batch that was asked for and not yet collected. A new connection asks for it again."""

    job: int
    handle: DatasetHandle
    work: bytes
    samples: int
    name: Naming
    lane: LaneHandle | None
    answer: m.Ready | Failure | Parts | None = None
