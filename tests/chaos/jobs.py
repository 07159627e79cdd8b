"""The kinds of training job, and a rank that checks every batch of one."""

import hashlib
import itertools
import os
import pickle
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

import prefetchd
from prefetchd import ImageData, Lazy, PrefetchClient, recipes
from tests.chaos.bucket import URL
from tests.support import make_coco
from tests.toys import Computed, Leaky, Noisy, NoisyStream

EPOCHS, BATCH = 2, 4
_SAMPLES = 96
_BYTES = 20_000  # Enough for a batch to be a view of the ring, and not a copy.
_SECONDS = 0.02  # Asleep in each sample, so that faults find workers busy.


def make_data(folder):
    """Neither the files nor their pixels fit in a cache of 1 MiB, so there are hits and misses."""
    make_coco(folder, 48)
    for file in (folder / "images").iterdir():
        file.write_bytes(file.read_bytes().ljust(40_000, b"\0"))


def _images(path):
    return PrefetchClient(ImageData(path, recipes.classify_train(96)), BATCH, True, seed=0)


def _noisy():
    return Noisy(_SAMPLES, _BYTES, _SECONDS)


def _unseeded(index):
    time.sleep(_SECONDS)
    return index, np.random.default_rng(index).integers(256, size=_BYTES, dtype=np.uint8)


class Plain:
    """Torch's DataLoader under the hook of `prefetchd run`. A checkpoint is a place to skip to."""

    def __init__(self):
        served = "PREFETCHD_IN_PROCESS" not in os.environ
        if served:
            prefetchd.install(strict=True)
        self._dataset, self._workers, self._state = Computed(_SAMPLES, _unseeded), 2 * served, {}

    def __len__(self):
        return _SAMPLES // BATCH

    def set_epoch(self, epoch):
        if self._state.get("epoch") != epoch:
            self._state = {"epoch": epoch, "done": 0}

    def __iter__(self):
        order = np.random.default_rng(self._state["epoch"]).permutation(_SAMPLES).tolist()
        rest = order[BATCH * self._state["done"] :]
        for batch in DataLoader(self._dataset, BATCH, sampler=rest, num_workers=self._workers):
            self._state["done"] += 1
            yield batch

    def state_dict(self):
        return self._state

    def load_state_dict(self, state):
        self._state = state


JOBS = {
    "local": lambda data: _images(data / "instances.json"),
    "remote": lambda _: _images(f"{URL}/instances.json"),
    "pickled": lambda _: PrefetchClient(
        _noisy(), BATCH, True, seed=0, num_workers=2, multiprocessing_context="spawn"
    ),
    "forked": lambda _: PrefetchClient(_noisy(), BATCH, True, seed=0),
    "stream": lambda _: PrefetchClient(NoisyStream(_noisy()), BATCH, num_workers=2, seed=0),
    "plain": lambda _: Plain(),
    "leaky": lambda _: PrefetchClient(Lazy(Leaky, _SAMPLES, 2**20), BATCH, True, seed=0),
}


def fingerprint(batch):
    tensors = [batch.images, batch.indices] if hasattr(batch, "images") else batch
    return hashlib.sha256(b"".join(t.contiguous().numpy().tobytes() for t in tensors)).digest()


def _batches(loader, first_epoch, before_epoch=lambda: None):
    for epoch in itertools.count(first_epoch):
        before_epoch()
        loader.set_epoch(epoch % EPOCHS)
        yield from loader


def right_fingerprints(job, data):
    """From no daemon and no cache. It changes the process, so call it in one of its own."""
    for name in [name for name in os.environ if name.startswith("PREFETCHD_")]:
        del os.environ[name]
    os.environ["PREFETCHD_IN_PROCESS"] = "1"
    time.sleep = lambda _: None
    loader = JOBS[job](data)
    return list(map(fingerprint, itertools.islice(_batches(loader, 0), EPOCHS * len(loader))))


@dataclass
class Checkpoint:
    steps: int = 0
    state: dict | None = None


def train(job, data: Path, right, start: Checkpoint, steps, pace, resting, link):
    """Checks each batch on receipt and again before letting it go, and sends a checkpoint.

    While `resting` is set it begins no epoch, and sends None.
    """

    def rest():
        while resting.value:
            link.send(pickle.dumps(None))
            time.sleep(0.5)

    torch.set_num_threads(1)
    loader, held = JOBS[job](data), None
    if start.state:
        loader.load_state_dict(start.state)
    batches = _batches(loader, start.state["epoch"] if start.state else 0, rest)
    for step, batch in enumerate(itertools.islice(batches, steps), start.steps):
        assert fingerprint(batch) == right[step % len(right)], f"step {step} is wrong"
        time.sleep(pace)
        was = right[(step - 1) % len(right)]
        assert held is None or fingerprint(held) == was, f"step {step - 1} changed while held"
        held = batch
        link.send(pickle.dumps(Checkpoint(step + 1, loader.state_dict())))
