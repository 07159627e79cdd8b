"""Seeds the generators that a user's code may draw from: the global ones, and those it holds."""

from __future__ import annotations

import random
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from prefetchd_client.pickling.walk import walk
from prefetchd_client.protocol.seeds import hash_of, seeds_at


def seed_all(seed: int) -> None:
    """NumPy and torch run the same generator on 32 bits, so they get different halves."""
    random.seed(seed)
    np.random.seed(seed >> 32)
    if torch := sys.modules.get("torch"):  # A recipe's functions may do without it.
        torch.default_generator.manual_seed(seed)


class Generators:
    """The global generators, and those that a dataset, its transforms or its functions hold."""

    def __init__(self, roots: Mapping[str, object]) -> None:
        self._roots = roots
        self._held: dict[str, Any] = {}  # By path.
        self._keys: list[int] = []
        self.look_again()

    def look_again(self) -> bool:
        """Returns whether there are new ones, as `worker_init_fn` or a first sample may make."""
        known = {id(own) for own in (*_globals().values(), *self._held.values())}
        found = ((path, _generator(value)) for path, value in walk(self._roots))
        new = {path: own for path, own in found if own is not None and id(own) not in known}
        self._held |= new
        self._keys = [hash_of(path) >> 1 for path in self._held]
        return bool(new)

    def seed(self, seed: int) -> None:
        """Each held one gets a seed of its own, which depends only on this one and on its path."""
        seed_all(seed)
        if not self._held:
            return
        for generator, own in zip(self._held.values(), seeds_at(seed, self._keys), strict=True):
            if isinstance(generator, np.random.BitGenerator):
                generator.state = type(generator)(own).state
            elif isinstance(generator, np.random.RandomState):
                generator.seed([own >> 32, own & 0xFFFFFFFF])
            elif isinstance(generator, random.Random):
                generator.seed(own)
            else:
                generator.manual_seed(own)

    def states(self) -> dict[str, Any]:
        return {path: _get_state(own) for path, own in (_globals() | self._held).items()}

    def restore(self, states: Mapping[str, Any]) -> None:
        for path, generator in (_globals() | self._held).items():
            if path in states:
                _set_state(generator, states[path])


def _globals() -> dict[str, Any]:
    found = {"random": vars(random)["_inst"], "numpy": vars(np.random.mtrand)["_rand"]}
    torch = sys.modules.get("torch")
    return found | ({"torch": torch.default_generator} if torch else {})


def _generator(value: Any) -> Any:
    kind, torch = type(value), sys.modules.get("torch")
    if issubclass(kind, np.random.Generator):
        return value.bit_generator
    if torch and kind is torch.Generator:
        return value if value.device.type == "cpu" else None
    seedable = np.random.BitGenerator, np.random.RandomState, random.Random
    return value if issubclass(kind, seedable) and kind is not random.SystemRandom else None


def _get_state(generator: Any) -> Any:
    if isinstance(generator, np.random.BitGenerator):
        return generator.state
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.get_state().numpy().tobytes()


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.BitGenerator):
        generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        torch = sys.modules["torch"]
        generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))
