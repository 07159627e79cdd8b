"""Compiles the kernels into one object file of C functions, which runs without Numba."""

from __future__ import annotations

from typing import Any, get_type_hints

import numba
from numba import float32, float64, int64, uint8, uint16

from prefetchd.data.kernels.interface import Bytes, Doubles, Kernels, Numbers, Rows, Shorts, Singles
from prefetchd.data.kernels.loops.arrays import unpacker
from prefetchd.data.kernels.loops.colour import hsv
from prefetchd.data.kernels.loops.points import record, splice
from prefetchd.data.kernels.loops.shapes import paint_runs, paste
from prefetchd.data.kernels.loops.shrink import shrink
from prefetchd.data.kernels.machine import SYMBOL, llvm, target_machine

_numba: Any = numba  # Its interface to C has no types.

LOOPS = Kernels(record, splice, shrink, hsv, paste, paint_runs)
_TYPES: dict[object, Any] = {
    Bytes: uint8[::1],
    Shorts: uint16[::1],
    Numbers: int64[::1],
    Singles: float32[::1],
    Doubles: float64[::1],
    Rows: uint8[:, :, :],
}


def _entry(loop: Any) -> Any:
    """A C function of one pointer, to the addresses of the arrays that the loop takes."""
    *hints, _ = get_type_hints(loop.py_func, include_extras=True).values()
    unpack = unpacker([_TYPES[hint] for hint in hints])
    signature = int64(_numba.types.CPointer(int64))
    return _numba.cfunc(signature, error_model="numpy")(lambda arrays: loop(*unpack(arrays)))


def object_code() -> bytes:
    module = llvm.parse_assembly("")
    for name, loop in LOOPS._asdict().items():
        compiled = _entry(loop)
        own = llvm.parse_assembly(compiled.inspect_llvm())
        own.get_function(compiled.native_name).name = SYMBOL.format(name)
        module.link_in(own)
    # With the rest private, LLVM sees that nothing raises, and drops the calls into Python.
    public = {SYMBOL.format(name) for name in Kernels._fields}
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in public:
            value.linkage = "internal"
    machine = target_machine()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    builder.getModulePassManager().run(module, builder)
    # LLVM would end any process that loaded code with a symbol that it cannot find.
    outside = [f.name for f in module.functions if f.is_declaration]
    if needed := [name for name in outside if not name.startswith("llvm.")]:
        raise RuntimeError(f"Numba {numba.__version__} made code that needs {', '.join(needed)}")
    return bytes(machine.emit_object(module))
