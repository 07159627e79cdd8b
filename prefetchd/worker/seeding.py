"""Seeds the global generators that a user's code may draw from."""

from __future__ import annotations

import random
import sys

import numpy as np


def seed_all(seed: int) -> None:
    """NumPy and torch run the same generator on 32 bits, so they get different halves."""
    random.seed(seed)
    np.random.seed(seed >> 32)
    if torch := sys.modules.get("torch"):  # A recipe's functions may do without it.
        torch.default_generator.manual_seed(seed)
