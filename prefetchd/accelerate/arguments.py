"""Checks that a call's arguments are plain numbers, in the range that a kernel takes."""

from __future__ import annotations

from typing import Any


def are_numbers(kind: Any, values: Any, count: int, least: float, most: float) -> bool:
    """Say whether `values` is a tuple or list of `count` numbers of this kind, within the range."""
    if not isinstance(values, tuple | list) or len(values) != count:
        return False
    for value in values:
        number = value.item() if type(value).__module__ == "numpy" and not value.shape else value
        if not (isinstance(number, kind) and least <= number <= most):
            return False
    return True
