"""Machine instructions that Python has no way to ask for, as Numba intrinsics."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import Any, cast

import numba
from numba import int64, uint8, void

from prefetchd.data.kernels.interface import Bytes, Shorts

_numba: Any = numba  # Its extension interface has no types.
ir: Any = importlib.import_module("llvmlite.ir")


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """To the word at an index of an array. Bounds checks, if on, cover both ends."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    index = arguments[1]
    if context.enable_boundscheck:
        for end in (
            index,
            builder.add(index, index.type(64 // signature.args[0].dtype.bitwidth - 1)),
        ):
            _numba.core.cgutils.do_boundscheck(context, builder, end, array.nitems)
    return builder.bitcast(builder.gep(array.data, [index]), index.type.as_pointer())


def _ordered(builder: Any, array: Any, word: Any) -> Any:
    return builder.bswap(word) if array.dtype == uint8 and sys.byteorder == "little" else word


def _load(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _pointer(context, builder, signature, arguments)
        return _ordered(builder, array, builder.load(pointer, align=1))

    return int64(array, int64), generate


def _load_lanes(typing: Any, array: Any, index: Any) -> Any:
    signature, load = _load(typing, array, index)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        """Through empty assembly, or LLVM would join several into a far slower gather."""
        word = load(context, builder, signature, arguments)
        return builder.asm(ir.FunctionType(word.type, [word.type]), "", "=r,0", [word], False)

    return signature, generate


def _store(typing: Any, array: Any, index: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _pointer(context, builder, signature, arguments)
        builder.store(_ordered(builder, array, arguments[2]), pointer, align=1)

    return void(array, int64, int64), generate


def _leading_zeros(typing: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctlz(arguments[0], _numba.core.cgutils.false_bit)

    return int64(int64), generate


load = cast("Callable[[Bytes, int], int]", _numba.extending.intrinsic(_load))
"""Eight bytes from an index on, the first of them highest."""
store = cast("Callable[[Bytes, int, int], None]", _numba.extending.intrinsic(_store))
"""The reverse of `load`."""
load_lanes = cast("Callable[[Shorts, int], int]", _numba.extending.intrinsic(_load_lanes))
"""Four 16-bit numbers from an index on, in the processor's own order."""
store_lanes = cast("Callable[[Shorts, int, int], None]", store)
leading_zeros = cast("Callable[[int], int]", _numba.extending.intrinsic(_leading_zeros))
"""Of 64 bits."""
