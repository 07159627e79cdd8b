"""Moves batches to a device through reused pinned buffers, on a side stream.

The ring itself is never the source of an asynchronous copy: torch would not know to keep its lease.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections import deque
from collections.abc import Callable, MutableMapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from prefetchd_client.batches.bundles import ALIGN, Bundles, tensors_of
from prefetchd_client.batches.staging import StagingBuffer

_BUFFERS = 2
_GPU_FILES = ("/dev/nvidiactl", "/dev/nvmap", "/dev/dxg", "/dev/kfd")  # Also Jetson, WSL and ROCm.


def current_accelerator() -> torch.device | None:
    """Return this thread's GPU or the like, if there is one. Asking starts its driver."""
    generic = getattr(torch, "accelerator", None)  # Since torch 2.6.
    if not (generic or torch.cuda).is_available():
        return None
    kind = generic.current_accelerator().type if generic else "cuda"
    return torch.device(kind, getattr(torch, kind).current_device())


def has_gpu_driver() -> bool:
    """Whether CUDA or ROCm may work. Asking torch would start the driver, which spoils forks."""
    return any(map(os.path.exists, _GPU_FILES))


class _CpuEvent:
    """Copies on the CPU are over when they return. Torch 2.1 has no `torch.cpu.Event`."""

    def record(self, stream: Any = None) -> None:
        pass

    wait = synchronize = record


class DeviceMover:
    """Copies one client's batches to its `device`, which it leaves alone until `start`."""

    def __init__(self, device: Any) -> None:
        self.device = device = torch.device(device)
        self._on_cpu = device.type == "cpu"
        if not hasattr(getattr(torch, device.type, None), "Stream"):
            raise ValueError(
                f'device must be "cpu" or an accelerator with streams, such as "cuda" or "xpu", '
                f"not {str(device)!r}. Leave out device=, and move each batch in your loop."
            )
        if device.type == "cuda" and not has_gpu_driver():
            raise self._not_found()
        self._backend: Any = getattr(torch, device.type)
        self._event: Any = _CpuEvent if self._on_cpu else self._backend.Event
        self._side: Any = None
        self._started_in = 0  # A process id.
        self._buffers: deque[StagingBuffer] = deque()  # Those not being filled, oldest first.

    def __reduce__(self) -> Any:
        return DeviceMover, (self.device,)

    def start(self) -> None:
        """Settle on a device. Call it on the loop's thread, once the rank has chosen its GPU."""
        if self._started_in == os.getpid():
            return
        if not self._on_cpu and not self._backend.is_available():
            raise self._not_found()
        if not self._on_cpu and self.device.index is None:
            self.device = torch.device(self.device.type, self._backend.current_device())
        with self._on_device():
            self._side = self._backend.Stream()
        self._buffers = deque(self._new_buffer() for _ in range(_BUFFERS))
        self._started_in = os.getpid()

    def send(self, batch: Any) -> Callable[[], Any]:
        """Start the copies. The result gives the batch, ready for the then current stream."""
        self.start()
        tensors = tensors_of(partial(_map_tensors, batch))
        bundles = Bundles(tensors)
        with self._on_device():
            copies = self._copy(bundles.flats)
            (arrived := self._event()).record(self._side)
        views = bundles.unpack(copies)
        batch = _map_tensors(batch, lambda tensor: views.get(id(tensor), tensor))
        is_whole = all(id(tensor) in views for tensor in tensors)

        def receive() -> Any:
            with self._on_device():
                arrived.wait(current := self._backend.current_stream(self.device))
                if not self._on_cpu:  # Or the next copy could get memory that is being read.
                    for copy in copies:
                        copy.record_stream(current)
                # Sparse tensors and their like move by themselves, on the loop's stream.
                return batch if is_whole else _map_tensors(batch, lambda t: t.to(self.device))

        return receive

    def _on_device(self) -> contextlib.AbstractContextManager[Any]:
        """Make the device current. Otherwise leaving a stream would make a context on GPU 0."""
        return contextlib.nullcontext() if self._on_cpu else self._backend.device(self.device)

    def _new_buffer(self) -> StagingBuffer:
        return StagingBuffer(self._event(), self.device.type)

    def _copy(self, flats: list[Tensor]) -> list[Tensor]:
        try:
            staging = self._buffers.popleft()
        except IndexError:  # Other iterators' threads have them all.
            staging = self._new_buffer()
        try:
            staging.make_room(sum(-(-flat.nbytes // ALIGN) * ALIGN for flat in flats))
            copies, start = [], 0
            with self._backend.stream(self._side):
                for flat in flats:
                    host = staging.memory[start : start + flat.nbytes].view(flat.dtype).copy_(flat)
                    copies.append(host.to(self.device, non_blocking=True, copy=True))
                    start += -(-flat.nbytes // ALIGN) * ALIGN
            return copies
        finally:
            staging.event.record(self._side)
            self._buffers.append(staging)

    def _not_found(self) -> ValueError:
        kind = self.device.type.upper()
        return ValueError(
            f"device is {str(self.device)!r}, but torch finds no {kind} device. Leave out device=, "
            "or run `prefetchd doctor` to see why."
        )


def _map_tensors(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """Apply `change` to each tensor in containers, dataclasses and objects with `to`, in place."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, tuple | list):
        items = [_map_tensors(item, change) for item in value]
        if isinstance(value, PackedSequence):
            items[1] = value.batch_sizes  # Torch insists on these staying on the CPU.
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, MutableMapping):
        for key, item in list(value.items()):
            value[key] = _map_tensors(item, change)
    elif not isinstance(value, type) and (dataclasses.is_dataclass(value) or hasattr(value, "to")):
        slots = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        for name in {*getattr(value, "__dict__", ()), *(field.name for field in slots)}:
            object.__setattr__(value, name, _map_tensors(getattr(value, name), change))
    return value
