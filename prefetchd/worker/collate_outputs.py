"""Has the large tensors that a user's `collate_fn` stacks or allocates be made in the ring."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from prefetchd.worker.arena import SMALLEST_REGION, Arena
from prefetchd_client.pickling.objects import is_ordinary, tensor_on

_JOINING = {torch.stack, torch.cat, torch.concat}
# Functions that allocate and fill, with the number of arguments that come before the shape.
_FILLING: dict[object, int] = {
    **dict.fromkeys((torch.zeros, torch.ones, torch.empty, torch.full), 0),
    **dict.fromkeys((Tensor.new_zeros, Tensor.new_ones, Tensor.new_empty, Tensor.new_full), 1),
}
_UNFILLED = {torch.empty, Tensor.new_empty}
_RESIZING = {Tensor.resize_, Tensor.resize_as_}


def collate_in_ring(collate_fn: Callable[[Any], Any], samples: Any) -> Any:
    """Return `collate_fn(samples)`, with the same values, shapes and strides."""
    if not (Arena.active and Arena.active.is_useful):
        return collate_fn(samples)
    with _OutputsInRing(Arena.active):
        return collate_fn(samples)


class _OutputsInRing(TorchFunctionMode):
    """Sees each call of torch's. Any that it is not sure of goes to torch unchanged."""

    def __init__(self, arena: Arena) -> None:
        self._arena, self._outputs = arena, 0

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options, made = options or {}, None
        if function in _JOINING:
            made = self._join(function, arguments, options)
        elif function in _FILLING:
            made = self._fill(function, arguments, options)
        elif function in _RESIZING and self._must_leave(arguments[0], arguments[1:]):
            arguments[0].set_(arguments[0].clone())
        return function(*arguments, **options) if made is None else made

    def _join(self, function: Any, arguments: Any, options: dict[str, Any]) -> Tensor | None:
        """Stack or concatenate like tensors along their first dimension."""
        parts = arguments[0] if arguments else None
        if not (type(parts) in (list, tuple) and parts and all(map(_is_plain, parts))):
            return None
        dimensions = [*arguments[1:], *options.values()]
        if options.keys() - {"dim"} or not all(type(d) is int and d == 0 for d in dimensions):
            return None
        skipped = int(function is not torch.stack)
        if len({(part.dtype, part.shape[skipped:]) for part in parts}) > 1:
            return None
        if not all(map(_has_usual_order, parts)):
            # Torch chooses the result's order from the parts' strides, which their corners share.
            corners = [part[(slice(None), *[slice(2)] * (part.ndim - 1))] for part in parts]
            if not _has_usual_order(function(corners)):
                return None
        rows = sum(len(part) for part in parts) if skipped else len(parts)
        output = self._allocate((rows, *parts[0].shape[skipped:]), parts[0].dtype)
        return None if output is None else function(*arguments, **options, out=output)

    def _fill(self, function: Any, arguments: Any, options: dict[str, Any]) -> Tensor | None:
        """Do what `torch.zeros` or its like would, in the ring. Return None if unsure."""
        before, rest = arguments[: _FILLING[function]], arguments[_FILLING[function] :]
        shape, after = (rest[0], rest[1:]) if rest and isinstance(rest[0], Sequence) else (rest, ())
        if options.keys() - {"dtype", "device", "fill_value"}:
            return None
        if not all(type(side) is int and side > 0 for side in shape):
            return None
        if math.prod(shape) < SMALLEST_REGION:
            return None
        one = function(*before, (1,), *after, **options)
        output = self._allocate(shape, one.dtype) if _is_plain(one) else None
        if output is None:
            return None
        return output.zero_() if function in _UNFILLED else output.fill_(one[0])

    def _allocate(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor | None:
        size = math.prod(shape) * dtype.itemsize
        if size < SMALLEST_REGION:
            return None
        self._outputs += 1
        if (start := self._arena.lend(self._outputs, size)) is None:
            return None
        return tensor_on(self._arena.view(start, size), dtype, tuple(shape), None)

    def _must_leave(self, tensor: Tensor, wanted: Any) -> bool:
        """Return whether a tensor in the ring is about to grow, which it cannot do there."""
        first = wanted[0] if wanted else ()
        shape = first.shape if isinstance(first, Tensor) else first
        count = math.prod(shape if isinstance(shape, Sequence) else wanted)
        return count > tensor.numel() and self._arena.has_lent(tensor.data_ptr())


def _is_plain(tensor: Any) -> bool:
    is_tensor = type(tensor) is Tensor and is_ordinary(tensor)
    return is_tensor and tensor.ndim > 0 and not tensor.requires_grad


def _has_usual_order(tensor: Tensor) -> bool:
    """Return whether it has a new tensor's strides. `is_contiguous` ignores axes of length 1."""
    return tensor.stride() == tuple(math.prod(tensor.shape[at + 1 :]) for at in range(tensor.ndim))
