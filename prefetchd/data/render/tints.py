"""Changes of colour, in place. Each takes its own arguments, then the pixels and their order.

Where a change is linear, OpenCV's vectorised `transform` is several times faster than its `LUT`.
"""

from __future__ import annotations

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from prefetchd.data.geometry import Box
from prefetchd.data.render.resample import into
from prefetchd.images.image_file import Pixels
from prefetchd.kernels.pixels import change_hsv

_LUMA = np.array([0.299, 0.587, 0.114])
_LEVELS = np.arange(256)
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13
_NOISE_MEAN, _NOISE_STD = np.array([124.2, 116.8, 104.0], np.float32), np.float32(57.6)


def hsv(
    turn: int, gains: tuple[float, float], offsets: tuple[int, int], pixels: Pixels, bgr: bool
) -> None:
    """Turn the hue, in OpenCV's units of 2°. Scale, then shift, saturation and value."""
    change_hsv(turn / 30, gains, offsets, bgr, pixels)


def brightness(factor: float, pixels: Pixels, bgr: bool) -> None:
    _linear(factor * np.eye(3), 0, pixels)


def contrast(factor: float, pixels: Pixels, bgr: bool) -> None:
    mean = _luma(bgr) @ np.array(cv2.mean(pixels))[:3]
    _linear(factor * np.eye(3), (1 - factor) * mean, pixels)


def saturation(factor: float, pixels: Pixels, bgr: bool) -> None:
    _linear(factor * np.eye(3) + (1 - factor) * _luma(bgr), 0, pixels)


def sharpness(factor: float, pixels: Pixels, bgr: bool) -> None:
    """Sharpen or soften. The outermost pixels stay as they are, as in Pillow."""
    kernel = (1 - factor) * _SMOOTH
    kernel[1, 1] += factor
    pixels[1:-1, 1:-1] = cv2.filter2D(pixels, -1, kernel)[1:-1, 1:-1]


def reorder(order: tuple[int, int, int], pixels: Pixels, bgr: bool) -> None:
    """Shuffle the channels. `order` says where red, green and blue are each taken from."""
    matrix = np.eye(3)[list(order)]
    _linear(matrix[::-1, ::-1] if bgr else matrix, 0, pixels)


def erase(box: Box, value: int | None, seed: int, pixels: Pixels, bgr: bool) -> None:
    """Fill a box with `value`, or with noise that ImageNet's normalisation makes standard."""
    x0, y0, x1, y1 = box
    if value is not None:
        pixels[y0:y1, x0:x1] = value
        return
    noise = np.random.default_rng(seed).standard_normal((y1 - y0, x1 - x0, 3), np.float32)
    levels = (noise * _NOISE_STD + _NOISE_MEAN).clip(0, 255)
    pixels[y0:y1, x0:x1] = levels[..., ::-1] if bgr else levels


def posterize(bits: int, pixels: Pixels, bgr: bool) -> None:
    pixels &= np.uint8(256 - 2 ** (8 - bits))


def solarize(threshold: float, pixels: Pixels, bgr: bool) -> None:
    _look_up([np.where(threshold > _LEVELS, _LEVELS, 255 - _LEVELS)] * 3, pixels)


def lighten_shadows(amount: int, pixels: Pixels, bgr: bool) -> None:
    pixels += (pixels < 128).view("u1") * amount


def blur(sigma: float, pixels: Pixels, bgr: bool) -> None:
    side = 2 * math.ceil(3 * sigma) + 1
    pixels[...] = cv2.GaussianBlur(pixels, (side, side), sigma)


def autocontrast(pixels: Pixels, bgr: bool) -> None:
    tables = []
    for counts in _histograms(pixels):
        low, high = np.flatnonzero(counts)[[0, -1]]
        tables.append((_LEVELS - low) * 255 // (high - low) if high > low else _LEVELS)
    _look_up(tables, pixels)


def equalize(pixels: Pixels, bgr: bool) -> None:
    tables = []
    for counts in _histograms(pixels):
        step = counts[: np.flatnonzero(counts)[-1]].sum() // 255
        tables.append((counts.cumsum() - counts + step // 2) // step if step else _LEVELS)
    _look_up(tables, pixels)


def _luma(bgr: bool) -> NDArray[np.float64]:
    return _LUMA[::-1] if bgr else _LUMA


def _linear(matrix: NDArray[Any], offsets: Any, pixels: Pixels) -> None:
    affine = np.empty((3, 4), np.float32)
    affine[:, :3], affine[:, 3] = matrix, offsets
    into(pixels, cv2.transform(pixels, affine, dst=pixels))


def _histograms(pixels: Pixels) -> list[NDArray[np.int64]]:
    counted = (cv2.calcHist([pixels], [channel], None, [256], [0, 256]) for channel in range(3))
    return [counts.ravel().astype(np.int64) for counts in counted]


def _look_up(tables: list[NDArray[Any]], pixels: Pixels) -> None:
    table = np.stack(tables, axis=1).clip(0, 255).astype(np.uint8).reshape(256, 1, 3)
    into(pixels, cv2.LUT(pixels, table, dst=pixels))
