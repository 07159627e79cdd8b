"""What all the iterators of one client share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from prefetchd_client.arguments import Arguments, Options
from prefetchd_client.datasets.current import CurrentDataset
from prefetchd_client.iteration.lanes import LaneQueue
from prefetchd_client.iteration.queue import PrefetchQueue
from prefetchd_client.iteration.replacement import Replacements
from prefetchd_client.iteration.stats import Stats
from prefetchd_client.order.protocol import Order
from prefetchd_client.order.steps import Epoch
from prefetchd_client.order.streamed import StreamPlan

if TYPE_CHECKING:
    from prefetchd_client.batches.device import DeviceMover


class LoaderParts:
    """One client's parts, from order to device, and the queue that it begins ahead of time."""

    def __init__(
        self, arguments: Arguments, options: Options, dataset: CurrentDataset, order: Order
    ) -> None:
        self.arguments, self.dataset, self.order = arguments, dataset, order
        self.stats = Stats()
        self.replacements = Replacements(options.max_errors, options.on_error == "replace")
        self.mover: DeviceMover | None = None
        if options.device is not None:
            from prefetchd_client.batches import device  # It imports torch.

            self.mover = device.DeviceMover(options.device)
        self._ahead: PrefetchQueue | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_ahead": None}

    def queue_for(self, epoch: Epoch) -> PrefetchQueue:
        """The queue that was begun ahead of time, if it is the right one, or else a new one."""
        ahead, self._ahead = self._ahead, None
        if isinstance(epoch.plan, StreamPlan):
            if not (isinstance(ahead, LaneQueue) and ahead.go_on(epoch)):
                ahead = LaneQueue(self.dataset.for_epoch(), epoch)
            self._ahead = ahead if epoch.plan.lasting else None
            return ahead
        dataset = self.dataset.for_epoch()
        if ahead and (ahead.epoch, ahead.dataset, ahead.broken) == (epoch, dataset, False):
            return ahead
        return PrefetchQueue(dataset, epoch)

    def prefetch_after(self, epoch: Epoch, depth: int) -> None:
        """Request the next epoch's first batches, if neither order nor dataset can change."""
        if self.dataset.foreseeable and (upcoming := self.order.upcoming(epoch)):
            self._ahead = self.queue_for(upcoming)
            self._ahead.fill(depth)

    def drop_prefetched(self) -> None:
        self._ahead = None
