"""Tells which tensors a kernel may read and write behind torch's back."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray
from torch import Tensor

from prefetchd.accelerate.arrays import view


def is_eager() -> bool:
    """Say whether nothing traces or redirects torch's operations, as a default device does."""
    modes = torch._C._len_torch_function_stack() + torch._C._len_torch_dispatch_stack()
    return not (modes or torch._C._is_tracing() or torch._C._are_functorch_transforms_active())


def is_plain(value: Any) -> bool:
    """Say whether `value` is a tensor that is only numbers in this process's memory."""
    if type(value) is not Tensor or not value.is_cpu or value.layout is not torch.strided:
        return False
    return not (value.requires_grad or value.is_nested or value.is_neg())


def is_rgb(value: Any, dtype: torch.dtype) -> bool:
    """Say whether `value` is a plain image [3, height, width], with bands first or last."""
    if not (is_plain(value) and value.dtype is dtype and value.ndim == 3 and is_eager()):
        return False
    bands, height, width = value.shape
    layouts = (height * width, width, 1), (1, 3 * width, 3)
    return bool(bands == 3 and height > 1 and width > 1 and value.stride() in layouts)


def as_numpy(tensor: Tensor) -> NDArray[np.uint8]:
    """View a dense uint8 tensor while it lives. Its own `numpy()` would forbid resizing it."""
    return view(tensor.data_ptr(), tuple(tensor.shape), tensor.stride())


def tensor_contents(tensor: Tensor, _: Any = None) -> object:
    """Return what to compare of a dense tensor."""
    data = view(tensor.data_ptr(), (tensor.numel() * tensor.element_size(),))
    return (
        type(tensor),
        tensor.dtype,
        tensor.shape,
        tensor.stride(),
        xxhash.xxh3_64_digest(data.data),
    )
