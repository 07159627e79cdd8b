"""Lets the ranks of a job leave each other notes, and wait for them."""

from __future__ import annotations

import logging
import os
import sys
import time
from typing import Any

from prefetchd_client.errors import Stalled
from prefetchd_client.order.ranks import current_world

log = logging.getLogger("prefetchd")

PATIENCE = 1800.0
"""Seconds that a rank waits for another rank's note."""

_MENTION_EVERY = 30.0


class JobStore:
    """Keys in the process group's store, which spans nodes and waits for no rank."""

    def __init__(self, folder: str) -> None:
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "")
        self._prefix = f"prefetchd/{attempt}/{folder}/"
        self._store: Any = sys.modules["torch.distributed"].distributed_c10d._get_default_store()

    def append(self, key: str, text: str) -> None:
        self._store.append(self._prefix + key, text)

    def read(self, key: str) -> str:
        """Return all that was appended. It creates a missing key, for which `get` would wait."""
        self.append(key, "")
        return str(self._store.get(self._prefix + key).decode())

    def count(self, key: str) -> int:
        """Add one to a counter, and return its new value."""
        return int(self._store.add(self._prefix + key, 1))

    def delete(self, key: str) -> None:
        self._store.delete_key(self._prefix + key)


class NoteWait:
    """One wait for another rank's note. Its pauses grow from `shortest` to `longest` seconds."""

    def __init__(self, shortest: float, longest: float) -> None:
        self._shortest, self._longest = shortest, longest
        self._waited, self._due = 0.0, _MENTION_EVERY

    def pause(self, awaited: str) -> None:
        """Sleep a little. Warn of what is `awaited` now and then, and raise Stalled in the end."""
        time.sleep(seconds := min(self._longest, self._shortest + self._waited / 8))
        self._waited += seconds
        if self._waited > min(self._due, PATIENCE):
            self._due += _MENTION_EVERY
            text = f"Rank {current_world()[0]} has waited {self._waited:.0f} s for {awaited}"
            if self._waited > PATIENCE:
                raise Stalled(text)
            log.warning("%s", text)
