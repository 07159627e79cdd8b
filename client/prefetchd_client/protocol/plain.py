"""Writes and reads plain data, arrays and tensors, in a form that can hold no code.

A stream's checkpoint keeps its generators' states and its `state_dict()` this way, since people
resume from checkpoints that they have downloaded.
"""

from __future__ import annotations

import sys
from collections import OrderedDict
from typing import Any

import msgpack
import numpy as np

_TUPLE, _SET, _FROZENSET, _ORDERED, _INTEGER, _ARRAY, _SCALAR, _TENSOR = range(8)
_COLLECTIONS: dict[int, type] = {
    _TUPLE: tuple,
    _SET: set,
    _FROZENSET: frozenset,
    _ORDERED: OrderedDict,
}


def pack_plain(value: object) -> bytes:
    """Return plain data as bytes. Raise TypeError if the value holds anything else."""
    options = {"strict_types": True, "unicode_errors": "surrogatepass"}
    data: bytes = msgpack.packb(value, default=_extension, **options)
    return data


def unpack_plain(data: bytes) -> Any:
    options = {"strict_map_key": False, "unicode_errors": "surrogatepass"}
    return msgpack.unpackb(data, ext_hook=_rebuilt, **options)


def plain_array(dtype: str, shape: Any, data: bytes) -> np.ndarray[Any, Any]:
    """Build an array from bytes. It holds no objects, which NumPy refuses to make from bytes."""
    return np.frombuffer(data, dtype).reshape(shape).copy()


def _extension(value: Any) -> Any:
    kind, torch = type(value), sys.modules.get("torch")
    for code, collection in _COLLECTIONS.items():
        if kind is collection:
            return msgpack.ExtType(
                code, pack_plain(list(value.items() if code == _ORDERED else value))
            )
    if kind is int:
        return msgpack.ExtType(_INTEGER, hex(value).encode())
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind not in "OV":
        parts = [value.dtype.str, list(value.shape), value.tobytes()]
        return msgpack.ExtType(_ARRAY if kind is np.ndarray else _SCALAR, pack_plain(parts))
    if torch and kind is torch.Tensor and not value.requires_grad:
        data = value.reshape(-1).contiguous().view(torch.uint8).numpy().tobytes()
        parts = [str(value.dtype).removeprefix("torch."), list(value.shape), data]
        return msgpack.ExtType(_TENSOR, pack_plain(parts))
    raise TypeError(f"a {kind.__name__} is not plain data")


def _rebuilt(code: int, data: bytes) -> Any:
    if code == _INTEGER:
        return int(data, 16)
    parts = unpack_plain(data)
    if code in _COLLECTIONS:
        return _COLLECTIONS[code](parts)
    if code == _TENSOR:
        return plain_tensor(*parts)
    return plain_array(*parts)[() if code == _SCALAR else ...]


def plain_tensor(dtype: str, shape: Any, data: bytes) -> Any:
    import torch

    if not isinstance(kind := vars(torch).get(dtype), torch.dtype):
        raise ValueError("no such dtype")
    flat = torch.frombuffer(bytearray(data), dtype=kind) if data else torch.empty(0, dtype=kind)
    return flat.view(shape)
