"""The one seam through which a rank runs the service's code.

A fork of the rank has to become a template, and `in_process=True` computes batches in the rank.
This package never imports the service, so the service registers a `Service` as an entry point.
"""

from __future__ import annotations

import functools
import socket
from collections.abc import Callable
from importlib import metadata
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from prefetchd_client.errors import PrefetchError
from prefetchd_client.protocol.datasets import UserCode
from prefetchd_client.protocol.failure import Failure
from prefetchd_client.protocol.layout import Parts
from prefetchd_client.protocol.messages import Spec

if TYPE_CHECKING:  # It imports torch.
    from prefetchd_client.pickling.objects import ObjectCodec


class TemplateMain(Protocol):
    """Runs in a fork of the rank, and serves the daemons whose sockets come over `rank`."""

    def __call__(
        self, code: UserCode, codec: ObjectCodec, rank: socket.socket, ranks_end: socket.socket
    ) -> NoReturn: ...


class Spawner(Protocol):
    """Stands in for a template, with workers that the rank starts as DataLoader would."""

    def descriptor(self) -> int:
        """Return the daemon's end of a new connection."""

    def close(self) -> None:
        """Start no further worker."""

    def join(self, seconds: float) -> None:
        """Wait for the workers to end."""


class LocalDataset(Protocol):
    """Stands in for a template and its workers, in the rank itself."""

    info: bytes

    def compute(self, work: bytes, lane: int | None) -> Parts | Failure: ...

    def end_lane(self, lane: int) -> None: ...


class Service(Protocol):
    """What a rank needs of the service's code."""

    def template_main(self, code: UserCode) -> TemplateMain:
        """Import all that a template for this code needs, so that its forks share the pages."""

    def spawner(self, code: UserCode, context: Any) -> Spawner:
        """Start the code's `num_workers` processes in this multiprocessing context."""

    def in_process(
        self,
        spec: Spec,
        user: tuple[UserCode, ObjectCodec] | None,
        report: Callable[[str, float], None],
    ) -> LocalDataset:
        """Load a user's dataset, or else the built-in data that `spec` describes."""


@functools.cache
def find_service() -> Service:
    for entry in metadata.entry_points(group="prefetchd", name="service"):
        service: Service = entry.load()()
        return service
    raise PrefetchError("The prefetchd service is not installed here. Run: pip install .")
