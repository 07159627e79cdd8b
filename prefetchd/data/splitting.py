"""Deals a dataset's images into parts, at random, by strata and in groups.

Changing anything here changes which images users' seeds set aside for validation.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefetchd_client.protocol.seeds import hash_of
from prefetchd_client.text import brief

_BINS = 10


def shares_of(given: Any) -> list[float]:
    """Return each part's share, from all of them or from the second of two."""
    shares = [1 - given, given] if np.ndim(given) == 0 else list(given)
    if len(shares) < 2 or min(shares) <= 0 or not math.isclose(sum(shares), 1, abs_tol=1e-6):
        raise ValueError(
            f"Give a share between 0 and 1, or shares that add up to 1, not {brief(given)}."
        )
    return list(map(float, shares))


def checked_values(given: Any, count: int, keyword: str) -> NDArray[Any]:
    """Return a keyword's value for each image as an array of numbers or of text."""
    values = np.asarray(given)
    if values.shape != (count,):
        raise ValueError(f"{keyword}= has {list(values.shape)} values for {count} images.")
    texts = [str(value).strip() for value in values.tolist()]
    for index, (value, text) in enumerate(zip(values.tolist(), texts, strict=True)):
        if value is None or text in ("", "nan", "<NA>", "NaT"):
            raise ValueError(f"{keyword}= has no value for image {index}.")
    return values if values.dtype.kind in "biuf" else np.array(texts, object)


def strata_of(values: NDArray[Any]) -> NDArray[np.intp]:
    """Number each image's stratum, the rarest first. Many different floats are cut into tenths."""
    if values.dtype.kind == "f" and len(np.unique(values)) > _BINS:
        values = np.searchsorted(np.quantile(values, np.arange(1, _BINS) / _BINS), values)
    numbers = _numbered(values)
    return ranks_by_count(np.bincount(numbers))[numbers]


def ranks_by_count(counts: NDArray[Any]) -> NDArray[np.intp]:
    return np.argsort(np.argsort(counts, kind="stable"))


def groups_of(columns: Sequence[NDArray[Any]]) -> NDArray[np.intp]:
    """Number each image's group. Images that share a value in any column are in one group."""
    numbered = list(map(_numbered, columns))
    groups = numbered[0]
    while True:
        before = groups
        for numbers in numbered:
            lowest = np.full(len(numbers), len(numbers))
            np.minimum.at(lowest, numbers, groups)
            groups = lowest[numbers]
        if (groups == before).all():
            return _numbered(groups)


def deal(
    shares: Sequence[float], strata: NDArray[np.intp], groups: NDArray[np.intp], seed: int
) -> NDArray[np.intp]:
    """Return each image's part. Stratum by stratum, a group goes to the part that lacks most.

    A group counts in the lowest stratum of its images.
    """
    sizes = np.bincount(groups)
    lowest = np.full(len(sizes), strata.max())
    np.minimum.at(lowest, groups, strata)
    key = hash_of("split", operator.index(seed))
    order = np.random.RandomState([key >> 32, key & 0xFFFFFFFF]).permutation(len(sizes))
    order = order[np.argsort(lowest[order], kind="stable")]
    counts, total, dealt = [0] * len(shares), 0, []
    for size in sizes[order].tolist():
        total += size
        lacks = [share * total - count for share, count in zip(shares, counts, strict=True)]
        dealt.append(part := lacks.index(max(lacks)))
        counts[part] += size
    if 0 in counts:
        what = "images" if len(sizes) == total else "groups"
        raise ValueError(f"With only {len(sizes)} {what}, part {counts.index(0)} would be empty.")
    parts = np.empty(len(sizes), np.intp)
    parts[order] = dealt
    return parts[groups]


def _numbered(values: NDArray[Any]) -> NDArray[np.intp]:
    """Number values in the order in which they first appear, which no renaming changes."""
    numbers: dict[Any, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values.tolist()], np.intp)
