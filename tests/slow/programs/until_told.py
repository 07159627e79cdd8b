"""Trains on slow, augmented samples until the file `stop` appears, or for the given steps."""

import itertools
import random
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from points import Points, finish, network, step, weights


@dataclass
class Wrapped:
    batch: dict


class Slow(Points):
    def __init__(self, seconds):
        super().__init__(100_000)
        self.seconds, self.generator = seconds, np.random.default_rng(0)

    def __getitem__(self, index):
        time.sleep(self.seconds)
        sample = super().__getitem__(index)
        return sample | {"x": sample["x"] * (self.generator.random() + random.random())}


def collate(samples):
    return Wrapped(torch.utils.data.default_collate(samples))


if __name__ == "__main__":
    steps = int(sys.argv[1]) if sys.argv[1:] else None
    torch.manual_seed(0)
    model, taken = network(), 0
    loader = torch.utils.data.DataLoader(
        Slow(0 if steps else 0.05), 2, True, num_workers=6, collate_fn=collate
    )
    for wrapped in itertools.islice(loader, steps):
        step(model, wrapped.batch)
        taken += 1
        if Path("stop").exists():
            break
    finish(steps=taken, weights=weights(model))
