"""The batches of an epoch that were requested and not yet yielded."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Iterator
from itertools import chain

from prefetchd_client.datasets.served import OpenDataset
from prefetchd_client.errors import PrefetchError
from prefetchd_client.order.steps import Cursor, Epoch, Step
from prefetchd_client.protocol.encoding import encode
from prefetchd_client.protocol.failure import Failure
from prefetchd_client.protocol.layout import Parts
from prefetchd_client.protocol.messages import Work
from prefetchd_client.session.requests import BatchRequest, DaemonSession
from prefetchd_client.text import some

_Requested = deque[tuple[Step, BatchRequest]]


class PrefetchQueue:
    """The batches that were requested and not yet yielded, oldest first.

    Those that are left when it is garbage are given back to the daemon.
    """

    def __init__(self, dataset: OpenDataset, epoch: Epoch) -> None:
        self.dataset, self.epoch = dataset, epoch
        self.broken = False  # The order raised, so some of its steps may be lost.
        self._requested: _Requested = deque()
        weakref.finalize(self, _abandon, dataset.session, self._requested).atexit = False

    @property
    def head(self) -> Step | None:
        return self._requested[0][0] if self._requested else None

    @property
    def has_arrived(self) -> bool:
        """Whether `take` would give a batch at once."""
        answer = self._requested[0][1].answer if self._requested else None
        return not (answer is None or isinstance(answer, Failure))

    def fill(self, depth: int) -> int:
        """Request steps until `depth` are queued. Returns how many the epoch was short of."""
        if self.broken:
            raise PrefetchError("An earlier error broke this epoch's order. Call iter() again.")
        self.broken = True  # If this is cut short, the epoch must not seem to end early.
        while len(self._requested) < depth and (step := next(self.epoch.steps, None)):
            self._requested.append((step, self._request(step)))
        self.broken = False
        return max(0, depth - len(self._requested))

    def push(self, step: Step) -> None:
        """Request a step that goes before all the others."""
        self._requested.appendleft((step, self._request(step)))

    def next_step(self, timeout: float | None) -> Step | None:
        """The step that `take` will answer. After `fill`, None means that the epoch is over."""
        return self.head

    def take(self, timeout: float | None) -> Parts | Failure:
        """Wait for the answer for `head`. If the time runs out, nothing is taken."""
        step, request = self._requested[0]
        session = self.dataset.session
        answer = session.collect(request, timeout, lambda: f"samples {some(step.indices)}")
        self._requested.popleft()
        return answer

    def end(self) -> Cursor:
        """Where the order stands once the epoch is over."""
        return Cursor(self.epoch.start.epoch + 1)

    def rest(self) -> Iterator[Step]:
        """The steps not yet taken, for another queue to request."""
        return chain([step for step, _ in self._requested], self.epoch.steps)

    def _request(self, step: Step) -> BatchRequest:
        dataset = self.dataset
        indices = dataset.served.pack_indices(step.indices if step.given is None else step.given)
        work = encode(Work(indices, step.seeds, step.shared))
        return dataset.session.request(dataset.handle, work, len(step.seeds))


def _abandon(session: DaemonSession, requested: _Requested) -> None:
    session.abandon(*(request for _, request in requested))
