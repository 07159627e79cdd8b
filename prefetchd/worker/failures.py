"""Turns an error in a batch into what the rank is told."""

from __future__ import annotations

import os
import re
import sys

from msgspec.structs import replace

from prefetchd.producer import Producer
from prefetchd_client.pickling.walk import walk
from prefetchd_client.protocol.datasets import UserCode
from prefetchd_client.protocol.failure import Failure

_NO_CUDA = re.compile(
    "CUDA in forked subprocess|CUDA error: initialization|No CUDA GPUs|no NVIDIA driver"
)


def failure_of(
    error: BaseException, slot: int | None, file: str | None, producer: Producer
) -> Failure:
    """`file` is the one that the producer named. Else the error may name one."""
    named = getattr(error, "filename", None)
    if not file and isinstance(named, str | bytes | os.PathLike):
        file = os.fsdecode(named)
    failure = Failure.of(error, "sample", slot, file)
    if _NO_CUDA.search(failure.message) and (code := getattr(producer, "code", None)):
        return replace(failure, message=f"{failure.message}\n{_cuda_advice(code)}")
    return failure


def _cuda_advice(code: UserCode) -> str:
    tensor = sys.modules["torch"].Tensor
    tensors = ((path, part) for path, part in walk(code.roots()) if issubclass(type(part), tensor))
    held = (path for path, part in tensors if getattr(part, "is_cuda", False))
    cause = f"{path} is on a GPU" if (path := next(held, None)) else "This code uses CUDA"
    return (
        f"{cause}, and workers have only the CPU. Keep the dataset's tensors there, and pass "
        "device= to have batches moved. To use CUDA in it all the same, pass in_process=True."
    )
