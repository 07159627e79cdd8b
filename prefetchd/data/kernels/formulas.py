"""Arithmetic that NumPy runs on whole arrays and the kernels on one value, with the same result.

It has only steps that IEEE 754 rounds in one way, so the two agree on every machine.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from prefetchd.data.kernels.interface import Singles

_0, _HALF, _1, _2, _3, _255 = map(np.float32, (0, 0.5, 1, 2, 3, 255))
_TINY = np.float32(1e-10)  # Spares a division by zero, and is lost in any other divisor.


def within(value: Any, low: Any, high: Any) -> Any:
    return value.clip(low, high)


def shade(hue: Any, top: Any, chroma: Any) -> Any:
    """One channel's level, for a hue that is counted from that channel's own."""
    return top - chroma * within(_2 - abs(_3 - abs(hue)), _0, _1)


def hsv_change(
    turn: float, gains: tuple[float, float], offsets: tuple[float, float], bgr: bool
) -> Singles:
    """For a turn in sixths of the circle, and offsets out of 255.

    Swapping red and blue reverses the circle, and moves red, which is grey's hue, from 0 to 4.
    """
    turns = [math.remainder((-turn if bgr else turn) - own, 6) for own in (0, 2, -2)]
    rest = gains[0], offsets[0] / 255, gains[1], offsets[1], 4 * bgr * _TINY
    return np.array([*turns, *rest], np.float32)


def changed_hsv(red: Any, green: Any, blue: Any, change: Any) -> tuple[Any, Any, Any]:
    """Bytes with another hue, saturation and value, as floats whose whole parts are the result.

    Hues are sixths of the circle, from -3 to 3, with red at 0. `change` is from `hsv_change`.
    """
    high = np.float32(np.maximum(np.maximum(red, green), blue))
    low = np.float32(np.minimum(np.minimum(red, green), blue))
    red, green, blue = np.float32(red), np.float32(green), np.float32(blue)
    chroma = high - low
    from_red = (chroma - low + green + blue - red + change[7]) / (chroma + _TINY)
    hue = np.copysign(from_red, green - blue)
    saturation = within(chroma / (high + _TINY) * change[3] + change[4], _0, _1)
    value = within(high * change[5] + change[6], _0, _255)
    top, chroma = value + _HALF, value * saturation
    return (
        shade(hue + change[0], top, chroma),
        shade(hue + change[1], top, chroma),
        shade(hue + change[2], top, chroma),
    )
