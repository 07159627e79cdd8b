"""What remote workers add to one local worker, and what each of their batches costs the node.

The scheduler, the workers and the node all run on this machine's loopback.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.harness import MIB, daemon, ratio
from prefetchd import PrefetchClient
from prefetchd_client.session.status import read_status

BATCH = 16


class Costly:
    """Each sample computes for `cpu` seconds, sleeps for `sleep`, and takes `size` bytes."""

    def __init__(self, cpu, sleep, size):
        self.cpu, self.sleep, self.size = cpu, sleep, size

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        end = time.thread_time() + self.cpu
        while time.thread_time() < end:
            sum(range(1000))
        time.sleep(self.sleep)
        return np.full(self.size, index % 251, np.uint8)


# The dataset, and the remote threads.
CASES = {
    "20 ms of CPU a sample, one remote core": (Costly(0.02, 0, 3 * 224**2), 1),
    "Samples that sleep 50 ms, 16 remote workers": (Costly(0, 0.05, 1024), 16),
    "The same with batches of 20 MiB, 2 remote workers": (Costly(0, 0.05, 20 * MIB // BATCH), 2),
}


@contextlib.contextmanager
def cluster(threads, cpu):
    """Yields the address of a scheduler with one worker, both confined to that CPU."""
    listeners = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:

        def start(*arguments):
            command = ["taskset", "-c", str(cpu), sys.executable, "-m", "dask", *arguments]
            process = subprocess.Popen([*command, *listeners], stderr=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.terminate)

        file = Path(folder, "scheduler.json")
        start("scheduler", "--port", "0", "--scheduler-file", file)
        start("worker", "--scheduler-file", file, "--nthreads", str(threads), "--no-nanny")
        while not (file.exists() and "}" in file.read_text()):
            time.sleep(0.1)
        yield json.loads(file.read_text())["address"]


def measure(dataset, address, threads, seconds):
    """Batches a second, and the daemon's and its bridge's CPU seconds for a remote one."""
    flags = ["--workers", "1", *(["--cluster", address] if address else [])]
    with daemon(*flags) as (socket, pid), PrefetchClient(dataset, BATCH, socket=socket) as loader:

        def reading():
            ours = [service := psutil.Process(pid), *service.children()]
            remote = read_status(socket).cluster
            cpu = sum(sum(process.cpu_times()[:2]) for process in ours)
            return np.array([time.perf_counter(), cpu, remote.batches if remote else 0])

        batches = iter(loader)
        next(batches)
        while address and read_status(socket).cluster.batches < 6 * threads:
            next(batches)
        for _ in range(4 * threads if address else 1):  # Those that were waiting in the ring.
            next(batches)
        before, count = reading(), 0
        while time.perf_counter() < before[0] + seconds:
            next(batches)
            count += 1
        elapsed, cpu, remote = reading() - before
    return count / elapsed, cpu / max(1, remote)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--only", default="", help="the cases whose name contains this")
    options = parser.parse_args()
    local, *_, other = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {local})
    print(
        "| Work | One local worker, batches/s | With the cluster | Node's CPU for a remote batch |"
    )
    print("|---|---|---|---|")
    for name, (dataset, threads) in CASES.items():
        if options.only not in name:
            continue
        with cluster(threads, other) as address:
            ways = (None, address) * options.rounds
            results = [measure(dataset, way, threads, options.seconds) for way in ways]
        (alone, _), (helped, costs) = (zip(*results[side::2], strict=True) for side in (0, 1))
        cost = f"{1000 * statistics.median(costs):.0f} ms"
        print(
            f"| {name} | {statistics.median(alone):.1f} | {ratio(helped, alone)} | {cost} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
