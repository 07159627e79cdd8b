"""What all the iterators of one client share."""

from __future__ import annotations

import weakref
from typing import Any

from prefetchd_client.arguments import Arguments, Options
from prefetchd_client.datasets.current import CurrentDataset
from prefetchd_client.iteration.ahead import AheadThread, Courier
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


class LoaderParts:
    """One client's parts, from order to device, and the queue that it begins ahead of time."""

    def __init__(
        self, arguments: Arguments, options: Options, dataset: CurrentDataset, order: Order
    ) -> None:
        self.arguments, self.dataset, self.order = arguments, dataset, order
        self.stats, self.events = Stats(), LaneEvents()
        self.replacements = Replacements(options.max_errors, options.on_error == "replace")
        self.courier: Courier | None = None
        self._moves = options.device is not None
        if self._moves:
            from prefetchd_client.iteration.couriers import Mover  # It imports torch.

            self.courier = Mover(options.device)
        self.latest: weakref.ref[Any] | None = None  # The last iterator of persistent workers.
        self.next_queue: PrefetchQueue | None = None  # Kept or begun for the next epoch.
        self._held_key: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"next_queue": None, "latest": None}

    def begin(self) -> PrefetchQueue:
        """Return the queue of the order's next epoch."""
        self.settle()
        return self.queue_for(self.order.begin())

    def start_courier(self) -> AheadThread | None:
        """Return a new thread that pins or moves batches ahead, if there is that to do."""
        arguments = self.arguments
        if not self.courier and arguments.pin_memory:  # It may be set at any time.
            from prefetchd_client.iteration.couriers import Pinner

            self.courier = Pinner()
        if not (self.courier and (self._moves or arguments.pin_memory) and self.courier.start()):
            return None
        # DataLoader pins all that it has prefetched. A device's memory is dearer.
        pinned = max(2, (arguments.prefetch_factor or 0) * arguments.num_workers)
        return AheadThread(self.dataset.session, self.courier, 1 if self._moves else pinned)

    def settle(self) -> None:
        if self.next_queue:
            self.next_queue.settle(self.arguments.timeout or None)

    def queue_for(self, epoch: Epoch) -> PrefetchQueue:
        """Return the queue that was kept from before, if it suits the epoch, or else a new one."""
        queue, self.next_queue = self.next_queue, None
        dataset, plan = self.dataset.for_epoch(), epoch.plan
        if not (queue and queue.dataset is dataset and queue.go_on(epoch)):
            if isinstance(plan, StreamPlan):
                queue = StreamQueue(dataset, epoch, self.events)
            elif isinstance(plan, LanePlan):
                queue = LaneQueue(dataset, epoch, self.replacements, self.events)
            else:
                queue = PrefetchQueue(dataset, epoch, self.seeding(epoch))
        if isinstance(plan, StreamPlan | LanePlan) and plan.lasting:
            self.next_queue = queue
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
        if queue is not self.next_queue:
            queue.close()

    def prefetch_after(self, epoch: Epoch, depth: int) -> None:
        """Request the next epoch's first batches, if neither order nor dataset can change."""
        if self.dataset.foreseeable and (upcoming := self.order.upcoming(epoch)):
            self.next_queue = self.queue_for(upcoming)
            self.next_queue.fill(depth)

    def drop_prefetched(self) -> None:
        ahead, self.next_queue = self.next_queue, None
        if ahead:
            ahead.close()
