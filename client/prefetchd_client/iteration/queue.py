"""The part of an epoch that has been requested and not yet taken."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Iterator
from itertools import chain

from prefetchd_client.binding import Binding
from prefetchd_client.datasets.served import Served
from prefetchd_client.order.plan import Cursor, Step
from prefetchd_client.session.requests import DaemonSession, Ticket
from prefetchd_client.wire.errors import Failure, PrefetchError
from prefetchd_client.wire.layout import Parts

_Owed = tuple[Step, Ticket]


class Window:
    """What is left in it is given back when it is garbage."""

    def __init__(self, binding: Binding[Served], start: Cursor, steps: Iterator[Step]) -> None:
        self.binding, self.start = binding, start
        self.broken = False
        self._steps = steps
        self._owed: deque[_Owed] = deque()
        weakref.finalize(self, _abandon, binding.feed, self._owed).atexit = False

    @property
    def head(self) -> Step | None:
        return self._owed[0][0] if self._owed else None

    @property
    def has_arrived(self) -> bool:
        """Whether `take` would give a batch at once."""
        if not self._owed:
            return False
        answer = self._owed[0][1].answer
        return not (answer is None or isinstance(answer, Failure))

    def rest(self) -> Iterator[Step]:
        """The steps not yet taken, for another window to ask for."""
        return chain([step for step, _ in self._owed], self._steps)

    def fill(self, depth: int) -> int:
        """Returns how much of `depth` the epoch had no steps left for."""
        if self.broken:
            raise PrefetchError("An earlier error broke this epoch's order. Call iter() again.")
        self.broken = True  # If this is cut short, the epoch must not seem to end early.
        while len(self._owed) < depth and (step := next(self._steps, None)):
            self._owed.append((step, self.binding.request(step)))
        self.broken = False
        return max(0, depth - len(self._owed))

    def push(self, step: Step) -> None:
        """Request a step that goes before all the others."""
        self._owed.appendleft((step, self.binding.request(step)))

    def take(self, timeout: float | None) -> Parts | Failure | None:
        """The answer for `head`. None means that the time ran out, and nothing was taken."""
        step, ticket = self._owed[0]
        if (answer := self.binding.feed.collect(ticket, timeout, step.indices)) is not None:
            self._owed.popleft()
        return answer


def _abandon(feed: DaemonSession, owed: deque[_Owed]) -> None:
    feed.abandoned.extend(ticket for _, ticket in owed)
