"""Keeps the workers' version of a client's dataset in step with the rank's."""

from __future__ import annotations

import weakref
from typing import Any

from prefetchd_client.arguments import Arguments, is_batched, own_collate, own_worker_init
from prefetchd_client.datasets.builtin import BuiltIn, BuiltInDataset, describe
from prefetchd_client.datasets.lazy import Lazy
from prefetchd_client.datasets.served import OpenDataset, Served
from prefetchd_client.session.launch import Target
from prefetchd_client.session.requests import DaemonSession
from prefetchd_client.wire.datasets import UserCode, beneath_subsets, check_map_style, identity_of
from prefetchd_client.wire.ordering import Asked, Ordering


class CurrentDataset:
    """The dataset that a client serves now. It picks how that reaches workers, and when anew.

    A copy of it, or a pickle, is a new client of the same daemon.
    """

    def __init__(self, arguments: Arguments, dataset: Any, asked: Asked, target: Target) -> None:
        self._arguments, self._asked, self._target = arguments, asked, target
        self.dataset = self._checked(dataset)
        self.session = DaemonSession(target)
        weakref.finalize(self, self.session.close)
        self._open: OpenDataset | None = None

    def __reduce__(self) -> Any:
        return CurrentDataset, (self._arguments, self.dataset, self._asked, self._target)

    @property
    def remote(self) -> bool:
        """Whether only the daemon holds the dataset."""
        whole = isinstance(self.dataset, BuiltIn)  # A Subset's indices are the rank's to change.
        return isinstance(self.dataset, Lazy) or (whole and self._is_built_in(self.dataset))

    @property
    def fixed(self) -> bool:
        """Whether the dataset is the same in every epoch."""
        return self.remote or self._arguments.persistent_workers

    def opened(self) -> OpenDataset:
        with self.session.lock:
            self._open = self._open or self._open_anew(self.dataset)
            return self._open

    def refresh(self) -> None:
        if self._open is None or self.fixed:
            return
        served = self._serve(self.dataset)
        if served.spec != self._open.served.spec:
            self._open = None  # The daemon may free the old one first.
            self._open = OpenDataset(self.session, served)
        elif served.file:
            served.file.close()
            self._open.renew_workers()

    def switch(self, dataset: Any) -> None:
        """If the new dataset cannot be opened, the old one stays."""
        self._open = self._open_anew(self._checked(dataset))
        self.dataset = dataset

    def forget(self) -> None:
        """Send the dataset anew when it is next needed, even if it counts as fixed."""
        self._open = None

    def __len__(self) -> int:
        size = self.opened().served.info.size if self.remote else len(self.dataset)
        if size is None:
            raise TypeError(f"The dataset of {self.dataset!r} has no len().")
        return size

    def identity(self) -> str:
        return self.opened().served.info.identity if self.remote else identity_of(self.dataset)

    def ordering(self) -> Ordering:
        return built_in.ordering if (built_in := self.built_in()) else Ordering()

    def built_in(self) -> BuiltInDataset | None:
        served = self.opened().served if self._is_built_in(self.dataset) else None
        return served if isinstance(served, BuiltInDataset) else None

    def _open_anew(self, dataset: Any) -> OpenDataset:
        opened = OpenDataset(self.session, self._serve(dataset))
        if isinstance(dataset, Lazy):
            dataset._size = opened.served.info.size
        return opened

    def _checked(self, dataset: Any) -> Any:
        if not isinstance(dataset, Lazy):
            check_map_style(dataset)
        if self._asked != Asked() and not self._is_built_in(dataset):
            raise ValueError(
                "group_by_aspect and repeat_threshold need an ImageData, in batches, with no "
                "collate_fn or worker_init_fn. For your own Dataset, pass a batch_sampler."
            )
        return dataset

    def _is_built_in(self, dataset: Any) -> bool:
        """An ImageData that needs the user's code is served as the plain dataset that it is too."""
        given, (dataset, _) = self._arguments, beneath_subsets(dataset)
        plain = isinstance(dataset, BuiltIn) and dataset._is_plain() and is_batched(given)
        return plain and not own_collate(given) and not own_worker_init(given)

    def _serve(self, dataset: Any) -> Served:
        if self._is_built_in(dataset):
            return describe(dataset, self._asked)
        from prefetchd_client.datasets.pickled import PickledDataset

        given = self._arguments
        functions = own_collate(given), own_worker_init(given), is_batched(given)
        if isinstance(dataset, Lazy):
            return PickledDataset(UserCode(repr(dataset), dataset.build, True, *functions))
        return PickledDataset(UserCode(type(dataset).__name__, dataset, False, *functions))
