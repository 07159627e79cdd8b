"""A dataset that is open at the daemon for as long as something refers to it."""

from __future__ import annotations

import weakref
from typing import Generic, TypeVar

from prefetchd_client.datasets.served import Served
from prefetchd_client.order.plan import Step
from prefetchd_client.session.requests import DaemonSession, Ticket
from prefetchd_client.wire.messages import Renew, Work, encode

S = TypeVar("S", bound=Served, covariant=True)


class Binding(Generic[S]):
    def __init__(self, feed: DaemonSession, served: S) -> None:
        self.feed, self.served = feed, served
        self._renewals = 0
        self._handle = feed.open(served.spec, served.file)
        weakref.finalize(self, feed.abandoned.append, self._handle).atexit = False
        assert self._handle.info is not None
        served.opened(self._handle.info)

    def request(self, step: Step) -> Ticket:
        indices = self.served.pack_indices(step.indices if step.given is None else step.given)
        work = encode(Work(indices, step.seeds, step.shared))
        return self.feed.request(self._handle, work, len(step.seeds))

    def renew_workers(self) -> None:
        """As DataLoader does for each epoch, so that what they changed in the dataset is gone."""
        self._renewals += 1
        self.feed.post(Renew(self._handle.id, self._renewals))
