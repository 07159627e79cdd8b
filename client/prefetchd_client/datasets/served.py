"""What the client needs of a dataset, however that reaches the workers."""

from __future__ import annotations

import weakref
from typing import Any, Protocol

from prefetchd_client.errors import SampleError
from prefetchd_client.protocol.datasets import DatasetInfo
from prefetchd_client.protocol.images import ImageInfo
from prefetchd_client.protocol.layout import Parts
from prefetchd_client.protocol.messages import Renew, Spec
from prefetchd_client.session.handles import Sendable
from prefetchd_client.session.requests import DaemonSession


class Served(Protocol):
    """One way to get a dataset to the workers, and its batches back."""

    spec: Spec

    @property
    def sent(self) -> Sendable | None: ...

    @property
    def info(self) -> DatasetInfo | ImageInfo:
        """What the template found, once the dataset is open."""

    def opened(self, info: bytes) -> None:
        """Learn what the template found."""

    def pack_indices(self, indices: Any) -> list[int] | bytes: ...

    def unpack(self, parts: Parts) -> Any:
        """Return the batch in the form that is cheapest to move to a device."""

    def finish(self, unpacked: Any) -> Any:
        """Return the batch as the loop gets it."""

    def culprit(self, error: SampleError) -> str:
        """Return the name under which a bad sample counts towards `max_errors`."""


class OpenDataset:
    """Keeps one version of a dataset open at the daemon, for as long as anything refers to it."""

    def __init__(self, session: DaemonSession, served: Served) -> None:
        self.session, self.served = session, served
        self.handle = session.open(served.spec, served.sent)
        self.close = weakref.finalize(self, session.abandon, self.handle)
        self.close.atexit = False
        self.for_one_epoch = False
        assert self.handle.info is not None
        served.opened(self.handle.info)
        self._renewals = 0

    def renew_workers(self) -> None:
        """Replace the workers, as DataLoader does each epoch, so that their changes are gone."""
        self._renewals += 1
        self.session.post(Renew(self.handle.id, self._renewals))
