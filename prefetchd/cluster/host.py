"""The process, beside a Dask worker, that holds one dataset and computes its batches.

A user's code draws on global generators, may crash, and may change its modules, so it never runs in
the Dask worker itself.
"""

from __future__ import annotations

import contextlib
import io
import os
import sys
from multiprocessing.connection import Connection
from typing import Any

from prefetchd.cluster.tasks import IDLE_FOR, Answer, Question
from prefetchd.system import linux
from prefetchd.worker.digests import NotPortable, code_marks, digest_of, is_whole
from prefetchd_client.pickling.canonical import CanonicalUnpickler
from prefetchd_client.protocol import layout
from prefetchd_client.protocol.datasets import Surroundings
from prefetchd_client.protocol.messages import Fork, Task, decode_work


class DatasetHost(layout.HeapBlock):
    """Stands in for a template and one worker. It is the sink of each batch."""

    order = Fork(0, 0, 1)
    task: Task

    def __init__(self, path: str) -> None:
        self._known: list[object] = []
        self._producer: Any
        with open(path, "rb") as file:
            unpickler = CanonicalUnpickler(file)
            if isinstance(first := unpickler.load(), bytes):
                self._load_images(first)
            else:
                self._load_dataset(first, unpickler)
        self._producer.start_worker()

    def answer(self, question: Question) -> Answer:
        if question.marks:
            _check_same_code(question.marks)
        if self._known:  # The rank knows its classes by numbers, which change with each epoch.
            pairs = zip(question.numbers, self._known, strict=True)
            self._producer.codec.renumber({number: item for number, item in pairs if number >= 0})
        self.task = question.task
        outcome = self._producer.produce(decode_work(question.task.work), self)
        block = vars(self).pop("block")
        if not is_whole(self._producer, block):
            raise NotPortable("a sample failed there. Are the images at the same path?")
        digest = digest_of(self._producer, block) if question.marks else b""
        samples, carried = (outcome.samples, outcome.carried) if outcome else (None, None)
        return Answer(block, samples, carried, digest)

    def _load_images(self, description: bytes) -> None:
        from prefetchd.worker.images import ImageProducer

        self._producer = ImageProducer(description, io.FileIO(os.devnull), lambda *_: None)

    def _load_dataset(self, rank: Surroundings, unpickler: CanonicalUnpickler) -> None:
        from prefetchd.worker.loading import producer_from

        with contextlib.suppress(OSError):
            os.chdir(rank.cwd)
        users_paths = [path for path in rank.path if not path.startswith(sys.base_prefix)]
        sys.path[:0] = [path for path in users_paths if "-packages" not in path]
        sys.argv[:] = rank.argv
        payload, self._known = unpickler.load(), unpickler.load()
        self._producer = producer_from(payload, self._known)
        self._producer.prepare(io.FileIO(os.devnull))


def _check_same_code(on_the_node: dict[str, str]) -> None:
    for name, mark in code_marks().items():
        if on_the_node.get(name, mark) != mark:
            raise NotPortable(f"its {name} is {mark}, and the node's is {on_the_node[name]}")


def main(path: str, worker: Connection) -> None:
    """Answer the Dask worker's questions. After any error the process ends, with its state."""
    linux.keep_heap_warm()
    try:
        host = DatasetHost(path)
        # As in a worker, a fork: lanes' large arrays are watched by the pages that it copies.
        if child := os.fork():
            worker.close()
            os.waitpid(child, 0)
            return
        while worker.poll(IDLE_FOR):
            worker.send(host.answer(worker.recv()))
    except EOFError:
        pass
    except Exception as error:
        with contextlib.suppress(ConnectionError):  # The Dask worker has gone.
            worker.send(str(error) if isinstance(error, NotPortable) else repr(error))


if __name__ == "__main__":
    main(sys.argv[1], Connection(int(sys.argv[2])))
