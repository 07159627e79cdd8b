"""Moves each sample's large tensors into the ring as it is fetched, so that a heap holds only one.

Only memory that nothing else refers to is moved. So a Dataset that keeps what it returns, or writes
to it later, sees no difference.

glibc reuses a freed tensor's bytes only if nothing small has since been allocated beside them. So
the tensors in the ring are made after the last sample, and until then plain records stand for them.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from prefetchd.system import linux
from prefetchd.system.memory import rss_anon
from prefetchd.worker.arena import SAMPLES, SMALLEST_REGION, Arena
from prefetchd.worker.collate import stacks_tensors
from prefetchd_client.pickling.objects import is_ordinary, tensor_on
from prefetchd_client.protocol.datasets import UserCode

Path = tuple[object, ...]
_MOST_ITEMS = 32
_MOST_GROWTH = 32 * 2**20  # Of the heap within a batch, until its holes are given back.
_SOLE_REFERENCE = 2  # Its holder's, and the argument of `sys.getrefcount`.


def gather(code: UserCode, fetch: Callable[[int], Any], count: int) -> list[Any]:
    """Return `fetch(0)` to `fetch(count - 1)`, the samples of one batch of this code."""
    if not (Arena.active and Arena.active.is_useful):
        return [fetch(slot) for slot in range(count)]
    is_stacked = code.batched and code.collate_fn is None and stacks_tensors()
    mover = _SampleMover(Arena.active, count, is_stacked)
    for slot in range(count):
        mover.samples.append(fetch(slot))
        mover.move_last()
    return mover.finish()


@dataclass(slots=True)
class _Moved:
    """Stands for an array or a tensor whose values are in the ring."""

    start: int
    size: int
    kind: Any
    dtype: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # None for the usual order.
    attributes: dict[str, Any]
    original: Tensor | None = None  # If its memory turned out to have another view.

    def made(self, arena: Arena) -> Any:
        place = arena.view(self.start, self.size)
        if self.kind is np.ndarray:
            return np.ndarray(self.shape, self.dtype, place)
        if (tensor := self.original) is None:
            tensor = tensor_on(place, self.dtype, self.shape, self.strides)
        if self.kind is not Tensor:
            tensor = Tensor._make_subclass(self.kind, tensor)
        vars(tensor).update(self.attributes)
        return tensor


class _SampleMover:
    """Moves one batch's samples. Tensors that will be stacked go side by side, in a column."""

    def __init__(self, arena: Arena, count: int, is_stacked: bool) -> None:
        self.samples: list[Any] = []
        self._arena, self._count, self._is_stacked = arena, count, is_stacked
        self._expected = self._unchecked = self._heap = 0
        self._columns: dict[Path, tuple[object, int | None]] = {}  # Shape and dtype, and start.
        self._storages: list[tuple[_Moved, Any, tuple[int, ...]]] = []  # Weak, with the strides.

    def move_last(self) -> None:
        if len(self.samples) == 1:
            self.samples[0] = _replaced(self.samples, 0, (), self._measure)
        if not (self._expected and (self._is_stacked or self._arena.wants(SAMPLES))):
            return
        self.samples[-1] = _replaced(self.samples, -1, (), self._move)
        while self._storages:
            moved, weak, strides = self._storages.pop()
            # A storage that outlives its sample has another view, which may yet be written to.
            if (storage := torch.UntypedStorage._new_with_weak_ptr(weak.cdata)) is not None:
                empty = torch.empty(0, dtype=moved.dtype, device="cpu")
                moved.original = empty.set_(storage, 0, moved.shape, strides)
        if self._unchecked > _MOST_GROWTH // 4:
            self._limit_heap()

    def finish(self) -> list[Any]:
        def made(_: Path, leaf: Any) -> Any:
            return leaf.made(self._arena) if type(leaf) is _Moved else leaf

        for slot in range(self._count) if self._expected else ():
            self.samples[slot] = _replaced(self.samples, slot, (), made)
        return self.samples

    def _limit_heap(self) -> None:
        size, self._unchecked = rss_anon(os.getpid()), 0
        self._heap = self._heap or size
        if size > self._heap + _MOST_GROWTH:
            linux.trim_heap()
            self._heap = 0

    def _measure(self, _: Path, leaf: Any) -> Any:
        if _is_movable(leaf):
            self._expected += leaf.nbytes * self._count
            if isinstance(leaf, Tensor):
                self._arena.sample_addresses.add(leaf.data_ptr())
        return leaf

    def _move(self, path: Path, leaf: Any) -> Any:
        if not _is_movable(leaf):
            return leaf
        with torch._C.DisableTorchFunctionSubclass():
            if (start := self._place(path, leaf)) is None:
                return leaf
            moved = _Moved(start, leaf.nbytes, type(leaf), leaf.dtype, leaf.shape, None, {})
            self._unchecked += moved.size
            if isinstance(leaf, np.ndarray):
                np.copyto(moved.made(self._arena), leaf)
                return moved
            moved.strides, moved.attributes = (
                None if self._is_stacked else leaf.stride(),
                vars(leaf),
            )
            moved.made(self._arena).copy_(leaf)
            weak = StorageWeakRef(leaf.untyped_storage())  # type: ignore[no-untyped-call]
            self._storages.append((moved, weak, leaf.stride()))
            return moved

    def _place(self, path: Path, leaf: Any) -> int | None:
        arena, size, slot = self._arena, int(leaf.nbytes), len(self.samples) - 1
        if not self._is_stacked:
            return arena.lend(SAMPLES, size, self._expected) if isinstance(leaf, Tensor) else None
        kind = leaf.shape, leaf.dtype
        if not slot:
            self._columns[path] = kind, arena.lend(path, size * self._count, self._expected)
        first_kind, column = self._columns.get(path, (None, None))
        return None if column is None or kind != first_kind else column + slot * size


def _replaced(holder: Any, key: Any, path: Path, replace: Callable[[Path, Any], Any]) -> Any:
    """Return `holder[key]`, with `replace` applied to each leaf that only it refers to."""
    if sys.getrefcount(holder[key]) > _SOLE_REFERENCE:
        return holder[key]
    value = holder[key]
    kind = type(value)
    if kind in (list, tuple) and len(value) <= _MOST_ITEMS:
        return kind([_replaced(value, at, (*path, at), replace) for at in range(len(value))])
    if kind is dict and len(value) <= _MOST_ITEMS:
        return {name: _replaced(value, name, (*path, name), replace) for name in value}
    return replace(path, value)


def _is_movable(value: Any) -> bool:
    """Return whether this is a large array or tensor whose memory was allocated for it alone."""
    if type(value) is np.ndarray:
        if value.nbytes < SMALLEST_REGION or value.dtype.kind not in "fiub":
            return False
        if value.base is None:
            return value.flags.owndata
        is_alone = type(value.base) is np.ndarray and sys.getrefcount(value.base) <= _SOLE_REFERENCE
        return is_alone and value.base.flags.owndata and min(value.strides) > 0
    if not (isinstance(value, Tensor) and is_ordinary(value)):
        return False
    with torch._C.DisableTorchFunctionSubclass():
        if value.nbytes < SMALLEST_REGION or value.requires_grad:
            return False
        storage = value.untyped_storage()  # One that torch did not allocate cannot be resized.
        by_stride = sorted(range(value.ndim), key=value.stride, reverse=True)
        is_whole = storage.nbytes() == value.nbytes and value.permute(by_stride).is_contiguous()
        return is_whole and storage.resizable() and not storage.is_shared()
