"""A `PrefetchClient` behind the attributes that Ultralytics' trainer uses of its own loader."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from prefetchd.integrations.ultralytics.batches import convert
from prefetchd.integrations.ultralytics.dataset import TrainingSet
from prefetchd_client.batches.batch import Batch
from prefetchd_client.client import PrefetchClient
from prefetchd_client.iteration.couriers import Pinner
from prefetchd_client.order.ranks import current_world


class EpochShare:
    """Stands for the sampler: its length is this rank's samples in an epoch."""

    def __init__(self, samples: int) -> None:
        self._samples = samples

    def __len__(self) -> int:
        return self._samples

    def set_epoch(self, epoch: int) -> None:
        """Do nothing: the loader reads the trainer's epoch, since only some runs call this."""


class TrainingLoader:
    """Yields Ultralytics' batches. They follow from `seed` and the epoch, so a resume is exact."""

    num_workers = 0  # The daemon's pool does the work.

    def __init__(
        self,
        dataset: TrainingSet,
        batch_size: int,
        args: Any,
        shard: bool,
        epoch: Callable[[], int],
        pin_memory: bool = False,
    ) -> None:
        self.dataset, self._epoch = dataset, epoch
        self._convert = partial(convert, dataset=dataset, args=args)
        self.sampler = EpochShare(math.ceil(len(dataset) / (current_world()[1] if shard else 1)))
        self.batch_size = min(batch_size, len(dataset))
        self.drop_last = bool(getattr(args, "compile", False)) and len(self.sampler) > batch_size
        self.client = PrefetchClient(
            dataset.served,
            self.batch_size,
            shuffle=True,
            drop_last=self.drop_last,
            pin_memory=pin_memory,
            persistent_workers=True,
            shard=shard,
            seed=args.seed,
            on_error="replace",  # Ultralytics also trains on past a corrupt image.
        )
        if pin_memory:  # Its thread converts first, and so pins only what the trainer moves.
            self.client._parts.courier = Pinner(self._convert)

    def __len__(self) -> int:
        return len(self.client)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self.reset()
        self.client.set_epoch(self._epoch())
        for batch in self.client:
            yield self._convert(batch) if isinstance(batch, Batch) else batch

    def reset(self) -> None:
        """Take up a change of the dataset, such as `close_mosaic`."""
        if self.client.dataset is not self.dataset.served:
            self.client.set_dataset(self.dataset.served)

    def close(self) -> None:
        self.client.close()
