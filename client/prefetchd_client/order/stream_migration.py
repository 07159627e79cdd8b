"""Turns the stream part of a checkpoint from format 1, which held pickles, into format 2.

The pickles are read by an unpickler that can name nothing but the builders in this module.
"""

from __future__ import annotations

import io
import pickle
from collections import OrderedDict
from typing import Any

import numpy as np
from msgspec.structs import replace

from prefetchd_client.protocol.lanes import LanePlace
from prefetchd_client.protocol.plain import pack_plain, plain_array, plain_tensor

_STORAGES = {
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
    "Bool": "bool",
}


def without_pickles(lane: LanePlace) -> LanePlace:
    """Convert a lane's pickles. Any that is not plain data is dropped, and the lane replays."""
    return replace(lane, generators=_converted(lane.generators), state=_converted(lane.state))


def _converted(pickled: bytes) -> bytes:
    try:
        return pack_plain(_built(_PlainUnpickler(io.BytesIO(pickled)).load()))
    except Exception:  # Damaged bytes make the unpickler raise nearly anything.
        return b""


class _Unbuilt:
    """Takes the place of a NumPy dtype or array, whose own `__setstate__` trusts its argument."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def dtype(self) -> str:
        return str(np.dtype(self.arguments[0]).newbyteorder(self.state[1]).str)

    def array(self) -> np.ndarray[Any, Any]:
        _, shape, dtype, is_fortran, data = self.state
        array = plain_array(dtype.dtype(), shape[::-1] if is_fortran else shape, data)
        return array.T if is_fortran else array


def _built(value: Any) -> Any:
    kind = type(value)
    if kind in (dict, OrderedDict):
        return kind((key, _built(item)) for key, item in value.items())
    if kind in (list, tuple):
        return kind(map(_built, value))
    return value.array() if kind is _Unbuilt else value


def _storage(data: bytes) -> Any:
    """Read torch's legacy file of one storage: five pickles, a count, and the bytes."""
    file = io.BytesIO(data)
    _, _, _, (_, dtype, *_), _ = (_PlainUnpickler(file).load() for _ in range(5))
    return plain_tensor(dtype, [-1], file.read()[8:])


_BUILDERS: dict[str, Any] = {
    "collections.OrderedDict": lambda: OrderedDict(),
    "numpy.dtype": _Unbuilt,
    "numpy.ndarray": None,
    "numpy.core.multiarray._reconstruct": _Unbuilt,
    "numpy.core.multiarray.scalar": lambda dtype, data: plain_array(dtype.dtype(), (), data)[()],
    "torch.storage._load_from_bytes": _storage,
    "torch._utils._rebuild_tensor_v2": lambda flat, at, shape, strides, *_: flat.as_strided(
        shape, strides, at
    ),
    **{f"torch.{name}Storage": dtype for name, dtype in _STORAGES.items()},
}


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        builder = _BUILDERS[f"{module.replace('numpy._core', 'numpy.core')}.{name}"]
        # A new function each time, since a pickle may set attributes on whatever it is given.
        return (lambda *arguments: builder(*arguments)) if callable(builder) else builder

    def persistent_load(self, description: Any) -> Any:
        return description
