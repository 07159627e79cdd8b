"""The producer for a map-style Dataset: a DataLoader's worker, but with seeds by sample."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from torch.utils.data._utils import worker as torch_worker

from prefetchd.producer import Sink, retrying
from prefetchd.worker.statefulness import CounterWatch, WatchedWorkerInfo
from prefetchd.worker.user_code import UserProducer
from prefetchd_client.protocol.datasets import beneath_subsets
from prefetchd_client.protocol.messages import Work
from prefetchd_client.protocol.seeds import seeds_at


class DatasetProducer(UserProducer):
    """Fetches samples by index, each under its own seed, and collates them."""

    _fetched = False  # Whether this worker has fetched anything yet.

    def start_worker(self, number: int, count: int) -> None:
        """The seed is new each time, or a generator seeded from it would repeat after each fork."""
        super().start_worker(number, count)
        seed = int.from_bytes(os.urandom(7), "little")
        about = {"id": number, "num_workers": count, "seed": seed, "dataset": self.code.dataset}
        torch_worker._worker_info = torch_worker.WorkerInfo(**about)
        self.generators.seed(seed)
        if self.code.worker_init_fn:
            self.code.worker_init_fn(number)
            self.generators.look_again()
        torch_worker._worker_info = WatchedWorkerInfo(**about)
        self._counters = CounterWatch(self.code.dataset)

    def produce(self, work: Work, sink: Sink) -> None:
        indices, dataset = self.codec.unpack_indices(work.indices), self.code.dataset
        (batch_seed,) = seeds_at(work.seeds[0] if work.seeds else 0, [0])
        if self.code.batched and _fetches_batches(dataset):
            samples = self._fetch_batch(indices, batch_seed, sink)
        else:
            samples = []
            for slot, (index, seed) in enumerate(zip(indices, work.seeds, strict=True)):
                sink.note(slot)
                samples.append(retrying(self._fetch, dataset.__getitem__, index, seed))
            if self.code.collate_fn:
                self.generators.seed(batch_seed)
        sink.note(None)
        self._counters.look()
        self.codec.pack(self.collate(samples), sink.reserve)

    def _fetch(self, get: Callable[[Any], Any], index: Any, seed: int) -> Any:
        self.generators.seed(seed)
        found = get(index)
        first, self._fetched = not self._fetched, True
        if first and self.generators.look_again():  # It made a generator, which was not seeded.
            return self._fetch(get, index, seed)
        return found

    def _fetch_batch(self, indices: Any, seed: int, sink: Sink) -> Any:
        get = self.code.dataset.__getitems__
        try:
            return retrying(self._fetch, get, indices, seed)
        except Exception:
            for slot in range(len(indices)):  # Find the one to blame.
                sink.note(slot)
                get(indices[slot : slot + 1])
            sink.note(None)
            raise


def _fetches_batches(dataset: Any) -> bool:
    """A Subset's own `__getitems__` only loops, which is better done here, sample by sample."""
    return bool(getattr(beneath_subsets(dataset)[0], "__getitems__", None))
