"""The template process: loads one dataset, then only forks workers that share its memory."""

from __future__ import annotations

import contextlib
import gc
import io
import logging
import mmap
import os
import socket
import sys
import time
import traceback
from collections.abc import Iterator
from typing import NoReturn

from prefetchd.producer import Producer, Report
from prefetchd.system import linux
from prefetchd.worker.worker import Worker
from prefetchd_client.wire import messages as m
from prefetchd_client.wire.channel import Channel, Files
from prefetchd_client.wire.errors import DataError, Failure
from prefetchd_client.wire.ring import map_memory
from prefetchd_client.wire.sides import imported_code, python_version

_REPORT_EVERY = 0.1


def main(daemon: int) -> None:
    os.setsid()
    linux.die_with_parent(daemon)
    linux.set_process_name("prefetchd-tmpl")
    channel = Channel(socket.socket(fileno=os.dup(0)), m.to_child)
    with open(os.devnull) as null:
        os.dup2(null.fileno(), 0)
    channel.send(m.Started(os.getpid(), 0))
    load, (ring_file, cache, *files) = channel.receive()
    assert isinstance(load, m.Load)
    ring = map_memory(ring_file)
    try:
        _check_python(load.spec.runtime)
        with _logging_to(channel):
            producer = _load(load.spec, cache, files, channel)
    except BaseException as error:
        channel.send(m.Failed(Failure.of(error, "data")))
        return
    loaded = m.Loaded(producer.info, imported_code() if load.spec.runtime else {})
    gc.collect()
    gc.freeze()  # A collection in a worker would write to, and so copy, every object's page.
    linux.trim_heap()
    channel.send(loaded)
    while True:
        message, files = channel.receive()
        if isinstance(message, m.Verify):
            channel.send(m.Verified(producer.fresh()))
        elif _fork_orphan(files[0]):
            channel.close()
            assert isinstance(message, m.Fork)
            _work(daemon, producer, ring, message, files)
        for file in files:
            file.close()


def _check_python(runtime: m.Runtime | None) -> None:
    """A pickle holds bytecode, which may crash another version."""
    if runtime and runtime.python != python_version():
        raise DataError(
            f"{runtime.executable} is Python {runtime.python} for the rank, but Python "
            f"{python_version()} for the daemon."
        )


def _load(spec: m.Spec, cache: io.FileIO, files: Files, channel: Channel) -> Producer:
    """Each kind's imports are large, so a template makes only its own."""
    if spec.kind == "images":
        from prefetchd.data.seek.start import compile_elsewhere
        from prefetchd.worker.images import ImageProducer

        compile_elsewhere(lambda: channel.send(m.CompileKernels()))
        return ImageProducer(spec.description, cache, _reporter(channel))
    from prefetchd.worker.datasets import DatasetProducer

    cache.close()
    return DatasetProducer(spec.description, files[0])


def _reporter(channel: Channel) -> Report:
    due = 0.0

    def report(label: str, fraction: float) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _REPORT_EVERY
            channel.send(m.Progress(label, fraction))

    return report


@contextlib.contextmanager
def _logging_to(channel: Channel) -> Iterator[None]:
    """Our own warnings go to the daemon, which knows the log's format. The user's are untouched."""

    def divert(record: logging.LogRecord) -> bool:
        channel.send(m.Notice(record.getMessage()))
        return False

    log = logging.getLogger("prefetchd")
    log.addFilter(divert)
    try:
        yield
    finally:
        log.removeFilter(divert)


def _fork_orphan(workers_socket: io.FileIO) -> bool:
    """Fork twice, so that the daemon adopts the grandchild. True in the grandchild."""
    template = os.getpid()
    try:
        if child := os.fork():
            os.waitpid(child, 0)
            return False
        parent = os.getpid()
        if os.fork():
            os._exit(0)
    except OSError as error:
        with (
            socket.socket(fileno=os.dup(workers_socket.fileno())) as sock,
            contextlib.suppress(EOFError),
        ):
            Channel(sock, m.to_child).send(m.NotForked(os.strerror(error.errno or 0)))
        if os.getpid() != template:
            os._exit(1)
        return False
    while os.getppid() == parent:
        time.sleep(0.0005)
    return True


def _work(daemon: int, producer: Producer, ring: mmap.mmap, fork: m.Fork, files: Files) -> NoReturn:
    try:
        linux.die_with_parent(daemon)
        os.setpgid(0, 0)
        linux.set_process_name("prefetchd-work")
        linux.keep_heap_warm()
        Worker(producer, ring, *files).serve(fork)
    except EOFError:
        pass
    except BaseException:
        traceback.print_exc()
    os._exit(1)


if __name__ == "__main__":
    with contextlib.suppress(EOFError):
        main(int(sys.argv[1]))
