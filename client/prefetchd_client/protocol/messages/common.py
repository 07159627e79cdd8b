"""What passes through the daemon from one end to the other: datasets, work, and things to show."""

from __future__ import annotations

from typing import Literal

from prefetchd_client.protocol.encoding import Decoder, Message, Record


class Runtime(Record, frozen=True):
    """How to start a template that runs a rank's code."""

    executable: str
    env: dict[str, str]
    python: str = ""  # The version that the executable must turn out to be.


class Spec(Record, frozen=True):
    """A dataset as the daemon knows it. Equal specs share one template."""

    kind: Literal["images", "dataset", "forked", "spawned"]
    """Built-in data; a pickle; a fork of the rank; or workers that the rank spawns itself."""
    name: str
    description: bytes
    runtime: Runtime | None = None

    @property
    def from_rank(self) -> bool:
        """Whether the rank provides the template, which then serves no other client."""
        return self.kind in ("forked", "spawned")


class Work(Record, frozen=True):
    """One batch to compute. A `Request` holds it encoded, and the daemon passes it on unread."""

    indices: list[int] | bytes
    seeds: list[int]
    step: tuple[int, int] = (0, 0)
    """A seed that all ranks share, and the step's number in the epoch."""
    base_seed: int = 0
    """What a worker adds its id to, for the seed that `worker_init_fn` sees."""
    held_key: int | None = None
    """If given, this and a sample's index seed the generators that the dataset holds."""
    partners: list[int] | None = None
    """If given, the only indices that a mosaic or a mix may bring in."""


class Progress(Message, frozen=True):
    """How far a template has come in loading its dataset."""

    label: str
    fraction: float


class Notice(Message, frozen=True):
    """A warning for the rank's log, since a daemon that started itself has no terminal."""

    text: str
    once: bool = False  # Each worker may send it, and the rank shows the first.


class Printed(Message, frozen=True):
    """What a user's code printed in a process that the daemon started, for the rank to print."""

    text: str
    to_stderr: bool


decode_work: Decoder[Work] = Decoder(Work)
