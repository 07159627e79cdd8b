"""The iterator that a DataLoader gets in place of torch's, once prefetchd is installed."""

from __future__ import annotations

import dataclasses
import functools
import multiprocessing
import weakref
from typing import Any

from msgspec.structs import replace
from torch.utils.data import IterDataPipe
from torch.utils.data.dataloader import _BaseDataLoaderIter

from prefetchd.integrations.environment import InstallOptions
from prefetchd.integrations.reporting import LoaderReporter
from prefetchd_client.arguments import Arguments, Options, users_worker_init
from prefetchd_client.datasets.builtin import BuiltIn
from prefetchd_client.datasets.current import CurrentDataset, SessionOwner
from prefetchd_client.errors import PrefetchError
from prefetchd_client.iteration.iterator import EpochIterator
from prefetchd_client.iteration.parts import LoaderParts
from prefetchd_client.order.borrowed import BorrowedOrder, BorrowedStreamOrder, LanePlan
from prefetchd_client.order.protocol import Order
from prefetchd_client.order.streamed import lane_setup
from prefetchd_client.protocol.failure import summary_of
from prefetchd_client.protocol.inspecting import beneath_subsets

# A loader keeps its session and its counts from one iterator to the next.
_loaders: weakref.WeakKeyDictionary[Any, tuple[SessionOwner, LoaderReporter]] = (
    weakref.WeakKeyDictionary()
)


class CannotServe(Exception):
    """Says why a loader must keep torch's workers.

    `drawn` has the attributes that torch's base class has set, if it got that far. Torch's iterator
    must take them over, or it would draw its seed and start its sampler a second time.
    """

    def __init__(self, reason: str, drawn: dict[str, Any] | None = None) -> None:
        super().__init__(reason)
        self.drawn = drawn


class ServedIterator(_BaseDataLoaderIter):
    """Torch's base class makes every draw and starts the sampler, just as for its own iterators.

    Its workers end when it is dropped, since frameworks shut down only torch's own.
    """

    _workers = ()  # Ultralytics calls `_shutdown_workers` only if this is there.
    _batches: EpochIterator | None = None

    def __init__(self, loader: Any, installed: InstallOptions) -> None:
        if isinstance(loader.dataset, IterDataPipe):
            raise CannotServe("a DataPipe takes its shuffling from the DataLoader's own workers")
        super().__init__(loader)
        drawn, arguments = dict(vars(self)), _arguments_of(loader)
        arguments.pin_memory = self._pin_memory
        options = Options(seed=int(self._base_seed))
        if skipped := installed.skip_bad_samples:
            options = dataclasses.replace(options, on_error="replace", max_errors=skipped)
        try:
            if loader not in _loaders:
                name = type(loader.dataset).__name__
                _loaders[loader] = SessionOwner(options), LoaderReporter(name, options)
            owner, self._reporter = _loaders[loader]
            in_lanes = bool(loader.num_workers)
            dataset = CurrentDataset(arguments, loader.dataset, options, owner, in_lanes)
            dataset.opened()
        except (PrefetchError, TypeError) as error:
            raise CannotServe(summary_of(error), drawn) from None
        self._order = _order_of(arguments, options, dataset, installed.strict)
        self._parts = LoaderParts(arguments, options, dataset, self._order)
        self._reporter.count_for(self._parts)
        self._reset(loader, first_iter=True)

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        """DataLoader calls this for each epoch of persistent workers."""
        if loader.num_workers:  # Without workers, torch starts the sampler only once.
            super()._reset(loader, first_iter)
        if isinstance(self._order, BorrowedOrder):
            self._order.indices = self._sampler_iter
        self._batches = None
        self._batches = EpochIterator(self._parts)
        self._batches.work_ahead()

    def _next_data(self) -> Any:
        if self._batches is None:
            raise StopIteration
        try:
            return next(self._batches)
        finally:
            self._reporter.report()

    def _shutdown_workers(self) -> None:
        """Scripts call this on torch's iterator to free its workers early."""
        batches, self._batches = self._batches, None
        self._parts.drop_prefetched()
        self._parts.dataset.forget()
        if batches is not None:
            batches.close()


def _arguments_of(loader: Any) -> Arguments:
    """Copy a loader's arguments. A reference to the loader would make a cycle."""
    names = (field.name for field in dataclasses.fields(Arguments))
    arguments = Arguments(**{name: getattr(loader, name, None) for name in names})  # type: ignore[arg-type]
    if isinstance(beneath_subsets(loader.dataset)[0], BuiltIn):  # It must give no `Batch` here.
        arguments.collate_fn = functools.partial(loader.collate_fn)
    return arguments


def _order_of(
    arguments: Arguments, options: Options, dataset: CurrentDataset, strict: bool
) -> Order:
    assert options.seed is not None
    setup = lane_setup(max(1, arguments.num_workers), options.seed, dataset)
    if arguments.num_workers and dataset.opened().served.spec.kind != "spawned":
        counter = vars(multiprocessing.process)["_process_counter"]
        numbers = [next(counter) for _ in range(arguments.num_workers)]
        setup = replace(setup, first_process=numbers[0])
    if dataset.is_stream():
        return BorrowedStreamOrder(arguments, options, dataset, setup)
    plan = LanePlan(setup, arguments.persistent_workers, bool(users_worker_init(arguments)), strict)
    return BorrowedOrder(arguments, options, dataset, plan if arguments.num_workers else None)
