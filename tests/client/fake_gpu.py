"""A stand-in for two GPUs, as CUDA's and torch's documentation describe them.

Pinning takes time. A copy from pinned memory that need not block is only queued on the current
stream, and its result holds garbage until something has waited for it. So a missing wait, or a
host buffer that is reused too soon, gives wrong bytes. Each thread has its own current device,
which is 0 at first, and its own current streams.
"""

import contextlib
import threading
import time
from collections import deque, namedtuple
from types import SimpleNamespace

import torch

from prefetchd_client.batches import device as device_module
from prefetchd_client.batches import staging
from prefetchd_client.iteration.ahead import PreparedParts
from tests.support import wait_until

Call = namedtuple("Call", "thread current_device stream blocks")
THREAD = "prefetchd-ahead"


def wait_until_prepared(iterator):
    """Stands for a training step that outlasts the loading of the next batch."""
    batches = getattr(iterator, "_batches", iterator)

    def is_prepared():
        with batches._session.lock:
            answer = next(batches._queue.upcoming()).answer
        return isinstance(answer, PreparedParts) and not answer.outcome.empty()

    wait_until(is_prepared)


class FakeStream:
    def __init__(self, device):
        self.device, self.queued, self.done = device, deque(), 0

    def run_to(self, count):
        while self.done < count:
            self.queued.popleft()()
            self.done += 1


class FakeGpu:
    """Takes the place of `torch.cuda`, or of another accelerator's module, until `patch` ends."""

    def __init__(self, patch, kind="cuda", seconds_per_mib=0.0):
        self.kind, self._seconds_per_mib = kind, seconds_per_mib
        self.pins, self.copies, self.recorded, self.contexts = [], [], [], set()
        self._pinned = []  # (start, end, something that keeps the addresses taken)
        self._local, self._lock = threading.local(), threading.RLock()
        self._defaults = [FakeStream(torch.device(kind, index)) for index in range(2)]
        self._streams = [*self._defaults]
        self._real_to = torch.Tensor.to
        runtime = SimpleNamespace(cudaHostRegister=self._register, cudaHostUnregister=lambda _: 0)
        functions = {
            "is_available": lambda: True,
            "device_count": lambda: 2,
            "get_device_name": lambda device=None: "Stand-in",
            "Stream": self._new_stream,
            "Event": lambda: FakeEvent(self),
            "cudart": lambda: runtime,
            "check_error": lambda _: None,
        }
        names = "current_device", "set_device", "device", "stream", "current_stream", "synchronize"
        for name, function in (functions | {name: getattr(self, name) for name in names}).items():
            patch.setattr(getattr(torch, kind), name, function, raising=False)
        patch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device(kind))
        patch.setattr(torch.accelerator, "current_device_index", self.current_device)
        patch.setattr(torch.accelerator, "set_device_index", self.set_device)
        patch.setattr(torch.Tensor, "to", lambda *given, **more: self._to(*given, **more))
        patch.setattr(torch.Tensor, "pin_memory", lambda tensor: self._pin(tensor))
        patch.setattr(torch.Tensor, "is_pinned", lambda tensor: self._is_pinned(tensor))
        patch.setattr(torch.Tensor, "record_stream", lambda _, on: self.recorded.append(on))
        patch.setattr(device_module, "_GPU_FILES", ["/dev/null"])
        patch.setattr(staging, "_unpin", lambda _, event, pid: event.synchronize())

    def current_device(self):
        return getattr(self._local, "index", 0)

    def set_device(self, device):
        self._local.index = device if isinstance(device, int) else torch.device(device).index

    @contextlib.contextmanager
    def device(self, device):
        before = self.current_device()
        self.set_device(device)
        try:
            yield
        finally:
            self.set_device(before)

    def current_stream(self, device=None):
        index = self.current_device() if device is None else device.index
        return vars(self._local).get(f"stream{index}", self._defaults[index])

    @contextlib.contextmanager
    def stream(self, stream):
        self.contexts.add(self.current_device())  # Leaving selects the stream that was current.
        name, before = f"stream{stream.device.index}", self.current_stream(stream.device)
        setattr(self._local, name, stream)
        try:
            yield
        finally:
            setattr(self._local, name, before)

    def synchronize(self, device=None):
        with self._lock:
            for stream in self._streams:
                stream.run_to(stream.done + len(stream.queued))

    def _new_stream(self):
        self._streams.append(stream := FakeStream(torch.device(self.kind, self.current_device())))
        return stream

    def _note(self, calls, stream=None, blocks=True):
        calls.append(Call(threading.current_thread().name, self.current_device(), stream, blocks))

    def _register(self, address, size, flags):
        self.contexts.add(self.current_device())
        self._pinned.append((address, address + size, list(staging._unforked)))

    def _is_pinned(self, tensor):
        address = tensor.untyped_storage().data_ptr()
        return any(start <= address < end for start, end, _ in self._pinned)

    def _pin(self, tensor):
        self.contexts.add(self.current_device())
        self._note(self.pins)
        time.sleep(self._seconds_per_mib * tensor.nbytes / 2**20)
        pinned = tensor.clone()
        self._pinned.append((pinned.data_ptr(), pinned.data_ptr() + pinned.nbytes, pinned))
        return pinned

    def _to(self, tensor, *given, non_blocking=False, **more):
        if not (given and str(given[0]).startswith(self.kind)):
            return self._real_to(tensor, *given, non_blocking=non_blocking, **more)
        device = torch.device(given[0])
        stream = self.current_stream(None if device.index is None else device)
        blocks = not (non_blocking and self._is_pinned(tensor))
        self._note(self.copies, stream, blocks)
        if blocks:
            return tensor.clone()
        there = torch.full_like(tensor, 77)
        with self._lock:
            stream.queued.append(lambda: there.copy_(tensor))
        return there


class FakeEvent:
    def __init__(self, gpu):
        self._gpu, self._stream, self._count = gpu, None, 0

    def record(self, stream):
        with self._gpu._lock:
            self._stream, self._count = stream, stream.done + len(stream.queued)

    def synchronize(self):
        with self._gpu._lock:
            if self._stream:
                self._stream.run_to(self._count)

    def wait(self, stream):
        """The CPU computes in that stream's place, so it is the CPU that must wait."""
        assert stream is self._gpu.current_stream(self._stream.device)
        self.synchronize()
