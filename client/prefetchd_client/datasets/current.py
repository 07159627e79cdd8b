"""Keeps the workers' version of a client's dataset in step with the rank's."""

from __future__ import annotations

import weakref
from typing import Any

from prefetchd_client.arguments import (
    Arguments,
    Options,
    asks_for_spawn,
    is_batched,
    torchs_context,
    users_collate,
    users_worker_init,
)
from prefetchd_client.datasets.builtin import BuiltIn, BuiltInDataset, describe, local_ordering
from prefetchd_client.datasets.lazy import Lazy
from prefetchd_client.datasets.served import OpenDataset, Served
from prefetchd_client.datasets.ways import serve_code
from prefetchd_client.protocol.datasets import DatasetInfo, UserCode
from prefetchd_client.protocol.inspecting import (
    beneath_subsets,
    check_is_dataset,
    identity_of,
    is_stream,
)
from prefetchd_client.protocol.ordering import Asked, Ordering
from prefetchd_client.session.in_process import new_session
from prefetchd_client.session.launch import Target


class SessionOwner:
    """Closes its session when it is garbage. The session never is, while finalizers refer to it."""

    def __init__(self, options: Options) -> None:
        target = Target.of(options.socket, options.connect_timeout)
        self.session = new_session(target, options.in_process)
        weakref.finalize(self, self.session.close)


class CurrentDataset:
    """The dataset that a client serves now. It picks how that reaches workers, and when anew.

    A copy of it, or a pickle, is a new client of the same daemon. With `in_lanes`, its workers
    are to be DataLoader's own in all but their processes.
    """

    def __init__(
        self,
        arguments: Arguments,
        dataset: Any,
        options: Options,
        owner: SessionOwner | None = None,
        in_lanes: bool = False,
    ) -> None:
        self._in_lanes = in_lanes
        self._arguments, self._options, self._asked = arguments, options, options.asked
        self._streams = False  # Whether a Lazy has turned out to be a stream.
        self.dataset = self._checked(dataset)
        self._owner = owner or SessionOwner(options)
        self.session = self._owner.session
        # More workers than asked for would spread what persistent ones cache too thin.
        self.session.most_workers = arguments.num_workers if arguments.persistent_workers else 0
        self.session.shard = None if isinstance(options.shard, bool) else options.shard
        self._open: OpenDataset | None = None

    def __reduce__(self) -> Any:
        return CurrentDataset, (self._arguments, self.dataset, self._options)

    @property
    def remote(self) -> bool:
        """Whether only the daemon holds the dataset."""
        whole = isinstance(self.dataset, BuiltIn)  # A Subset's indices are the rank's to change.
        return isinstance(self.dataset, Lazy) or (whole and self._is_built_in(self.dataset))

    @property
    def fixed(self) -> bool:
        """Whether the same workers may serve the next epoch too."""
        return self.remote or self._arguments.persistent_workers

    @property
    def foreseeable(self) -> bool:
        """Whether the next epoch may be computed early. A fork may be told it in shared memory."""
        return self.fixed and not self.opened().served.spec.from_rank

    def opened(self) -> OpenDataset:
        with self.session.lock:
            self._open = self._open or self._open_anew(self.dataset)
            return self._open

    def for_epoch(self) -> OpenDataset:
        """Return the open dataset for an epoch. Unless workers persist, a fork ends with it."""
        opened = self.opened()
        if (opened.served.spec.from_rank or self._in_lanes) and not self.fixed:
            self._open, opened.for_one_epoch = None, True
        return opened

    def refresh(self) -> None:
        """Open the dataset anew if it, or a function of its recipe, has changed in the rank."""
        functions = isinstance(self.dataset, BuiltIn) and self.dataset._has_functions()
        if (
            self._open is None
            or self._arguments.persistent_workers
            or (self.fixed and not functions)
        ):
            return
        served = self._serve(self.dataset)
        if served.spec != self._open.served.spec:
            self._open = None  # The daemon may free the old one first.
            self._open = OpenDataset(self.session, served)
        elif served.sent:
            served.sent.close()
            self._open.renew_workers()

    def switch(self, dataset: Any) -> None:
        """Serve another dataset. If that cannot be opened, the old one stays."""
        if (
            self.is_stream()
            or is_stream(dataset)
            or _says_stream(opened := self._open_anew(self._checked(dataset)))
        ):
            raise ValueError("set_dataset needs samples by index. For a stream, make a new client.")
        self._open, self.dataset = opened, dataset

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

    def is_stream(self) -> bool:
        if isinstance(self.dataset, Lazy) and not self._streams and _says_stream(self.opened()):
            self._streams = True
            if self._arguments.worker_init_fn is not users_worker_init(self._arguments):
                self.forget()
        return self._streams or is_stream(self.dataset)

    def ordering(self) -> Ordering:
        return built_in.ordering if (built_in := self.built_in()) else local_ordering(self.dataset)

    def mixes(self) -> bool:
        return _mixes(self.dataset)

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
            check_is_dataset(dataset)
        given = self._arguments
        picked = given.sampler is not None or beneath_subsets(dataset)[1]
        if picked and _mixes(dataset) and not is_batched(given):
            raise ValueError(
                "With batch_size=None, the recipe would mix in images that the Subset or sampler "
                "sets aside. Use data.select(indices) or data.random_split() in its place."
            )
        if self._asked != Asked() and not self._is_built_in(dataset):
            raise ValueError(
                "group_by_aspect and repeat_threshold need an ImageData, in batches, with no "
                "collate_fn or worker_init_fn. For your own Dataset, pass a batch_sampler."
            )
        return dataset

    def _is_built_in(self, dataset: Any) -> bool:
        """Return whether this is an `ImageData` that needs none of the user's code to be served."""
        given, (dataset, _) = self._arguments, beneath_subsets(dataset)
        plain = isinstance(dataset, BuiltIn) and dataset._is_plain() and is_batched(given)
        return plain and not users_collate(given) and not users_worker_init(given)

    def _serve(self, dataset: Any) -> Served:
        if self._is_built_in(dataset):
            return describe(dataset, self._asked)
        given, lazy = self._arguments, isinstance(dataset, Lazy)
        name, sent = (repr(dataset), dataset.build) if lazy else (type(dataset).__name__, dataset)
        # A lane's generators are seeded once, so a framework's seeder does count there.
        seeded_once = self._in_lanes or self._streams or is_stream(dataset)
        init = given.worker_init_fn if seeded_once else users_worker_init(given)
        code = UserCode(
            name,
            sent,
            lazy,
            users_collate(given),
            init,
            is_batched(given),
            given.num_workers,
            self._in_lanes,
            accelerate=self._options.accelerates,
        )
        context = torchs_context(given) if self._in_lanes else asks_for_spawn(given)
        return serve_code(code, self.session, context)


def _mixes(dataset: Any) -> bool:
    data = beneath_subsets(dataset)[0]
    return isinstance(data, BuiltIn) and data._mixes()


def _says_stream(opened: OpenDataset) -> bool:
    return isinstance(info := opened.served.info, DatasetInfo) and info.stream
