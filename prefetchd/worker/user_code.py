"""What all producers of a user's dataset have in common, with the one seam around a sample."""

from __future__ import annotations

import dataclasses
import functools
import io
import operator
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import default_convert

from prefetchd.accelerate import Accelerator
from prefetchd.producer import Outcome, TaskSink
from prefetchd.worker import collate
from prefetchd.worker.seeding import Generators, seed_all
from prefetchd_client.pickling.objects import ObjectCodec
from prefetchd_client.protocol.datasets import DatasetInfo, UserCode
from prefetchd_client.protocol.encoding import encode
from prefetchd_client.protocol.inspecting import (
    beneath_subsets,
    check_is_dataset,
    identity_of,
    is_stream,
    size_of,
)
from prefetchd_client.protocol.messages import Work


def built(code: UserCode) -> UserCode:
    """Return the code with its `Lazy` dataset built."""
    if not code.lazy:
        return code
    seed_all(0)  # A factory that splits at random must do so alike on every node.
    check_is_dataset(dataset := code.dataset())
    return dataclasses.replace(code, dataset=dataset, lazy=False, factory=code.dataset)


def describe_dataset(code: UserCode) -> bytes:
    """Return the `DatasetInfo`. DataLoader's workers find `__len__` uncalled, so lanes do too."""
    dataset = code.dataset
    if code.in_lanes:
        return encode(DatasetInfo(None, "", is_stream(dataset)))
    return encode(DatasetInfo(size_of(dataset), identity_of(dataset), is_stream(dataset)))


class UserProducer:
    """Holds a user's code in a template. `fresh` tells whether its files are unchanged."""

    _accelerator: Accelerator | None = None

    most_workers = 0
    """How many workers may live at once, or 0 for any number."""

    may_reach_shared_memory = True
    """False once the code is known to use no memory that another process can change."""

    def __init__(
        self, code: UserCode, codec: ObjectCodec, fresh: Callable[[], bool] = lambda: True
    ) -> None:
        self.code, self.codec, self.fresh = code, codec, fresh
        self.generators = Generators(code.roots())
        self.info = describe_dataset(code)
        self.get_sample = functools.partial(operator.getitem, code.dataset)
        self._indices: dict[int | None, Any] = {}  # Of the batch in hand, by their places.

    def prepare(self, cache: io.FileIO) -> None:
        """Get ready, in the template, to serve the daemon whose cache this is."""
        if self.code.accelerate:
            self._accelerator = Accelerator(cache)

    def start_worker(self) -> None:
        """Limit libraries to one thread: a pool that was used before the fork would hang."""
        torch.set_num_threads(1)
        if cv2 := sys.modules.get("cv2"):
            cv2.setNumThreads(0)
        collate.keep_out_of_dev_shm()

    def produce(self, work: Work, sink: TaskSink) -> Outcome | None:
        """Compute one batch, without acceleration if a worker has died on it before."""
        self._indices.clear()
        if self._accelerator:
            self._accelerator.enabled = not sink.task.again
        return self.compute(work, sink)

    def take_counts(self) -> dict[str, int]:
        """Return what has been accelerated since the last call."""
        return self._accelerator.take_counts() if self._accelerator else {}

    def compute(self, work: Work, sink: TaskSink) -> Outcome | None:
        raise NotImplementedError

    def run_sample(
        self, sink: TaskSink, slot: int | None, get: Callable[[Any], Any], index: Any
    ) -> Any:
        """Run the user's code for one sample, or with no `slot` for a whole batch.

        Every sample of every kind of dataset passes through here. The note tells the daemon that
        the worker is making progress, and which sample to blame if it crashes or stalls.
        """
        sink.note(slot)
        if slot is not None and get is not next:
            self._indices[slot] = index
        return get(index)

    def index_at(self, slot: int) -> Any:
        """Return the index of a sample of the last batch. A stream's is its position."""
        return self._indices.get(slot, slot)

    @property
    def fetches_batches(self) -> bool:
        """Whether the dataset has `__getitems__`. A Subset's only loops, as we can."""
        inner, _ = beneath_subsets(self.code.dataset)
        return self.code.batched and bool(getattr(inner, "__getitems__", None))

    def collate(self, samples: list[Any]) -> Any:
        if self.code.batched:
            return collate.batched(self.code.collate_fn, samples)
        convert: Any = default_convert if self.code.collate_fn is None else self.code.collate_fn
        return convert(samples[0])
