"""What the producers of a user's map-style dataset and of a user's stream have in common."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import default_convert

from prefetchd.worker import collate
from prefetchd.worker.seeding import Generators, seed_all
from prefetchd_client.pickling.objects import ObjectCodec
from prefetchd_client.protocol.datasets import (
    DatasetInfo,
    UserCode,
    check_is_dataset,
    identity_of,
    is_stream,
    size_of,
)
from prefetchd_client.protocol.encoding import encode


def built(code: UserCode) -> UserCode:
    """With a `Lazy` dataset built."""
    if not code.lazy:
        return code
    seed_all(0)  # A factory that splits at random must do so alike on every node.
    check_is_dataset(dataset := code.dataset())
    return dataclasses.replace(code, dataset=dataset, lazy=False)


class UserProducer:
    """Holds a user's code in a template. `fresh` tells whether its files are unchanged."""

    def __init__(
        self, code: UserCode, codec: ObjectCodec, fresh: Callable[[], bool] = lambda: True
    ) -> None:
        self.code, self.codec, self.fresh = code, codec, fresh
        self.generators = Generators(code.roots())
        dataset = code.dataset
        self.info = encode(DatasetInfo(size_of(dataset), identity_of(dataset), is_stream(dataset)))

    def start_worker(self, number: int, count: int) -> None:
        """A thread pool that was used before the fork would hang after it."""
        torch.set_num_threads(1)
        if cv2 := sys.modules.get("cv2"):
            cv2.setNumThreads(0)
        collate.keep_out_of_dev_shm()

    def collate(self, samples: list[Any]) -> Any:
        if self.code.batched:
            return (self.code.collate_fn or collate.into_ring)(samples)
        return (self.code.collate_fn or default_convert)(samples[0])
