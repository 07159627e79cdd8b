"""Keeps the daemon's copy of a client's dataset in step with the rank's."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

from prefetchd_client.arguments import Arguments, is_batched, own_collate
from prefetchd_client.binding import Binding
from prefetchd_client.datasets.builtin import BuiltIn, BuiltInDataset, beneath_subsets, describe
from prefetchd_client.datasets.lazy import Lazy
from prefetchd_client.session.launch import Target
from prefetchd_client.session.requests import DaemonSession
from prefetchd_client.wire.datasets import check_map_style, identity_of
from prefetchd_client.wire.ordering import Asked

if TYPE_CHECKING:
    from prefetchd_client.datasets.snapshot import Snapshot


class Attachment:
    """A copy of it, or a pickle, is a new client of the same daemon."""

    def __init__(self, arguments: Arguments, dataset: Any, asked: Asked, target: Target) -> None:
        self._arguments, self.asked, self._target = arguments, asked, target
        self.dataset = self._checked(dataset)
        self.feed = DaemonSession(target)
        weakref.finalize(self, self.feed.close)
        self._binding: Binding[BuiltInDataset | Snapshot] | None = None

    def __reduce__(self) -> Any:
        return Attachment, (self._arguments, self.dataset, self.asked, self._target)

    @property
    def remote(self) -> bool:
        """Whether only the daemon holds the dataset."""
        whole = isinstance(self.dataset, BuiltIn)  # A Subset's indices are the rank's to change.
        return isinstance(self.dataset, Lazy) or (whole and self._is_built_in(self.dataset))

    @property
    def fixed(self) -> bool:
        """Whether the dataset is the same in every epoch."""
        return self.remote or self._arguments.persistent_workers

    def binding(self, refresh: bool = False) -> Binding[BuiltInDataset | Snapshot]:
        """With `refresh`, a dataset that may have changed is looked at again."""
        with self.feed.lock:
            if self._binding is None or (refresh and not self.fixed):
                served = self._serve(self.dataset)
                if self._binding is None or served.spec != self._binding.served.spec:
                    self._binding = None  # The daemon may free the old one first.
                    self._binding = Binding(self.feed, served)
                elif served.file:
                    served.file.close()
                    self._binding.renew_workers()
            return self._binding

    def switch(self, dataset: Any) -> None:
        """If the new dataset cannot be opened, the old one stays."""
        self._binding = Binding(self.feed, self._serve(self._checked(dataset)))
        self.dataset = dataset

    def forget(self) -> None:
        """Send the dataset anew when it is next needed, even if it counts as fixed."""
        self._binding = None

    def __len__(self) -> int:
        size = self.binding().served.info.size if self.remote else len(self.dataset)
        if size is None:
            raise TypeError(f"The dataset of {self.dataset!r} has no len().")
        return size

    def identity(self) -> str:
        if not self.remote:
            return identity_of(self.dataset)
        return self.binding().served.info.identity

    def described(self) -> BuiltInDataset | None:
        served = self.binding().served if self._is_built_in(self.dataset) else None
        return served if isinstance(served, BuiltInDataset) else None

    def _checked(self, dataset: Any) -> Any:
        if not isinstance(dataset, Lazy):
            check_map_style(dataset)
        if self.asked != Asked() and not self._is_built_in(dataset):
            raise ValueError(
                "group_by_aspect and repeat_threshold need an ImageData, in batches, with no "
                "collate_fn or worker_init_fn. For your own Dataset, pass a batch_sampler."
            )
        return dataset

    def _is_built_in(self, dataset: Any) -> bool:
        """An ImageData that needs the user's code is served as the plain dataset that it is too."""
        given, (dataset, _) = self._arguments, beneath_subsets(dataset)
        plain = isinstance(dataset, BuiltIn) and dataset._is_plain() and is_batched(given)
        return plain and not own_collate(given) and not given.worker_init_fn

    def _serve(self, dataset: Any) -> BuiltInDataset | Snapshot:
        if self._is_built_in(dataset):
            return describe(dataset, self.asked)
        from prefetchd_client.datasets.snapshot import Snapshot

        given = self._arguments
        return Snapshot(dataset, own_collate(given), given.worker_init_fn, is_batched(given))
