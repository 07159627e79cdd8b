"""`PrefetchClient`: what a rank iterates over in place of a DataLoader."""

from __future__ import annotations

import operator
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

from prefetchd_client.arguments import Arguments, Options, is_batched, overrides, users_worker_init
from prefetchd_client.datasets.current import CurrentDataset
from prefetchd_client.errors import SampleError
from prefetchd_client.iteration.iterator import EpochIterator
from prefetchd_client.iteration.parts import LoaderParts
from prefetchd_client.iteration.wrapping import check_wrappable, iterate_subclass
from prefetchd_client.order.choice import choose_order
from prefetchd_client.protocol.figures import no_figures

_FIXED = ("dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers")
# The client never reads these after it is made. A subclass or a wrapped loader may have its own.
_READ_ONCE = {"shuffle", *Options.__dataclass_fields__}


class PrefetchClient:
    """A DataLoader whose batches come from the node's one daemon, which starts by itself.

    Iterating gives a `Batch` for `ImageData`, and for any other dataset what DataLoader would.
    DataLoader's attributes, and those of a wrapped loader, are read and set through it. For
    `ImageData` it also has `classes` and `category_ids`, by label.

    Args:
        dataset: An `ImageData`, any Dataset, an `IterableDataset` (a stream), or a `Lazy`.
        batch_size: Samples in a batch, on this rank. None yields them one by one.
        shuffle: Whether each epoch has a new random order.
        sampler: Gives the indices, in place of `shuffle`. It stays in the rank. With `shard`, all
            ranks draw the same epoch from it, and each takes its part.
        batch_sampler: Gives each batch's list of indices.
        num_workers: For a stream, its lanes: how many iterators read it side by side. Otherwise
            the daemon's pool decides, but with `persistent_workers` it grows past the CPUs only
            to this many. With a `worker_init_fn`, or code that calls `get_worker_info()`, there
            are never more workers than this. 0 does not mean `in_process`.
        collate_fn: Makes a batch of a list of samples, in a worker.
        pin_memory: Whether a thread pins each batch ahead, if there is an accelerator.
        drop_last: Whether to leave out a short last batch.
        timeout: Seconds that `next()` waits before it raises `Stalled`. 0 sets no limit.
        worker_init_fn: Called with its number in each new worker.
        multiprocessing_context: "spawn" or "forkserver" pickles the dataset, in place of a fork.
        generator: The torch generator for the seed. With `shuffle`, it gives DataLoader's order.
        prefetch_factor: Ignored: the daemon decides.
        persistent_workers: Whether workers keep the dataset as it was at the first `iter()`.
        pin_memory_device: Ignored.
        in_order: Ignored: batches always come in order.
        shard: True splits each epoch over the ranks of `torch.distributed`, or of `RANK` and
            `WORLD_SIZE`. `(rank, world_size)` names them outright.
        even: Whether all ranks get as many batches, by repeating a few samples or, with
            `drop_last`, dropping them. False gives each sample exactly once, for evaluation.
        seed: Decides order and augmentation. None follows torch's generator, and with `shard`
            rank 0's `torch.manual_seed`.
        group_by_aspect: For `ImageData`: whether each step takes images of similar shape.
        repeat_threshold: For `ImageData`: repeat images whose rarest class is in less than this
            share of the images, as for LVIS.
        device: Where batches arrive, such as "cuda" or "xpu". A thread copies them one batch ahead.
        on_error: "raise" a `SampleError` for a bad sample, or "replace" it by another.
        max_errors: How many different samples may be replaced.
        socket: The daemon's directory. By default `PREFETCHD_SOCKET`, or else one that starts.
        connect_timeout: Seconds to wait for a daemon, at first and after a crash.
        in_process: Compute the same batches on the calling thread, with no daemon, for debuggers
            and profilers. None follows `PREFETCHD_IN_PROCESS`.
        steps_per_epoch: For a stream: every epoch has this many batches. The stream goes on from
            one epoch to the next, and starts again whenever it ends.
        end_together: For a stream: all ranks end the epoch as soon as one has run out.
        accelerate: Whether workers answer a Dataset's library calls with faster code that gives
            the same bytes. `PREFETCHD_ACCELERATE=0` turns it off too.
        weights: A number for each sample. Each epoch then draws as many samples as there are,
            with replacement, in proportion to these.

    Raises:
        ValueError: For arguments that contradict each other.
        DataError: If the dataset cannot be read or sent.
        BudgetError: If it does not fit in the daemon's `--memory`.
        DaemonUnavailable: If no daemon can be reached or started.

    Example:
        >>> loader = PrefetchClient(dataset, batch_size=16, shuffle=True, shard=True)
        >>> for batch in loader:
        ...     pass
    """

    _arguments: Arguments

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        shard: bool | tuple[int, int] = False,
        even: bool = True,
        seed: int | None = None,
        group_by_aspect: bool = False,
        repeat_threshold: float = 0.0,
        device: Any = None,
        on_error: Literal["raise", "replace"] = "raise",
        max_errors: int = 100,
        socket: str | os.PathLike[str] | None = None,
        connect_timeout: float = 30.0,
        in_process: bool | None = None,
        steps_per_epoch: int | None = None,
        end_together: bool = False,
        accelerate: bool = True,
        weights: Any = None,
    ) -> None:
        arguments = Arguments(
            dataset, batch_size, sampler, batch_sampler, num_workers, collate_fn, pin_memory,
            drop_last, timeout, worker_init_fn, multiprocessing_context, generator,
            prefetch_factor, persistent_workers, pin_memory_device, in_order,
        )  # fmt: skip
        arguments.check(bool(shuffle))
        options = Options(
            shard=shard, even=even, seed=seed, group_by_aspect=group_by_aspect,
            repeat_threshold=repeat_threshold, device=device, on_error=on_error,
            max_errors=max_errors, socket=socket, connect_timeout=connect_timeout,
            in_process=in_process, steps_per_epoch=steps_per_epoch, end_together=end_together,
            accelerate=accelerate, weights=weights,
        )  # fmt: skip
        self._start(arguments, bool(shuffle), options)

    @classmethod
    def wrap(cls, loader: Any, **options: Any) -> PrefetchClient:
        """Serve the dataset of a DataLoader that a library built, in its samplers' order.

        Args:
            loader: The DataLoader. Its attributes and a subclass's methods stay reachable,
                and a subclass's `__iter__` runs over the client's batches.
            **options: The constructor's own keywords, from `shard` on.

        Returns:
            A client to use in the DataLoader's place.

        Raises:
            TypeError: If `loader` is no DataLoader, or its `__iter__` does not use DataLoader's.

        Example:
            >>> loader = PrefetchClient.wrap(existing_dataloader, shard=True)
        """
        check_wrappable(loader)
        client = cls.__new__(cls)
        arguments: Any = loader
        client._start(arguments, False, Options(**options))
        return client

    def _start(self, arguments: Arguments, shuffle: bool, options: Options) -> None:
        self._arguments = arguments
        self._dataset = CurrentDataset(arguments, arguments.dataset, options)
        self._order = choose_order(arguments, options, self._dataset, shuffle)
        self._parts = LoaderParts(arguments, options, self._dataset, self._order)
        self._iterators: weakref.WeakSet[EpochIterator] = weakref.WeakSet()
        if self._dataset.remote:
            self._dataset.opened()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_iterators": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _iterators=weakref.WeakSet())

    @property
    def dataset(self) -> Any:
        """The dataset that is being served. `set_dataset` changes it."""
        return self._dataset.dataset

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        return len(self._order)

    def __iter__(self) -> Iterator[Any]:
        """Begin the next epoch, or the one that `set_epoch` or `load_state_dict` named."""
        if overrides(self._arguments, "__iter__"):
            return iterate_subclass(self._arguments, self._begin_epoch)
        return self._begin_epoch()

    def _begin_epoch(self) -> EpochIterator:
        with self._dataset.session.lock:
            self._iterators.add(iterator := EpochIterator(self._parts))
        return iterator

    def set_epoch(self, epoch: int) -> None:
        """Make the next `iter()` begin this epoch, and tell the samplers that have `set_epoch`.

        Args:
            epoch: Its number, from 0. With `seed` it decides the order and the augmentation.

        Example:
            >>> for epoch in range(2):
            ...     loader.set_epoch(epoch)
            ...     batches = list(loader)
        """
        self._order.set_epoch(operator.index(epoch))

    def set_dataset(self, dataset: Any) -> None:
        """Take every batch from the next on from another dataset, on a live iterator too.

        A live epoch goes on with the same indices and seeds, or, if the length has changed, at
        the same place in the new order.

        Args:
            dataset: Any that the constructor takes.

        Raises:
            ValueError: If it has another length, and a sampler was made for the old one.
            DataError: If it cannot be opened. The old one then stays.

        Example:
            >>> loader.set_dataset(ImageData(path, recipes.yolox(640, mosaic=False)))
        """
        with self._dataset.session.lock:
            old = self.dataset
            self._dataset.switch(dataset)
            try:
                self._order.check_new_dataset(old)
            except ValueError:
                self._dataset.switch(old)
                raise
            self._parts.drop_prefetched()
            for iterator in list(self._iterators):
                iterator.follow_new_dataset()

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was yielded.

        Returns:
            Plain data that JSON can hold, which every later release of prefetchd will read.

        Example:
            >>> checkpoint["loader"] = loader.state_dict()
        """
        return self._order.state().to_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next `iter()` go on from a checkpoint, without loading what it skips.

        Args:
            state: What `state_dict()` returned.

        Raises:
            DataError: If it is damaged, or is of other data or another kind of order.

        Example:
            >>> loader.load_state_dict(loader.state_dict())
        """
        self._order.resume(state)

    def stats(self) -> dict[str, float]:
        """How this rank has been served so far.

        Returns:
            Its `batches`, `samples` and `replaced` samples; `seconds` from each epoch's first
            `next()` on; `wait_seconds` inside `next()`; `samples_per_second`; and `waiting`, the
            share of the time that it waited. From the daemon, and 0 until it has sent any: a
            sample's mean `sample_seconds`, of which `blocked_seconds` were spent asleep; its
            `median_seconds` and `slowest_seconds`; `worker_growth` in bytes a sample and
            `rank_growth` in bytes a batch; and the counts of `replaced_workers`, `lost_workers`
            and `evicted_workers`.

        Example:
            >>> line = f"The GPU waited {loader.stats()['waiting']:.0%} of the time"
        """
        figures = (self._dataset.session.figures or no_figures()).for_loggers()
        return self._parts.stats.totals() | {"replaced": len(self.replaced)} | figures

    @property
    def replaced(self) -> list[SampleError]:
        """With `on_error="replace"`, the error of each sample that has been replaced."""
        return list(self._parts.replacements.errors.values())

    @property
    def seed(self) -> int | None:
        """The seed in use. With a sampler and none given, None until `iter()` has drawn one."""
        return self._order.seed

    def close(self) -> None:
        """Leave the daemon, as `with` and garbage collection do. Held batches stay valid.

        Example:
            >>> loader.close()
        """
        self._dataset.session.close()

    def __enter__(self) -> PrefetchClient:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_parts" not in vars(self):
            raise AttributeError(name)
        if name in ("classes", "category_ids") and (built_in := self._dataset.built_in()):
            return list(getattr(built_in.info, name))
        if name in ("sampler", "batch_sampler"):
            return self._order.sampler(name)
        if name == "collate_fn" and self._arguments.collate_fn is None:
            from torch.utils.data import default_collate, default_convert

            return default_collate if is_batched(self._arguments) else default_convert
        if not hasattr(self._arguments, name):
            raise AttributeError(f"'PrefetchClient' object has no attribute {name!r}")
        return getattr(self._arguments, name)

    def __setattr__(self, name: str, value: Any) -> None:
        unread = name in _READ_ONCE and type(self) is PrefetchClient
        if name in _FIXED or (unread and not hasattr(self._arguments, name)):
            advice = " Call set_dataset()." if name == "dataset" else " Make a new one."
            raise ValueError(f"{name} cannot be set after a PrefetchClient is made.{advice}")
        if name.startswith("_") or not hasattr(vars(self).get("_arguments"), name):
            super().__setattr__(name, value)
        else:
            before = self._arguments.collate_fn, users_worker_init(self._arguments)
            setattr(self._arguments, name, value)
            if before != (self._arguments.collate_fn, users_worker_init(self._arguments)):
                self._dataset.forget()
