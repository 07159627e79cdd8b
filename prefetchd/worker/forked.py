"""A template that a rank forks: it has the dataset already, and serves one daemon after another."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import socket
import sys
import traceback
from typing import NoReturn

import torch

from prefetchd.system import inheritance, linux
from prefetchd.worker.forking import WorkerForker
from prefetchd.worker.producers import producer_for
from prefetchd.worker.uplink import Uplink
from prefetchd.worker.user_code import UserProducer
from prefetchd_client.pickling.objects import ObjectCodec
from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.channel import Channel
from prefetchd_client.protocol.datasets import UserCode
from prefetchd_client.protocol.failure import Failure
from prefetchd_client.system import LEAVING_TAKES

_RANKS_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGCONT


def run_template(
    code: UserCode, codec: ObjectCodec, rank: socket.socket, ranks_end: socket.socket
) -> NoReturn:
    """Runs in the fork, and leaves by `_exit`, so none of the rank's exit hooks run.

    `codec` is the rank's own: making one here would copy the page of every class that it knows.
    """
    try:
        gc.freeze()  # A collection would copy every object's page.
        gc.enable()
        ranks_end.close()
        _leave_the_rank()
        control = Channel(rank, m.to_child)
        control.send(m.Started(os.getpid(), 0))
        _serve(code, codec, control)
    except EOFError:
        pass
    except BaseException:
        traceback.print_exc()
    finally:  # Printing may fail too, and the fork must never return to the rank's code.
        os._exit(0)


def _leave_the_rank() -> None:
    os.setsid()  # Ctrl-C is the rank's to handle.
    signal.set_wakeup_fd(-1)
    for number in _RANKS_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    linux.wake_with_parents_death()
    linux.set_process_name("prefetchd-tmpl")
    for number in (signal.SIGUSR1, signal.SIGUSR2):  # Slurm sends these to every process of a job.
        if callable(signal.getsignal(number)):
            signal.signal(number, lambda *_: None)
    torch.set_num_threads(1)  # A thread pool that was used before the fork would hang after it.
    sys.settrace(None)
    sys.setprofile(None)
    inheritance.detach_stdin()
    inheritance.let_go_of_rings()
    inheritance.reopen_read_only_files()


def _serve(code: UserCode, codec: ObjectCodec, control: Channel) -> None:
    uplink = Uplink(control)
    uplink.divert_warnings()
    producer: UserProducer | None = None
    shares = inheritance.shares_memory() or "multiprocessing.managers" in sys.modules
    while True:
        _, (file,) = control.receive()
        with file:
            daemon = Channel(socket.socket(fileno=os.dup(file.fileno())), m.to_child)
        with contextlib.closing(daemon), contextlib.suppress(EOFError):
            uplink.connect(daemon)
            _, (ring, cache) = daemon.receive()
            with ring, cache:
                try:
                    producer = producer or producer_for(code, codec)
                    producer.prepare(cache)
                except Exception as error:
                    uplink.send(m.Failed(Failure.of(error, "data")))
                    continue
                sees_rank = shares and producer.may_reach_shared_memory
                uplink.send(m.Loaded(producer.info, {}, producer.most_workers, sees_rank))
                linux.trim_heap()  # Or workers would copy the rank's free pages to overwrite them.
                WorkerForker(producer, uplink, control).serve(ring, LEAVING_TAKES)
