"""Moves batches to a device through reused pinned buffers, on a side stream.

The ring itself is never the source of an asynchronous copy: torch would not know to keep its lease.
"""

from __future__ import annotations

import contextlib
import dataclasses
import mmap
import os
import weakref
from collections import deque
from collections.abc import Callable, MutableMapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence
from torch.utils.data._utils.pin_memory import pin_memory

from prefetchd_client.errors import PrefetchError
from prefetchd_client.text import format_size

_ALIGN = 256
_BUFFERS = 2
_GPU_FILES = ("/dev/nvidiactl", "/dev/nvmap", "/dev/dxg", "/dev/kfd")  # Also Jetson, WSL and ROCm.
_PORTABLE = 1  # cudaHostRegisterPortable

# A fork lacks these pages. If it freed them, it would unmap whatever it has put at their address.
_unforked: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_kept_in_fork: list[mmap.mmap] = []
os.register_at_fork(after_in_child=lambda: _kept_in_fork.extend(_unforked))


def pinned(batch: Any) -> Any:
    """What `pin_memory=True` does."""
    return pin_memory(batch) if torch.cuda.is_available() else batch  # type: ignore[no-untyped-call]


class _CpuEvent:
    """Copies on the CPU are over when they return. Torch 2.1 has no `torch.cpu.Event`."""

    def record(self, stream: Any = None) -> None:
        pass

    wait = synchronize = record


class _StagingBuffer:
    """Host memory for one batch, and the event after which the device has read it."""

    def __init__(self, event: Any, pin: bool) -> None:
        self.event, self._pin = event, pin
        self.memory = torch.empty(0, dtype=torch.uint8, device="cpu")
        self._unpin: Callable[[], object] = lambda: None

    def make_room(self, size: int) -> None:
        """Torch's pinned allocator would round up to a power of two, and keep what is outgrown."""
        self.event.synchronize()
        if size <= len(self.memory):
            return
        self._unpin()
        pages = mmap.mmap(-1, size + size // 8, mmap.MAP_PRIVATE)
        pages.madvise(mmap.MADV_DONTFORK)  # A fork would copy pinned pages at once.
        _unforked.add(pages)
        with torch.inference_mode(False):  # Or it could never be written outside that mode.
            self.memory = memory = torch.frombuffer(pages, dtype=torch.uint8)
        if self._pin:
            _pin(memory)
            self._unpin = unpin = weakref.finalize(self, _unpin, memory, self.event, os.getpid())
            unpin.atexit = False


def _pin(memory: Tensor) -> None:
    cuda: Any = torch.cuda
    try:
        cuda.check_error(cuda.cudart().cudaHostRegister(memory.data_ptr(), len(memory), _PORTABLE))
    except cuda.CudaError as error:
        raise PrefetchError(
            f"Cannot pin {format_size(len(memory))} for a batch: {error}. Leave out device=, and "
            "move each batch in your loop."
        ) from None


def _unpin(memory: Tensor, event: Any, owner: int) -> None:
    if os.getpid() == owner:
        cuda: Any = torch.cuda
        with cuda.device(event.device):
            event.synchronize()
            cuda.cudart().cudaHostUnregister(memory.data_ptr())


class DeviceMover:
    """Copies one client's batches to its `device`. It leaves CUDA alone until the first batch."""

    def __init__(self, device: Any) -> None:
        self._device = device = torch.device(device)
        if device.type not in ("cpu", "cuda"):
            raise ValueError(
                f'device must be "cpu" or a CUDA device, not {str(device)!r}. For any other, leave '
                "out device=, and move each batch in your loop."
            )
        self._cuda = device.type == "cuda"
        # Asking torch would start the driver, after which no fork could use it.
        if self._cuda and not any(map(os.path.exists, _GPU_FILES)):
            raise self._no_gpu()
        self._backend: Any = torch.cuda if self._cuda else torch.cpu
        self._event: Any = torch.cuda.Event if self._cuda else _CpuEvent
        self._side: Any = None
        self._buffers: deque[_StagingBuffer] = deque()

    def __reduce__(self) -> Any:
        return DeviceMover, (self._device,)

    def send(self, batch: Any) -> Callable[[], Any]:
        """Start the copies. The result gives the batch, ready for the then current stream."""
        if self._side is None:
            self._start()
        sources: dict[int, Tensor] = {}
        batch = _map_tensors(batch, lambda tensor: sources.setdefault(id(tensor), tensor))
        with self._on_device():
            moved = self._copy({key: own for key, own in sources.items() if _is_plain(own)})
            (arrived := self._event()).record(self._side)
            batch = _map_tensors(batch, lambda own: moved.get(id(own), own).to(self._device))

        def receive() -> Any:
            with self._on_device():
                arrived.wait(current := self._backend.current_stream(self._device))
                if self._cuda:  # Or their memory could go to the next copy while it is being read.
                    for tensor in moved.values():
                        tensor.record_stream(current)
            return batch

        return receive

    def _start(self) -> None:
        """At the first batch, by when a rank has chosen its GPU."""
        if self._cuda and not torch.cuda.is_available():
            raise self._no_gpu()
        if self._cuda and self._device.index is None:
            self._device = torch.device("cuda", torch.cuda.current_device())
        with self._on_device():
            self._side = self._backend.Stream()
        self._buffers += (_StagingBuffer(self._event(), self._cuda) for _ in range(_BUFFERS))

    def _on_device(self) -> contextlib.AbstractContextManager[Any]:
        """Or leaving a stream's context would make a CUDA context on the current GPU, often 0."""
        return torch.cuda.device(self._device) if self._cuda else contextlib.nullcontext()

    def _copy(self, sources: dict[int, Tensor]) -> dict[int, Tensor]:
        staging = self._buffers[0]
        self._buffers.rotate()
        sizes = [-(-source.nbytes // _ALIGN) * _ALIGN for source in sources.values()]
        staging.make_room(sum(sizes))
        hosts = staging.memory[: sum(sizes)].split(sizes) if sizes else ()  # type: ignore[no-untyped-call]
        try:
            with self._backend.stream(self._side):
                pairs = zip(sources.items(), hosts, strict=True)
                return {key: self._copy_through(host, source) for (key, source), host in pairs}
        finally:
            staging.event.record(self._side)

    def _copy_through(self, host: Tensor, source: Tensor) -> Tensor:
        plain = source.as_subclass(Tensor)
        there = torch.empty_like(plain, device=self._device)
        if plain.numel():
            host = host.view(plain.dtype).as_strided(there.shape, there.stride()).copy_(plain)
            there.copy_(host, non_blocking=True)
        if type(source) is not Tensor:
            there = there.as_subclass(type(source))
        vars(there).update(vars(source))
        return there

    def _no_gpu(self) -> ValueError:
        return ValueError(
            f"device is {str(self._device)!r}, but torch finds no CUDA device. Leave out device=, "
            "or check nvidia-smi and that this torch is built for CUDA."
        )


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
