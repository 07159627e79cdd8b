"""What the client and the template of a user's Dataset tell each other."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from prefetchd_client.protocol.encoding import Decoder, Record


class Surroundings(Record, frozen=True):
    """The snapshot's digest, and what the rank's imports and relative paths depend on."""

    digest: bytes
    cwd: str
    path: list[str]
    argv: list[str]

    def adopt(self) -> None:
        os.chdir(self.cwd)
        sys.path[:], sys.argv[:] = self.path, self.argv


@dataclass(frozen=True)
class UserCode:
    """All that a worker runs for a user's Dataset."""

    name: str
    dataset: Any  # If `lazy`, a function that builds it.
    lazy: bool = False
    collate_fn: Callable[[Any], Any] | None = None
    worker_init_fn: Callable[[int], None] | None = None
    batched: bool = True
    num_workers: int = 0  # As the loader states it.
    in_lanes: bool = False  # Whether each of those is a lane, as DataLoader's worker would be.
    spawned: bool = False
    accelerate: bool = True
    factory: Any = None  # The function that has built a `Lazy` dataset.

    def roots(self) -> dict[str, object]:
        """Return the user's objects by name, from which to look for all that they hold."""
        names = "dataset", "collate_fn", "worker_init_fn"
        return {name: root for name in names if (root := getattr(self, name)) is not None}


@dataclass(frozen=True)
class Payload:
    """The first pickle of a snapshot. The second lists the classes and functions sent by value."""

    code: UserCode
    default_dtype: Any
    settings: list[Any]  # Of modules.


class DatasetInfo(Record, frozen=True):
    """What a client learns when it opens a user's Dataset."""

    size: int | None
    identity: str
    stream: bool = False


decode_surroundings: Decoder[Surroundings] = Decoder(Surroundings)
decode_info: Decoder[DatasetInfo] = Decoder(DatasetInfo)
