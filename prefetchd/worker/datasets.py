"""The producer for `PrefetchClient`'s map-style Datasets, in which each sample has its own seed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch.utils.data._utils import worker as torch_worker

from prefetchd.producer import TaskSink
from prefetchd.worker.arena import write_batch
from prefetchd.worker.gathering import gather
from prefetchd.worker.statefulness import CounterWatch, WatchedWorkerInfo
from prefetchd.worker.user_code import UserProducer
from prefetchd_client.pickling.walk import names_in, users_functions
from prefetchd_client.protocol.inspecting import checksum
from prefetchd_client.protocol.messages import Work
from prefetchd_client.protocol.seeds import seeds_at


class DatasetProducer(UserProducer):
    """Fetches samples by index and collates them. Any worker may compute any batch."""

    _info: WatchedWorkerInfo | None = None  # Once `worker_init_fn` has run.
    _fetched = False  # Whether this worker has fetched anything yet.

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        functions = users_functions(self.code.roots())
        asks = any("get_worker_info" in names_in(function.__code__) for function in functions)
        # Code that knows its worker's id may keep one thing for each, which two must not share.
        self.most_workers = self.code.num_workers if asks or self.code.worker_init_fn else 0

    def compute(self, work: Work, sink: TaskSink) -> None:
        if self._info is None:
            self._initialise(work.base_seed, sink)
        write_batch(self.codec, self._batch(work, sink), sink.reserve)

    def _batch(self, work: Work, sink: TaskSink) -> Any:
        indices = self.codec.unpack_indices(work.indices)
        (batch_seed,) = seeds_at(work.seeds[0] if work.seeds else 0, [0])
        batch_seeds = batch_seed, _held_seed(work, indices)
        if self.fetches_batches:
            samples = self._fetch_batch(indices, batch_seeds, sink)
        else:
            seeded = list(zip(indices, work.seeds, strict=True))

            def fetch(slot: int) -> Any:
                index, seed = seeded[slot]
                seeds = seed, _held_seed(work, [index])
                return self._fetch(sink, slot, self.get_sample, index, seeds)

            samples = gather(self.code, fetch, len(seeded))
            if self.code.collate_fn is not None:
                self.generators.seed(*batch_seeds)
        sink.note(None)
        self._counters.look()
        return self.collate(samples)

    def _initialise(self, base_seed: int, sink: TaskSink) -> None:
        """Run `worker_init_fn`. A replacement worker gets a new seed, so that no draws repeat."""
        order = sink.order
        count = self.code.num_workers or order.count
        seed = base_seed + order.number + (order.predecessors << 32)
        about: dict[str, Any] = {"id": order.number % count, "num_workers": count, "seed": seed}
        torch_worker._worker_info = torch_worker.WorkerInfo(**about, dataset=self.code.dataset)
        self.generators.seed(seed)
        if self.code.worker_init_fn:
            self.code.worker_init_fn(about["id"])
            self.generators.look_again()
        self._info = torch_worker._worker_info = WatchedWorkerInfo(
            **about, dataset=self.code.dataset
        )
        self._counters = CounterWatch(self.code.dataset)

    def _fetch(
        self,
        sink: TaskSink,
        slot: int | None,
        get: Callable[[Any], Any],
        index: Any,
        seeds: tuple[int, int | None],
    ) -> Any:
        self.generators.seed(*seeds)
        object.__setattr__(self._info, "seed", seeds[0])
        found = self.run_sample(sink, slot, get, index)
        first, self._fetched = not self._fetched, True
        # A sample that made a generator drew from it unseeded, so it would differ between workers.
        if first and self.generators.look_again():
            return self._fetch(sink, slot, get, index, seeds)
        return found

    def _fetch_batch(self, indices: Any, seeds: tuple[int, int | None], sink: TaskSink) -> Any:
        get = self.code.dataset.__getitems__
        try:
            return self._fetch(sink, None, get, indices, seeds)
        except Exception:
            for slot in range(len(indices)):  # Find the one to blame.
                self.run_sample(sink, slot, get, indices[slot : slot + 1])
            sink.note(None)
            raise


def _held_seed(work: Work, indices: Any) -> int | None:
    return None if work.held_key is None else seeds_at(work.held_key, [checksum(indices)])[0]
