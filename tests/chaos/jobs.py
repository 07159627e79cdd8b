"""The kinds of training job, and a rank that checks every batch of one."""

import hashlib
import itertools
import os
import pickle
import time
from collections import deque
from dataclasses import dataclass

import torch
from torch.utils.data import DataLoader

import prefetchd
from prefetchd import ImageData, Lazy, PrefetchClient, recipes
from tests.chaos.bucket import URL
from tests.chaos.datasets import Mixing, Photos, Unpicklable
from tests.toys import Leaky, Noisy, NoisyStream

EPOCHS, BATCH = 2, 4
_SAMPLES = 96
_BYTES = 20_000  # Enough for a batch to be a view of the ring, and not a copy.
_SECONDS = 0.02  # Asleep in each sample, so that faults find workers busy.
_MOST_AHEAD = 14  # Batches that a rank may have asked for, at two for each worker, and to spare.


def _images(path):
    return PrefetchClient(ImageData(path, recipes.classify_train(96)), BATCH, True, seed=0)


def _noisy(kind=Noisy, samples=_SAMPLES):
    return kind(samples, _BYTES, _SECONDS)


class Script:
    """Torch's DataLoader in a seeded script. It has no checkpoint, and so starts from the top."""

    def __init__(self, dataset, **options):
        self._dataset, self._options = dataset, {"num_workers": 2} | options

    def __len__(self):
        return len(self._dataset) // BATCH

    def set_epoch(self, epoch):
        if not epoch:
            torch.manual_seed(0)
            self._loader = DataLoader(self._dataset, BATCH, **self._options)

    def __iter__(self):
        return iter(self._loader)

    def state_dict(self):
        return None


UNDER_RUN = {
    # It wants more workers than the node has, so some of its batches go to Dask.
    "accelerated": lambda data: Script(Photos(data, _SAMPLES, 0.2), shuffle=True, num_workers=6),
    "stateful": lambda _: Script(_noisy(Mixing, 40), shuffle=True, persistent_workers=True),
    "iterable": lambda _: Script(NoisyStream(_noisy(samples=40))),
}
"""The jobs that `prefetchd run`'s hook serves. Torch's own workers give their right batches."""

JOBS = UNDER_RUN | {
    "local": lambda data: _images(data / "instances.json"),
    "remote": lambda _: _images(f"{URL}/instances.json"),
    "parquet": lambda data: _images(data / "images.parquet"),
    "pickled": lambda _: PrefetchClient(
        _noisy(), BATCH, True, seed=0, num_workers=2, multiprocessing_context="spawn"
    ),
    "forked": lambda _: PrefetchClient(_noisy(Unpicklable), BATCH, True, seed=0),
    "stream": lambda _: PrefetchClient(NoisyStream(_noisy()), BATCH, num_workers=2, seed=0),
    "leaky": lambda _: PrefetchClient(Lazy(Leaky, _SAMPLES, 2**20), BATCH, True, seed=0),
}
LOADED_BY_THE_DAEMON = {"local", "remote", "parquet", "pickled", "leaky"}


def fingerprint(batch):
    tensors = [batch.images, batch.indices] if hasattr(batch, "images") else batch
    return hashlib.sha256(b"".join(t.contiguous().numpy().tobytes() for t in tensors)).digest()


def _batches(loader, first_epoch, before_epoch=lambda: None):
    for epoch in itertools.count(first_epoch):
        before_epoch()
        loader.set_epoch(epoch % EPOCHS)
        yield from loader


def right_fingerprints(job, data):
    """From no daemon, cache or kernel. It changes the process, so call it in one of its own."""
    for name in [name for name in os.environ if name.startswith("PREFETCHD_")]:
        del os.environ[name]
    os.environ.update(PREFETCHD_IN_PROCESS="1", PREFETCHD_ACCELERATE="0")
    time.sleep = lambda _: None
    loader = JOBS[job](data)
    return list(map(fingerprint, itertools.islice(_batches(loader, 0), EPOCHS * len(loader))))


@dataclass
class Checkpoint:
    steps: int = 0
    state: dict | None = None


@dataclass
class Failure:
    """The error that ended a rank, and the earliest that it can have asked for that batch."""

    text: str
    asked_at: float
    raised_at: float


def train(job, data, right, start, steps, pace, resting, link):
    """Checks each batch on receipt and again before letting it go, and sends a `Checkpoint`.

    While `resting` is set it begins no epoch, and sends None. An error is sent as a `Failure`.
    """

    def rest():
        while resting.value:
            link.send(pickle.dumps(None))
            time.sleep(0.5)

    asked_at = deque([time.monotonic()], maxlen=_MOST_AHEAD)
    try:
        torch.set_num_threads(1)
        if job in UNDER_RUN:
            prefetchd.install(strict=True)
        loader, held, first_epoch, first_step = JOBS[job](data), None, 0, 0
        if start.state:
            loader.load_state_dict(start.state)
            first_epoch, first_step = start.state["epoch"], start.steps
        batches = itertools.islice(_batches(loader, first_epoch, rest), steps)
        for step, batch in enumerate(batches, first_step):
            assert fingerprint(batch) == right[step % len(right)], f"step {step} is wrong"
            time.sleep(pace)
            was = right[(step - 1) % len(right)]
            assert held is None or fingerprint(held) == was, f"step {step - 1} changed while held"
            held = batch
            link.send(pickle.dumps(Checkpoint(step + 1, loader.state_dict())))
            asked_at.append(time.monotonic())
    except Exception as error:
        text = f"{type(error).__name__}: {error}"[:20_000]
        link.send(pickle.dumps(Failure(text, asked_at[0], time.monotonic())))
        raise
