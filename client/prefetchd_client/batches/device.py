"""Moves batches to a device through reused pinned buffers, on a side stream.

The ring itself is never the source of an asynchronous copy: torch would not know to keep its lease.
"""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Callable, MutableMapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

_ALIGN = 256
_BUFFERS = 2


@dataclasses.dataclass
class _Staging:
    """One batch's host memory, and the event after which the device has read it."""

    memory: Tensor
    event: Any
    used: int = 0


class Mover:
    def __init__(self, device: Any) -> None:
        device = torch.device(device)
        if device.type not in ("cpu", "cuda"):
            raise ValueError(f'device must be "cpu" or a CUDA device, not {str(device)!r}.')
        self._cuda = device.type == "cuda"
        if self._cuda and not torch.cuda.is_available():
            raise ValueError(f"device is {str(device)!r}, but torch finds no CUDA device.")
        self._device = device
        self._backend: Any = torch.cuda if self._cuda else torch.cpu
        self._side: Any = None
        self._buffers: deque[_Staging] = deque()

    def __reduce__(self) -> Any:
        return Mover, (self._device,)

    def send(self, batch: Any) -> Callable[[], Any]:
        """Start the copies. The result gives the batch, ready for the then current stream."""
        if self._side is None:
            self._start()
        staging = self._buffers[0]
        self._buffers.rotate()
        staging.event.synchronize()
        staging.used = 0
        moved: dict[int, tuple[Tensor, Tensor]] = {}  # With its source, so that the id stays taken.

        def move(tensor: Tensor) -> Tensor:
            if not _is_plain(tensor):
                return tensor.to(self._device)
            if id(tensor) not in moved:
                moved[id(tensor)] = tensor, self._move(tensor, staging)
            return moved[id(tensor)][1]

        try:
            batch = _map_tensors(batch, move)
        finally:
            staging.event.record(self._side)
        (arrived := self._backend.Event()).record(self._side)
        tensors = [tensor for _, tensor in moved.values()]
        moved.clear()

        def receive() -> Any:
            current = self._backend.current_stream(self._device)
            arrived.wait(current)
            if self._cuda:  # Or their memory could go to the next copy while the model reads it.
                for tensor in tensors:
                    tensor.record_stream(current)
            return batch

        return receive

    def _start(self) -> None:
        """At the first batch, by when a rank has chosen its GPU."""
        if self._cuda and self._device.index is None:
            self._device = torch.device("cuda", torch.cuda.current_device())
        self._side = self._backend.Stream(self._device) if self._cuda else self._backend.Stream()
        self._buffers += (_Staging(self._host(0), self._backend.Event()) for _ in range(_BUFFERS))

    def _move(self, tensor: Tensor, staging: _Staging) -> Tensor:
        plain = tensor.as_subclass(Tensor)
        size = -(-plain.nbytes // _ALIGN) * _ALIGN
        if staging.used + size > len(staging.memory):
            # Torch keeps pinned memory of its own until the copies from it have ended.
            staging.memory, staging.used = self._host(2 * (staging.used + size)), 0
        host = staging.memory[staging.used : staging.used + size].view(plain.dtype)
        staging.used += size
        with self._backend.stream(self._side):
            there = torch.empty_like(plain, device=self._device)
            host = host.as_strided(there.shape, there.stride()).copy_(plain)
            there.copy_(host, non_blocking=True)
        if type(tensor) is not Tensor:
            there = there.as_subclass(type(tensor))
        vars(there).update(vars(tensor))
        return there

    def _host(self, size: int) -> Tensor:
        return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=self._cuda)


def _is_plain(tensor: Tensor) -> bool:
    special = tensor.is_quantized or tensor.is_nested or tensor.requires_grad
    return tensor.layout == torch.strided and tensor.is_cpu and not special


def _map_tensors(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """Through containers, dataclasses and objects with a `to` method. It may change them."""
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
