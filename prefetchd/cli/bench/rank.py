"""One rank of a trial: takes batches as fast as they come, and does nothing with them.

It prints a line once it is warm, and starts its clock at a line of input, so that all ranks are
timed together. Then it prints its images a second, and goes on loading until its input ends.
"""

from __future__ import annotations

import random
import select
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from prefetchd.cli.bench.trial import Trial
from prefetchd_client.errors import PrefetchError
from prefetchd_client.protocol.encoding import Decoder
from prefetchd_client.protocol.failure import TRACE_HEADING

_WARM_UP_ROUNDS = 3  # Of one batch for each worker: more than either loader has prefetched.


def main(trial: Trial, rank: int) -> None:
    torch.set_num_threads(1)
    batches = iter(
        _data_loader(trial, rank) if trial.loader == "DataLoader" else _ours(trial, rank)
    )
    workers = trial.workers_of(rank)
    for _ in range(_WARM_UP_ROUNDS * workers):
        next(batches)
    print("warm", flush=True)
    _load_until_told(batches)
    begun, taken = time.perf_counter(), 0
    # Workers finish in waves, so only whole rounds are timed.
    while time.perf_counter() - begun < trial.seconds or taken % workers:
        _held = next(batches)  # Until the next arrives, as in a training loop.
        taken += 1
    print(taken * trial.batch_size / (time.perf_counter() - begun), flush=True)
    _load_until_told(batches)


def _load_until_told(batches: Iterator[Any]) -> None:
    while not select.select([sys.stdin], [], [], 0)[0]:
        next(batches)
    sys.stdin.readline()


class _Endless:
    """A sampler with no epochs, whose starts would cost a DataLoader most on a small dataset."""

    def __init__(self, trial: Trial, rank: int) -> None:
        self._rng = random.Random(f"{trial.seed} {rank}")
        self._size = trial.images

    def __iter__(self) -> Iterator[int]:
        while True:
            yield self._rng.randrange(self._size)


def _data_loader(trial: Trial, rank: int) -> Iterable[Any]:
    from prefetchd.cli.bench.peer import PillowImages, collate
    from prefetchd.data.catalog.catalog import Catalog

    return torch.utils.data.DataLoader(
        PillowImages(Catalog(trial.origin, lambda *_: None), trial.size),
        trial.batch_size,
        sampler=_Endless(trial, rank),
        num_workers=trial.workers_of(rank),
        collate_fn=collate,
        multiprocessing_context="fork",
    )


def _ours(trial: Trial, rank: int) -> Iterable[Any]:
    from prefetchd import ImageData, PrefetchClient, recipes

    origin = trial.origin
    recipe = recipes.letterbox(trial.size) if trial.boxes else recipes.classify_train(trial.size)
    data = ImageData(origin.path, recipe)
    data._origin = origin
    return PrefetchClient(data, trial.batch_size, sampler=_Endless(trial, rank), seed=trial.seed)


if __name__ == "__main__":
    try:
        main(Decoder[Trial](Trial)(bytes.fromhex(sys.argv[1])), int(sys.argv[2]))
    except PrefetchError as error:
        sys.exit(str(error).partition(TRACE_HEADING)[0])
