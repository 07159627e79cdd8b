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
    """Seed the global generators. NumPy and torch would draw alike, so each gets other bits."""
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
        known = {id(held) for held in (*global_generators().values(), *self._held.values())}
        found = ((path, generator_in(value)) for path, value in walk(self._roots))
        new = {path: held for path, held in found if held is not None and id(held) not in known}
        self._held |= new
        self._keys = [hash_of(path) >> 1 for path in self._held]
        return bool(new)

    def seed(self, seed: int, held_seed: int | None = None) -> None:
        """Seed them all. A held one's seed follows from its path and `held_seed` or `seed`."""
        seed_all(seed)
        if not self._held:
            return
        seeds = seeds_at(seed if held_seed is None else held_seed, self._keys)
        for generator, number in zip(self._held.values(), seeds, strict=True):
            if isinstance(generator, np.random.BitGenerator):
                generator.state = type(generator)(number).state
            elif isinstance(generator, np.random.RandomState):
                generator.seed([number >> 32, number & 0xFFFFFFFF])
            elif isinstance(generator, random.Random):
                generator.seed(number)
            else:
                generator.manual_seed(number)

    def states(self) -> dict[str, Any]:
        generators = global_generators() | self._held
        return {path: get_state(generator) for path, generator in generators.items()}

    def restore(self, states: Mapping[str, Any]) -> None:
        for path, generator in (global_generators() | self._held).items():
            if path in states:
                set_state(generator, states[path])


def global_generators() -> dict[str, Any]:
    """Return those of `random`, NumPy and torch, by name."""
    found = {"random": vars(random)["_inst"], "numpy": vars(np.random.mtrand)["_rand"]}
    torch = sys.modules.get("torch")
    return found | ({"torch": torch.default_generator} if torch else {})


def generator_in(value: Any) -> Any:
    """Return the object that has the state, if this is a generator whose state can be read."""
    kind, torch = type(value), sys.modules.get("torch")
    if issubclass(kind, np.random.Generator):
        return value.bit_generator
    if torch and kind is torch.Generator:
        return value if value.device.type == "cpu" else None
    seedable = np.random.BitGenerator, np.random.RandomState, random.Random
    return value if issubclass(kind, seedable) and kind is not random.SystemRandom else None


def get_state(generator: Any) -> Any:
    if isinstance(generator, np.random.BitGenerator):
        return generator.state
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.get_state().numpy().tobytes()


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.BitGenerator):
        generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        torch = sys.modules["torch"]
        generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))
