"""Runs object code in this process, by llvmlite, which takes a seventh of Numba's memory."""

from __future__ import annotations

import ctypes
import importlib
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefetchd.data.kernels.interface import Kernels

llvm: Any = importlib.import_module("llvmlite.binding")

SYMBOL = "prefetchd_{}"
OBJECT_HEAD = object.__basicsize__
"""The bytes that every Python object begins with."""


def describe() -> tuple[str, str, str]:
    """The system, the processor and its features: code made for others may not run here."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


def target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, cpu, features = describe()
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, jit=True)


def link(code: bytes) -> Kernels:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    addresses = {name: engine.get_function_address(SYMBOL.format(name)) for name in Kernels._fields}
    engine.detach()  # It owns the code, which must last as long as the process.

    def kernel(name: str) -> Callable[..., int]:
        function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)(addresses[name])

        def call(*arrays: NDArray[np.generic]) -> int:
            """The kernel reads the arrays' own headers, which is far quicker than asking NumPy."""
            result: int = function(struct.pack(f"{len(arrays)}Q", *map(id, arrays)))
            return result

        return call

    return Kernels(*map(kernel, Kernels._fields))
