"""The iterator that a DataLoader gets in place of torch's, once prefetchd is installed."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import warnings
import weakref
from typing import Any

from torch.utils.data import IterDataPipe
from torch.utils.data.dataloader import _BaseDataLoaderIter

from prefetchd.integrations.reporting import LoaderReporter
from prefetchd_client.arguments import Arguments, Options
from prefetchd_client.datasets.builtin import BuiltIn
from prefetchd_client.datasets.current import CurrentDataset, SessionOwner
from prefetchd_client.errors import DifferenceWarning, PrefetchError
from prefetchd_client.iteration.iterator import EpochIterator
from prefetchd_client.iteration.parts import LoaderParts
from prefetchd_client.order.borrowed import BorrowedOrder, BorrowedStreamOrder
from prefetchd_client.protocol.datasets import beneath_subsets

# A loader keeps its connection and its counts from one iterator to the next.
_loaders: weakref.WeakKeyDictionary[Any, tuple[SessionOwner, LoaderReporter]] = (
    weakref.WeakKeyDictionary()
)


class CannotServe(Exception):
    """Says why a loader must keep torch's workers. Nothing has been drawn from any generator."""


class ServedIterator(_BaseDataLoaderIter):
    """Torch's base class makes every draw and starts the sampler, just as for its own iterators.

    Its workers end when it is dropped, since frameworks shut down only torch's own.
    """

    _workers = ()  # Ultralytics calls `_shutdown_workers` only if this is there.

    def __init__(self, loader: Any) -> None:
        arguments, options = _arguments_of(loader), Options()
        if loader not in _loaders:
            _loaders[loader] = SessionOwner(options), LoaderReporter(type(loader.dataset).__name__)
        owner, self._reporter = _loaders[loader]
        dataset = _open(arguments, options, owner)
        super().__init__(loader)
        if not inspect.isgeneratorfunction(getattr(self._index_sampler, "__iter__", None)):
            dataset.forget()  # The sampler has run, and torch's workers would see what it changed.
            dataset.opened()
        arguments.pin_memory = self._pin_memory
        kind = BorrowedStreamOrder if dataset.is_stream() else BorrowedOrder
        self._order = kind(
            arguments, dataclasses.replace(options, seed=int(self._base_seed)), dataset
        )
        self._parts = LoaderParts(arguments, options, dataset, self._order)
        self._parts.stats = self._reporter.stats
        self._reset(loader, first_iter=True)

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        """DataLoader calls this for each epoch of persistent workers."""
        if loader.num_workers:  # Without workers, torch starts the sampler only once.
            super()._reset(loader, first_iter)
        self._batches: Any = iter(())  # The last epoch's requests go first.
        if isinstance(self._order, BorrowedOrder):
            self._order.indices = self._sampler_iter
        self._batches = EpochIterator(self._parts)

    def _next_data(self) -> Any:
        try:
            return next(self._batches)
        finally:
            self._reporter.report()

    def _shutdown_workers(self) -> None:
        """Scripts call this on torch's iterator to free its workers early."""
        self._batches = iter(())
        self._parts.drop_prefetched()
        self._parts.dataset.forget()


def _arguments_of(loader: Any) -> Arguments:
    """A copy, since an iterator that referred to its loader would outlive it until a collection."""
    names = (field.name for field in dataclasses.fields(Arguments))
    arguments = Arguments(**{name: getattr(loader, name, None) for name in names})  # type: ignore[arg-type]
    if isinstance(beneath_subsets(loader.dataset)[0], BuiltIn):  # It must give no `Batch` here.
        arguments.collate_fn = functools.partial(loader.collate_fn)
    return arguments


def _open(arguments: Arguments, options: Options, owner: SessionOwner) -> CurrentDataset:
    """Before anything is drawn, so that torch can still take over."""
    if isinstance(arguments.dataset, IterDataPipe):
        raise CannotServe("a DataPipe takes its shuffling from the DataLoader's own workers")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", DifferenceWarning)
            dataset = CurrentDataset(arguments, arguments.dataset, options, owner)
            dataset.opened()
    except (PrefetchError, DifferenceWarning, TypeError) as error:
        raise CannotServe(str(error)) from None
    return dataset
