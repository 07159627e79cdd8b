"""What the client and the template of a user's Dataset tell each other."""

from __future__ import annotations

import array
import json
import os
import sys
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from prefetchd_client.protocol.encoding import Decoder, Record


class Surroundings(Record, frozen=True):
    """The snapshot's digest, and what the rank's imports and relative paths depend on."""

    digest: bytes
    cwd: str
    path: list[str]
    argv: list[str]

    def adopt(self) -> None:
        os.chdir(self.cwd)
        sys.path[:], sys.argv[:] = self.path, self.argv


@dataclass(frozen=True)
class UserCode:
    """All that a worker runs for a user's Dataset."""

    name: str
    dataset: Any  # If `lazy`, a function that builds it.
    lazy: bool = False
    collate_fn: Callable[[Any], Any] | None = None
    worker_init_fn: Callable[[int], None] | None = None
    batched: bool = True
    num_workers: int = 0  # As the loader states it.
    in_lanes: bool = False  # Whether each of those is a lane, as DataLoader's worker would be.
    spawned: bool = False
    accelerate: bool = True
    factory: Any = None  # The function that has built a `Lazy` dataset.

    def roots(self) -> dict[str, object]:
        """Return the user's objects by name, from which to look for all that they hold."""
        names = "dataset", "collate_fn", "worker_init_fn"
        return {name: root for name in names if (root := getattr(self, name)) is not None}


@dataclass(frozen=True)
class Payload:
    """The first pickle of a snapshot. The second lists the classes and functions sent by value."""

    code: UserCode
    default_dtype: Any
    settings: list[Any]  # Of modules.


class DatasetInfo(Record, frozen=True):
    """What a client learns when it opens a user's Dataset."""

    size: int | None
    identity: str
    stream: bool = False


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


decode_surroundings: Decoder[Surroundings] = Decoder(Surroundings)
decode_info: Decoder[DatasetInfo] = Decoder(DatasetInfo)


def beneath_subsets(dataset: Any) -> tuple[Any, list[Any]]:
    """Return the dataset inside any of torch's Subsets, and their indices, outermost first."""
    subset, layers = getattr(sys.modules.get("torch.utils.data"), "Subset", None), []
    while type(dataset) is subset:
        layers.append(dataset.indices)
        dataset = dataset.dataset
    return dataset, layers
