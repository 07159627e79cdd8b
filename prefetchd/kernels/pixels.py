"""The kernels that work on pixels, for NumPy arrays of any layout."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefetchd.kernels.library import call

Image = NDArray[np.uint8]
"""[h, w, 3]. It may be part of a larger array."""
_CHANNELS = (1, 1, 1), (3, 3, 3)  # The numbers of gains, biases and channels that go together.


class Axis(NamedTuple):
    """The output's position p shows the source's `step * p + start`.

    The filter is stretched by `reach`, which is at least 1.
    """

    step: float
    start: float
    reach: float


def resize(across: Axis, down: Axis, cubic: bool, source: Image, out: Image) -> None:
    """Fill `out` from `source`, by Pillow's triangle filter or its cubic one."""
    source, numbers = _readable(source), map(float, across + down)
    _write("resize", (source, *_layout(source)), out, (cubic, *numbers))


def can_warp(matrix: Sequence[float], source: NDArray[np.uint8], out: NDArray[np.uint8]) -> bool:
    """Say whether `warp` takes these. Its positions and offsets have 32 bits."""
    if source.shape[2:] != (3,) or source.strides[1:] != (3, 1):
        return False
    (a, b, c, d, e, f), (height, width, _), pitch = matrix, source.shape, source.strides[0]
    rows, columns = out.shape[:2]
    reach = abs(c) + abs(f) + (abs(a) + abs(d)) * columns + (abs(b) + abs(e)) * rows
    is_small = reach < 2**14 and max(height, width) < 2**15 and pitch * height < 2**31
    return bool(is_small and min(height, width) >= 2 and pitch >= 3 * width)


def warp(matrix: Sequence[float], source: Image, out: Image) -> None:
    """Fill each pixel (x, y) bilinearly from the source's (a x + b y + c, d x + e y + f).

    `matrix` is those six. Whole positions are pixels' centres, and the source's edges repeat.
    """
    if not can_warp(matrix, source, out):
        raise ValueError(f"An image of {source.shape} cannot be warped by {matrix}.")
    _write("warp", (_readable(source), *_layout(source)), out, tuple(map(float, matrix)))


def blend(other: Image, weight: float, out: Image) -> None:
    """Mix `other` into `out`, which keeps `weight` of itself, to the nearest 256th."""
    other = _readable(other, out.shape)
    _write("blend", (other, other.strides[0]), out, (round(256 * weight),))


def change_hsv(
    turn: float, gains: tuple[float, float], offsets: tuple[float, float], bgr: bool, image: Image
) -> None:
    """Turn the hue, by sixths of the circle. Scale saturation and value, then add 255ths."""
    # Swapping red and blue reverses the circle, and moves red, which is grey's hue, from 0 to 4.
    turns = [math.remainder((-turn if bgr else turn) - hue, 6) for hue in (0, 2, -2)]
    change = struct.pack("8f", *turns, gains[0], offsets[0] / 255, gains[1], offsets[1], 4 * bgr)
    _write("change_hsv", (), image, (change,))


def paste_window(
    source: Image, sides: Sequence[tuple[float, float, float]], top: float, out: Image
) -> None:
    """Copy the pixels (x, y) for which a x + b (top + y) + c >= 0 for each side (a, b, c)."""
    source, packed = _readable(source, out.shape), np.array(sides, np.float64)
    _write("paste_window", (source, source.strides[0]), out, (packed, len(sides), float(top)))


def paint_runs(text: bytes, width: int, height: int) -> NDArray[np.uint8]:
    """Return the mask, [height, width] of 0 and 1, for COCO's compressed run lengths."""
    mask = np.zeros((height, width), np.uint8)
    if call("paint_runs", text, len(text), mask, width, height):
        raise ValueError(f"These run lengths do not fit a mask of {width} × {height}.")
    return mask


def to_floats(
    levels: NDArray[np.uint8], gains: Sequence[float], biases: Sequence[float]
) -> NDArray[np.float32]:
    """Return levels * gains + biases. The last axis has one channel or three, as those two do."""
    if levels.dtype != np.uint8 or (len(gains), len(biases), levels.shape[-1]) not in _CHANNELS:
        raise ValueError(f"{len(gains)} gains do not suit {levels.dtype} {levels.shape}.")
    out, factors = np.empty(levels.shape, np.float32), np.array([gains, biases], np.float32)
    call("scale_levels", np.ascontiguousarray(levels), levels.size, *factors, len(gains), out)
    return out


def _write(kernel: str, before: tuple[Any, ...], out: Image, after: tuple[Any, ...]) -> None:
    """Call a kernel whose arguments have the image that it writes between `before` and `after`."""
    target = _readable(out)
    if not out.flags.writeable:
        raise ValueError("The image to be written is read-only.")
    if call(kernel, *before, target, *_layout(target), *after):
        raise MemoryError(f"The kernel {kernel} ran out of memory.")
    if target is not out:
        out[:] = target


def _readable(image: Image, shape: tuple[int, ...] | None = None) -> Image:
    """Return the image, or a copy if its rows are not contiguous."""
    if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
        raise ValueError(f"Expected uint8 [h, w, 3] with pixels, not {image.dtype} {image.shape}.")
    if shape not in (None, image.shape):
        raise ValueError(f"Expected an image of {shape}, not one of {image.shape}.")
    return image if image.strides[1:] == (3, 1) else image.copy()


def _layout(image: Image) -> tuple[int, int, int]:
    return image.strides[0], image.shape[1], image.shape[0]
