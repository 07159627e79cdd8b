"""`on_error="replace"`: which sample stands in for a bad one, and the record of doing so."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

from prefetchd_client.errors import SampleError
from prefetchd_client.order.steps import Step
from prefetchd_client.protocol.failure import summary_of
from prefetchd_client.protocol.seeds import seeds_at

log = logging.getLogger("prefetchd")

MAX_DRAWS = 32
"""Stand-ins tried for one sample."""


class Replacements:
    """Picks stand-ins for one client's bad samples, up to `max_errors` different ones."""

    def __init__(self, limit: int, allowed: bool, option: str = "max_errors=") -> None:
        self.allowed, self._option = allowed, option
        self.errors: dict[str, SampleError] = {}  # The first for each culprit.
        self._limit = limit

    def record(self, error: SampleError, name: str) -> None:
        """Count and report a sample that is being replaced, or raise if that is one too many."""
        if name not in self.errors:
            if len(self.errors) >= self._limit:
                raise _gave_up(error, f"{self._option}{self._limit} samples have been replaced")
            self.errors[name] = error
            log.warning("%s It is being replaced.", summary_of(error))

    def replace(
        self, step: Step, slot: int, error: SampleError, name: str, pool: Sequence[Any], draw: int
    ) -> Step:
        """Return the step with a stand-in, which follows from the sample's seed and `draw`."""
        self.record(error, name)
        if draw >= MAX_DRAWS:
            raise _gave_up(error, f"{MAX_DRAWS} stand-ins in a row were bad too")
        (choice,) = seeds_at(step.seeds[slot], [draw + 1])
        indices = [*step.indices[:slot], pool[choice % len(pool)], *step.indices[slot + 1 :]]
        return step._replace(indices=indices, given=None)


def _gave_up(error: SampleError, why: str) -> SampleError:
    message = f"{why}, so this one is not. {error.args[0]}"
    return SampleError(message, error.index, error.file, error.traceback)
