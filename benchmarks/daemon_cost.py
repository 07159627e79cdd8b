"""The daemon's own CPU time for each batch, with ranks that ask for tiny ones without pause."""

import argparse
import collections
import statistics
import tempfile
import time
from pathlib import Path

from PIL import Image

from benchmarks.harness import SPAWN, daemon
from prefetchd import ImageData
from prefetchd_client.protocol.encoding import encode
from prefetchd_client.protocol.messages import Work
from prefetchd_client.protocol.ordering import Asked
from prefetchd_client.session.launch import Target
from prefetchd_client.session.requests import DaemonSession
from prefetchd_client.session.status import read_status


def take_batches(socket, folder):
    """Below PrefetchClient, so that the daemon is the limit."""
    feed = DaemonSession(Target.of(socket, 30))
    handle = feed.open(ImageData(folder, [])._describe(Asked()).spec, None)
    work, owed = encode(Work([0], [0])), collections.deque()
    while True:
        while len(owed) < feed.depth:
            owed.append(feed.request(handle, work, 1, str))
        feed.collect(owed.popleft(), None)


def reading(socket, pid):
    """Batches, the clock, and the CPU seconds of the loop and of all the daemon's threads."""
    batches = read_status(socket, 30).counters.get("batches", 0)
    tasks = Path(f"/proc/{pid}/task").iterdir()
    cpu = {int(t.name): int((t / "schedstat").read_text().split()[0]) / 1e9 for t in tasks}
    return batches, time.perf_counter(), cpu[pid], sum(cpu.values())


def measure(folder, ranks, workers, rounds):
    with daemon("--workers", str(workers), "--memory", "2G") as (socket, pid):
        read_status(socket, 30)
        clients = [SPAWN.Process(target=take_batches, args=(socket, folder)) for _ in range(ranks)]
        for client in clients:
            client.start()
        try:
            while sum(rank.samples > 50 for rank in read_status(socket, 30).ranks) < ranks:
                if not all(client.is_alive() for client in clients):
                    raise SystemExit("A rank failed.")
                time.sleep(0.2)
            rows = []
            for _ in range(rounds):
                before = reading(socket, pid)
                time.sleep(2)
                after = reading(socket, pid)
                batches, seconds, loop, whole = (b - a for a, b in zip(before, after, strict=True))
                rows.append((batches / seconds, 1e6 * loop / batches, 1e6 * whole / batches))
        finally:
            for client in clients:
                client.kill()
    return map(statistics.median, zip(*rows, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print("| Ranks | Workers | Batches/s | Loop, µs a batch | With ZeroMQ's thread |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "class").mkdir()
        Image.new("RGB", (8, 8)).save(Path(folder) / "class/image.jpg")
        for ranks, workers in ((1, 2), (8, 16)):
            rate, loop, whole = measure(folder, ranks, workers, options.rounds)
            print(f"| {ranks} | {workers} | {rate:.0f} | {loop:.0f} | {whole:.0f} |", flush=True)


if __name__ == "__main__":
    main()
