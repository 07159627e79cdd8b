"""Makes NumPy arrays: views of a library's memory, and noise to try the kernels on."""

from __future__ import annotations

import ctypes
import hashlib
import math

import numpy as np
from numpy.typing import NDArray

_WRITABLE = 0x200
_memory_at = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)


def view(
    address: int, shape: tuple[int, ...], strides: tuple[int, ...] | None = None
) -> NDArray[np.uint8]:
    """View bytes that have no gaps between them. The caller keeps their owner alive."""
    memory = _memory_at(address, math.prod(shape), _WRITABLE)
    return np.ndarray(shape, np.uint8, memory, strides=strides)


def noise(*shape: int, seed: int = 0) -> NDArray[np.uint8]:
    """Return bytes that come from no generator that a Dataset could see."""
    data = hashlib.shake_128(bytes([seed])).digest(math.prod(shape))
    return np.frombuffer(bytearray(data), np.uint8).reshape(shape)
