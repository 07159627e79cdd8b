"""`in_process=True`: runs producers in the rank itself, each as if it had a process of its own."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import io
import multiprocessing
import os
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data._utils import collate as torch_collate
from torch.utils.data._utils import worker as torch_worker

from prefetchd.producer import Producer, Report
from prefetchd.worker.collate import keep_out_of_dev_shm
from prefetchd.worker.failures import failure_of
from prefetchd.worker.producers import producer_for
from prefetchd.worker.seeding import Generators
from prefetchd.worker.user_code import UserProducer, built
from prefetchd_client.pickling.objects import ObjectCodec
from prefetchd_client.protocol import layout
from prefetchd_client.protocol.datasets import UserCode
from prefetchd_client.protocol.failure import Failure
from prefetchd_client.protocol.messages import Fork, Spec, Task, decode_work


class InProcessDataset:
    """Stands in for a template and its workers. Without `user`, the data is built in."""

    def __init__(
        self, spec: Spec, user: tuple[UserCode, ObjectCodec] | None, report: Report
    ) -> None:
        self._producer: Producer
        with _apart(Generators({})):
            if user is None:
                from prefetchd.worker.images import ImageProducer

                with io.FileIO(os.devnull) as no_cache:
                    self._producer = ImageProducer(spec.description, no_cache, report)
            else:
                self._producer = producer_for(built(user[0]), user[1])
        self.info = self._producer.info
        self._workers: dict[int | None, _InProcessWorker] = {}

    def compute(self, work: bytes, lane: int | None) -> layout.Parts | Failure:
        if lane not in self._workers:
            producer = self._producer
            if lane is not None:  # Each lane iterates over a dataset of its own.
                assert isinstance(producer, UserProducer)
                dataset = copy.deepcopy(producer.code.dataset)
                code = dataclasses.replace(producer.code, dataset=dataset, accelerate=False)
                producer = producer_for(code, producer.codec)
                with io.FileIO(os.devnull) as no_cache:
                    producer.prepare(no_cache)
            self._workers[lane] = _InProcessWorker(producer)
        return self._workers[lane].compute(work)

    def end_lane(self, lane: int) -> None:
        self._workers.pop(lane, None)


class _InProcessWorker(layout.HeapBlock):
    """Keeps what a worker's process would between batches. It is the `Sink` of each batch."""

    order, task = Fork(0, 0, 1), Task(b"", None)

    def __init__(self, producer: Producer) -> None:
        self._producer = producer
        self._generators = (
            producer.generators if isinstance(producer, UserProducer) else Generators({})
        )
        self._kept: tuple[dict[str, Any], Any] | None = None
        self._slot: int | None = None
        self._file: str | None = None

    def note(self, slot: int | None, file: str | None = None) -> None:
        self._slot, self._file = slot, file

    def compute(self, work: bytes) -> layout.Parts | Failure:
        with _apart(self._generators):
            try:
                self.note(None)
                if self._kept is None:
                    if isinstance(self._producer, UserProducer):  # A rank must stay fit to fork.
                        self._producer.start_worker()
                else:
                    self._generators.restore(self._kept[0])
                    torch_worker._worker_info = self._kept[1]
                try:
                    outcome = self._producer.produce(decode_work(work), self)
                    self.task = Task(b"", None, (outcome and outcome.carried) or b"")
                finally:
                    self._kept = self._generators.states(), torch_worker._worker_info
            except Exception as error:
                return failure_of(error, self._slot, self._file, self._producer)
        return layout.read(vars(self).pop("block"))


@contextlib.contextmanager
def _apart(generators: Generators) -> Iterator[None]:
    """Apply a worker's settings, such as its one thread, and then restore the rank's."""
    states, threads, info = generators.states(), torch.get_num_threads(), torch_worker._worker_info
    stackers, path, argv = dict(torch_collate.default_collate_fn_map), sys.path[:], sys.argv[:]
    process = vars(multiprocessing.current_process())
    identity = process | {"_config": dict(process["_config"])}
    cv2 = sys.modules.get("cv2")
    cv2_threads = cv2.getNumThreads() if cv2 else -1
    torch.set_num_threads(1)
    keep_out_of_dev_shm()
    try:
        yield
    finally:
        generators.restore(states)
        process.update(identity)
        torch.set_num_threads(threads)
        torch_worker._worker_info, sys.path[:], sys.argv[:] = info, path, argv
        torch_collate.default_collate_fn_map.update(stackers)
        if cv2 := sys.modules.get("cv2"):
            cv2.setNumThreads(cv2_threads)
