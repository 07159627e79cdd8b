"""What the kernels and their callers agree on. Every argument is a NumPy array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

# These are flat and contiguous.
Bytes = NDArray[np.uint8]
Shorts = NDArray[np.uint16]
Numbers = NDArray[np.int64]
Singles = NDArray[np.float32]
Doubles = NDArray[np.float64]

Rows = Annotated[NDArray[np.uint8], "rows"]
"""An image [h, w, channels], or a part of one. Each row is contiguous."""

TABLES, FIRST_AC = 8, 4
"""A JPEG's Huffman tables are numbered together: four for DC, then four for AC."""
LOOKUP_BITS = 11
MCU_BYTES = 2600
"""More than any MCU takes: ten blocks of 64 codes, each of 31 bits with its value."""


class Kernels(NamedTuple):
    """Each is the function of that name in `loops`."""

    record: Callable[[Bytes, Numbers, Shorts, Bytes, Numbers], int]
    splice: Callable[[Bytes, Numbers, Shorts, Bytes, Numbers, Numbers, Bytes, Bytes], int]
    shrink: Callable[[Rows, Rows, Doubles, Numbers, Shorts], int]
    hsv: Callable[[Rows, Singles], int]
    paste: Callable[[Rows, Rows, Doubles], int]
    paint_runs: Callable[[Bytes, Rows], int]
