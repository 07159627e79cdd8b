"""What a worker does for a profile. It is imported when the first is asked for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from prefetchd.profiling.allocations import AllocationWindow
from prefetchd.profiling.files import FileSpotter, Lap
from prefetchd.profiling.stacks import StackSampler
from prefetchd_client.protocol.figures import Allocation, Probing, StepTime

T = TypeVar("T")


class WorkerProbe:
    """Looks at each batch in the way that the daemon asks. It calls none of the user's code."""

    def __init__(self, lap_in_hand: Callable[[], Lap]) -> None:
        self.files = FileSpotter(lap_in_hand)
        self._sampler = StackSampler()
        self._window: AllocationWindow | None = None

    @property
    def is_tracing(self) -> bool:
        return self._window is not None

    def run(self, probing: Probing, produce: Callable[..., T], *arguments: Any) -> T:
        """Compute a batch. A window of allocations that is open goes on for its second batch."""
        if not probing:
            self._close_window()
            return produce(*arguments)
        if probing == "allocations" and not self._window:
            self._window = AllocationWindow()
        with self.files:
            if probing == "stacks" and not self._window:
                return self._sampler.run(produce, *arguments)
            return produce(*arguments)

    def findings(self, samples: int) -> tuple[tuple[StepTime, ...], Allocation | None]:
        """Return the steps of the batch that has just ended, and any leak that it showed."""
        leak = None
        if self._window and samples and self._window.end_batch():
            leak = self._window.culprit(samples)
            self._close_window()
        return self._sampler.take_steps(), leak

    def _close_window(self) -> None:
        if self._window:
            self._window.close()
        self._window = None
