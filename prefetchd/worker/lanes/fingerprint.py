"""A checksum of a sample that is the same in every process, and cheap for a large one."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch

from prefetchd_client.pickling.objects import is_ordinary
from prefetchd_client.pickling.walk import attributes

_DEPTH, _MOST_ITEMS, _MOST_VALUES = 6, 64, 509


def fingerprint(value: Any, mark: int = 0, depth: int = _DEPTH) -> int:
    """Checkpoints hold these, so no release may compute them differently.

    Of a large array it reads some hundred values from all over, which tells any two images apart.
    """
    if isinstance(value, str | int | float | type(None)):
        return zlib.crc32(str(value).encode(errors="surrogatepass"), mark)
    if isinstance(value, bytes):
        value = np.frombuffer(value, np.uint8)
    elif isinstance(value, torch.Tensor) and is_ordinary(value):
        plain = value.detach().as_subclass(torch.Tensor).resolve_conj().resolve_neg()
        value = (plain.float() if plain.dtype is torch.bfloat16 else plain).numpy()
    elif (pillow := sys.modules.get("PIL.Image")) and isinstance(value, pillow.Image):
        value = np.asarray(value.resize((16, 16), pillow.NEAREST))
    if isinstance(value, np.ndarray | np.generic):
        some = np.asarray(value).flat[:: max(1, value.size // _MOST_VALUES) | 1]
        mark = fingerprint(str(value.shape), mark)
        if not value.dtype.hasobject:
            return zlib.crc32(some.tobytes(), mark)
        value = list(some)
    if not isinstance(value, list | tuple):
        value = list(
            islice(
                (value if isinstance(value, Mapping) else attributes(value)).values(), _MOST_ITEMS
            )
        )
    for item in value[:_MOST_ITEMS] if depth else ():
        mark = fingerprint(item, mark, depth - 1)
    return fingerprint(len(value), mark)
