"""The batches of an epoch that were requested and not yet yielded."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from prefetchd_client.datasets.served import OpenDataset
from prefetchd_client.errors import PrefetchError
from prefetchd_client.order.steps import Cursor, Epoch, Step
from prefetchd_client.protocol.encoding import encode
from prefetchd_client.protocol.failure import Failure
from prefetchd_client.protocol.layout import Parts
from prefetchd_client.protocol.messages import Work
from prefetchd_client.session.handles import BatchRequest, name_samples
from prefetchd_client.session.requests import DaemonSession


@dataclass(eq=False, slots=True)
class Requested:
    step: Step
    request: BatchRequest


class PrefetchQueue:
    """The batches that were requested and not yet yielded, oldest first.

    Each is a lane by itself, which any worker may compute from the seeds that go with it: `seeding`
    has the base seed and held key of its `Work`. Those that are left when the queue is closed, or
    is garbage, are given back to the daemon.
    """

    def __init__(
        self, dataset: OpenDataset, epoch: Epoch, seeding: tuple[int, int | None] = (0, None)
    ) -> None:
        self.dataset, self.epoch, self._seeding = dataset, epoch, seeding
        self.broken = False  # The order raised, so some of its steps may be lost.
        self._requested: deque[Requested] = deque()
        self._finalizers: list[Callable[[], object]] = []
        self._on_close(weakref.finalize(self, _abandon, dataset.session, self._requested))

    def settle(self, timeout: float | None) -> None:
        """Bring lanes that outlast this epoch to the state in which the next one finds them."""

    def go_on(self, epoch: Epoch) -> bool:
        """Return whether this queue, which was kept from before, now serves that epoch."""
        return epoch == self.epoch and not self.broken

    def close(self) -> None:
        for finalize in self._finalizers:
            finalize()
        if self.dataset.for_one_epoch:
            self.dataset.close()

    def _on_close(self, finalizer: weakref.finalize[Any, Any]) -> None:
        finalizer.atexit = False
        self._finalizers.append(finalizer)

    @property
    def head(self) -> Step | None:
        return self._requested[0].step if self._requested else None

    def upcoming(self) -> Iterator[BatchRequest]:
        """Return the requests in the order in which they will be taken."""
        return (queued.request for queued in self._requested)

    def fill(self, depth: int) -> int:
        """Request steps until `depth` are queued. Returns how many the epoch was short of."""
        if self.broken:
            raise PrefetchError("An earlier error broke this epoch's order. Call iter() again.")
        self.broken = True  # If this is cut short, the epoch must not seem to end early.
        while len(self._requested) < depth and (step := next(self.epoch.steps, None)):
            self._requested.append(self._request(step))
        self.broken = False
        return max(0, depth - len(self._requested))

    def push(self, step: Step) -> None:
        """Request a step that goes before all the others."""
        self._requested.appendleft(self._request(step))

    def next_step(self, timeout: float | None) -> Step | None:
        """Return the step that `take` will answer. After `fill`, None means the epoch's end."""
        return self.head

    def take(self, timeout: float | None) -> Parts | Failure:
        """Wait for the answer for `head`. If the time runs out, nothing is taken."""
        answer = self.dataset.session.collect(self._requested[0].request, timeout)
        self._requested.popleft()
        return answer

    def end(self) -> Cursor:
        """Return where the order stands once the epoch is over."""
        return Cursor(self.epoch.start.epoch + 1)

    def rest(self) -> Iterator[Step]:
        """Return the steps that are not yet taken, for another queue to request."""
        return chain([queued.step for queued in self._requested], self.epoch.steps)

    def _request(self, step: Step) -> Requested:
        dataset = self.dataset
        indices = dataset.served.pack_indices(step.indices if step.given is None else step.given)
        offers = step.partners and dataset.served.spec.kind == "images"
        partners = list(map(int, step.partners or ())) if offers else None
        work = encode(Work(indices, step.seeds, step.shared, *self._seeding, partners=partners))
        name = partial(name_samples, step.indices)
        return Requested(step, dataset.session.request(dataset.handle, work, len(step.seeds), name))


def _abandon(session: DaemonSession, requested: deque[Requested]) -> None:
    session.abandon(*(queued.request for queued in requested))
