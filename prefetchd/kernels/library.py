"""Loads the build of the kernels that suits this processor, and calls its functions."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from prefetchd.kernels.build import PLAIN, built_libraries
from prefetchd_client.text import means_off

SWITCH = "PREFETCHD_KERNELS"
"""Set to 0, it keeps the kernels to plain C, which gives the same bytes more slowly."""

# NumPy's ABI puts an array's address first in its object. `array.ctypes` takes ten times as long.
_DATA_OFFSET, _pointer_at = object.__basicsize__, ctypes.c_void_p.from_address
_forced: list[str] = []


def call(name: str, *arguments: Any) -> int:
    """Call the C function `name`, which returns an int64_t.

    An int is passed as int64_t and a float as double. Bytes and NumPy arrays are passed as the
    address of their first element, so the caller answers for their type, size and strides.
    """
    function, arrays = _function(instruction_set(), name, *map(type, arguments))
    converted = list(arguments)
    for place in arrays:
        converted[place] = _pointer_at(id(arguments[place]) + _DATA_OFFSET)
    result: int = function(*converted)
    return result


def instruction_sets() -> list[str]:
    """Return the names of the builds that this processor can run, the fastest last."""
    return list(_libraries())


def instruction_set() -> str:
    """Return the name of the build that is in use: "avx2", "neon" or "plain"."""
    return _forced[-1] if _forced else _chosen()


@contextlib.contextmanager
def using(name: str) -> Iterator[None]:
    """Use one of `instruction_sets` in this process for a while, to compare it with another."""
    _forced.append(name)
    try:
        yield
    finally:
        _forced.pop()


def is_off(variable: str) -> bool:
    """Say whether an environment variable switches its feature off."""
    return means_off(os.environ.get(variable, ""))


@functools.cache
def _chosen() -> str:
    return PLAIN if is_off(SWITCH) else instruction_sets()[-1]


@functools.cache
def _libraries() -> dict[str, ctypes.CDLL]:
    paths = built_libraries()
    plain = ctypes.CDLL(str(paths.pop(PLAIN)))
    vectors = paths if plain.has_vector_instructions() else {}
    return {PLAIN: plain} | {name: ctypes.CDLL(str(path)) for name, path in vectors.items()}


@functools.cache
def _function(instructions: str, name: str, *types: type) -> tuple[Any, list[int]]:
    """Return the function, declared for arguments of these types, and which of them are arrays."""
    function = _libraries()[instructions][name]
    function.restype = ctypes.c_int64
    function.argtypes = [
        ctypes.c_double if issubclass(kind, float) else ctypes.c_void_p for kind in types
    ]
    return function, [place for place, kind in enumerate(types) if issubclass(kind, np.ndarray)]
