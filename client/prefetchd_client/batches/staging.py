"""The pinned host memory through which a batch goes to a device."""

from __future__ import annotations

import mmap
import os
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from prefetchd_client.errors import PrefetchError
from prefetchd_client.text import format_size

_PORTABLE = 1  # cudaHostRegisterPortable

# A fork lacks these pages. If it freed them, it would unmap whatever it has put at their address.
_unforked: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_kept_in_fork: list[mmap.mmap] = []
os.register_at_fork(after_in_child=lambda: _kept_in_fork.extend(_unforked))


class StagingBuffer:
    """Host memory for one batch, and the event after which the device has read it."""

    def __init__(self, event: Any, kind: str) -> None:
        self.event, self._kind = event, kind
        self.memory = torch.empty(0, dtype=torch.uint8, device="cpu")
        self._unpin: Callable[[], object] = lambda: None

    def make_room(self, size: int) -> None:
        """Wait until the device has read the last batch, and grow to this size if need be."""
        self.event.synchronize()
        if size <= len(self.memory):
            return
        with torch.inference_mode(False):  # Or it could never be written outside that mode.
            self.memory = self._allocate(size + size // 8)

    def _allocate(self, size: int) -> Tensor:
        """Return pinned memory. Torch's allocator would round it up, and keep what is outgrown."""
        if self._kind not in ("cpu", "cuda"):  # Only CUDA lets torch pin memory that exists.
            return torch.empty(size, dtype=torch.uint8, device="cpu").pin_memory()
        self._unpin()
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        pages.madvise(mmap.MADV_DONTFORK)  # A fork would copy pinned pages at once.
        _unforked.add(pages)
        memory = torch.frombuffer(pages, dtype=torch.uint8)
        if self._kind == "cuda":
            _pin(memory)
            self._unpin = unpin = weakref.finalize(self, _unpin, memory, self.event, os.getpid())
            unpin.atexit = False
        return memory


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
