"""How seeds are derived. Changing anything here changes what users' seeds and checkpoints mean."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

_MASK = 2**64 - 1


def hash_of(*parts: object) -> int:
    """Return a hash of 64 bits that is the same in every process and release."""
    digest = hashlib.blake2b(" ".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def seeds_at(key: int, positions: Sequence[int]) -> list[int]:
    """Return the outputs of SplitMix64 at these positions."""
    if len(positions) < 32:  # Too few to pay for NumPy's calls.
        return [_split_mix(key, position) for position in positions]
    seeds: list[int] = _split_mix(key, np.array(positions, np.uint64)).tolist()
    return seeds


def _split_mix(key: int, position: Any) -> Any:
    z = (key + (position + 1) * 0x9E3779B97F4A7C15) & _MASK
    z = ((z ^ (z >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    z = ((z ^ (z >> 27)) * 0x94D049BB133111EB) & _MASK
    return z ^ (z >> 31)
