"""A template that the daemon starts: it loads built-in data, a pickle or a `Lazy`, then forks."""

from __future__ import annotations

import contextlib
import gc
import io
import os
import socket
import sys
import time

from prefetchd.producer import Producer, Report
from prefetchd.system import linux
from prefetchd.system.inheritance import detach_stdin
from prefetchd.system.process_tree import kill_group
from prefetchd.worker.forking import WorkerForker
from prefetchd.worker.uplink import Uplink
from prefetchd_client.errors import DataError
from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.channel import Channel, Files
from prefetchd_client.protocol.failure import Failure
from prefetchd_client.protocol.sides import imported_code, python_version
from prefetchd_client.system import flush_output

_REPORT_EVERY = 0.1


def main(daemon: int) -> None:
    os.setsid()
    linux.die_with_parent(daemon)
    linux.set_process_name("prefetchd-tmpl")
    uplink = Uplink(Channel(socket.socket(fileno=os.dup(0)), m.to_child))
    detach_stdin()
    uplink.send(m.Started(os.getpid(), 0))
    load, (ring, cache, *files) = uplink.channel.receive()
    assert isinstance(load, m.Load)
    uplink.divert_warnings()
    if load.spec.runtime:
        uplink.divert_output()
    try:
        _check_python(load.spec.runtime)
        producer, most_workers = _load(load.spec, cache, files, uplink)
    except BaseException as error:
        uplink.send(m.Failed(Failure.of(error, "data")))
        return
    loaded = m.Loaded(producer.info, imported_code() if load.spec.runtime else {}, most_workers)
    gc.collect()
    gc.freeze()  # A collection in a worker would write to, and so copy, every object's page.
    linux.trim_heap()
    flush_output()
    uplink.send(loaded)
    WorkerForker(producer, uplink).serve(ring, grace=0)


def _check_python(runtime: m.Runtime | None) -> None:
    """Refuse a rank of another Python version, whose pickled bytecode could crash this one."""
    if runtime and runtime.python != python_version():
        raise DataError(
            f"{runtime.executable} is Python {runtime.python} for the rank, but Python "
            f"{python_version()} for the daemon. Give both the same Python at that path."
        )


def _load(spec: m.Spec, cache: io.FileIO, files: Files, uplink: Uplink) -> tuple[Producer, int]:
    """Return the producer and its limit on workers. Only this kind's large imports are made."""
    if spec.kind == "images":
        from prefetchd.worker.images import ImageProducer

        return ImageProducer(spec.description, cache, _reporter(uplink)), 0
    from prefetchd.worker.loading import load_pickled

    producer = load_pickled(spec.description, files[0])
    producer.prepare(cache)
    return producer, producer.most_workers


def _reporter(uplink: Uplink) -> Report:
    due = 0.0

    def report(label: str, fraction: float) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _REPORT_EVERY
            uplink.send(m.Progress(label, fraction))

    return report


if __name__ == "__main__":
    with contextlib.suppress(EOFError):
        main(int(sys.argv[1]))
    kill_group(os.getpid())  # With whatever the dataset started as it loaded.
