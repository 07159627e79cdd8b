"""Decides which epoch an `iter()` begins in a loop that does not call `set_epoch`."""

from __future__ import annotations

from prefetchd_client.order.plan import Plan
from prefetchd_client.order.steps import Cursor


class EpochChooser:
    """Tells a `PlannedOrder` where each `iter()` starts: as a rule, at the next epoch.

    The exception is a look at one batch, `next(iter(loader))`, in a sharded job. A rank that alone
    does so must stay in the other ranks' epoch, so it starts that epoch again. Only the first of
    several looks in a row is forgiven, or a loop over them would get one batch for ever.
    """

    def __init__(self) -> None:
        self.abandoned: int | None = None  # The epoch that the latest `iter()` left unfinished.
        self._latest = Cursor(0)  # Where the latest `iter()` started.
        self._named = True
        self._looked = False  # Whether the `iter()` before the latest took just one batch.

    def name(self) -> None:
        """Note that the user has chosen the next epoch, by `set_epoch` or by a checkpoint."""
        self._named = True

    def choose(self, reached: Cursor, following: Cursor, plan: Plan) -> Cursor:
        """Return the start of a new `iter()`, given the place that the last one `reached`."""
        unfinished = reached.epoch == self._latest.epoch and not reached.last
        abandoned = unfinished and plan.world > 1 and not self._named
        one_step = self._latest.position + plan.batch_size * plan.world
        looked = abandoned and reached.position == one_step
        forgiven, self._looked = looked and not self._looked, looked
        self.abandoned = reached.epoch if abandoned and not forgiven else None
        return self._latest if forgiven else following

    def began(self, start: Cursor) -> None:
        self._latest, self._named = start, False
