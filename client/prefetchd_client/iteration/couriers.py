"""The two things that can be done to a batch ahead of `next()`: `pin_memory=True` and `device=`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data._utils.pin_memory import pin_memory

from prefetchd_client.batches.device import DeviceMover, current_accelerator
from prefetchd_client.datasets.served import Served
from prefetchd_client.iteration.ahead import Receive
from prefetchd_client.protocol.layout import Parts


class Pinner:
    """Pins each batch with DataLoader's own function, which honours a batch's `pin_memory()`.

    `convert` first turns the batch into what a framework takes.
    """

    def __init__(self, convert: Callable[[Any], Any] | None = None) -> None:
        self._convert = convert
        self._device: torch.device | None = None

    def start(self) -> bool:
        self._device = current_accelerator()
        torch.get_num_threads()  # See `_enter_thread`.
        return self._device is not None

    def enter_thread(self) -> None:
        assert self._device is not None
        _enter_thread(self._device)

    def prepare(self, served: Served, parts: Parts) -> Receive:
        batch = served.finish(served.unpack(parts))
        pinned = pin_memory(self._convert(batch) if self._convert else batch)  # type: ignore[no-untyped-call]
        return lambda: pinned


class Mover:
    """Starts each batch's copy to a device. What is computed there waits for the loop's stream."""

    def __init__(self, device: Any) -> None:
        self._mover = DeviceMover(device)

    def start(self) -> bool:
        self._mover.start()
        torch.get_num_threads()  # See `_enter_thread`.
        return True

    def enter_thread(self) -> None:
        _enter_thread(self._mover.device)

    def prepare(self, served: Served, parts: Parts) -> Receive:
        receive = self._mover.send(served.unpack(parts))
        return lambda: served.finish(receive())


def _enter_thread(device: torch.device) -> None:
    """Keep this thread's copies to one core, and its calls off GPU 0, as DataLoader's thread does.

    The count is also the default of any thread that has not yet asked for its own.
    """
    torch.set_num_threads(1)
    if device.type != "cpu":
        getattr(torch, device.type).set_device(device)
