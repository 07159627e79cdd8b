"""Runs a function in several ranks, beside a daemon of their own."""

import contextlib
import gc
import os
import warnings

from benchmarks.harness import FORK, daemon
from prefetchd_client.session.status import read_status


@contextlib.contextmanager
def service(wanted):
    if not wanted:
        yield None
        return
    with daemon() as (socket, _):
        os.environ["PREFETCHD_SOCKET"] = socket
        read_status(socket, timeout=30)
        yield socket


def run_ranks(world, function, *arguments):
    """Each rank's `function(rank, world, meet, *arguments)`.

    Call it in a fresh process. The ranks are its forks, so that their imports cost nothing.
    """
    warnings.filterwarnings("ignore", "This DataLoader will create")
    gc.freeze()
    meet, returned = FORK.Barrier(world), FORK.SimpleQueue()

    def run(rank):
        os.environ["LOCAL_RANK"] = str(rank)
        try:
            returned.put((rank, function(rank, world, meet, *arguments)))
        except BaseException:
            meet.abort()
            raise

    processes = [FORK.Process(target=run, args=(rank,)) for rank in range(world)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert not any(process.exitcode for process in processes), "a rank failed"
    return [result for _, result in sorted(returned.get() for _ in processes)]
