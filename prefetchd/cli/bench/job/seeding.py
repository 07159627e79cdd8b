"""Makes a job that sets no seed draw the same numbers in each run. Its own seeds still hold."""

from __future__ import annotations

import os
import random
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

_NOT_FOR_DATA = "tempfile", "prefetchd", "prefetchd_client"
_seeds_given: Counter[str] = Counter()


def seed_everything() -> None:
    """Seed the global generators, and those that are made without a seed, as by Albumentations."""
    seed = _next_seed("")
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    numpy_module: Any = np.random.bit_generator
    python_class: Any = random.Random
    system_bits, initialise = numpy_module.randbits, python_class.__init__

    def randbits(count: int) -> int:
        return _seed_for_caller() or int(system_bits(count))

    def __init__(generator: random.Random, x: Any = None) -> None:
        initialise(generator, _seed_for_caller() if x is None else x)

    numpy_module.randbits, python_class.__init__ = randbits, __init__


def _seed_for_caller() -> int | None:
    """Return a seed for a new generator, or None in a worker, whose count would vary."""
    module = str(sys._getframe(2).f_globals.get("__name__"))
    if get_worker_info() or module.partition(".")[0] in _NOT_FOR_DATA:
        return None
    return _next_seed(module)


def _next_seed(module: str) -> int:
    """Return a module's next seed. Each counts for itself, since some run only under prefetchd."""
    _seeds_given[module] += 1
    rank = os.environ.get("RANK") or os.environ.get("LOCAL_RANK")
    return random.Random(f"{rank} {module} {_seeds_given[module]}").getrandbits(32)


def rewinder(generator: torch.Generator | None) -> Callable[[], None]:
    """Return a function that puts the global generators, and this one, back as they are now."""
    python, numpy = random.getstate(), np.random.get_state()
    states = [(each, each.get_state()) for each in (torch.default_generator, generator) if each]

    def rewind() -> None:
        random.setstate(python)
        np.random.set_state(numpy)
        for each, state in states:
            each.set_state(state)

    return rewind
