"""Finds the line whose allocations stay, with `tracemalloc`."""

from __future__ import annotations

import gc
import tracemalloc
from collections import Counter

from prefetchd.profiling.steps import Authorship, authorship_of
from prefetchd_client.protocol.figures import Allocation
from prefetchd_client.text import one_line

_FRAMES = 24
_LEAST_BYTES = 1024  # For each sample.


class AllocationWindow:
    """Traces two batches. What is held after the second, beyond that after the first, stays."""

    def __init__(self) -> None:
        self._is_ours = not tracemalloc.is_tracing()
        self._snapshots: list[tracemalloc.Snapshot] = []
        if self._is_ours:
            tracemalloc.start(_FRAMES)

    def end_batch(self) -> bool:
        """Return whether that was the window's last batch."""
        gc.collect()
        self._snapshots.append(tracemalloc.take_snapshot())
        return len(self._snapshots) == 2

    def culprit(self, samples: int) -> Allocation | None:
        """Return the line that kept the most, if any kept something of each sample.

        Tensors' and Pillow's pixels are not traced, but the objects that hold them are.
        """
        self.close()
        sizes, counts = Counter[tuple[str, int]](), Counter[tuple[str, int]]()
        for change in self._snapshots[1].compare_to(self._snapshots[0], "traceback"):
            for frame in reversed(change.traceback):
                if (whose := authorship_of(frame.filename)) is Authorship.PROFILER:
                    break
                if whose in (Authorship.USER, Authorship.PACKAGE):
                    sizes[frame.filename, frame.lineno] += change.size_diff
                    counts[frame.filename, frame.lineno] += change.count_diff
                    break
        for (file, line), size in sizes.most_common():
            if size >= _LEAST_BYTES * samples or 2 * counts[file, line] >= samples:
                return Allocation(one_line(file), line)
        return None

    def close(self) -> None:
        if self._is_ours:
            tracemalloc.stop()
