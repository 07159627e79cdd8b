"""Decides where and how urgently a worker runs beside the ranks."""

from __future__ import annotations

import contextlib
import os
import socket

from prefetchd_client.system import peer_pid

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
)
"""The environment of a process that forks workers, since no thread survives a fork."""


def share_cpus(daemon: socket.socket) -> None:
    """Put this worker on the CPUs that the daemon counts, and keep it from interrupting a rank.

    A fork has its rank's binding, so a pool that is sized for the node would crowd onto those few
    CPUs. Under SCHED_BATCH a worker that wakes waits for the running thread's turn to end, but
    keeps its full share. A higher nice value would starve it beside ranks that spin while they
    wait for the GPU, and could not be taken back.
    """
    with contextlib.suppress(OSError):  # A cpuset or a sandbox may refuse either.
        os.sched_setaffinity(0, os.sched_getaffinity(peer_pid(daemon)))
    with contextlib.suppress(OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
