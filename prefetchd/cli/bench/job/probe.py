"""Runs inside the user's job: reads its loaders for bench, and halts it before it trains.

A loader is measured when the job first iterates over it. The job then goes on, since a framework
may try its validation loader before it makes the one for training. Where the job is halted, the
loaders that it has made and not yet used are measured too.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import signal
import threading
import time
import weakref
from collections.abc import Iterator
from multiprocessing.connection import Client, Connection
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.data import dataloader, get_worker_info

from prefetchd.cli.bench.job.digest import digest
from prefetchd.cli.bench.job.messages import (
    FOLDER_VARIABLE,
    Arrival,
    Extent,
    LoaderFacts,
    Reading,
)
from prefetchd.cli.bench.job.seeding import rewinder, seed_everything
from prefetchd_client.protocol.address import Address
from prefetchd_client.protocol.failure import TRACE_HEADING
from prefetchd_client.protocol.inspecting import beneath_subsets, size_of

_JOBS_BATCHES = 8  # Enough for a framework's sanity check.
_LEAST_ROUNDS = 4  # Of one batch for each worker.


def attach() -> None:
    """Start the probe. The start-up hook calls this in each process that has imported torch."""
    seed_everything()
    _Probe()


class _Probe:
    """Wraps the calls by which a job makes loaders, takes batches, learns and saves."""

    def __init__(self) -> None:
        self._folder = Path(os.environ[FOLDER_VARIABLE])
        self._measured: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()
        self._iterators: weakref.WeakSet[Any] = weakref.WeakSet()
        self._batches = 0
        self._turn = threading.RLock()  # A job may take its batches in a thread of their own.
        self._measuring_thread = 0
        self._before(dataloader.DataLoader, "__init__", self._on_loader)
        self._before(dataloader._BaseDataLoaderIter, "__next__", self._on_batch)
        self._before(torch, "save", self._on_save)
        self._iterate = self._before(dataloader.DataLoader, "__iter__", self._on_iteration)
        register_optimizer_step_pre_hook(self._on_step)

    def _before(self, owner: object, name: str, action: Any) -> Any:
        """Have `action` see the job's own calls of a function first. Return that function."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*arguments: Any, **options: Any) -> Any:
            if self._is_jobs_call():
                action(*arguments, **options)
            return original(*arguments, **options)

        setattr(owner, name, wrapper)
        return original

    def _is_jobs_call(self) -> bool:
        return threading.get_ident() != self._measuring_thread and not get_worker_info()

    def _on_loader(self, loader: Any, /, *_: object, **__: object) -> None:
        self._measured[loader] = False

    def _on_iteration(self, loader: Any) -> None:
        with self._turn:
            if loader.num_workers and not self._measured.get(loader):
                self._measure(loader)

    def _on_batch(self, iterator: Any) -> None:
        self._iterators.add(iterator)
        self._batches += 1
        if self._batches > _JOBS_BATCHES:
            self._halt(f"after {_JOBS_BATCHES} batches")

    def _on_step(self, *_: object) -> None:
        if self._is_jobs_call():
            self._halt("before its first optimizer step")

    def _on_save(self, obj: object, f: object, *_: object, **__: object) -> None:
        """Halt before a save to a path. A file that is open is empty already, so let it be."""
        if isinstance(f, str | os.PathLike) and self._loaders():
            self._halt(f"before it saved {os.fspath(f)}")

    def _loaders(self) -> list[Any]:
        return [loader for loader in self._measured if getattr(loader, "num_workers", 0)]

    def _halt(self, where: str) -> None:
        """Never return: no `finally` or exit handler of the job's may save what it has."""
        self._turn.acquire()
        self._stop_workers()
        for loader in self._loaders():
            # Frameworks rebuild loaders, and the first of each pair is never used.
            if not any(loader.dataset is o.dataset for o in self._loaders() if self._measured[o]):
                self._measure(loader)
                self._stop_workers()
        with self._arrive(None, where) as bench:
            bench.recv()

    def _stop_workers(self) -> None:
        """Ask the workers to end, so that they remove their temporary files."""
        for iterator in list(self._iterators):
            if hasattr(iterator, "_shutdown_workers"):
                iterator._shutdown_workers()

    def _measure(self, loader: Any) -> None:
        self._measured[loader], self._measuring_thread = True, threading.get_ident()
        name = type(beneath_subsets(loader.dataset)[0]).__name__
        size = loader.batch_size or getattr(loader.batch_sampler, "batch_size", None)
        facts = LoaderFacts(name, loader.num_workers, size, _length(loader.dataset))
        rewind = rewinder(loader.generator)
        with self._arrive(facts) as bench:
            extent = bench.recv()
            while extent:
                reading, batches = Reading(), None
                try:
                    self._iterators.add(batches := self._iterate(loader))
                    reading.served = type(batches).__name__ == "ServedIterator"
                    _read(loader, batches, size or 1, extent, reading)
                except Exception as error:
                    reading.error = _last_line(error)
                bench.send(reading)
                extent = bench.recv()  # The workers live until their memory has been read.
                del batches
                rewind()
        self._measuring_thread = 0

    @contextlib.contextmanager
    def _arrive(self, loader: LoaderFacts | None, ended_at: str = "") -> Iterator[Connection]:
        joined = dist.is_available() and dist.is_initialized()
        rank = dist.get_rank() if joined else int(os.environ.get("RANK") or 0)
        ranks = int(os.environ.get("LOCAL_WORLD_SIZE") or (dist.get_world_size() if joined else 1))
        try:
            with contextlib.closing(Address(self._folder)) as address:
                bench = Client(address.control, "AF_UNIX")
            with bench:
                bench.send(Arrival(rank, ranks, loader, ended_at))
                yield bench
        except (OSError, EOFError):  # Without bench, the job must not go on to train.
            os.kill(os.getpid(), signal.SIGKILL)


def _read(loader: Any, batches: Iterator[Any], size: int, extent: Extent, into: Reading) -> None:
    """Take batches as fast as they come, within one epoch. Workers finish in rounds."""
    left = _length(loader.sampler) if loader.batch_size else None
    for batch in itertools.islice(batches, extent.batches or _length(loader)):
        into.times.append(time.monotonic())
        into.digests.append(digest(batch))
        into.samples.append(min(size, left - size * len(into.samples)) if left else size)
        rounds, part = divmod(len(into.times), loader.num_workers)
        long_enough = rounds >= _LEAST_ROUNDS and into.times[-1] - into.times[0] >= extent.seconds
        if not extent.batches and long_enough and not part:
            break


def _last_line(error: Exception) -> str:
    """Return an error's type and last line, without the worker's traceback."""
    text = str(error).partition(TRACE_HEADING)[0].strip().rpartition("\n")[2]
    return text if type(error).__name__ in text else f"{type(error).__name__}: {text}"


def _length(sized: Any) -> int | None:
    return size_of(sized) or None
