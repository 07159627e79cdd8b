"""Closes the connections of loaders that are not in use, so that a process may have any number."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Protocol

MOST_EMPTY, MOST_IDLE = 2, 16
"""Idle connections that are kept: with no dataset open, and with one that would be loaded again."""


class Resting(Protocol):
    """A session, which connects again by itself when it is next needed."""

    used_at: float

    @property
    def is_idle(self) -> bool: ...

    @property
    def is_empty(self) -> bool: ...

    def rest(self) -> None: ...


def rest_the_idlest(sessions: Iterable[Resting]) -> None:
    idle = sorted((s for s in sessions if s.is_idle), key=lambda s: s.used_at, reverse=True)
    empty, holding = [s for s in idle if s.is_empty], [s for s in idle if not s.is_empty]
    for session in (*empty[MOST_EMPTY:], *holding[MOST_IDLE:]):
        session.rest()
