"""Makes a long wait say what it is for, and ends one for a daemon that has stopped answering."""

from __future__ import annotations

import logging
from collections.abc import Callable

from prefetchd_client.errors import Stalled
from prefetchd_client.order.ranks import current_world
from prefetchd_client.protocol import messages as m
from prefetchd_client.session.connection import Connection
from prefetchd_client.text import printable

log = logging.getLogger("prefetchd")

EXPLAIN_EVERY = 30.0
MAX_UNANSWERED = 4


class WaitWatchdog:
    """Watches one wait: asks the daemon for the reason now and then, and logs the answer.

    It counts the time spent in polls, not the clock's, which also runs while a rank is stopped.
    """

    def __init__(self, what: Callable[[], str], job: int | None) -> None:
        self._what, self._job = what, job
        self._waited, self._due = 0.0, EXPLAIN_EVERY
        self._unanswered = 0

    def waited(self, seconds: float, connection: Connection) -> None:
        self._waited += seconds
        if self._waited < self._due:
            return
        self._due += EXPLAIN_EVERY
        if self._unanswered:
            self._say("the daemon does not answer")
        if self._unanswered >= MAX_UNANSWERED:
            why = "the daemon is alive but does not answer. Is it stopped? Continue or kill it."
            raise Stalled(self._sentence(why))
        self._unanswered += 1
        connection.tell(m.Explain(self._job))

    def explained(self, reason: str) -> None:
        self._unanswered = 0
        self._say(reason)

    def _say(self, reason: str) -> None:
        log.warning("%s", printable(self._sentence(reason)))

    def _sentence(self, reason: str) -> str:
        rank = current_world()[0]
        return f"Rank {rank} has waited {self._waited:.0f} s for {self._what()}: {reason}"
