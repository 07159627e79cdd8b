"""Reads a Dataset's kind, size and identity, in the same way in a rank and in a template."""

from __future__ import annotations

import array
import json
import sys
import zlib
from collections.abc import Sequence
from typing import Any


def is_stream(dataset: Any) -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and isinstance(dataset, data.IterableDataset)


def check_is_dataset(dataset: Any) -> None:
    data = sys.modules.get("torch.utils.data")
    if data and isinstance(dataset, data.DataLoader):
        raise TypeError(
            "That is a DataLoader. Pass its dataset, or use PrefetchClient.wrap(loader)."
        )
    if not (is_stream(dataset) or hasattr(dataset, "__getitem__")):
        raise TypeError(
            f"{type(dataset).__name__} is no dataset: it has no __getitem__, and is no "
            "IterableDataset."
        )


def size_of(dataset: Any) -> int | None:
    try:
        return len(dataset)
    except (TypeError, NotImplementedError):  # Many streams have a __len__ that only raises.
        return None


def checksum(indices: Sequence[Any], start: int = 0) -> int:
    """Return a checksum of indices. Any that is no integer or string only adds to the count."""
    try:
        return zlib.crc32(array.array("q", list(indices)), start)
    except (TypeError, OverflowError):
        names = [str(index) if isinstance(index, str) else None for index in indices]
        return zlib.crc32(json.dumps(names).encode(), start)


def identity_of(dataset: Any) -> str:
    """Return what a checkpoint remembers of a dataset. It must outlast edits and releases."""
    from torch.utils.data import Subset

    if isinstance(dataset, Subset):
        chosen = checksum(dataset.indices)
        return f"{len(dataset)} samples ({chosen:08x}) of {identity_of(dataset.dataset)}"
    if hasattr(type(dataset), "_prefetchd_identity"):
        return str(dataset._prefetchd_identity())
    name = type(dataset).__name__
    size = None if is_stream(dataset) else size_of(dataset)
    return name if size is None else f"{name} with {size} samples"


def beneath_subsets(dataset: Any) -> tuple[Any, list[Any]]:
    """Return the dataset inside any of torch's Subsets, and their indices, outermost first."""
    subset, layers = getattr(sys.modules.get("torch.utils.data"), "Subset", None), []
    while type(dataset) is subset:
        layers.append(dataset.indices)
        dataset = dataset.dataset
    return dataset, layers
