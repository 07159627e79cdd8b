"""Kills and stops every kind of process at random while ranks check every batch that they get.

python -m tests.chaos --faults 1000 --seed 1
"""

import argparse
import contextlib
import hashlib
import itertools
import json
import multiprocessing
import os
import random
import re
import signal
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import psutil
import torch

from prefetchd import ImageData, Lazy, PrefetchClient, recipes
from prefetchd_client.session.connection import Connection
from prefetchd_client.session.launch import Target
from prefetchd_client.session.status import read_status
from prefetchd_client.wire.messages import Explain, Explained
from tests.support import RunningDaemon, is_gone, make_coco, wait_until
from tests.toys import Noisy, NoisyStream

RANKS, EPOCHS = 5, 3
# Ranks are forked from a warm server, or a run would be mostly imports.
CONTEXT = multiprocessing.get_context("forkserver")
WEIGHTS = {
    ("worker", signal.SIGKILL): 40,
    ("worker", signal.SIGSTOP): 15,
    ("template", signal.SIGKILL): 6,
    ("template", signal.SIGSTOP): 8,
    ("client", signal.SIGKILL): 8,
    ("client", signal.SIGSTOP): 12,
    ("daemon", signal.SIGKILL): 4,
    ("daemon", signal.SIGSTOP): 7,
}


def make_loader(folder, rank):
    """Ranks 0 and 1 share built-in data. The others have a Lazy, a forked Dataset and a stream."""
    noisy = {"size": 40, "bytes": 40_000, "seconds": 0.001}
    if rank == 4:
        return PrefetchClient(NoisyStream(Noisy(**noisy)), 4, num_workers=2, seed=0)
    images = ImageData(folder / "instances.json", recipes.classify_train(96))
    dataset = [images, images, Lazy(Noisy, **noisy), Noisy(**noisy)][rank]
    return PrefetchClient(dataset, 4, True, shard=(rank % 2, 2))


def fingerprint(batch):
    tensors = batch if isinstance(batch, list) else [batch.images, batch.indices]
    return hashlib.sha256(b"".join(t.contiguous().numpy().tobytes() for t in tensors)).hexdigest()


def stream(loader, epoch):
    while True:
        loader.set_epoch(epoch % EPOCHS)
        yield from loader
        epoch += 1


def run_rank(folder, rank, expected, environment):
    """Checks each batch on receipt and again before letting it go, and checkpoints each step."""
    os.environ.update(environment)
    torch.set_num_threads(1)
    loader, checkpoint = make_loader(folder, rank), folder / f"rank{rank}.json"
    count, state = json.loads(checkpoint.read_text()) if checkpoint.exists() else (0, None)
    if state:
        loader.load_state_dict(state)
    held = None
    for step, batch in enumerate(stream(loader, state["epoch"] if state else 0), start=count):
        assert fingerprint(batch) == expected[step % len(expected)], f"step {step} on receipt"
        time.sleep(0.01)
        assert held is None or fingerprint(held) == expected[(step - 1) % len(expected)]
        held = batch
        checkpoint.with_suffix(".new").write_text(json.dumps([step + 1, loader.state_dict()]))
        checkpoint.with_suffix(".new").replace(checkpoint)


class Chaos:
    def __init__(self, folder):
        self.folder = folder
        self.socket = folder / f"prefetchd-{os.geteuid()}"
        self.environment = {"XDG_RUNTIME_DIR": str(folder), "XDG_CACHE_HOME": str(folder)}
        self.environment |= {"PREFETCHD_WORKERS": "3", "PREFETCHD_RING": "6M"}
        self.seen = set()

    def start_rank(self, rank):
        arguments = self.folder, rank, self.expected[rank], self.environment
        self.ranks[rank] = CONTEXT.Process(target=run_rank, args=arguments)
        self.ranks[rank].start()

    def steps(self):
        for process in self.ranks.values():
            assert process.exitcode is None, "a rank failed"
        files = [self.folder / f"rank{rank}.json" for rank in range(RANKS)]
        return [json.loads(file.read_text())[0] if file.exists() else 0 for file in files]

    def await_progress(self):
        before = self.steps()
        wait_until(lambda: all(a > b + 1 for a, b in zip(self.steps(), before, strict=True)), 120)

    def service(self):
        """Only the daemon that serves this run's own directory, and what it and the ranks fork."""
        daemons = psutil.process_iter(["cmdline"])
        daemons = [p for p in daemons if str(self.socket) in (p.info["cmdline"] or ())]
        found = {"daemon": daemons, "prefetchd-tmpl": [], "prefetchd-work": []}
        for pid in [process.pid for process in (*daemons, *self.ranks.values())]:
            with contextlib.suppress(psutil.NoSuchProcess):
                for child in psutil.Process(pid).children(recursive=True):
                    found.get(child.name(), []).append(child)
        found["template"], found["worker"] = found["prefetchd-tmpl"], found["prefetchd-work"]
        self.seen.update(process.pid for group in found.values() for process in group)
        return found

    def strike(self, rng, kind, number):
        rank = rng.randrange(RANKS)
        group = [psutil.Process(self.ranks[rank].pid)] if kind == "client" else self.service()[kind]
        if not group or not send(victim := rng.choice(group), number):
            return False
        if number == signal.SIGSTOP and kind in ("client", "daemon"):  # Nobody wakes the others.
            threading.Timer(rng.uniform(0.05, 0.8), send, (victim, signal.SIGCONT)).start()
        elif kind == "client":
            self.ranks[rank].join()
            self.start_rank(rank)
        return True

    def run(self, faults, seed):
        make_coco(self.folder, 40)
        CONTEXT.set_forkserver_preload(["tests.chaos"])
        with CONTEXT.Pool(1) as pool:
            self.expected, idle = pool.apply(undisturbed, (self.folder, self.environment))
        rng, struck, self.ranks = random.Random(seed), Counter(), {}
        try:
            for rank in range(RANKS):
                self.start_rank(rank)
            while struck.total() < faults:
                # Bursts hit recovery too; the pause between them keeps the streams moving.
                self.await_progress()
                for _ in range(rng.randint(1, 8)):
                    time.sleep(rng.uniform(0, 0.15))
                    ((kind, number),) = rng.choices(list(WEIGHTS), list(WEIGHTS.values()))
                    struck[kind, number.name] += self.strike(rng, kind, number)
            self.await_progress()
            steps = self.steps()
            daemon = psutil.Process(read_status(self.socket, timeout=30).pid)
            with keeping_alive(self.socket):
                for process in self.ranks.values():
                    process.kill()
                with contextlib.suppress(AssertionError):
                    wait_until(lambda: not holdings(daemon) - idle, 120)
                assert not (left := holdings(daemon) - idle), f"the daemon still holds {left}"
        finally:
            for process in self.ranks.values():
                process.kill()
                process.join()
            for daemon in self.service()["daemon"]:
                send(daemon, signal.SIGKILL)
        wait_until(lambda: all(map(is_gone, self.seen)))
        return struck, steps


def undisturbed(folder, environment):
    os.environ.update(environment)
    daemon = RunningDaemon(folder / "calm", ["--workers", "1"])
    os.environ["PREFETCHD_SOCKET"] = str(daemon.directory)
    try:
        with keeping_alive(daemon.directory):
            idle = holdings(psutil.Process(daemon.process.pid))
        loaders = [make_loader(folder, rank) for rank in range(RANKS)]
        epochs = (itertools.islice(stream(own, 0), EPOCHS * len(own)) for own in loaders)
        return [list(map(fingerprint, batches)) for batches in epochs], idle
    finally:
        daemon.stop()


@contextlib.contextmanager
def keeping_alive(socket):
    """A client with no dataset. Once it has had an answer, both its sockets are connected."""
    connection = Connection(Target.of(socket, 60), 0)
    connection.post(Explain(None))
    wait_until(lambda: any(isinstance(got, Explained) for got, _ in connection.receive(1)), 60)
    with contextlib.closing(connection):
        yield


def holdings(daemon):
    """Its processes and descriptors, by kind. The compiler is its own, and outlasts any client."""
    held = Counter()
    for child in daemon.children():
        with contextlib.suppress(psutil.NoSuchProcess):
            held[f"process {child.name()}"] += child.name() != "prefetchd-jit"
    for descriptor in Path(f"/proc/{daemon.pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            link = re.sub(r"\d+", "N", os.readlink(descriptor))
            held[link if link.startswith(("/memfd:", "/proc/")) or link[0] != "/" else "file"] += 1
    return held


def send(process, number):
    with contextlib.suppress(psutil.NoSuchProcess):
        process.send_signal(number)
        return True
    return False


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        struck, steps = Chaos(Path(scratch)).run(options.faults, options.seed)
    for (kind, name), count in sorted(struck.items()):
        print(f"{name} to a {kind}: {count}")
    print(f"{struck.total()} faults; all {sum(steps)} batches were right")
