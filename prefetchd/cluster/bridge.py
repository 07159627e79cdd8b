"""The daemon's Dask client, in a process of its own. It writes remote batches into the ring.

Dask places, retries and carries. This decides only which remote workers are trusted with a dataset:
those that have computed the node's latest reference batch to the same digest.
"""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import logging
import mmap
import os
import socket
import sys
import uuid
from collections.abc import Coroutine
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from typing import Any

import distributed

from prefetchd.cluster import tasks
from prefetchd.system import linux
from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.channel import Channel, Files
from prefetchd_client.protocol.encoding import Message
from prefetchd_client.protocol.messages import bridge
from prefetchd_client.protocol.ring import map_memory

_LOOK_EVERY, _PATIENCE = 0.5, 10.0
_MAX_REASON = 300
_TRIES = 3


@dataclass(eq=False)
class _Exported:
    """A dataset, with what is known of each remote worker's batches of it, by address."""

    file: Any
    digest: str
    numbers: list[int]
    latest: bridge.Compare
    compared: dict[str, bridge.Compare] = field(default_factory=dict)  # Or being compared.
    trusted: set[str] = field(default_factory=set)
    refused: set[str] = field(default_factory=set)
    has_failed: bool = False  # Whether the user has been told of a batch that failed.


class Bridge:
    """Serves the daemon's messages with whatever the cluster has at the moment."""

    def __init__(self, daemon: Channel, address: str, ring: mmap.mmap) -> None:
        self._daemon, self._address, self._ring = daemon, address, ring
        self._client: Any = None
        self._threads: dict[str, int] = {}  # Of each remote worker.
        self._silent: set[str] = set()  # Those that have yet to answer since a batch came late.
        self._datasets: dict[int, _Exported] = {}
        self._computing: dict[int, asyncio.Task[None]] = {}
        self._background: set[asyncio.Task[None]] = set()
        self._told: dict[str, int] = {}

    async def run(self) -> None:
        asyncio.get_running_loop().add_reader(self._daemon.fileno(), self._read)
        self._take_messages()
        dask: Any = distributed  # Its constructors have no types.
        is_encrypted, was_reached = self._address.startswith("tls://"), True
        while True:
            try:
                security = dask.Security(require_encryption=True) if is_encrypted else None
                options = {"security": security, "direct_to_workers": is_encrypted}
                async with dask.Client(
                    self._address, asynchronous=True, timeout=_PATIENCE, **options
                ) as client:
                    self._client, was_reached = client, True
                    await self._follow_workers()
            except Exception as error:
                if was_reached:
                    self._say(f"The cluster at {self._address} is out of reach", repr(error))
                was_reached = False
            await asyncio.sleep(_LOOK_EVERY)

    async def _follow_workers(self) -> None:
        try:
            while True:
                self._threads = await asyncio.wait_for(self._client.nthreads(), _PATIENCE)
                self._review()
                await asyncio.sleep(_LOOK_EVERY)
        finally:
            self._threads = {}
            for task in (*self._computing.values(), *self._background):
                task.cancel()
            self._review()

    def _review(self) -> None:
        """Start the comparisons that are due, and tell the daemon what it may count on."""
        for dataset in self._datasets.values():
            dataset.trusted.intersection_update(self._threads)
            dataset.compared = {a: c for a, c in dataset.compared.items() if a in self._threads}
            for address in self._threads.keys() - dataset.refused:
                last = dataset.compared.get(address)
                if last is None or (last is not dataset.latest and address in dataset.trusted):
                    dataset.compared[address] = dataset.latest
                    self._start(self._compare(dataset, address, dataset.latest))
        threads = {
            str(number): sum(self._threads[address] for address in dataset.trusted - self._silent)
            for number, dataset in self._datasets.items()
        }
        if threads != self._told:
            self._told = threads
            self._daemon.send(bridge.Capacity(threads))

    async def _compare(self, dataset: _Exported, address: str, given: bridge.Compare) -> None:
        """Send a worker the dataset if it lacks it, and trust or refuse it by one batch."""
        try:
            there = await self._client.run(tasks.has_dataset, dataset.digest, workers=[address])
            if not there[address]:
                dataset.file.seek(0)
                data = dataset.file.readall()
                await self._client.run(tasks.keep_dataset, dataset.digest, data, workers=[address])
            question = tasks.Question(
                dataset.digest, dataset.numbers, given.task, given.reference.marks
            )
            for _ in range(_TRIES):  # A killed process says nothing about the worker's batches.
                if (answer := await self._ask(question, [address])) != tasks.HOST_DIED:
                    break
        except (OSError, CancelledError):  # Dask cancels all that it has when it is cut off.
            dataset.compared.pop(address, None)
            return
        except Exception as error:
            answer = repr(error)
        if isinstance(answer, tasks.Answer) and answer.digest == given.reference.digest:
            dataset.trusted.add(address)
        elif address in self._threads:
            why = answer if isinstance(answer, str) else "its batch differs from this node's"
            if not dataset.refused:
                self._say(f"The Dask worker {address} gets no batches of {given.name}", why)
            dataset.trusted.discard(address)
            dataset.refused.add(address)
        self._review()

    async def _ask(self, question: tasks.Question, workers: list[str]) -> Any:
        key = f"prefetchd-{uuid.uuid4().hex}"
        future = self._client.submit(tasks.compute, question, key=key, workers=workers)
        try:
            return await future
        finally:
            future.release()

    async def _compute(self, order: bridge.Compute) -> None:
        """Have a trusted worker compute a batch. On any early return, the node computes it."""
        dataset, space = self._datasets[order.dataset], order.task.space
        assert space is not None
        assert space.offset is not None
        workers = sorted(dataset.trusted - self._silent)
        question = tasks.Question(dataset.digest, dataset.numbers, order.task)
        answer = await self._ask(question, workers) if workers else ""
        if not isinstance(answer, tasks.Answer):
            if answer and not dataset.has_failed:
                dataset.has_failed = True
                self._say(f"A batch of {dataset.latest.name} failed on the cluster", answer)
            return
        # A worker that has failed a comparison meanwhile may be the one that computed this.
        if dataset.refused.isdisjoint(workers):
            del self._computing[order.worker]
            if (size := len(answer.block)) > space.size:
                self._daemon.send(bridge.Declined(order.worker, size))
                return
            self._ring[space.offset : space.offset + size] = answer.block
            self._daemon.send(bridge.Computed(order.worker, size, answer.samples, answer.carried))

    def _return_if_undone(self, worker: int, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            task.exception()  # The node will meet any error that is the batch's own.
        if self._computing.pop(worker, None):
            self._daemon.send(bridge.Declined(worker))

    async def _await_sign_of_life(self, address: str) -> None:
        try:
            while address in self._threads:
                with contextlib.suppress(Exception):
                    await asyncio.wait_for(
                        self._client.run(os.getpid, workers=[address]), _PATIENCE
                    )
                    return
                await asyncio.sleep(_LOOK_EVERY)
        finally:
            self._silent.discard(address)

    def _read(self) -> None:
        try:
            self._daemon.fill()
        except EOFError:
            os._exit(0)
        self._take_messages()

    def _take_messages(self) -> None:
        while received := self._daemon.take():
            self._handle(*received)

    def _handle(self, message: Message, files: Files) -> None:
        match message:
            case bridge.Compute(worker):
                self._computing[worker] = task = asyncio.create_task(self._compute(message))
                task.add_done_callback(lambda done: self._return_if_undone(worker, done))
                return
            case bridge.Compare(number) if files:
                files[0].seek(0)
                digest = hashlib.sha256(files[0].readall()).hexdigest()
                numbers = message.reference.numbers
                self._datasets[number] = _Exported(files[0], digest, numbers, message)
            case bridge.Compare(number) if number in self._datasets:
                self._datasets[number].latest = message
            case bridge.Recall(worker, late) if worker in self._computing:
                self._computing[worker].cancel()
                for address in self._threads.keys() - self._silent if late else ():
                    self._silent.add(address)
                    self._start(self._await_sign_of_life(address))
            case bridge.Forget(number):
                self._datasets.pop(number, None)
        self._review()

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(self._background.discard)

    def _say(self, what: str, why: str) -> None:
        text = f"{what}: {why[:_MAX_REASON].rstrip('.')}. This node does that work itself."
        self._daemon.send(m.Notice(text))


def main(daemon: int) -> None:
    os.setsid()
    linux.die_with_parent(daemon)
    linux.set_process_name("prefetchd-dask")
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    channel = Channel(socket.socket(fileno=os.dup(0)), bridge.to_bridge)
    connect, (ring,) = channel.receive()
    assert isinstance(connect, bridge.Connect)
    asyncio.run(Bridge(channel, connect.address, map_memory(ring)).run())


if __name__ == "__main__":
    main(int(sys.argv[1]))
