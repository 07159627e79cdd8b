"""The producer for a user's Dataset: does what a DataLoader's worker does, with seeds by sample."""

from __future__ import annotations

import gc
import importlib
import io
import os
import sys
from collections.abc import Sized
from typing import Any

import torch
from torch.utils.data import default_convert
from torch.utils.data._utils import worker as torch_worker

from prefetchd.producer import Sink, retrying
from prefetchd.worker import collate
from prefetchd.worker.inputs import Inputs
from prefetchd.worker.seeding import seed_all
from prefetchd_client.wire import objects
from prefetchd_client.wire.canonical import CanonicalUnpickler
from prefetchd_client.wire.datasets import (
    DatasetInfo,
    Payload,
    beneath_subsets,
    check_map_style,
    decode_surroundings,
    identity_of,
)
from prefetchd_client.wire.messages import Work, encode
from prefetchd_client.wire.seeds import seeds_at


class DatasetProducer:
    def __init__(self, description: bytes, snapshot: io.FileIO) -> None:
        decode_surroundings(description).adopt()
        torch.set_num_threads(1)
        collate.keep_out_of_dev_shm()
        with Inputs() as self._inputs:
            payload, known = _read(snapshot)
            self._code = payload.code
            torch.set_default_dtype(payload.default_dtype)
            for (module, name), value in payload.pillow.items():
                setattr(importlib.import_module(module), name, value)
            self._dataset = dataset = self._code.dataset
            if self._code.lazy:
                seed_all(0)  # A factory that splits at random must do so alike on every node.
                self._dataset = dataset = dataset()
                check_map_style(dataset)
            size = len(dataset) if isinstance(dataset, Sized) else None
        self.info = encode(DatasetInfo(size, identity_of(dataset)))
        self._codec = objects.ObjectCodec(known)
        if cv2 := sys.modules.get("cv2"):
            cv2.setNumThreads(0)  # Its thread pool would not survive the fork.

    def fresh(self) -> bool:
        return self._inputs.unchanged()

    def start_worker(self, number: int, count: int) -> None:
        """The seed is new each time, or a generator seeded from it would repeat after each fork."""
        seed = int.from_bytes(os.urandom(7), "little")
        torch_worker._worker_info = torch_worker.WorkerInfo(
            id=number, num_workers=count, seed=seed, dataset=self._dataset
        )
        seed_all(seed)
        if self._code.worker_init_fn:
            self._code.worker_init_fn(number)

    def produce(self, work: Work, sink: Sink) -> None:
        indices = self._codec.unpack_indices(work.indices)
        (batch_seed,) = seeds_at(work.seeds[0] if work.seeds else 0, [0])
        collate_fn, batched = self._code.collate_fn, self._code.batched
        if batched and _fetches_batches(self._dataset):
            samples = self._fetch_batch(indices, batch_seed, sink)
        else:
            samples = self._fetch_each(indices, work.seeds, sink)
            if collate_fn:
                seed_all(batch_seed)
        sink.note(None)
        if batched:
            batch = (collate_fn or collate.into_ring)(samples)
        else:
            batch = (collate_fn or default_convert)(samples[0])
        self._codec.pack(batch, sink.reserve)

    def _fetch_each(self, indices: Any, seeds: list[int], sink: Sink) -> list[Any]:
        samples = []
        for slot, (index, seed) in enumerate(zip(indices, seeds, strict=True)):
            sink.note(slot)
            samples.append(retrying(self._fetch, index, seed))
        return samples

    def _fetch(self, index: Any, seed: int) -> Any:
        seed_all(seed)
        return self._dataset[index]

    def _fetch_batch(self, indices: Any, seed: int, sink: Sink) -> Any:
        def fetch() -> Any:
            seed_all(seed)
            return self._dataset.__getitems__(indices)

        try:
            return retrying(fetch)
        except Exception:
            for slot in range(len(indices)):  # Find the one to blame.
                sink.note(slot)
                self._dataset.__getitems__(indices[slot : slot + 1])
            sink.note(None)
            raise


def _read(snapshot: io.FileIO) -> tuple[Payload, list[object]]:
    gc.disable()  # Collections would more than double the time for millions of new objects.
    try:
        with io.BufferedReader(snapshot) as file:
            file.seek(0)
            unpickler = CanonicalUnpickler(file)
            return unpickler.load(), unpickler.load()
    finally:
        gc.enable()


def _fetches_batches(dataset: Any) -> bool:
    """A Subset's own `__getitems__` only loops, which is better done here, sample by sample."""
    return bool(getattr(beneath_subsets(dataset)[0], "__getitems__", None))
