"""Torch's default collation, with large tensors stacked straight into the ring."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data._utils import collate as torch_collate

from prefetchd.worker.collate_outputs import collate_in_ring
from prefetchd_client.pickling.objects import Stack, is_ordinary


def keep_out_of_dev_shm() -> None:
    """Stop `default_collate` from stacking into /dev/shm, which may be tiny and is no use here."""
    if torch_collate.default_collate_fn_map[Tensor] is torch_collate.collate_tensor_fn:
        torch_collate.default_collate_fn_map[Tensor] = _stack_now


def stacks_tensors() -> bool:
    """Return whether `default_collate` stacks tensors, as it does unless the user changed that."""
    return torch_collate.default_collate_fn_map[Tensor] is _stack_now


def batched(collate_fn: Callable[[Any], Any] | None, samples: Sequence[Any]) -> Any:
    """Collate samples with the user's function, or else as torch does by default."""
    return collate_in_ring(collate_fn, samples) if collate_fn is not None else into_ring(samples)


def into_ring(samples: Sequence[Any]) -> Any:
    """Collate as torch does, but leave large tensors to be stacked when the batch is written."""
    functions = torch_collate.default_collate_fn_map
    if stacks_tensors() and _is_plain(samples[0]):
        functions = functions | {Tensor: _stack_later}
    return torch_collate.collate(samples, collate_fn_map=functions)


def _stack_now(tensors: Sequence[Tensor], **options: Any) -> Any:
    if tensors[0].is_nested or tensors[0].layout is not torch.strided:
        return torch_collate.collate_tensor_fn(tensors, **options)  # It explains why not.
    if len({getattr(tensor, "dtype", None) for tensor in tensors}) > 1:  # The first one's holds.
        return torch.stack(list(tensors), out=tensors[0].new_empty(0))
    return torch.stack(list(tensors)).contiguous()


def _stack_later(tensors: Sequence[Tensor], **options: Any) -> Any:
    first = tensors[0]
    if first.is_nested or not is_ordinary(first) or first.nbytes < 4096:
        return _stack_now(tensors, **options)
    kind = type(first), first.dtype, first.shape, False
    alike = all(
        isinstance(t, Tensor) and (type(t), t.dtype, t.shape, t.requires_grad) == kind
        for t in tensors
    )
    # Most subclasses are kept by torch.stack, but torchvision's tv_tensors are not.
    if alike and type(torch.stack([first[:0]])) is Tensor:
        return Stack(tensors)
    return _stack_now(tensors, **options)


def _is_plain(sample: Any) -> bool:
    kind = type(sample)
    if kind in (dict, OrderedDict):
        return all(map(_is_plain, sample.values()))
    if kind in (list, tuple) or (kind.__base__ is tuple and hasattr(kind, "_fields")):
        return all(map(_is_plain, sample))
    if isinstance(sample, str | bytes):
        return True
    custom = kind in torch_collate.default_collate_fn_map and kind.__module__.split(".")[0] not in (
        "builtins",
        "numpy",
        "torch",
    )
    return not (custom or isinstance(sample, Mapping | Sequence))
