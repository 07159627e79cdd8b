"""`python -m prefetchd.data.kernels` checks the kernels, and prints their instruction set."""

from __future__ import annotations

import sys

import numpy as np

from prefetchd.kernels import pixels
from prefetchd.kernels.build import PLAIN, BuildError
from prefetchd.kernels.library import instruction_set, using


def main() -> None:
    try:
        chosen = instruction_set()
    except (BuildError, OSError) as error:
        sys.exit(f"prefetchd cannot load its kernels: {error}")
    with using(PLAIN):
        expected = _sample()
    if _sample() != expected:
        sys.exit(f"The {chosen} kernels differ from the plain ones. Set PREFETCHD_KERNELS=0.")
    print(f"The kernels work. Instruction set: {chosen}")


def _sample() -> bytes:
    noise = np.random.default_rng(0).integers(0, 256, (90, 90, 3), np.uint8)
    out, axis = np.empty((60, 60, 3), np.uint8), pixels.Axis(1.5, 0, 1.5)
    pixels.resize(axis, axis, False, noise, out)
    pixels.change_hsv(1, (1.2, 0.8), (0, 0), False, out)
    return out.tobytes()


if __name__ == "__main__":
    main()
