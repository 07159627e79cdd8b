"""Runs the `__iter__` of a wrapped DataLoader's subclass over the client's batches."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from prefetchd_client.arguments import overrides


def check_wrappable(loader: Any) -> None:
    """Raise TypeError unless the loader's batches all come from DataLoader's own `__iter__`."""
    from torch.utils.data import DataLoader

    if not isinstance(loader, DataLoader):
        raise TypeError(f"wrap takes a DataLoader, not a {type(loader).__name__}.")
    classes = type(loader).__mro__  # Accelerate's loaders only pretend to be DataLoaders.
    below = classes[: classes.index(DataLoader)] if DataLoader in classes else None
    methods = [vars(kind)["__iter__"] for kind in below or () if "__iter__" in vars(kind)]
    if below is None or overrides(loader, "_get_iterator") or not all(map(_calls_super, methods)):
        raise TypeError(
            f"{type(loader).__name__} has its own __iter__, which takes its batches from somewhere "
            "other than super().__iter__(), so a PrefetchClient cannot stand in for it. Use "
            "prefetchd.install(), or wrap the plain DataLoader that it was made from."
        )


def iterate_subclass(loader: Any, batches: Callable[[], Iterator[Any]]) -> Iterator[Any]:
    """Call the loader's `__iter__`, with `batches` in the place of `super().__iter__`."""
    from torch.utils.data import DataLoader

    # Python's method order puts `base` after the subclass, and just before DataLoader.
    base = type("Served", (DataLoader,), {"__iter__": lambda _: batches()})
    twin: Any = object.__new__(type(type(loader).__name__, (type(loader), base), {}))
    object.__setattr__(twin, "__dict__", vars(loader))  # What it sets, the loader has too.
    iterator: Iterator[Any] = iter(twin)
    return iterator


def _calls_super(method: Any) -> bool:
    code = getattr(inspect.unwrap(method), "__code__", None)
    return code is not None and {"super", "__iter__"} <= set(code.co_names)
