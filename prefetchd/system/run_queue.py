"""The time that this process has spent in line for a CPU."""

from __future__ import annotations

import os

from prefetchd.system.processes import ProcFile


class RunQueueClock:
    """Runs while the main thread could compute but has no CPU. Under gVisor it stands still."""

    def __init__(self) -> None:
        self._file = ProcFile(os.getpid(), "schedstat")
        self.total = 0.0  # Seconds, at the last lap.

    def lap(self) -> float:
        """Return the seconds since the last lap."""
        fields = self._file.read().split()
        before, self.total = self.total, int(fields[1]) / 1e9 if fields else self.total
        return self.total - before
