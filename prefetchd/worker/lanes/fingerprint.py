"""A checksum of a sample that is the same in every process, and cheap for a large one."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch

from prefetchd_client.pickling.objects import is_ordinary
from prefetchd_client.pickling.walk import attributes

_DEPTH, _MOST_ITEMS, _MOST_VALUES = 6, 64, 509
_PLENTY = 10_000
"""After looking into so many objects, a checksum passes over those that it has met before."""


def fingerprint(value: Any, mark: int = 0, reads_images: bool = False) -> int:
    """Return `mark`, updated with the value. It ends soon on any web of objects.

    Of a large array it reads some hundred values from all over, which tells any two images apart.
    Only with `reads_images` does it read a Pillow image, which loads that image and may raise.
    Checkpoints hold these checksums, so no release may compute them differently.
    """
    return _Traversal(reads_images).update(value, mark, _DEPTH)


class _Traversal:
    """One checksum's way through a value, with the objects that it has met."""

    def __init__(self, reads_images: bool) -> None:
        self._reads_images = reads_images
        self._met: dict[int, object] = {}  # Held, so that no id is reused.
        self._visits = 0

    def update(self, value: Any, mark: int, depth: int) -> int:
        if (pillow := sys.modules.get("PIL.Image")) and issubclass(type(value), pillow.Image):
            value = (
                np.asarray(value.resize((16, 16), pillow.NEAREST))
                if self._reads_images
                else value.size
            )
        try:
            if isinstance(value, str | int | float | type(None)):
                return _with_text(value, mark)
            self._visits += 1
            if self._visits > _PLENTY and id(value) in self._met:
                return mark
            self._met[id(value)] = value
            mark, items = _opened(value, mark)
        except Exception:  # Such as a closed file's mapping, or a dtype that NumPy lacks.
            return mark
        if items is None:
            return mark
        for item in items[:_MOST_ITEMS] if depth else ():
            mark = self.update(item, mark, depth - 1)
        return _with_text(len(items), mark)


def _with_text(value: object, mark: int) -> int:
    return zlib.crc32(str(value).encode(errors="surrogatepass"), mark)


def _opened(value: Any, mark: int) -> tuple[int, Sequence[Any] | None]:
    """Return the mark, updated with an array's own contents, and any objects inside the value."""
    if isinstance(value, bytes):
        value = np.frombuffer(value, np.uint8)
    elif isinstance(value, torch.Tensor) and is_ordinary(value):
        plain = value.detach().as_subclass(torch.Tensor).resolve_conj().resolve_neg()
        value = (plain.float() if plain.dtype is torch.bfloat16 else plain).numpy()
    if isinstance(value, np.ndarray | np.generic):
        some = np.asarray(value).flat[:: max(1, value.size // _MOST_VALUES) | 1]
        mark = _with_text(value.shape, mark)
        return (
            (mark, list(some))
            if value.dtype.hasobject
            else (zlib.crc32(some.tobytes(), mark), None)
        )
    if isinstance(value, list | tuple):
        return mark, value
    members = value if isinstance(value, Mapping) else attributes(value)
    return mark, list(islice(members.values(), _MOST_ITEMS))
