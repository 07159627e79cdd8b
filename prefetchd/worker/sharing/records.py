"""Sizes up plain data, such as a dataset's annotations, from a few of its items."""

from __future__ import annotations

import pathlib
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

ATOMS = (str, bytes, int, float, complex, type(None), np.number, np.bool_, pathlib.PurePath)
"""Types whose instances never change."""

_SAMPLED, _DEEPEST = 16, 12


class Records(NamedTuple):
    """Lists, dicts, sets and tuples with nothing but atoms at the bottom."""

    size: int  # Roughly, in bytes, if written out.
    is_frozen: bool  # Whether nothing in it can change.
    is_flat: bool  # Whether none of its items can change.


def estimate(value: Any, depth: int = _DEEPEST) -> Records | None:
    """Return None unless all that was looked at is plain data."""
    kind = type(value)
    if issubclass(kind, ATOMS):
        return Records(8 + (len(value) if kind in (str, bytes) else 0), True, True)
    if not depth or kind not in (list, tuple, dict, set, frozenset):
        return None
    return estimate_items(value, depth)


def estimate_items(container: Any, depth: int = _DEEPEST) -> Records | None:
    if isinstance(container, list | tuple):
        items = container[:: max(1, len(container) // _SAMPLED)]
    else:
        items = list(
            islice(container.items() if isinstance(container, dict) else container, _SAMPLED)
        )
    size, is_flat = 0, True
    for item in items:
        if (part := estimate(item, depth - 1)) is None:
            return None
        size, is_flat = size + part.size, is_flat and part.is_frozen
    is_frozen = is_flat and isinstance(container, tuple | frozenset)
    return Records(8 + size * len(container) // max(1, len(items)), is_frozen, is_flat)
