"""`Lazy`: a dataset that is built in the daemon alone."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from prefetchd_client.datasets.served import OpenDataset
from prefetchd_client.datasets.ways import serve_code
from prefetchd_client.protocol.datasets import UserCode
from prefetchd_client.session.in_process import new_session
from prefetchd_client.session.launch import Target


class Lazy:
    """A dataset that is built once, in the daemon, and not in each rank.

    The ranks of one job that have equal ones share that single copy. It is built with the global
    generators seeded to 0, so a random split inside it is the same on every node.

    Args:
        factory: The dataset's class, or any function that returns the dataset.
        *args: Its positional arguments, which must be picklable.
        **kwargs: Its keyword arguments, likewise.

    Raises:
        TypeError: If `factory` is a dataset that is already built.

    Example:
        >>> loader = PrefetchClient(Lazy(MyDataset, "train"), batch_size=16, shuffle=True)
    """

    def __init__(self, factory: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        if not callable(factory):
            raise TypeError(
                "Lazy takes the dataset's class and its arguments, as in Lazy(MyDataset, 'train'), "
                f"not a {type(factory).__name__} that is already built."
            )
        self.factory, self.args, self.kwargs = factory, args, kwargs
        self._size: int | None = None

    def __repr__(self) -> str:
        return f"Lazy({getattr(self.factory, '__name__', type(self.factory).__name__)})"

    def __len__(self) -> int:
        """Return the length. If no client has opened the dataset yet, the daemon builds it."""
        if self._size is None:
            with contextlib.closing(new_session(Target.of(None))) as session, session.lock:
                served = serve_code(UserCode(repr(self), self.build, lazy=True), session)
                self._size = OpenDataset(session, served).served.info.size
        if self._size is None:
            raise TypeError(f"The dataset of {self!r} has no len().")
        return self._size

    def __bool__(self) -> bool:
        return True

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_size": None}

    def build(self) -> Any:
        """Build the dataset in this process, and return it.

        Example:
            >>> dataset = Lazy(MyDataset, "train").build()
        """
        return self.factory(*self.args, **self.kwargs)
