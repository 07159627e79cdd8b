"""The checks of `prefetchd doctor` that load batches, from the daemon that a job would use."""

from __future__ import annotations

import statistics
import time
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from prefetchd.cli.doctor.facts import Check, Fact, advise
from prefetchd.integrations.hook import install, uninstall
from prefetchd_client.batches.device import current_accelerator, has_gpu_driver
from prefetchd_client.client import PrefetchClient

BATCH, SIDE, STEPS = 32, 224, 30
STEP_SECONDS = 0.05
MATRIX_SIDE = 4096  # A product of this size keeps a GPU busy for milliseconds.

_WARM_STEPS = 5
_WAIT_SECONDS = 20.0
_SLACK_SECONDS = 0.001


class Patterns(Dataset[tuple[Tensor, int]]):
    """Images that cost almost nothing to make, and that all differ."""

    def __init__(self, batches: int) -> None:
        self._length = batches * BATCH
        generator = torch.Generator().manual_seed(0)
        self._bytes = torch.randint(256, (self._length + 3 * SIDE**2,), generator=generator).byte()

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self._bytes[index : index + 3 * SIDE**2].view(3, SIDE, SIDE), index


def daemon() -> Iterator[Fact]:
    with _client(dataset := Patterns(2)) as loader:
        yield _compared("serves batches", list(loader), dataset)


def gpus() -> Iterator[Fact]:
    if (current := current_accelerator()) is None:
        yield advise(
            "torch finds none" + ", but there is a driver" * has_gpu_driver(),
            has_gpu_driver(),
            f"Check CUDA_VISIBLE_DEVICES, and that nvidia-smi shows a driver new enough for "
            f"this torch ({torch.__version__}).",
        )
        return
    backend = getattr(torch, current.type)
    for index in range(backend.device_count()):
        with backend.device(device := torch.device(current.type, index)):
            yield Fact(f"{device} is {backend.get_device_name(index)}")
            yield _checked_under_load(f"{device} gets pinned batches", device, pin_memory=True)
            yield _checked_under_load(f"{device} gets device= batches", device, device=device)
    yield from _waits(current)


def _client(dataset: Patterns, **options: Any) -> PrefetchClient:
    return PrefetchClient(dataset, BATCH, timeout=_WAIT_SECONDS, connect_timeout=10, **options)


def _checked_under_load(what: str, where: torch.device, /, **options: Any) -> Fact:
    """Compare batches that a busy GPU reads only long after the loop has let them go."""
    matrix, kept = torch.ones(MATRIX_SIDE, MATRIX_SIDE).to(where), []
    with _client(dataset := Patterns(STEPS // 2), **options) as loader:
        for batch in loader:
            for _ in range(8):
                torch.mm(matrix, matrix)
            if "pin_memory" in options:
                if not all(tensor.is_pinned() for tensor in batch):
                    raise RuntimeError("pin_memory=True gave a batch that is not pinned.")
                kept.append([tensor.to(where, non_blocking=True) for tensor in batch])
            else:
                kept.append([tensor.clone() for tensor in batch])
    getattr(torch, where.type).synchronize(where)
    return _compared(what, kept, dataset)


def _compared(what: str, batches: list[list[Tensor]], dataset: Patterns) -> Fact:
    expected = DataLoader(dataset, BATCH)
    wrong = sum(
        not all(map(torch.equal, [tensor.cpu() for tensor in ours], theirs))
        for ours, theirs in zip(batches, expected, strict=True)
    )
    if wrong:
        advice = "Do not train with this, and please report it with this output."
        return Fact(f"{what}, but {wrong} of {len(batches)} are wrong", advice, "failed")
    return Fact(f"{what}, byte for byte")


def _waits(device: torch.device) -> Iterator[Fact]:
    dataset = Patterns(STEPS)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This DataLoader will create")
        loader = DataLoader(dataset, BATCH, num_workers=2, pin_memory=True)
        uninstall()
        usual = _wait_in_a_step(loader, device)
        install(strict=True)
        try:
            waits = {"prefetchd run": _wait_in_a_step(loader, device)}
        finally:
            uninstall()
    with _client(dataset, device=device) as client:
        waits["device="] = _wait_in_a_step(client, device)
    for name, wait in waits.items():
        yield advise(
            f"a step waits {1000 * wait:.2f} ms with {name}, {1000 * usual:.2f} with DataLoader",
            wait > usual + _SLACK_SECONDS,
            "Try again on an idle machine. If it stays so, please report it with this output.",
        )


def _wait_in_a_step(loader: Iterable[Any], device: torch.device) -> float:
    """Return the median seconds from asking for a batch until the device has it."""
    waits, backend = [], getattr(torch, device.type)
    asked = time.perf_counter()
    for images, _ in loader:
        images.to(device, non_blocking=True)
        backend.synchronize(device)
        waits.append(time.perf_counter() - asked)
        time.sleep(STEP_SECONDS)
        asked = time.perf_counter()
    return statistics.median(waits[_WARM_STEPS:])


CHECKS: dict[str, Check] = {"Daemon": daemon, "GPU": gpus}
