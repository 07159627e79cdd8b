"""A digest of a batch's types, shapes and bytes, whatever it is made of and wherever it lies."""

from __future__ import annotations

import pickle
from types import SimpleNamespace

import numpy as np
import torch
import xxhash


def digest(batch: object) -> bytes:
    hasher = xxhash.xxh3_128()
    pickler = _ValuePickler(SimpleNamespace(write=hasher.update))
    pickler.fast = True  # Or two equal strings would differ from one string used twice.
    pickler.dump(batch)
    return hasher.digest()


class _ValuePickler(pickle.Pickler):
    """Pickles a tensor or an array as its values, without its storage."""

    def persistent_id(self, value: object) -> object:
        if isinstance(value, torch.Tensor):
            kind = type(value).__name__, str(value.dtype)
            if value.is_nested:
                return kind, value.unbind()
            dense = value.detach().cpu().to_dense()
            try:
                return kind, vars(value), dense.numpy()
            except TypeError:  # NumPy lacks bfloat16 and the like.
                return kind, vars(value), dense.float().numpy()
        if type(value) is np.ndarray and not value.dtype.hasobject:
            content = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
            return value.dtype.str, value.shape, xxhash.xxh3_128_digest(content.data)
        return None
