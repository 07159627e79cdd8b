"""`install`: has every DataLoader take its batches from the node's pool.

Frameworks subclass and rebuild DataLoaders, and check `isinstance`. So the DataLoader stays, and
only its iterator is replaced, through `DataLoader._get_iterator`, which is private to torch.
"""

from __future__ import annotations

import inspect
import logging
import operator
import os
import warnings
from collections.abc import Callable
from typing import Any, cast

from prefetchd.integrations.environment import InstallOptions, remove_variables
from prefetchd_client.errors import PrefetchError
from prefetchd_client.text import one_line, printable

log = logging.getLogger("prefetchd")


class _Patch:
    """Torch's own methods, and what stands in for them."""

    def __init__(self, options: InstallOptions) -> None:
        from torch.utils.data import dataloader

        self.options = options
        self._said: set[str] = set()
        classes = dataloader.DataLoader, dataloader._BaseDataLoaderIter
        self._loader, self._iterator = cast(Any, classes)
        self._get_iterator, self._init = self._loader._get_iterator, self._iterator.__init__
        # The loaders whose iterators are being made through us, each with any draws made for it.
        self._decided: dict[int, dict[str, Any] | None] = {}

        def _get_iterator(loader: Any) -> Any:
            self._decided[id(loader)] = None
            try:
                served = self._serve(loader)
                return self._get_iterator(loader) if served is None else served
            finally:
                self._decided.pop(id(loader), None)

        def __init__(iterator: Any, loader: Any, *more: Any, **options: Any) -> None:
            if id(loader) not in self._decided and self._wants(loader):
                iterator._shutdown = True  # Or, if this raises, its finalizer would too.
                self._cannot_serve(loader, "it makes an iterator of its own")
            if drawn := self._decided.get(id(loader)):
                vars(iterator).update(drawn)
            else:
                self._init(iterator, loader, *more, **options)

        self._loader._get_iterator, self._iterator.__init__ = _get_iterator, __init__

    def undo(self) -> None:
        self._loader._get_iterator, self._iterator.__init__ = self._get_iterator, self._init

    def _wants(self, loader: Any) -> bool:
        from torch.utils.data import get_worker_info

        if any(
            inspect.getattr_static(part, "prefetchd", True) is False
            for part in (loader, loader.dataset)
        ):
            return False
        # A worker that waited for the pool could hold the very place that it needs.
        return bool(loader.num_workers or self.options.all_loaders) and not get_worker_info()

    def _serve(self, loader: Any) -> Any:
        if not self._wants(loader):
            return None
        from prefetchd.integrations.served_iterator import CannotServe, ServedIterator

        try:
            return ServedIterator(loader, self.options)
        except CannotServe as reason:
            self._cannot_serve(loader, str(reason))
            self._decided[id(loader)] = reason.drawn
            return None

    def _cannot_serve(self, loader: Any, reason: str) -> None:
        from prefetchd.integrations.reporting import report_unserved

        name = f"{type(loader).__name__} of {type(loader.dataset).__name__}"
        if self.options.strict:
            raise PrefetchError(
                f"prefetchd cannot serve the {name}: {reason.rstrip('.')}. Without --strict, it "
                "keeps torch's own workers."
            )
        if name not in self._said:
            self._said.add(name)
            report_unserved(name)
            why = one_line(reason).rstrip(".")
            log.warning("%s", printable(f"prefetchd leaves the {name} to torch's workers: {why}."))


_patch: _Patch | None = None


def install(*, strict: bool = False, all_loaders: bool = False, skip_bad_samples: int = 0) -> None:
    """Serve every DataLoader that has workers from the node's pool, as `prefetchd run` does.

    It holds for iterators made from now on, in this process and in those that it starts. They give
    torch's own batches, bit for bit. To leave one loader to torch, set `loader.prefetchd = False`.
    `uninstall` undoes it.

    Args:
        strict: Whether it is an error if a loader cannot be served, or a worker's state is lost.
            Otherwise one line says so, and the job goes on.
        all_loaders: Whether to serve loaders with `num_workers=0` too. Their random numbers
            then differ from torch's.
        skip_bad_samples: How many different bad samples each loader may replace by others.

    Raises:
        PrefetchError: With `strict`, if this torch is of a kind that prefetchd does not know.

    Example:
        >>> install()
        >>> batches = list(DataLoader(dataset, batch_size=4, num_workers=2))
        >>> uninstall()
    """
    options = InstallOptions(bool(strict), bool(all_loaders), operator.index(skip_bad_samples))
    _apply(options)
    os.environ.update(options.variables(os.environ))


def uninstall() -> None:
    """Undo `install`. Iterators that exist stay as they are, and new ones are torch's own.

    Example:
        >>> uninstall()
    """
    global _patch
    if _patch:
        _patch.undo()
    _patch = None
    remove_variables()


def install_from_environment() -> None:
    if options := InstallOptions.inherited():
        _apply(options)


def _apply(options: InstallOptions) -> None:
    global _patch
    if _patch:
        _patch.options = options
    elif _torch_is_known():
        _patch = _Patch(options)
    else:
        import torch

        text = f"prefetchd does not know the DataLoader of torch {torch.__version__}"
        if options.strict:
            raise PrefetchError(f"{text}. Upgrade prefetchd.")
        warnings.warn(f"{text}, so loaders keep torch's workers. Upgrade prefetchd.", stacklevel=3)


def _torch_is_known() -> bool:
    """Whether all the private names that we rely on are there, with the same arguments."""
    import torch
    from torch.utils.data import dataloader

    def arguments(function: Callable[..., Any]) -> list[str]:
        return list(inspect.signature(function).parameters)

    try:
        base: Any = dataloader._BaseDataLoaderIter
        with torch.device("cpu"):  # Under another default, it would draw on a GPU.
            probe = base(dataloader.DataLoader([0], generator=torch.Generator()))  # type: ignore[arg-type]
        return (
            torch.__version__.startswith("2.")
            and arguments(dataloader.DataLoader._get_iterator) == ["self"]
            and arguments(base._reset) == ["self", "loader", "first_iter"]
            and arguments(base._next_data) == ["self"]
            and {"_sampler_iter", "_base_seed", "_pin_memory"} <= vars(probe).keys()
        )
    except (AttributeError, TypeError):
        return False
