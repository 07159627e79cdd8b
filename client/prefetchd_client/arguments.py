"""A client's arguments. DataLoader's keep its names, so that a real DataLoader can stand in."""

from __future__ import annotations

import functools
import os
import types
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from prefetchd_client.protocol.ordering import Asked
from prefetchd_client.text import brief, means_off

# Frameworks' worker_init_fns that only seed the global generators, by package and name.
_SEEDERS = {
    ("lightning", "pl_worker_init_function"),
    ("lightning_fabric", "pl_worker_init_function"),
    ("transformers", "seed_worker"),
    ("ultralytics", "seed_worker"),
    ("mmengine", "worker_init_fn"),
    ("detectron2", "worker_init_reset_seed"),
    ("yolox", "worker_init_reset_seed"),
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments that DataLoader does not have."""

    shard: bool | tuple[int, int] = False
    even: bool = True
    seed: int | None = None
    group_by_aspect: bool = False
    repeat_threshold: float = 0.0
    device: Any = None
    on_error: Literal["raise", "replace"] = "raise"
    max_errors: int = 100
    socket: str | os.PathLike[str] | None = None
    connect_timeout: float = 30.0
    in_process: bool | None = None
    steps_per_epoch: int | None = None
    end_together: bool = False
    accelerate: bool = True
    weights: Any = None

    def __post_init__(self) -> None:
        if self.on_error not in ("raise", "replace"):
            raise ValueError(f'on_error must be "raise" or "replace", not {brief(self.on_error)}.')
        if not 0 <= self.repeat_threshold <= 1:
            raise ValueError(
                f"repeat_threshold is a share of the images, such as 0.001, and must be from 0 to "
                f"1, not {brief(self.repeat_threshold)}."
            )

        steps = self.steps_per_epoch
        if steps is not None and (type(steps) is not int or steps < 1):
            raise ValueError(
                f"steps_per_epoch must be a positive integer or None, not {brief(steps)}."
            )

    def packed_weights(self) -> bytes:
        """Check any weights, and return a copy of them as float64."""
        if self.weights is None:
            return b""
        if self.repeat_threshold:
            raise ValueError("weights and repeat_threshold both repeat samples. Give only one.")
        given = self.weights
        weights = np.asarray(given.tolist() if hasattr(given, "tolist") else given, np.float64)
        if weights.ndim != 1:
            raise ValueError(f"weights takes a number for each sample, not {list(weights.shape)}.")
        if len(wrong := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
            raise ValueError(f"Sample {wrong[0]} has the weight {weights[wrong[0]]}.")
        if not 0 < weights.sum() < np.inf:
            raise ValueError(f"The weights add up to {weights.sum()}.")
        return weights.tobytes()

    @property
    def accelerates(self) -> bool:
        """Whether workers may speed up a Dataset's library calls. The variable can only say no."""
        return self.accelerate and not means_off(os.environ.get("PREFETCHD_ACCELERATE", ""))

    @property
    def asked(self) -> Asked:
        return Asked(bool(self.group_by_aspect), float(self.repeat_threshold))


@dataclass
class Arguments:
    """DataLoader's arguments. Both samplers are None where the order is the client's own."""

    dataset: Any
    batch_size: int | None
    sampler: Any
    batch_sampler: Any
    num_workers: int
    collate_fn: Any
    pin_memory: bool
    drop_last: bool
    timeout: float
    worker_init_fn: Any
    multiprocessing_context: Any
    generator: Any
    prefetch_factor: int | None
    persistent_workers: bool
    pin_memory_device: str
    in_order: bool

    def check(self, shuffle: bool) -> None:
        size = self.batch_size
        if (self.timeout or 0) < 0 or self.num_workers < 0:
            raise ValueError("timeout and num_workers must not be negative.")
        if size is not None and (isinstance(size, bool) or not isinstance(size, int) or size < 1):
            raise ValueError(f"batch_size must be a positive integer or None, not {brief(size)}.")
        if self.sampler is not None and shuffle:
            raise ValueError("sampler is mutually exclusive with shuffle.")
        if self.batch_sampler is not None:
            if size != 1 or shuffle or self.sampler is not None or self.drop_last:
                raise ValueError(
                    "batch_sampler is mutually exclusive with batch_size, shuffle, sampler and "
                    "drop_last."
                )
            self.batch_size = None
        elif size is None and self.drop_last:
            raise ValueError("batch_size=None is mutually exclusive with drop_last.")

    def add_samplers(self, shuffle: bool, sized: Any) -> None:
        """Make DataLoader's samplers, where a sampler or a generator asks for its order."""
        shuffled = shuffle and self.generator is not None
        if self.batch_sampler is not None or (self.sampler is None and not shuffled):
            return
        from torch.utils.data import BatchSampler, RandomSampler

        if self.sampler is None:
            self.sampler = RandomSampler(sized, generator=self.generator)
        if self.batch_size is not None:
            self.batch_sampler = BatchSampler(self.sampler, self.batch_size, self.drop_last)


def is_batched(arguments: Arguments) -> bool:
    return arguments.batch_size is not None or arguments.batch_sampler is not None


def overrides(arguments: object, method: str) -> bool:
    """Whether this is a wrapped loader whose class has its own version of a method."""
    if isinstance(arguments, Arguments):
        return False
    from torch.utils.data import DataLoader

    return getattr(type(arguments), method) is not getattr(DataLoader, method)


def users_collate(arguments: Arguments) -> Any:
    """Return the user's collate_fn, or None for the default that a DataLoader fills in."""
    function = arguments.collate_fn
    default = "default_collate" if is_batched(arguments) else "default_convert"
    if not isinstance(function, types.FunctionType):
        return function
    name = function.__globals__.get("__name__"), function.__code__.co_name  # `wraps` leaves these.
    return None if name == ("torch.utils.data._utils.collate", default) else function


def users_worker_init(arguments: Arguments) -> Any:
    """Return the user's worker_init_fn, or None for a framework's that only seeds."""
    function = arguments.worker_init_fn
    while isinstance(function, functools.partial):
        function = function.func
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    seeder = (package, getattr(function, "__name__", None)) in _SEEDERS
    return None if seeder else arguments.worker_init_fn


def asks_for_spawn(arguments: Arguments) -> bool:
    """Whether the loader names such a context. The default is no sign: `mp.spawn` changes it."""
    context = arguments.multiprocessing_context
    method = context if isinstance(context, str | None) else context.get_start_method()
    if method not in (None, "fork", "spawn", "forkserver"):
        raise ValueError(
            f'multiprocessing_context must be "fork", "spawn" or "forkserver", not {brief(method)}.'
        )
    return method in ("spawn", "forkserver")


def torchs_context(loader: Arguments) -> Any:
    """Return the context in which a real DataLoader starts its workers, unless that forks them."""
    import torch.multiprocessing

    context = loader.multiprocessing_context or torch.multiprocessing
    return None if context.get_start_method() == "fork" else context
