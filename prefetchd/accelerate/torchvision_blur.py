"""torchvision's Gaussian blur of a uint8 image, which torch computes as a 2-D convolution."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from prefetchd.accelerate.arguments import are_numbers
from prefetchd.accelerate.arrays import noise
from prefetchd.accelerate.calls import PASS, Left
from prefetchd.accelerate.torch_tensors import is_rgb
from prefetchd.kernels.library import call

_MOST_SHAPES = 16


class Blur:
    """Answers the blur of `module`, v1's or v2's, with that module's own weights.

    The last bits of a convolution depend on the order of its sums, which torch chooses by processor
    and shape. So each new shape is first convolved by torch, to see that the kernel has that order.
    """

    def __init__(self, module: Any) -> None:
        self._module = module
        self._strides: dict[object, tuple[int, ...] | None] = {}

    def __call__(
        self, image: Any = None, kernel_size: Any = None, sigma: Any = None, **more: Any
    ) -> Any:
        if more or not is_rgb(image, torch.uint8) or torch._C._is_any_autocast_enabled():
            return PASS
        if not are_numbers(int, kernel_size, 2, 3, min(63, *image.shape[1:])):
            return PASS
        if not are_numbers(float, sigma, 2, 0.01, 1e3) or not all(size % 2 for size in kernel_size):
            return PASS
        shape = image.shape, image.stride(), *kernel_size, torch.backends.mkldnn.enabled
        if shape not in self._strides:
            if len(self._strides) == _MOST_SHAPES:
                return Left("images of many sizes")
            self._strides[shape] = _strides_if_same_order(image, *map(int, kernel_size))
        if not (strides := self._strides[shape]):
            return Left("torch sums in another order here")
        weights = self._module._get_gaussian_kernel2d(
            kernel_size, sigma, torch.float32, image.device
        )
        out = torch.empty_strided(image.shape, strides, dtype=torch.uint8)
        weights = weights.contiguous()
        done = call("exact_convolve", *_operands(image, weights), out.data_ptr(), *strides, False)
        return out if done else PASS


def _strides_if_same_order(like: Tensor, columns: int, rows: int) -> tuple[int, ...] | None:
    """Convolve noise as torchvision does. Return the result's strides if its floats are ours."""
    image = torch.empty_like(like)
    image.copy_(torch.from_numpy(noise(*like.shape)))
    weights = torch.from_numpy((noise(rows, columns) / 257).astype(np.float32))
    padding = [columns // 2, columns // 2, rows // 2, rows // 2]
    padded = torch.nn.functional.pad(image.unsqueeze(0).float(), padding, mode="reflect")
    result = torch.conv2d(padded, weights.expand(3, 1, rows, columns), groups=3).squeeze(0)
    same = call(
        "exact_convolve", *_operands(image, weights), result.data_ptr(), *result.stride(), True
    )
    return result.stride() if same else None


def _operands(image: Tensor, weights: Tensor) -> tuple[int, ...]:
    return image.data_ptr(), *image.stride(), *image.shape[1:], weights.data_ptr(), *weights.shape
