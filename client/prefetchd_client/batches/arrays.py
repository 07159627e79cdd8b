"""The few things that torch's tensors and NumPy's arrays spell differently."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

Array = Any
"""A tensor or an ndarray."""


def library(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def like(values: Any, other: Array, dtype: str) -> Array:
    """Return `values` as the same kind of array as `other`, on its device."""
    module = library(other)
    if module is np:
        return np.asarray(values.cpu() if hasattr(values, "cpu") else values, dtype)
    return module.as_tensor(values, dtype=getattr(module, dtype), device=other.device)


def filled(shape: tuple[int, ...], value: float, other: Array, dtype: str) -> Array:
    """Return a filled array of the same kind as `other`. On the CPU, untouched zeros are free."""
    if isinstance(other, np.ndarray) or other.is_cpu:
        array = np.full(shape, value, dtype) if value else np.zeros(shape, dtype)
        return like(array, other, dtype)
    return other.new_full(shape, value, dtype=getattr(library(other), dtype))


def cast(array: Array, dtype: Any) -> Array:
    """Return a copy with this dtype, and the same order of strides."""
    return array.astype(dtype) if isinstance(array, np.ndarray) else array.to(dtype, copy=True)


def converted(array: Array, dtype: str) -> Array:
    """Return a contiguous copy of a large array, with this dtype.

    On the CPU it lies in NumPy's memory, which unlike torch's asks for huge pages. Faulting in
    small ones can take several times as long as the copy.
    """
    if isinstance(array, np.ndarray):
        return array.astype(dtype, order="C")
    torch = library(array)
    if not array.is_cpu:
        return array.new_empty(array.shape, dtype=getattr(torch, dtype)).copy_(array)
    return torch.from_numpy(np.empty(array.shape, dtype)).copy_(array)
