"""Lets compiled code reach into NumPy's arrays with no help from Numba's runtime."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

import numba
from numba import int64, uint8

from prefetchd.data.kernels.interface import Bytes, Rows
from prefetchd.data.kernels.machine import OBJECT_HEAD

_numba: Any = numba  # Its extension interface has no types.
_DATA, _SHAPE, _STRIDES = 0, 2, 3  # Words after a PyArrayObject's head, fixed by NumPy's C ABI.


def _array(context: Any, builder: Any, kind: Any, data: Any, shape: Any, strides: Any) -> Any:
    array = context.make_array(kind)(context, builder)
    size = context.get_constant(int64, kind.dtype.bitwidth // 8)
    data = builder.inttoptr(data, array.data.type)
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None
    )
    return array._getvalue()


def unpacker(kinds: Sequence[Any]) -> Any:
    """An intrinsic that takes the addresses of NumPy arrays, and gives arrays of these types."""
    result = _numba.types.Tuple(kinds)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = arguments[0].type

        def word(address: Any, index: int, offset: int = 0) -> Any:
            at = builder.add(address, address.type(offset + 8 * index))
            return builder.load(builder.inttoptr(at, pointer))

        arrays, first = [], builder.ptrtoint(arguments[0], context.get_value_type(int64))
        for number, kind in enumerate(kinds):
            own = word(first, number)
            data, *lists = (word(own, field, OBJECT_HEAD) for field in (_DATA, _SHAPE, _STRIDES))
            shape, strides = ([word(at, axis) for axis in range(kind.ndim)] for at in lists)
            arrays.append(_array(context, builder, kind, data, shape, strides))
        return context.make_tuple(builder, result, arrays)

    return _numba.extending.intrinsic(lambda typing, addresses: (result(addresses), generate))


def _row(typing: Any, image: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        own, y = context.make_array(image)(context, builder, arguments[0]), arguments[1]
        height, width, depth = _numba.core.cgutils.unpack_tuple(builder, own.shape)
        if context.enable_boundscheck:
            _numba.core.cgutils.do_boundscheck(context, builder, y, height)
        step = builder.mul(y, builder.extract_value(own.strides, 0))
        data = builder.add(builder.ptrtoint(own.data, y.type), step)
        return _array(context, builder, uint8[::1], data, [builder.mul(width, depth)], [y.type(1)])

    return uint8[::1](image, int64), generate


row = cast("Callable[[Rows, int], Bytes]", _numba.extending.intrinsic(_row))
"""The bytes of one row. Unlike `image[y]`, they are known to be contiguous, so loops vectorise."""
