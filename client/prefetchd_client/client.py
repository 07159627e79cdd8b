"""`PrefetchClient`: what a rank iterates over in place of a DataLoader."""

from __future__ import annotations

import operator
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

from prefetchd_client.advice import warn_if_unsharded
from prefetchd_client.arguments import Arguments, Options, is_batched, overrides
from prefetchd_client.attachment import Attachment
from prefetchd_client.epochs import Epochs
from prefetchd_client.iteration.iterator import Stream
from prefetchd_client.session.launch import Target
from prefetchd_client.wire.errors import SampleError

_FIXED = ("dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers")


class PrefetchClient:
    """Batches of `dataset`, computed by the node's daemon. docs/client.md has the arguments.

    DataLoader's attributes, and those of a wrapped loader, are read and set through it.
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
        )  # fmt: skip
        self._start(arguments, bool(shuffle), options)

    @classmethod
    def wrap(cls, loader: Any, **options: Any) -> PrefetchClient:
        """Serve a DataLoader's own dataset, in its own samplers' order. Keywords as above."""
        from torch.utils.data import DataLoader

        if not isinstance(loader, DataLoader):
            raise TypeError(f"wrap takes a DataLoader, not a {type(loader).__name__}.")
        if overrides(loader, "__iter__"):
            warnings.warn(
                f"{type(loader).__name__} has its own __iter__, which PrefetchClient does not run. "
                "If a framework made it, wrap the plain DataLoader instead, with shard=True.",
                stacklevel=2,
            )
        client = cls.__new__(cls)
        arguments: Any = loader
        client._start(arguments, False, Options(**options))
        return client

    def _start(self, arguments: Arguments, shuffle: bool, options: Options) -> None:
        self._arguments = arguments
        target = Target.of(options.socket, options.connect_timeout)
        self._attachment = Attachment(arguments, arguments.dataset, options.asked, target)
        if isinstance(arguments, Arguments):
            arguments.add_samplers(shuffle, self._attachment)
        self._epochs = Epochs(arguments, self._attachment, shuffle, options)
        self._warned = options.shard is not False
        if self._attachment.remote:
            self._attachment.binding()

    @property
    def dataset(self) -> Any:
        return self._attachment.dataset

    def __len__(self) -> int:
        return len(self._epochs)

    def __iter__(self) -> Stream:
        if not self._warned:
            self._warned = warn_if_unsharded(self._epochs.shuffle, self._epochs.sampling)
        return self._epochs.begin()

    def set_epoch(self, epoch: int) -> None:
        """Make the next `iter()` begin this epoch, and tell the samplers that have `set_epoch`."""
        self._epochs.set_epoch(operator.index(epoch))

    def set_dataset(self, dataset: Any) -> None:
        """Take every batch from the next on from this dataset, on a live iterator too."""
        self._epochs.set_dataset(dataset)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was yielded, as plain data that JSON can hold."""
        return self._epochs.state().to_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next `iter()` go on from there."""
        self._epochs.resume(state)

    def stats(self) -> dict[str, float]:
        """This rank's `batches`, `samples`, time and `replaced` samples so far."""
        return self._epochs.record.totals() | {"replaced": len(self.replaced)}

    @property
    def replaced(self) -> list[SampleError]:
        """With `on_error="replace"`, the error of each sample that has been replaced."""
        replacements = self._epochs.record.replacements
        return list(replacements.errors.values()) if replacements else []

    @property
    def seed(self) -> int | None:
        """With a sampler and no seed given, None until the first `iter()` has drawn one."""
        return self._epochs.seed

    def close(self) -> None:
        """Leave the daemon. Batches that are still held stay valid."""
        self._attachment.feed.close()

    def __enter__(self) -> PrefetchClient:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_epochs" not in vars(self):
            raise AttributeError(name)
        if name in ("classes", "category_ids") and (described := self._attachment.described()):
            return list(getattr(described.info, name))
        if name in ("sampler", "batch_sampler") and self._epochs.sampling is None:
            return _OwnOrder(self._epochs, batched=name == "batch_sampler")
        if name == "collate_fn" and self._arguments.collate_fn is None:
            from torch.utils.data import default_collate, default_convert

            return default_collate if is_batched(self._arguments) else default_convert
        if not hasattr(self._arguments, name):
            raise AttributeError(f"'PrefetchClient' object has no attribute {name!r}")
        return getattr(self._arguments, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED:
            advice = " Call set_dataset()." if name == "dataset" else ""
            raise ValueError(f"{name} cannot be set after a PrefetchClient is made.{advice}")
        if name.startswith("_") or not hasattr(vars(self).get("_arguments"), name):
            super().__setattr__(name, value)
        else:
            setattr(self._arguments, name, value)
            if name in ("collate_fn", "worker_init_fn"):
                self._attachment.forget()


class _OwnOrder:
    """The client's own order in a sampler's shape, for code that reaches for `loader.sampler`."""

    def __init__(self, epochs: Epochs, batched: bool) -> None:
        self._epochs, self._batched = epochs, batched
        self.set_epoch = epochs.set_samplers_epoch
        if batched:
            self.sampler = _OwnOrder(epochs, batched=False)

    def __getattr__(self, name: str) -> Any:
        if name not in ("batch_size", "drop_last"):
            raise AttributeError(f"The client's own order has no attribute {name!r}")
        return getattr(self._epochs.plan(), name)

    def __len__(self) -> int:
        plan = self._epochs.plan()
        return len(plan if self._batched else plan.positions())

    def __iter__(self) -> Iterator[Any]:
        for step in self._epochs.plan().steps(self._epochs.next):
            yield from [step.indices] if self._batched else step.indices
