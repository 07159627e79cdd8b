"""What all the iterators of one client share."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

from prefetchd_client.arguments import Arguments, Options
from prefetchd_client.datasets.current import CurrentDataset
from prefetchd_client.iteration.lanes import LaneQueue
from prefetchd_client.iteration.queue import PrefetchQueue
from prefetchd_client.iteration.replacement import Replacements
from prefetchd_client.iteration.stats import LaneEvents, Stats
from prefetchd_client.iteration.streams import StreamQueue
from prefetchd_client.order.borrowed import LanePlan
from prefetchd_client.order.protocol import Order
from prefetchd_client.order.ranks import current_world
from prefetchd_client.order.steps import Epoch
from prefetchd_client.order.streamed import StreamPlan
from prefetchd_client.protocol.seeds import hash_of

if TYPE_CHECKING:
    from prefetchd_client.batches.device import DeviceMover


class LoaderParts:
    """One client's parts, from order to device, and the queue that it begins ahead of time."""

    def __init__(
        self, arguments: Arguments, options: Options, dataset: CurrentDataset, order: Order
    ) -> None:
        self.arguments, self.dataset, self.order = arguments, dataset, order
        self.stats, self.events = Stats(), LaneEvents()
        self.replacements = Replacements(options.max_errors, options.on_error == "replace")
        self.mover: DeviceMover | None = None
        if options.device is not None:
            from prefetchd_client.batches import device  # It imports torch.

            self.mover = device.DeviceMover(options.device)
        self.latest: weakref.ref[Any] | None = None  # The last iterator of persistent workers.
        self._ahead: PrefetchQueue | None = None
        self._held_key: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_ahead": None, "latest": None}

    def begin(self) -> PrefetchQueue:
        """Return the queue of the order's next epoch."""
        self.settle()
        return self.queue_for(self.order.begin())

    def settle(self) -> None:
        if self._ahead:
            self._ahead.settle(self.arguments.timeout or None)

    def queue_for(self, epoch: Epoch) -> PrefetchQueue:
        """Return the queue that was kept from before, if it suits the epoch, or else a new one."""
        queue, self._ahead = self._ahead, None
        dataset, plan = self.dataset.for_epoch(), epoch.plan
        if not (queue and queue.dataset is dataset and queue.go_on(epoch)):
            if isinstance(plan, StreamPlan):
                queue = StreamQueue(dataset, epoch, self.events)
            elif isinstance(plan, LanePlan):
                queue = LaneQueue(dataset, epoch, self.replacements, self.events)
            else:
                queue = PrefetchQueue(dataset, epoch, self.seeding(epoch))
        if isinstance(plan, StreamPlan | LanePlan) and plan.lasting:
            self._ahead = queue
        return queue

    def seeding(self, epoch: Epoch) -> tuple[int, int | None]:
        """Return the workers' base seed, and the key for the generators that the dataset holds.

        People fix a validation set with a generator of its own, so in sequential order that key
        is the same in every epoch.
        """
        seed = self.order.seed
        if self._held_key is None and self.order.sequential:
            self._held_key = hash_of("held", seed)
        return hash_of("workers", seed, epoch.start.epoch, current_world()[0]) >> 2, self._held_key

    def release(self, queue: PrefetchQueue) -> None:
        """Close a queue whose epoch is over, unless its lanes go on to the next."""
        if queue is not self._ahead:
            queue.close()

    def prefetch_after(self, epoch: Epoch, depth: int) -> None:
        """Request the next epoch's first batches, if neither order nor dataset can change."""
        if self.dataset.foreseeable and (upcoming := self.order.upcoming(epoch)):
            self._ahead = self.queue_for(upcoming)
            self._ahead.fill(depth)

    def drop_prefetched(self) -> None:
        ahead, self._ahead = self._ahead, None
        if ahead:
            ahead.close()
